// A comparison as one graph. It is laid out only once it is in sight.

import { GraphPane } from "./graph_pane.js";
import { element, follow, setTrait } from "./view.js";

export class GraphForm {
  element = element("div", "wb-graph-form");
  #note = element("div", "wb-explanation");
  #model;
  #ask;
  #pane;
  #wanted;
  #drawn;

  constructor(model, ask) {
    [this.#model, this.#ask] = [model, ask];
    this.#pane = new GraphPane({
      visit: async (func, unfolded) => this.#pane.show(await ask("picture", this.#drawn, func, unfolded)),
      select: (variable) => setTrait(model, "selection", variable),
    });
    this.element.append(this.#note, this.#pane.element);
    follow(model, "selection", (variable) => this.#pane.mark(variable));
    follow(model, "mode", () => this.#update());
  }

  show(between) {
    this.#wanted = between;
    this.#update();
  }

  dispose() {
    this.#pane.dispose();
  }

  async #update() {
    this.element.hidden = this.#model.get("mode") !== "graph";
    if (this.element.hidden || this.#drawn === this.#wanted) return;
    const between = (this.#drawn = this.#wanted);
    this.#note.textContent = "Drawing…";
    const [picture, problem] = await this.#ask("picture", between, null, null).then(
      (found) => [found, found ? "" : "There is no Relax function to draw."],
      ({ message }) => [null, message],
    );
    if (between !== this.#drawn) return;
    this.#note.textContent = problem;
    this.#pane.element.hidden = !picture;
    this.#pane.reset();
    if (picture) this.#pane.show(picture);
  }
}
