// The rows of a script, with its folds. The kernel does the folding, so that no list of folds is ever sent.
//
// A row's number counts all rows, and its position only those in sight.

import { FOLDER } from "./module_row.js";
import { PagedRows } from "./paged.js";
import { element, fadeUntil } from "./view.js";

export class FoldingRows {
  #revision;
  #toggled = [];
  #latest;
  #rows;

  /** `drawOverview` is given what the kernel says of the whole script, and `complain` any error. */
  constructor(ask, draw, drawOverview, complain) {
    Object.assign(this, { ask, drawOverview, complain });
    this.#rows = new PagedRows((number) => ask("page", this.#revision, this.#toggled, number), draw);
    this.element = this.#rows.element;
    this.element.classList.add("wb-listing");
  }

  /** The first load. A large script comes with its opening, to be looked at while the kernel prints it. */
  open(revision) {
    const [overview, rows] = this.ask.sentAhead("preview", revision) ?? [];
    if (overview) {
      this.drawOverview({ ...overview, summary: [overview.summary, "printing…"].filter(Boolean).join(", ") });
      // In a box like the first page's, so that the focus finds its place in the page that replaces it.
      this.#rows.show([element("div", "wb-page", ...rows.map(this.#rows.draw))]);
    }
    return this.load(revision);
  }

  async load(revision = this.#revision) {
    const request = (this.#latest = this.ask("overview", revision, this.#toggled));
    if (this.#revision !== undefined && revision !== this.#revision) fadeUntil(this.element, request);
    this.#revision = revision;
    try {
      const pages = [this.#rows.redraw({ refetch: true }), this.element.scrollTop || this.#rows.prefetch(0)];
      const [overview] = await Promise.all([request, ...pages]);
      if (request !== this.#latest) return;
      this.drawOverview(overview);
      this.#rows.show([[0, overview.count]]);
    } catch (error) {
      this.complain(error);
    }
  }

  redraw() {
    return this.#rows.redraw();
  }

  /** Opens or closes the fold that the row `header` heads. */
  async toggle(key, header) {
    const others = this.#toggled.filter((each) => each !== key);
    this.#toggled = others.length < this.#toggled.length ? others : [...others, key];
    this.element.focus({ preventScroll: true });
    await this.load();
    focusIn(await this.reveal(header, { unfold: false }), FOLDER);
  }

  /** Scrolls to a row, after opening the folds around it. Promises its element. */
  async reveal(number, { unfold = true } = {}) {
    if (number === undefined) return undefined;
    try {
      const [toggled, position] = await this.ask("locate", number, this.#toggled, unfold);
      if (toggled.length !== this.#toggled.length || toggled.some((key) => !this.#toggled.includes(key))) {
        this.#toggled = toggled;
        await this.load();
      }
      return await this.#rows.reveal(position);
    } catch (error) {
      return this.complain(error);
    }
  }

  /** Takes the reader to a row: shows it, flashes it, and focuses the first thing in it that matches `selector`. */
  async visit(number, selector = "[data-name]", { toTop = false } = {}) {
    this.element.focus({ preventScroll: true });
    const row = await this.reveal(number);
    if (!row) return;
    const offset = row.getBoundingClientRect().top - this.element.getBoundingClientRect().top;
    if (toTop) this.element.scrollTop += offset - 2 * row.offsetHeight;
    row.animate({ background: ["rgb(255 193 7 / 35%)", "transparent"] }, 1200);
    focusIn(row, selector);
  }

  dispose() {
    this.#rows.dispose();
  }
}

function focusIn(row, selector) {
  const item = row?.querySelector(selector);
  item?.setAttribute("tabindex", -1);
  item?.focus({ preventScroll: true });
}
