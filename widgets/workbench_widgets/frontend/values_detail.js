// The variable that is shown: its line, the controls that pick a field and a slice, and its heat maps.

import { drawLine } from "./code.js";
import { explainNames, variableAt } from "./names.js";
import { withOrigin } from "./origin.js";
import { element, follow, setTrait } from "./view.js";

/** A slider's position for "every index". */
const ALL = -1;

export class ValueDetail {
  element = element("div", "wb-values-detail");
  #model;
  #heading = element("div", "wb-selectable");
  #picker = element("select", "wb-button");
  #sliders = element("span", "wb-values-sliders");
  #figures = element("div");
  #sizes = [];
  #dismissCard;

  constructor(model) {
    this.#model = model;
    this.element.dataset.testid = "value";
    const controls = element("div", "wb-values-controls", element("label", "", "field", this.#picker), this.#sliders);
    this.element.append(this.#heading, controls, this.#figures);
    this.#dismissCard = explainNames(this.#heading);
    this.#heading.addEventListener("click", ({ target }) => {
      if (variableAt(target)) setTrait(model, "selection", variableAt(target));
    });
    // The notebook would take the arrow keys for itself.
    controls.addEventListener("keydown", (event) => event.key.startsWith("Arrow") && event.stopPropagation());
    this.#picker.addEventListener("change", () => setTrait(model, "field", this.#picker.selectedIndex));
    for (const trait of ["field", "index"]) follow(model, trait, () => this.#updateControls());
  }

  /** Takes what `_draw` of view.py makes, or null for a selection that got no value. */
  show(detail) {
    const { variable, line, remark, code, fields = [], sizes = [], figures = "" } = detail ?? {};
    this.#dismissCard();
    const title = line ? drawLine(line, 2) : element("div", "wb-line wb-definition", variable?.[1] ?? "");
    const note = detail ? remark : "What is selected got no value in this run.";
    this.#heading.replaceChildren(title, element("div", "wb-summary", ...withOrigin(note, code)));
    this.#figures.innerHTML = figures; // made by markup.py, in which the user's text stays text

    this.#picker.replaceChildren(...fields.map((label) => element("option", "", label)));
    this.#picker.parentElement.hidden = !fields.length;
    // A slider that is being dragged must stay in the page.
    if (String(sizes) !== String(this.#sizes)) {
      this.#sliders.replaceChildren(...sizes.map((size, axis) => this.#drawSlider(size, axis)));
    }
    this.#sizes = sizes;
    this.#updateControls();
  }

  #drawSlider(size, axis) {
    const slider = Object.assign(element("input"), { type: "range", min: ALL, max: size - 1 });
    slider.addEventListener("input", () => {
      const positions = [...this.#sliders.querySelectorAll("input")].map((each) => each.valueAsNumber);
      setTrait(this.#model, "index", positions.map((at) => (at === ALL ? null : at)));
    });
    const label = element("label", "", `axis ${axis}`, slider, element("output"));
    return Object.assign(label, { hidden: size < 2 });
  }

  #updateControls() {
    this.#picker.selectedIndex = this.#model.get("field");
    this.#sliders.querySelectorAll("input").forEach((slider, axis) => {
      const at = this.#model.get("index")[axis] ?? ALL;
      slider.value = at;
      slider.ariaValueText = `${at === ALL ? "all" : at} of ${this.#sizes[axis]}`;
      slider.nextSibling.value = slider.ariaValueText;
    });
  }
}
