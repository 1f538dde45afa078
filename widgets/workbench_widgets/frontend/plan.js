import { figureFrame } from "./figures.js";
import { linkColumns } from "./plan_columns.js";
import { toggle } from "./view.js";

function render({ model, el }) {
  return linkColumns(model, figureFrame({ model, el }, "plan", toggle(model, "fold_repeats", "Fold repeats")));
}

export default { render };
