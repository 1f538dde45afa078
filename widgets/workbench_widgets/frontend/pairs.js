// A row of a diff, as `comparison.py` makes it: two lines, their links, and what changed in words.

import { drawLine } from "./code.js";
import { button, element } from "./view.js";

const INDENT = 2;
const SIDES = [["wb-before", "−"], ["wb-after", "+"]];

export function drawPair([[kind, before, after, isRetyped], links]) {
  const sides = [before, after].map((line, side) => {
    if (!line) return element("div", "wb-side wb-absent");
    const [className, sign] = SIDES[side];
    const parts = [element("span", "wb-sign", kind === "same" ? "" : sign), drawLine(line, INDENT)];
    const drawn = element("div", `wb-side ${className}`, ...parts, drawBadges(links[side]));
    if (links[side].length) drawn.dataset.links = links[side].map(([number]) => number).join(" ");
    return drawn;
  });
  const pair = element("div", "wb-pair", ...sides);
  pair.dataset.kind = kind;
  pair.classList.toggle("wb-annotated", isRetyped);
  return pair;
}

function drawBadges(links) {
  const oneOfEachKind = new Map(links.map((link) => [link[1], link]));
  const badges = [...oneOfEachKind.values()].map(([, kind, [before], [after]]) => {
    const badge = element("button", "wb-link", kind === "moved" ? "moved" : `${before}→${after}`);
    const label = `${kind}: ${before} to ${after}`;
    return Object.assign(badge, { title: label, ariaLabel: label, tabIndex: -1 });
  });
  return element("span", "wb-links", ...badges);
}

/** Gives `className` to the sides under `root` that are in one of these links, and takes it from all else. */
export function markRelatives(root, numbers, className) {
  for (const side of root.querySelectorAll("[data-links]")) {
    side.classList.toggle(className, linksOf(side).some((number) => numbers.includes(number)));
  }
}

export function linksOf(side) {
  return side?.dataset.links.split(" ").map(Number) ?? [];
}

/** What there is to say about a row. `goTo(index)` is called with the row of a relative that is clicked. */
export function explainPair([, links, descriptions], goTo) {
  const relatives = ([total, named]) => [
    ...named.map(([name, index]) => button("wb-relative", name, () => goTo(index))),
    total > named.length ? `and ${total - named.length} more ` : "",
  ];
  const distinct = new Map(links.flat().map((link) => [link[0], link]));
  return [
    ...[...distinct.values()].map(([, kind, before, after]) =>
      element("div", "", element("b", "", `${kind} `), ...relatives(before), "→ ", ...relatives(after)),
    ),
    ...descriptions.map((text) => element("div", "", text)),
  ];
}
