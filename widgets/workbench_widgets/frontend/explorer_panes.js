// Where the explorer's parts stand, and the handles that resize them.

import { element, follow } from "./view.js";

const COLUMNS = ["listing", "graph", "inspector"];
const KEY_STEP = 30;
const NARROWEST = 140;
const LOWEST = 160;

/** Holds one `Part` of parts.py. What has not changed stays in the page, with its focus and its scrolling. */
export class Slot {
  #markup = element("div", "wb-part-markup");
  #view = element("div", "wb-part-view");
  #data = element("div", "wb-part-data");
  #shown = [];
  #rendering;

  constructor(name, host, drawData) {
    Object.assign(this, { host, drawData });
    this.element = element("div", "wb-part wb-blank", this.#data, this.#markup, this.#view);
    this.element.dataset.testid = `part-${name}`;
  }

  show(part, isWaiting) {
    const [markup = "", view = null, data = null] = part ?? [];
    const [before, now] = [this.#shown, [markup, view, JSON.stringify(data)]];
    this.#shown = now;
    this.element.ariaBusy = isWaiting;
    this.element.classList.toggle("wb-blank", !(markup || view || data));
    if (now[0] !== before[0]) this.#setMarkup(markup);
    if (now[2] !== before[2]) this.#data.replaceChildren(...(data ? this.drawData(data) : []));
    if (now[1] !== before[1]) this.#embed(view);
  }

  #setMarkup(markup) {
    const hadFocus = this.#markup.matches(":focus-within");
    this.#markup.innerHTML = markup; // `markup.py` has escaped all the text in it
    if (hadFocus) this.#markup.closest("[tabindex]").focus({ preventScroll: true });
  }

  async #embed(reference) {
    this.#rendering?.abort();
    const { signal } = (this.#rendering = new AbortController());
    const el = element("div");
    try {
      if (reference) await (await this.host.getWidget(reference)).render({ el, signal });
    } catch (error) {
      el.replaceChildren(element("div", "wb-problem", error.message));
    }
    if (signal.aborted) return;
    const hadFocus = this.#view.matches(":focus-within");
    this.#view.replaceChildren(el);
    if (hadFocus) (el.querySelector("[tabindex='0']") ?? el.closest("[tabindex]")).focus({ preventScroll: true });
  }
}

/** `begin()` is called as a move starts, and returns a function of how many pixels it has gone. */
function handle(name, label, isUpright, begin) {
  const made = Object.assign(element("div", "wb-handle"), { role: "separator", tabIndex: 0, ariaLabel: label });
  made.ariaOrientation = isUpright ? "vertical" : "horizontal";
  made.dataset.testid = `resize-${name}`;
  const along = (event) => (isUpright ? event.clientX : event.clientY);
  const steps = isUpright ? { ArrowLeft: -1, ArrowRight: 1 } : { ArrowUp: -1, ArrowDown: 1 };
  made.addEventListener("pointerdown", (down) => {
    const move = begin();
    made.setPointerCapture(down.pointerId);
    made.onpointermove = (event) => move(along(event) - along(down));
  });
  made.addEventListener("lostpointercapture", () => (made.onpointermove = null));
  made.addEventListener("keydown", (event) => {
    if (!steps[event.key]) return;
    begin()(steps[event.key] * KEY_STEP);
    event.preventDefault();
    event.stopPropagation();
  });
  return made;
}

/** A pane's share of the row is its `flex-grow`, so the shares hold when the window changes. */
function shareWithLeft(pane, columns) {
  const left = columns.slice(0, columns.indexOf(pane)).findLast((each) => !each.hidden);
  const pair = [left, pane];
  const [leftWidth, ownWidth] = pair.map((each) => each.offsetWidth);
  const shares = pair.reduce((sum, each) => sum + Number(getComputedStyle(each).flexGrow), 0);
  return (by) => {
    const width = Math.max(NARROWEST, Math.min(leftWidth + by, leftWidth + ownWidth - NARROWEST));
    left.style.flexGrow = (shares * width) / (leftWidth + ownWidth);
    pane.style.flexGrow = shares - left.style.flexGrow;
  };
}

/** The first three panes stand side by side, and the wide ones under them. */
export function drawPanes(model, contents) {
  const panes = Object.entries(contents).map(([name, content]) => {
    const pane = Object.assign(element("section", "wb-pane", content), { ariaLabel: name });
    Object.assign(pane.dataset, { pane: name, testid: `pane-${name}` });
    follow(model, "panes", (open) => (pane.hidden = !open.includes(name)));
    return pane;
  });
  const columns = panes.filter((pane) => COLUMNS.includes(pane.dataset.pane));
  for (const pane of columns.slice(1)) {
    const name = pane.dataset.pane;
    pane.prepend(handle(name, `Resize the ${name}`, true, () => shareWithLeft(pane, columns)));
  }
  const row = element("div", "wb-columns", ...columns);
  const height = handle("height", "Resize the panes", false, () => {
    const start = columns.find((pane) => !pane.hidden).offsetHeight;
    return (by) => row.style.setProperty("--wb-pane-height", `${Math.max(LOWEST, start + by)}px`);
  });
  return [row, height, ...panes.filter((pane) => !columns.includes(pane))];
}
