import { Comparison } from "./comparison.js";
import { asker } from "./kernel.js";
import { frame } from "./view.js";

function render({ model, el }) {
  const comparison = new Comparison(model, asker(model));
  const root = frame({ model, el }, "diff", "Diff", comparison.summary, comparison.controls);
  root.append(comparison.element);
  comparison.serve(root);
  comparison.show(JSON.parse(model.get("_content")).between, ["before", "after"]);
  return () => comparison.dispose();
}

export default { render };
