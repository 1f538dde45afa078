// What happens around a variable under the pointer or the focus: a card about it, and marks on its mentions.

import { withOrigin } from "./origin.js";
import { element } from "./view.js";

export const NAME = "[data-name]";
const GAP = 6;

const names = new WeakMap();

/** A variable, `[function, name]`, as one string. A printed name has no dot, so no two are alike. */
export function keyOf(variable) {
  return variable ? `${variable[0]}.${variable[1]}` : null;
}

/** Makes `token` a mention of `name`, which is a `Name` of code.py. */
export function attachName(token, name) {
  token.dataset.name = keyOf(name);
  names.set(token, name);
}

/** The variable, `[function, name]`, that `target` mentions, or null. */
export function variableAt(target) {
  return names.get(target.closest(NAME))?.slice(0, 2) ?? null;
}

/** Gives `className` to the mentions of `variable` under `root`, and takes it from all else. */
export function markMentions(root, variable, className) {
  const key = keyOf(variable);
  for (const token of root.querySelectorAll(NAME)) token.classList.toggle(className, token.dataset.name === key);
}

/** Returns a function that puts the card away. */
export function explainNames(region) {
  // A popover is drawn above the page, so the edges of the output cannot clip it.
  const card = element("div", "wb-card");
  card.popover = "manual";
  card.dataset.testid = "name-card";
  card.setAttribute("role", "status");
  region.after(card);
  let explained = null;

  function explain(token) {
    explained = token;
    markMentions(region, names.get(token), "wb-mentioned");
    if (!card.isConnected) return;
    card.togglePopover(Boolean(token));
    if (!token) return;
    const [, name, structInfo, origin, source] = names.get(token);
    card.replaceChildren(
      element("div", "wb-card-type", element("b", "", name), `: ${structInfo}`),
      element("div", "wb-card-origin", ...withOrigin(origin, source)),
      element("div", "wb-card-source", source),
    );
    placeBeside(card, token, region);
  }

  const dismiss = () => explain(null);
  region.addEventListener("pointerover", (event) => explain(event.target.closest(NAME)));
  region.addEventListener("focusin", (event) => event.target.matches(NAME) && explain(event.target));
  region.addEventListener("pointerleave", dismiss);
  region.addEventListener("focusout", dismiss);
  region.addEventListener("scroll", () => explain(explained?.matches(":focus, :hover") ? explained : null));
  return dismiss;
}

/** To the right of the code if there is room. Otherwise on the side where fewer of the mentions can be. */
function placeBeside(card, token, region) {
  card.style.left = "0";
  const anchor = token.getBoundingClientRect();
  const { width, height } = card.getBoundingClientRect();
  const moveTo = (left, top) => Object.assign(card.style, { left: `${left}px`, top: `${top}px` });

  const level = Math.min(anchor.top - GAP, innerHeight - height - GAP);
  const margin = endOfText(region, level, level + height) + 3 * GAP;
  if (margin + width <= region.getBoundingClientRect().right) return moveTo(margin, level);

  const [above, below] = [anchor.top - GAP - height, anchor.bottom + GAP];
  const goesAbove = token.matches(".wb-definition") ? above >= 0 : below + height > innerHeight;
  moveTo(Math.max(GAP, Math.min(anchor.left, innerWidth - width - GAP)), goesAbove ? above : below);
}

/** How far right the text reaches between two heights. */
function endOfText(region, top, bottom) {
  const text = new Range();
  const ends = [...region.querySelectorAll(".wb-line")].map((line) => {
    text.selectNodeContents(line);
    const box = text.getBoundingClientRect();
    return box.bottom > top && box.top < bottom ? box.right : 0;
  });
  return Math.max(...ends);
}
