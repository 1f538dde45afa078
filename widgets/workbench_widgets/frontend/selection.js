// The `selection` trait among lines of code: a click on a name sets it, and its mentions are marked.

import { keyOf, markMentions, variableAt } from "./names.js";
import { follow, setTrait } from "./view.js";

/**
 * Calls `reveal(selection)` when a variable is selected from elsewhere, and so may be out of sight.
 * Returns `select(variable)`, and `mark(row)`, which every newly drawn row must go through.
 */
export function selectNames(model, region, reveal) {
  let clicked = null;

  function select(variable) {
    clicked = keyOf(variable);
    setTrait(model, "selection", variable);
  }

  function mark(row) {
    markMentions(row, model.get("selection"), "wb-selected");
    return row;
  }

  region.classList.add("wb-selectable");
  region.addEventListener("click", (event) => {
    const variable = variableAt(event.target);
    if (variable) select(keyOf(variable) === keyOf(model.get("selection")) ? null : variable);
  });
  follow(model, "selection", (selection) => {
    mark(region);
    if (keyOf(selection) === clicked) return;
    clicked = null;
    if (selection) requestAnimationFrame(() => reveal(selection));
  });
  return { select, mark };
}
