// The explorer's inspector: a section for each question about the selection.

import { sizeInputs } from "./figures.js";
import { navigate } from "./keyboard.js";
import { drawStep } from "./module_origin.js";
import { button, element, follow, setTrait, toggleMember } from "./view.js";

function drawSection(model, name, title, ...bodies) {
  const summary = element("summary", "", title);
  const section = element("details", "wb-section", summary, element("div", "wb-section-body", ...bodies));
  section.dataset.testid = `section-${name}`;
  summary.addEventListener("click", (event) => {
    event.preventDefault();
    toggleMember(model, "sections", name);
  });
  // To the notebook, Enter means "edit this cell".
  summary.dataset.lmSuppressShortcuts = "true";
  follow(model, "sections", (open) => (section.open = open.includes(name)));
  return section;
}

export function drawInspector(model, titles, slots) {
  const [name, where] = [element("b", "wb-inspected"), element("span", "wb-summary")];
  name.dataset.testid = "inspected";
  follow(model, "selection", (selection) => {
    name.textContent = selection?.[1] ?? "Inspector";
    where.textContent = selection ? `in ${selection[0]}` : "";
  });
  const sections = Object.entries(titles).map(([key, title]) =>
    drawSection(model, key, title, slots[key].element, ...(key === "layout" ? [slots.trial.element] : [])),
  );
  if (slots.history) {
    navigate(slots.history.element, "[data-stage]", "Passes that changed it", () => {});
    slots.history.element.addEventListener("click", ({ target }) => {
      const entry = target.closest("[data-stage]");
      if (entry) setTrait(model, "stage", Number(entry.dataset.stage));
    });
  }
  const body = element("div", "wb-inspector-body", slots.inspector.element, element("div", "wb-sections", ...sections));
  return element("div", "wb-inspector", element("div", "wb-bar", name, where), body);
}

function hardwareMenu(model, ask) {
  const menu = element("select", "wb-button");
  menu.dataset.testid = "hardware";
  const offer = ([names, chosen]) => menu.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  menu.addEventListener("change", () => ask("use_hardware", menu.value).catch(() => offer(model.get("_hardware_menu"))));
  follow(model, "_hardware_menu", offer);
  return element("label", "wb-control", element("span", "wb-control-name", "Hardware"), menu);
}

/** The controls for a part's `data`. */
export function drawData(model, ask, { steps, symbols, offersRun }) {
  if (steps) return [element("ol", "wb-steps", ...steps.map(drawStep))];
  if (offersRun) return [button("wb-button", "Run on made-up inputs", () => setTrait(model, "make_up_inputs", true))];
  return [...sizeInputs(model, ask, symbols), hardwareMenu(model, ask)];
}
