// A pinned binding in each module where it reads differently, as `lineage.py` makes it.

import { drawLine } from "./code.js";
import { explainNames, keyOf } from "./names.js";
import { withOrigin } from "./origin.js";
import { button, element, setTrait } from "./view.js";

export class Lineage {
  element = element("div", "wb-lineage");
  #model;
  #stageNames;
  #forms = [];
  #heading = element("div", "wb-lineage-heading");
  #list = element("div", "wb-rows");

  constructor(model, stageNames) {
    [this.#model, this.#stageNames] = [model, stageNames];
    this.element.dataset.testid = "lineage";
    this.element.append(this.#heading, this.#list);
    explainNames(this.#list);
  }

  show(lineage) {
    this.#forms = lineage?.forms ?? [];
    this.element.hidden = !lineage;
    if (!lineage) return;
    const unpin = button("wb-button", "Unpin", () => setTrait(this.#model, "pinned", null));
    const title = element("b", "", `Following ${lineage.name}`);
    const source = element("span", "wb-summary", ...withOrigin(lineage.source, lineage.code));
    this.#heading.replaceChildren(title, source, unpin);
    this.#list.replaceChildren(...this.#forms.flatMap((form, position) => this.#drawForm(form, position)));
  }

  /** The variable to go to when the modules at these two positions are compared. */
  anchor([from, to]) {
    return this.#forms[to]?.[0][0] ?? this.#forms[from]?.[0][0];
  }

  /** Marks the sides of a diff's row that define a part of the pinned binding. */
  mark(pair, between) {
    between.forEach((position, side) => {
      const defined = pair.children[side].querySelector(".wb-definition")?.dataset.name;
      const isPinned = this.#forms[position]?.[0].some((variable) => keyOf(variable) === defined);
      pair.children[side].classList.toggle("wb-pinned", Boolean(isPinned));
    });
    return pair;
  }

  #drawForm([, lines, more, isNew], position) {
    if (!isNew) return [];
    const from = Math.max(position - 1, 0);
    const step = [from, Math.min(from + 1, this.#forms.length - 1)];
    const stage = button("wb-form-stage", this.#stageNames[position], () => setTrait(this.#model, "compared", step));
    const note = more ? `${more} more, then:` : lines.length ? "" : "nothing";
    const code = element("div", "", element("div", "wb-steady", note), ...lines.map((line) => drawLine(line, 2)));
    return [element("div", "wb-form", stage, code)];
  }
}
