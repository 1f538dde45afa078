// A comparison as one graph. It is laid out only once it is in sight.

import { GraphPane, nodeMatches } from "./graph_pane.js";
import { element, fadeUntil, follow, setTrait } from "./view.js";

export class GraphForm {
  element = element("div", "wb-graph-form");
  pane;
  #note = element("div", "wb-explanation");
  #model;
  #ask;
  #onAnother;
  #wanted;
  #drawn;

  /** `onAnother` is called when the graph of another function or comparison has been drawn. */
  constructor(model, ask, onAnother) {
    [this.#model, this.#ask, this.#onAnother] = [model, ask, onAnother];
    this.pane = new GraphPane({
      visit: async (func, unfolded) => this.#draw(await ask("picture", this.#drawn, func, unfolded)),
      select: (variable) => setTrait(model, "selection", variable),
    });
    this.element.append(this.#note, this.pane.element);
    follow(model, "selection", (variable) => this.pane.mark(variable));
    follow(model, "mode", () => this.#update());
  }

  show(between) {
    this.#wanted = between;
    this.#update();
  }

  async matches(query) {
    return this.pane.function ? nodeMatches(await this.#ask("matching_nodes", this.#drawn, this.pane.function, query)) : [];
  }

  dispose() {
    this.pane.dispose();
  }

  async #update() {
    this.element.hidden = this.#model.get("mode") !== "graph";
    if (this.element.hidden || this.#drawn === this.#wanted) return;
    const between = (this.#drawn = this.#wanted);
    this.#note.textContent = "Drawing…";
    const request = this.#ask("picture", between, null, null);
    fadeUntil(this.pane.element, request);
    const [picture, problem] = await request.then(
      (found) => [found, found ? "" : "There is no Relax function to draw."],
      ({ message }) => [null, message],
    );
    if (between !== this.#drawn) return;
    this.#note.textContent = problem;
    this.pane.element.hidden = !picture;
    this.pane.reset();
    if (picture) this.#draw(picture);
  }

  #draw(picture) {
    const isAnother = picture.function !== this.pane.function;
    this.pane.show(picture);
    if (isAnother) this.#onAnother();
  }
}
