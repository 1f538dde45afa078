// Reading and zooming the timelines of plans, by pointer or by keyboard. `timeline.py` draws them.

import { button, element } from "./view.js";

const HINT = "Point to read, click to select a binding, and drag to zoom.";
const DRAG_PIXELS = 5;
const REACH_PIXELS = 3;
const CLOSEST = 1e-9; // of the whole, where times run out of digits
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const middle = (mark) => (mark.left + mark.right) / 2;
const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));

/** The timelines of a view, which show the same range of time. */
export class Timelines {
  #asked = 0;

  /** `draw(part, range, page)` promises a new chart for the plan that `part` is in. */
  constructor(charts, draw, select) {
    this.draw = draw;
    this.each = charts.map((chart) => new Timeline(chart, (...shares) => this.#zoom(...shares), select));
    this.range = this.whole = this.each[0]?.range;
  }

  mark(selection) {
    for (const timeline of this.each) timeline.mark(selection);
  }

  /** To the range between two shares of the present one, moved to lie within the whole. */
  async #zoom(left, right) {
    const [[start, end], total, asked] = [this.range, this.whole[1], ++this.#asked];
    const width = clamp((right - left) * (end - start), CLOSEST * total, total);
    const first = width === total ? 0 : clamp(start + left * (end - start), 0, total - width);
    const range = (this.range = [first, first + width]);
    const redrawn = this.each.map(async (timeline) => {
      timeline.say("Drawing…");
      try {
        const chart = await this.draw(timeline.chart, range, timeline.page);
        if (asked === this.#asked) timeline.show(chart);
      } catch (error) {
        this.range = timeline.range;
        timeline.say(error.message);
      }
    });
    await Promise.all(redrawn);
  }
}

class Timeline {
  /** Which of many groups of devices it shows. Null is for some from all over. */
  page = null;
  #readout = element("div", "wb-readout");
  #cursor = element("div", "wb-outline");
  #brush = element("div", "wb-brush");
  #chosen = element("div");
  #rows = [];
  #current = null;
  #selection = null;

  constructor(chart, zoom, select) {
    Object.assign(this, { chart, zoom, select });
    const actions = [
      ["‹", "Earlier", () => zoom(-0.5, 0.5)],
      ["›", "Later", () => zoom(0.5, 1.5)],
      ["+", "Zoom in", () => this.#scale(1 / 4)],
      ["−", "Zoom out", () => this.#scale(4)],
      ["All", "Show all", () => zoom(0, Infinity)],
    ];
    const buttons = actions.map(([text, title, act]) =>
      Object.assign(button("wb-button", text, act), { title, ariaLabel: title, tabIndex: -1 }),
    );
    this.#readout.setAttribute("role", "status");
    const controls = [...this.#pageMenu(JSON.parse(chart.dataset.pages)), element("span", "wb-choice", ...buttons)];
    chart.after(element("div", "wb-zoom", this.#readout, ...controls));
    this.show(chart);
  }

  #pageMenu(pages) {
    if (pages.length < 2) return [];
    const menu = element("select", "wb-button", ...["overview", ...pages].map((name) => new Option(name)));
    menu.ariaLabel = "Groups of devices";
    menu.addEventListener("change", () => {
      this.page = menu.selectedIndex ? menu.selectedIndex - 1 : null;
      this.zoom(0, 1);
    });
    return [menu];
  }

  show(chart) {
    const hadFocus = this.chart.contains(document.activeElement);
    const previous = this.#current && { row: this.#current.row, time: this.#timeAt(middle(this.#current)) };
    if (chart !== this.chart) this.chart.replaceWith(chart);
    this.chart = chart;
    const tracks = chart.querySelector(".wb-tracks");
    const { window: range, rows, shared } = JSON.parse(tracks.dataset.marks);
    this.range = range;
    this.#rows = rows.map(([name, top, height, marks]) => {
      const row = { name, top, height };
      row.marks = marks.map(([left, right, ...rest]) => {
        const [what, length, detail, variable] = rest.map((at) => shared[at]);
        return { row, left, right, what, length, detail, variable };
      });
      return row;
    });
    this.#brush.hidden = true;
    tracks.append(this.#chosen, this.#cursor, this.#brush);
    this.#listen(tracks);
    this.mark(this.#selection);
    if (hadFocus) tracks.focus({ preventScroll: true });
    const row = hadFocus && previous && this.#rows.find(({ top }) => top === previous.row.top);
    this.#read(row ? nearest(row, (previous.time - range[0]) / (range[1] - range[0])) : null);
  }

  say(text) {
    this.#readout.textContent = text;
  }

  mark(selection) {
    this.#selection = selection;
    const isChosen = ({ variable }) => selection && variable?.every((name, at) => name === selection[at]);
    const chosen = this.#rows.flatMap((row) => row.marks.filter(isChosen));
    this.#chosen.replaceChildren(...chosen.map((mark) => place(element("div", "wb-outline wb-chosen"), mark)));
  }

  #timeAt(share) {
    return this.range[0] + share * (this.range[1] - this.range[0]);
  }

  #read(mark) {
    this.#current = mark;
    this.#cursor.hidden = !mark;
    if (!mark) return this.say(HINT);
    place(this.#cursor, mark);
    const binding = mark.variable ? ` Selects ${mark.variable[1]}.` : "";
    this.#readout.replaceChildren(
      element("b", "", `${mark.what}: ${mark.length}`),
      ` on ${mark.row.name}; ${mark.detail}.${binding}`,
    );
  }

  #scale(factor) {
    const centre = this.#current ? middle(this.#current) : 0.5;
    this.zoom(centre - factor / 2, centre + factor / 2);
  }

  #choose() {
    if (this.#current?.variable) this.select(this.#current.variable);
  }

  #listen(tracks) {
    let pressed = null;
    const locate = ({ clientX, clientY }) => {
      const { left, top, width } = tracks.getBoundingClientRect();
      return { x: clamp((clientX - left) / width, 0, 1), y: clientY - top, pixel: 1 / width };
    };
    const dragged = ({ x, pixel }) =>
      pressed !== null && Math.abs(x - pressed) > DRAG_PIXELS * pixel && [Math.min(x, pressed), Math.max(x, pressed)];

    tracks.tabIndex = 0;
    tracks.setAttribute("role", "group");
    tracks.ariaLabel = "Timeline. Use the arrow keys to move, and plus and minus to zoom.";
    tracks.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      pressed = locate(event).x;
      tracks.setPointerCapture(event.pointerId);
    });
    tracks.addEventListener("pointermove", (event) => {
      const range = dragged(locate(event));
      this.#brush.hidden = !range;
      if (range) Object.assign(this.#brush.style, across(...range));
      this.#read(range ? null : this.#markAt(locate(event)));
    });
    tracks.addEventListener("pointerup", (event) => {
      const range = dragged(locate(event));
      if (range) this.zoom(...range);
      else if (pressed !== null) {
        this.#read(this.#markAt(locate(event)));
        this.#choose();
      }
    });
    tracks.addEventListener("lostpointercapture", () => ([pressed, this.#brush.hidden] = [null, true]));
    tracks.addEventListener("dblclick", () => this.#current && this.zoom(this.#current.left, this.#current.right));
    for (const type of ["pointerleave", "blur"]) tracks.addEventListener(type, () => this.#read(null));
    tracks.addEventListener("keydown", (event) => {
      const act = !(event.altKey || event.ctrlKey || event.metaKey) && this.#actionOf(event);
      if (!act) return;
      act();
      event.preventDefault();
      event.stopPropagation();
    });
  }

  /** Collectives on different links overlap. The shortest is meant, since the others can be reached elsewhere. */
  #markAt({ x, y, pixel }) {
    const row = this.#rows.find(({ top, height }) => top <= y && y < top + height);
    const mark = row && nearest(row, x);
    return mark && distance(mark, x) <= REACH_PIXELS * pixel ? mark : null;
  }

  #actionOf({ key, shiftKey }) {
    const zooming = {
      "+": () => this.#scale(1 / 4),
      "=": () => this.#scale(1 / 4),
      "-": () => this.#scale(4),
      0: () => this.zoom(0, Infinity),
    };
    if (key in zooming) return zooming[key];
    if (shiftKey) return { ArrowLeft: () => this.zoom(-0.5, 0.5), ArrowRight: () => this.zoom(0.5, 1.5) }[key];
    return {
      ArrowLeft: () => this.#move(0, -1),
      ArrowRight: () => this.#move(0, 1),
      ArrowUp: () => this.#move(-1, 0),
      ArrowDown: () => this.#move(1, 0),
      Home: () => this.#move(0, -Infinity),
      End: () => this.#move(0, Infinity),
      Enter: () => this.#choose(),
      Escape: () => this.select(null),
    }[key];
  }

  #move(rows, marks) {
    const from = this.#current ?? this.#rows[0]?.marks[0];
    if (!from || (!this.#current && marks < Infinity)) return this.#read(from ?? null);
    const step = (items, item, by) => items[clamp(items.indexOf(item) + by, 0, items.length - 1)];
    this.#read(rows ? nearest(step(this.#rows, from.row, rows), middle(from)) : step(from.row.marks, from, marks));
  }
}

const distance = (mark, x) => Math.max(mark.left - x, x - mark.right, 0);
const nearest = (row, x) => least(row.marks, (mark) => distance(mark, x) + 1e-6 * (mark.right - mark.left));
const across = (left, right) => ({ left: `min(${100 * left}%, 100% - 4px)`, width: `${100 * (right - left)}%` });

function place(outline, { left, right, row }) {
  Object.assign(outline.style, across(left, right), { top: `${row.top}px`, height: `${row.height}px` });
  return outline;
}
