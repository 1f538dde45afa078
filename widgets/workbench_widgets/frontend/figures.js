// A view whose figures Python draws, with an input for each symbol. `FigureView` is the other end.

import { asker } from "./kernel.js";
import { element, follow, frame } from "./view.js";

/** Returns the view's parts, and `onDrawn(act)`, which calls `act` now and after each new drawing. */
export function figureFrame({ model, el }, kind, ...barControls) {
  const content = JSON.parse(model.get("_content"));
  const ask = asker(model);
  const root = frame({ model, el }, kind, content.title, "", ...barControls);
  const controls = element("div", "wb-controls", ...sizeInputs(model, ask, content.symbols));
  const body = element("div", "wb-figures");
  root.append(controls, body);
  follow(model, "_drawing", (drawing) => {
    const [summary, figures] = JSON.parse(drawing);
    root.querySelector(".wb-summary").textContent = summary;
    body.innerHTML = figures; // `markup.py` has escaped all the text in it
  });
  return { content, ask, root, controls, body, onDrawn: (act) => follow(model, "_drawing", act) };
}

function sizeInputs(model, ask, symbols) {
  if (!symbols.length) return [];
  const status = element("span", "wb-size-status");
  status.setAttribute("role", "status");
  const inputs = symbols.map((name) => {
    const input = Object.assign(element("input"), { type: "number", min: 0, placeholder: "any" });
    input.dataset.testid = `size-${name}`;
    input.addEventListener("change", async () => {
      status.textContent = input.validationMessage || "…";
      input.ariaInvalid = !input.validity.valid;
      if (!input.validity.valid) return;
      try {
        await ask("try_size", name, input.value === "" ? null : input.valueAsNumber);
        status.textContent = "";
      } catch (error) {
        [status.textContent, input.ariaInvalid] = [error.message, true];
      }
    });
    follow(model, "sizes", (sizes) => {
      input.value = Object.hasOwn(sizes, name) ? sizes[name] : "";
      input.ariaInvalid = false;
    });
    return element("label", "wb-size", element("i", "", name), " = ", input);
  });
  return [element("span", "wb-control", element("span", "wb-control-name", "Try sizes"), ...inputs, status)];
}
