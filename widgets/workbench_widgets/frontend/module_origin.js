// Under a script: where the selected variable came from.

import { withOrigin } from "./origin.js";
import { button, element, fadeUntil } from "./view.js";

export class OriginPanel {
  element = element("div", "wb-origin");
  /** Promises the row that defines the variable, or undefined if there is none. */
  row;
  #latest;

  constructor(ask, visit) {
    Object.assign(this, { ask, visit });
    Object.assign(this.element, { role: "status", hidden: true });
    this.element.dataset.testid = "origin";
  }

  show(variable) {
    this.row = this.#show(variable);
  }

  async #show(variable) {
    const request = (this.#latest = variable && this.ask("details", ...variable).catch((error) => ({ error })));
    const details = await (variable && fadeUntil(this.element, request));
    if (request !== this.#latest) return undefined;
    this.element.hidden = !variable;
    if (!variable) return undefined;
    const [func, name] = variable;
    if (!details || details.error) {
      this.element.replaceChildren(details?.error.message ?? `There is no ${name} in ${func} here.`);
      return undefined;
    }
    const heading = element("span", "wb-card-type", element("b", "", name), `: ${details.structInfo}`);
    const toDefinition = button("wb-button", "definition", () => this.visit(details.row));
    const steps = element("ol", "wb-steps", ...details.steps.map(drawStep));
    this.element.replaceChildren(element("div", "wb-origin-heading", heading, toDefinition), steps);
    return details.row;
  }
}

export function drawStep([label, remark, code]) {
  const step = element("li", "", element("b", "", ...withOrigin(label, code?.join(""))), " ");
  if (!code) step.append(element("span", "wb-card-origin", ...withOrigin(remark)));
  else step.append(element("span", "wb-card-type", code[0], element("span", "wb-expression", code[1]), code[2]));
  return step;
}
