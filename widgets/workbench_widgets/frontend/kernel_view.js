// The view of a kernel. Python draws the nest and the buffers, and this adds a control to each loop.

import { figureFrame } from "./figures.js";
import { button, element, follow } from "./view.js";

const UNITS = {
  kernel: ["all", "The whole kernel"],
  block: ["a block", "One block of threads"],
  thread: ["a thread", "One thread"],
  element: ["an element", "One element of a result, through all the steps of its reduction"],
  step: ["a step", "One step of a reduction"],
};

/** Asks one thing at a time. A slider moves faster than the kernel draws, so only its latest value waits. */
function latestOnly(ask, onSettled) {
  let [next, isBusy] = [null, false];
  async function send(...question) {
    next = question;
    if (isBusy) return;
    isBusy = true;
    let problem = "";
    while (next) {
      const current = next;
      next = null;
      problem = await ask(...current).then(() => "", ({ message }) => message);
    }
    isBusy = false;
    onSettled(problem);
  }
  return Object.assign(send, { isBusy: () => isBusy });
}

/** Fills the place that loops.py has left beside a loop, and returns what shows the loop's state there. */
function loopControl(place, send) {
  const name = place.dataset.loop;
  const box = Object.assign(element("input"), { type: "checkbox", ariaLabel: `Choose one iteration of ${name}` });
  const input = Object.assign(element("input"), { ariaLabel: name });
  const shown = element("output");
  box.addEventListener("change", () => (box.checked ? send("choose", name, null) : send("free", name)));
  input.addEventListener("input", () => {
    if (input.value === "" || !input.validity.valid) return;
    shown.textContent = input.value;
    send("choose", name, input.valueAsNumber);
  });
  input.dataset.lmSuppressShortcuts = "true"; // JupyterLab sees a key first, and would take the arrows
  place.replaceChildren(input, shown, box);
  return ({ fixed, ranges }) => {
    const [min, stop, step] = Object.hasOwn(ranges, name) ? ranges[name] : [];
    box.checked = Object.hasOwn(fixed, name);
    Object.assign(input, step ? { type: "range", min, max: stop - 1, step } : { type: "number" });
    input.disabled = stop - min <= step;
    input.value = box.checked ? fixed[name] : (min ?? "");
    shown.textContent = box.checked ? fixed[name] : "all";
    place.classList.toggle("wb-fixed", box.checked);
  };
}

function render(context) {
  const { model } = context;
  const { ask, root, controls, body } = figureFrame(context, "kernel");
  const [loops, status] = [element("div", "wb-nest"), element("span")];
  status.setAttribute("role", "status");
  let loopControls = [];
  const send = latestOnly(ask, (problem) => {
    status.textContent = problem;
    showState();
  });
  const units = Object.entries(UNITS).map(([unit, [label, title]]) => {
    const option = Object.assign(button("wb-button", label, () => send("choose_unit", unit)), { title });
    Object.assign(option.dataset, { unit, testid: `unit-${unit}` });
    return option;
  });
  const choice = element("span", "wb-choice");
  controls.prepend(element("span", "wb-control", element("span", "wb-control-name", "Follow"), choice, status));
  root.append(element("div", "wb-halves", loops, body));

  function showState() {
    if (send.isBusy()) return; // an earlier answer must not move the slider that is being dragged
    const state = JSON.parse(model.get("_state"));
    const offered = units.filter((option) => option.dataset.unit in state.units);
    if (offered.some((option, at) => option !== choice.children[at]) || offered.length < choice.children.length) {
      choice.replaceChildren(...offered);
    }
    for (const option of offered) option.ariaPressed = state.units[option.dataset.unit];
    for (const show of loopControls) show(state);
    loops.querySelectorAll(".wb-nest-row").forEach((row, at) => row.classList.toggle("wb-outside", state.outside.includes(at)));
  }

  follow(model, "_nest", (markup) => {
    loops.innerHTML = markup; // `markup.py` has escaped all the text in it
    loopControls = [...loops.querySelectorAll("[data-loop]")].map((place) => loopControl(place, send));
    showState();
  });
  follow(model, "_state", showState);
}

export default { render };
