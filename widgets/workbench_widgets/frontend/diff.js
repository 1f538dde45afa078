import { Comparison } from "./comparison.js";
import { asker } from "./kernel.js";
import { frame } from "./view.js";

function render({ model, el }) {
  const { title, between } = JSON.parse(model.get("_content"));
  const comparison = new Comparison(model, asker(model));
  const root = frame({ model, el }, "diff", title, comparison.summary, comparison.controls);
  root.append(comparison.element);
  comparison.serve(root);
  comparison.show(between, ["before", "after"]);
  return () => comparison.dispose();
}

export default { render };
