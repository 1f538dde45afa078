import { Comparison } from "./comparison.js";
import { asker } from "./kernel.js";
import { Lineage } from "./lineage.js";
import { Timeline, duration, sum } from "./timeline.js";
import { button, element, follow, frame, setTrait } from "./view.js";

export const SIGNS = { pending: "?", unchecked: "?", agrees: "✓", diverges: "≠" };
/** The label of each request that a verdict can offer, and the label while it runs. */
export const OFFERS = {
  check: ["Run and compare", "Running…"],
  confirm: ["Confirm on TVM's VM", "Building with TVM…"],
  shrink: ["Shrink", "Shrinking…"],
};

/** A button that asks the kernel to do something, and says what went wrong if it could not. */
export function request(testid, label, busyLabel, act) {
  const problem = element("span", "wb-refusal");
  problem.setAttribute("role", "alert");
  const control = button("wb-button", label, async () => {
    Object.assign(control, { disabled: true, textContent: busyLabel });
    problem.textContent = await act().then(() => "", ({ message }) => message);
    Object.assign(control, { disabled: false, textContent: label });
  });
  control.dataset.testid = testid;
  return [control, problem];
}

function drawVerdict([state, headline, evidence], controls) {
  const body = element("div", "wb-evidence");
  body.innerHTML = evidence; // `markup.py` has escaped all the text in it
  const heading = element("div", "wb-verdict-heading", element("b", "", `${SIGNS[state]} ${headline}`), ...controls);
  const verdict = element("div", "wb-verdict", heading, body);
  Object.assign(verdict.dataset, { state, testid: "verdict" });
  return verdict;
}

/** A menu for one end of `compared`. */
function drawEnd(model, names, end) {
  const menu = element("select", "wb-button", ...names.map((name, at) => new Option(`${at} ${name}`, at)));
  menu.ariaLabel = ["The module before", "The module after"][end];
  menu.dataset.testid = ["from", "to"][end];
  menu.addEventListener("change", () => setTrait(model, "compared", model.get("compared").with(end, +menu.value)));
  follow(model, "compared", (compared) => (menu.value = compared[end]));
  return menu;
}

function render({ model, el }) {
  const { names } = JSON.parse(model.get("_content"));
  const ask = asker(model);
  const [timeline, lineage, comparison] = [new Timeline(model), new Lineage(model, names), new Comparison(model, ask)];
  const [total, verdict] = [element("span"), element("div")];

  const [pin, pinProblem] = request("pin", "Pin the selection", "Following…", () => {
    const positions = model.get("compared");
    return ask("pin", comparison.clickedSide ? positions.toReversed() : positions, ...model.get("selection"));
  });
  const ends = element("span", "wb-ends", drawEnd(model, names, 0), "→", drawEnd(model, names, 1));
  comparison.summary.className = "wb-summary";
  comparison.controls.append(pin, pinProblem);
  comparison.decorate = (pair) => lineage.mark(pair, model.get("compared"));
  const bar = element("div", "wb-bar", ends, comparison.summary, comparison.controls);
  const root = frame({ model, el }, "trace", "Trace", total);
  root.append(verdict, timeline.element, lineage.element, bar, comparison.element);
  comparison.serve(root);

  function jumpTo({ compared, selection }) {
    setTrait(model, "compared", compared);
    setTrait(model, "selection", selection);
    if (selection) comparison.reveal(selection);
  }

  follow(model, "_findings", (findings) => {
    const { summary, stages, offers, place, verdict: found } = JSON.parse(findings);
    const seconds = sum(stages.map((stage) => stage[2]));
    total.textContent = seconds ? `${summary}, in ${duration(seconds)}` : summary;
    timeline.show(stages);
    const requests = offers.map((name) => request(name, ...OFFERS[name], () => ask(name)));
    const jump = place ? [button("wb-button", "Go to the divergence", () => jumpTo(place))] : [];
    const [controls, problems] = [0, 1].map((part) => requests.map((each) => each[part]));
    verdict.replaceChildren(drawVerdict(found, [...jump, ...controls, ...problems]));
  });
  // A saved page has no kernel to clear `_lineage` when the pin is taken out.
  for (const trait of ["pinned", "_lineage"]) {
    follow(model, trait, () => {
      lineage.show(model.get("pinned") && JSON.parse(model.get("_lineage")));
      comparison.redraw();
    });
  }
  follow(model, "compared", (compared) => {
    comparison.show(compared, compared.map((at) => (at ? `after ${names[at]}` : names[at])));
    const anchor = lineage.anchor(compared);
    if (anchor) comparison.reveal(anchor);
  });
  follow(model, "selection", (selection) => {
    pin.disabled = !selection;
    pinProblem.textContent = "";
  });
  // It is asked last, because the kernel answers in order and this takes a diff of every step.
  if (!JSON.parse(model.get("_findings")).isCounted) {
    comparison.loaded().then(() => ask("count")).catch(({ message }) => (total.textContent = message));
  }
  return () => comparison.dispose();
}

export default { render };
