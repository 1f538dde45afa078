// A view whose figures Python draws, with an input for each symbol. `FigureView` is the other end.

import { asker } from "./kernel.js";
import { element, fadeUntil, follow, frame } from "./view.js";

const TYPING_PAUSE_MS = 300;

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

export function sizeInputs(model, ask, symbols) {
  if (!symbols.length) return [];
  const status = element("span");
  status.setAttribute("role", "status");
  const inputs = symbols.map((name) => sizeInput(model, ask, name, status));
  return [element("span", "wb-control", element("span", "wb-control-name", "Try sizes"), ...inputs, status)];
}

function sizeInput(model, ask, name, status) {
  const input = Object.assign(element("input"), { type: "number", min: 0, placeholder: "any" });
  input.dataset.testid = `size-${name}`;
  let typing = null;

  function report(problem) {
    status.textContent = problem;
    input.ariaInvalid = Boolean(problem);
  }

  function submit() {
    typing = null;
    if (!input.validity.valid) return report(input.validationMessage);
    const tried = ask("try_size", name, input.value === "" ? null : input.valueAsNumber);
    const figures = input.closest(".wb-view").querySelector(".wb-figures");
    (figures ? fadeUntil(figures, tried) : tried).then(
      () => report(""),
      (error) => report(error.message),
    );
  }

  input.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(submit, TYPING_PAUSE_MS);
  });
  follow(model, "sizes", (sizes) => {
    if (typing) return; // the answer to an earlier size must not replace what has been typed since
    input.value = Object.hasOwn(sizes, name) ? sizes[name] : "";
    report("");
  });
  return element("label", "wb-size", element("i", "", name), " = ", input);
}
