// One row of a script: the cell that owns it, the handle of its fold, its code, and remarks.

import { drawLine } from "./code.js";
import { withOrigin } from "./origin.js";
import { element } from "./view.js";

export const FOLDER = ".wb-folder";
export const CALLEE = "[data-callee]";
const INDENT = 4;
/** In rows, so that a cell with a long run of them has its name in sight wherever the reader is. */
const LABEL_EVERY = 25;
const MODULE_PREFIX = "cls.";

/** Takes a `Row` of snapshot.py. */
export function drawRow([number, code, fold, hidden, notes, owner, startsRun]) {
  const line = drawLine(code, INDENT);
  for (const call of line.querySelectorAll(".wb-call")) {
    if (call.textContent.startsWith(MODULE_PREFIX)) link(call);
  }
  if (hidden) line.append(opening(fold, element("span", "wb-aside wb-hidden", `⋯ ${hidden}`)));
  for (const [badge, text] of notes) line.append(element("span", "wb-aside wb-tier", element("b", "", badge), ` ${text}`));

  const gutter = element("span", "wb-owner", ...withOrigin(startsRun || number % LABEL_EVERY === 0 ? owner : ""));
  gutter.classList.toggle("wb-has-owner", Boolean(owner));
  gutter.classList.toggle("wb-starts-run", startsRun);
  if (!owner.startsWith("In[")) gutter.title = owner; // a key may be too long for the gutter
  const row = element("div", "wb-row", gutter, fold === null ? element("span") : drawFolder(fold, hidden), line);
  row.dataset.row = number;
  return row;
}

function link(call) {
  call.dataset.callee = call.textContent.slice(MODULE_PREFIX.length);
  call.title = `Open ${call.dataset.callee}`;
  call.setAttribute("role", "link");
}

function drawFolder(fold, hidden) {
  const folder = opening(fold, element("span", "wb-folder"));
  folder.setAttribute("role", "button");
  return Object.assign(folder, { ariaExpanded: !hidden, ariaLabel: hidden ? `Unfold ${hidden}` : "Fold" });
}

function opening(fold, handle) {
  handle.dataset.fold = fold;
  return handle;
}
