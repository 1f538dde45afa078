// A graph with its tools, for any view to embed. It shows the pictures that pictures.py makes.

import { graphCard, hideCard, showCard } from "./graph_card.js";
import { SHAPE, firstShapeIn, nextShape, shapesOf } from "./graph_shapes.js";
import { Viewport } from "./graph_viewport.js";
import { button, element } from "./view.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN_STEP = 60;
const ZOOM_STEP = 1.25;
const HELP =
  "Drag to pan, and hold Ctrl to zoom with the wheel. The arrow keys move, and pan with Shift; " +
  "Enter selects or unfolds; + and - zoom; 0 fits.";

function tool(name, label, title, act) {
  const made = button("wb-button", label, act);
  made.title = made.ariaLabel = title;
  made.dataset.testid = `graph-${name}`;
  return made;
}

function download(name, type, text) {
  const link = Object.assign(element("a"), { download: name, href: URL.createObjectURL(new Blob([text], { type })) });
  link.click();
  URL.revokeObjectURL(link.href);
}

/** The runs that `Pictures.matches` gives, as one `{ id, folds }` for each node. */
export function nodeMatches(runs) {
  return runs.flatMap(([folds, ids]) => ids.map((id) => ({ id, folds })));
}

export class GraphPane {
  #canvas = element("div", "wb-graph-canvas");
  #viewport = new Viewport(this.#canvas);
  #card = graphCard();
  #functions = element("select", "wb-button");
  #legend = element("span", "wb-graph-legend");
  #status = element("div", "wb-graph-status");
  #back = tool("back", "←", "Back to the caller", () => this.#request(this.#callers.pop(), null));
  #callers = [];
  #picture = null;
  #selection = null;
  #isSelectionDue = false;
  /** The fold that was last clicked, and where it was, so that it stays under the pointer. */
  #anchor = null;
  /** How many matches of the search each node or fold holds, by id. */
  #matchCounts = new Map();
  #found;
  #isFoundDue = false;
  #visit;
  #select;

  /**
   * `visit(function, unfolded)` asks for another picture, which the owner hands to `show`. It returns a promise.
   * `select(variable)` reports a click, as `[function, name]` or null; the owner hands that to `mark`.
   */
  constructor({ visit, select }) {
    [this.#visit, this.#select] = [visit, select];
    this.#functions.ariaLabel = "Function";
    this.#functions.dataset.testid = "graph-function";
    this.#functions.addEventListener("change", () => this.#request(this.#functions.value, null));
    this.#status.setAttribute("role", "status");
    const hint = element("div", "wb-graph-hint", "drag to pan · Ctrl + wheel to zoom");
    this.element = element("div", "wb-graph", this.#tools(), this.#status, this.#canvas, hint, this.#card);
    this.#listen();
  }

  show(picture) {
    const isAnother = picture.function !== this.#picture?.function;
    const hadFocus = this.#canvas.matches(":focus-within");
    this.#picture = picture;
    this.#functions.replaceChildren(...picture.functions.map((name) => new Option(name, name)));
    this.#functions.value = picture.function;
    this.#back.hidden = !this.#callers.length;
    this.#legend.replaceChildren(
      ...picture.legend.map(([label, colour, strength]) => {
        const key = element("span", "wb-graph-key", label);
        key.style.setProperty("--wb-hue", `rgb(${colour})`);
        key.style.setProperty("--wb-strength", `${100 * strength}%`);
        return key;
      }),
    );
    this.#status.textContent = picture.problem ?? "";
    hideCard(this.#card);
    if (!picture.svg) return;
    this.#viewport.show(shapesOf(picture));
    if (isAnother) this.#viewport.start();
    if (hadFocus) this.#canvas.focus({ preventScroll: true });
    this.#returnToAnchor(hadFocus);
    this.#markSelection();
    this.#markMatches();
  }

  /** The function that is drawn. */
  get function() {
    return this.#picture?.function;
  }

  /** Marks the `matches` that `nodeMatches` made, and goes to `found`, opening the folds around it. */
  showMatches(matches, found) {
    this.#matchCounts.clear();
    for (const { id, folds } of matches) {
      for (const part of [id, ...folds]) this.#matchCounts.set(part, (this.#matchCounts.get(part) ?? 0) + 1);
    }
    [this.#found, this.#isFoundDue] = [found?.id, Boolean(found)];
    this.#markMatches();
    const closed = found?.folds.filter((fold) => !this.#picture.unfolded.includes(fold)) ?? [];
    if (closed.length) this.#request(this.function, [...this.#picture.unfolded, ...closed]);
  }

  /** Puts the focus on the match that the search is at, so that the keyboard can go on from there. */
  focus() {
    const found = this.#canvas.querySelector(".wb-found-node");
    if (found) this.#focus(found);
    else this.#canvas.focus({ preventScroll: true });
  }

  mark(variable) {
    this.#selection = variable;
    this.#isSelectionDue = true;
    this.#markSelection();
  }

  /** Forgets the picture, so that the next one is shown from its start even if it is of the same function. */
  reset() {
    this.#picture &&= { ...this.#picture, function: null };
    this.#callers = [];
  }

  dispose() {
    this.#viewport.dispose();
  }

  #tools() {
    const save = (kind, type) => () => download(`${this.#picture.function}.${kind}`, type, this.#picture[kind]);
    const zoom = [
      tool("zoom-out", "−", "Zoom out", () => this.#viewport.zoom(1 / ZOOM_STEP)),
      tool("fit", "fit", "Fit the whole graph in the view", () => this.#viewport.fit()),
      tool("zoom-in", "+", "Zoom in", () => this.#viewport.zoom(ZOOM_STEP)),
    ];
    const exports = [
      tool("svg", "SVG", "Save as SVG", save("svg", "image/svg+xml")),
      tool("dot", "DOT", "Save as DOT", save("dot", "text/vnd.graphviz")),
    ];
    const groups = [zoom, exports].map((tools) => element("span", "wb-choice", ...tools));
    return element("div", "wb-graph-tools", this.#back, this.#functions, this.#legend, ...groups);
  }

  #listen() {
    const canvas = this.#canvas;
    canvas.tabIndex = 0;
    canvas.dataset.testid = "graph-canvas";
    canvas.setAttribute("role", "group");
    canvas.ariaLabel = `Graph. ${HELP}`;
    const onShape = (type, act) => canvas.addEventListener(type, ({ target }) => act(target.closest(SHAPE)));
    onShape("click", (shape) => shape && this.#activate(shape));
    onShape("dblclick", (shape) => shape && this.#openCallee(shape));
    onShape("pointerover", (shape) => this.#explain(shape));
    for (const type of ["pointerleave", "focusout", "wheel"]) onShape(type, () => this.#explain(null));
    canvas.addEventListener("keydown", (event) => {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      const act = this.#actionFor(event, event.target.closest(SHAPE));
      if (!act) return;
      act();
      // The notebook has its own uses for all of these keys.
      event.preventDefault();
      event.stopPropagation();
    });
  }

  #actionFor({ key, shiftKey }, shape) {
    if (key in ARROWS) {
      const [right, down] = ARROWS[key];
      if (shiftKey) return () => this.#viewport.pan(-right * PAN_STEP, -down * PAN_STEP);
      const shapes = this.#shapes();
      return () => this.#focus(shape ? nextShape(shapes, shape, ARROWS[key]) : firstShapeIn(shapes, this.#canvas));
    }
    const activate = shape && !shiftKey && (() => this.#activate(shape));
    return {
      "+": () => this.#viewport.zoom(ZOOM_STEP),
      "=": () => this.#viewport.zoom(ZOOM_STEP),
      "-": () => this.#viewport.zoom(1 / ZOOM_STEP),
      0: () => this.#viewport.fit(),
      o: () => shape && this.#openCallee(shape),
      Enter: activate,
      " ": activate,
      Escape: () => (this.#explain(null), this.#select(null)),
    }[key];
  }

  #shapes() {
    return [...this.#canvas.querySelectorAll(SHAPE)];
  }

  #about(shape) {
    return this.#picture.parts[shape.dataset.part] ?? {};
  }

  #explain(shape) {
    if (shape) showCard(this.#card, shape, this.#about(shape), this.#matchCounts.get(shape.dataset.part));
    else hideCard(this.#card);
  }

  #focus(shape) {
    if (!shape) return;
    shape.setAttribute("tabindex", -1);
    shape.focus({ preventScroll: true });
    this.#viewport.reveal(shape);
    this.#explain(shape);
  }

  #activate(shape) {
    const { toggled, names } = this.#about(shape);
    if (toggled) {
      this.#anchor = { part: shape.dataset.part, box: shape.getBoundingClientRect() };
      this.#request(this.#picture.function, toggled);
    } else if (names?.length) {
      this.#select(shape.matches(".wb-chosen") ? null : [this.#picture.function, names[0]]);
    }
  }

  #openCallee(shape) {
    const { callee } = this.#about(shape);
    if (!callee || callee === this.#picture.function) return;
    this.#callers.push(this.#picture.function);
    this.#request(callee, null);
  }

  async #request(func, unfolded) {
    this.#isSelectionDue = false;
    this.#status.textContent = "";
    this.element.ariaBusy = true;
    try {
      await this.#visit(func, unfolded);
    } catch (error) {
      this.#status.textContent = error.message;
      this.#functions.value = this.#picture.function;
    }
    this.element.ariaBusy = false;
  }

  #returnToAnchor(takesFocus) {
    const { part, box } = this.#anchor ?? {};
    this.#anchor = null;
    const shape = this.#shapes().find((each) => each.dataset.part === part && !each.matches(".wb-echo"));
    if (!shape) return;
    const now = shape.getBoundingClientRect();
    const whole = shape.closest("g").getBoundingClientRect();
    this.#viewport.pan((box.left + box.right - whole.left - whole.right) / 2, box.top - now.top);
    if (!takesFocus) return;
    shape.setAttribute("tabindex", -1);
    shape.focus({ preventScroll: true });
  }

  #markMatches() {
    for (const shape of this.#shapes()) {
      const count = this.#about(shape).isOpen ? 0 : (this.#matchCounts.get(shape.dataset.part) ?? 0);
      shape.classList.toggle("wb-matching-node", count > 0);
      shape.classList.toggle("wb-found-node", shape.dataset.part === this.#found);
    }
    const found = this.#canvas.querySelector(".wb-found-node:not(.wb-echo)") ?? this.#canvas.querySelector(".wb-found-node");
    if (!found || !this.#isFoundDue) return;
    this.#isFoundDue = false;
    this.#viewport.reveal(found);
  }

  /** A selection may come before the picture that holds it, so it is brought into sight when both are here. */
  #markSelection() {
    const [func, name] = this.#selection ?? [];
    const isChosen = (shape) => func === this.#picture.function && Boolean(this.#about(shape).names?.includes(name));
    const chosen = this.#shapes().filter((shape) => shape.classList.toggle("wb-chosen", isChosen(shape)));
    if (!this.#isSelectionDue || !chosen.length) return;
    this.#isSelectionDue = false;
    if (!chosen.some((shape) => shape.matches(":hover, :focus"))) this.#viewport.reveal(chosen[0]);
  }
}
