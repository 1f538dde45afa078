// A long list of which only the part near the viewport is in the page, or has even been fetched.
//
// Rows wrap, so their heights are unknown until they are drawn. They come in pages: a page that is out of
// sight is an empty box, as high as it was when last drawn or else as its rows would be without wrapping.

import { rememberFocus } from "./keyboard.js";
import { element } from "./view.js";

/** As in paging.py. */
export const PAGE_ROWS = 100;
const PAGES_KEPT = 50;

export class PagedRows {
  element = element("div", "wb-rows");
  #boxes = new Map();
  #fetched = new Map();
  #refetches = 0;
  #observer = new IntersectionObserver(
    (entries) => entries.forEach(({ target, isIntersecting }) => this.#update(target, isIntersecting)),
    { root: this.element, rootMargin: "600px 0px" },
  );

  /** `fetchPage(number)` promises a page's rows, and `draw(row, index)` makes the element for one. */
  constructor(fetchPage, draw) {
    Object.assign(this, { fetchPage, draw });
  }

  /** Shows these parts in order: each is an element, such as a fold, or the rows `[start, stop]`. */
  show(parts) {
    const [old, scrolled] = [this.#boxes, this.element.scrollTop];
    const restoreFocus = rememberFocus(this.element);
    const reusable = new Map([...old].map(([box, { start, stop }]) => [`${start}:${stop}`, box]));
    this.#observer.disconnect();
    this.#boxes = new Map();
    const boxFor = ([start, stop]) => {
      const box = reusable.get(`${start}:${stop}`) ?? element("div", "wb-page");
      if (!old.has(box)) box.style.height = `calc(${stop - start} * var(--wb-row-height))`;
      this.#boxes.set(box, old.get(box) ?? { start, stop, isNear: false });
      this.#observer.observe(box);
      return box;
    };
    const shown = document.createDocumentFragment();
    for (const part of parts) shown.append(...(Array.isArray(part) ? withinPages(...part).map(boxFor) : [part]));
    this.element.replaceChildren(shown);
    this.element.scrollTop = scrolled;
    // An output that is out of sight gets no intersections, and should still have its height and first rows.
    const [first] = this.#boxes.keys();
    Promise.resolve(first && !scrolled && this.#update(first, true)).then(restoreFocus);
  }

  /** Drops what it has fetched. What is drawn stays. */
  forget() {
    this.#fetched.clear();
    this.#refetches++;
  }

  /** Fetches a row's page ahead, so that no empty box is seen when it is shown. Promises its end. */
  async prefetch(index) {
    const number = Math.floor(index / PAGE_ROWS);
    await this.#page(number).catch(() => this.#fetched.delete(number));
  }

  /** Draws the rows that are in the page again. With `refetch`, as Python has them now. Promises its end. */
  redraw({ refetch = false } = {}) {
    if (refetch) this.forget();
    return Promise.all([...this.#boxes].map(([box, span]) => box.firstChild && this.#fill(box, span)));
  }

  /** Scrolls the list, and not the notebook around it, to a row. Promises its element, if it is shown. */
  async reveal(index) {
    const [box, span] = [...this.#boxes].find(([, { start, stop }]) => start <= index && index < stop) ?? [];
    if (!box) return undefined;
    // Were the page above drawn after the scroll, it could grow and push the row out of sight again.
    const near = [box.previousElementSibling, box].filter((each) => this.#boxes.has(each));
    await Promise.all(near.map((each) => each.firstChild ?? this.#fill(each, this.#boxes.get(each))));
    const row = box.children[index - span.start];
    const [target, viewport] = [row, this.element].map((each) => each?.getBoundingClientRect());
    if (row && (target.top < viewport.top || target.bottom > viewport.bottom)) {
      this.element.scrollTop += target.top - viewport.top - viewport.height / 3;
    }
    return row;
  }

  dispose() {
    this.#observer.disconnect();
  }

  #update(box, isNear) {
    const span = this.#boxes.get(box);
    if (!span) return;
    span.isNear = isNear;
    if (isNear && !box.firstChild) {
      return this.#fill(box, span, () => span.isNear || !box.offsetHeight || !box.previousElementSibling);
    }
    if (!isNear && box.firstChild && box.offsetHeight) {
      // A page without height is in a hidden cell or tab, and could not keep its place.
      box.style.height = `${box.getBoundingClientRect().height}px`;
      box.replaceChildren();
    }
  }

  async #fill(box, { start, stop }, isStillWanted = () => true) {
    const [number, refetches] = [Math.floor(start / PAGE_ROWS), this.#refetches];
    try {
      const rows = (await this.#page(number)).slice(start - number * PAGE_ROWS, stop - number * PAGE_ROWS);
      if (!isStillWanted()) return;
      if (refetches !== this.#refetches) return this.#fill(box, { start, stop }, isStillWanted);
      const restoreFocus = rememberFocus(box);
      box.replaceChildren(...rows.map((row, offset) => this.draw(row, start + offset)));
      restoreFocus();
      box.style.height = "";
    } catch (error) {
      this.#fetched.delete(number);
      // Rows that cannot be fetched again, as when the kernel is gone, are still worth reading.
      if (!box.firstChild) box.append(element("div", "wb-problem", error.message));
    }
  }

  #page(number) {
    if (!this.#fetched.has(number)) this.#fetched.set(number, this.fetchPage(number));
    const page = this.#fetched.get(number);
    if (this.#fetched.size > PAGES_KEPT) this.#fetched.delete(this.#fetched.keys().next().value);
    return page;
  }
}

function withinPages(start, stop) {
  const spans = [];
  while (start < stop) {
    const end = Math.min(stop, (Math.floor(start / PAGE_ROWS) + 1) * PAGE_ROWS);
    spans.push([start, end]);
    start = end;
  }
  return spans;
}
