// The card about the part of a graph that is under the pointer or has the focus.

import { withOrigin } from "./origin.js";
import { counted, element } from "./view.js";

const GAP = 8;

export function graphCard() {
  const card = element("div", "wb-card");
  card.popover = "manual";
  card.dataset.testid = "graph-card";
  card.setAttribute("role", "status");
  return card;
}

export function hideCard(card) {
  if (card.isConnected) card.togglePopover(false);
}

/** `about` is one of the `parts` of pictures.py. */
export function showCard(card, shape, about, matchCount) {
  const rows = [
    ["wb-card-type", about.text],
    ["wb-card-type", about.was && `was ${about.was}`],
    ["wb-card-figure", about.figure],
    ["wb-card-origin", about.toggled && matchCount && `The search finds ${counted(matchCount, "node")} in it.`],
    ["wb-card-origin", about.origin],
    ["wb-card-source", about.source],
    ["wb-card-origin", about.callee && `Double-click, or press O, to open ${about.callee}.`],
    ["wb-card-origin", about.toggled && `Click to ${about.isOpen ? "fold" : "unfold"}.`],
  ];
  const drawRow = ([className, text]) =>
    element("div", className, ...(text === about.origin ? withOrigin(text, about.source) : [text]));
  card.replaceChildren(
    element("div", "wb-card-type", element("b", "", about.heading), `: ${about.detail}`),
    ...rows.filter(([, text]) => text).map(drawRow),
  );
  card.togglePopover(true);
  const pane = card.parentElement.getBoundingClientRect();
  card.style.setProperty("--wb-room", `${pane.width - 2 * GAP}px`);
  card.style.left = "0";
  const [anchor, { width, height }] = [shape.getBoundingClientRect(), card.getBoundingClientRect()];
  const edge = Math.min(pane.right, innerWidth);
  const fitsBeside = anchor.right + width + 2 * GAP <= edge;
  const below = anchor.bottom + height + GAP <= innerHeight ? anchor.bottom + GAP : anchor.top - height - GAP;
  const left = fitsBeside ? anchor.right + GAP : Math.min(anchor.left, edge - width - GAP);
  const top = fitsBeside ? Math.min(anchor.top, innerHeight - height - GAP) : below;
  Object.assign(card.style, { left: `${Math.max(GAP, left)}px`, top: `${Math.max(GAP, top)}px` });
}
