// A long list of which only the part near the viewport is in the page.
//
// Rows wrap, so their heights are unknown until they are drawn. They come in pages: a page that is out of
// sight is an empty box, as high as it was when last drawn or else as its rows would be without wrapping.

import { element } from "./view.js";

const PAGE_ROWS = 100;

export class RowWindow {
  element = element("div", "wb-rows");
  #pages = new Map();
  #observer = new IntersectionObserver(
    (entries) => entries.forEach(({ target, isIntersecting }) => this.#update(target, isIntersecting)),
    { root: this.element, rootMargin: "600px 0px" },
  );

  /** `draw` makes the element for a row. */
  constructor(draw) {
    this.draw = draw;
  }

  /** Empty pages for `rows`, to be placed anywhere in `element`. The first is drawn at once. */
  pagesFor(rows) {
    const pages = [];
    for (let start = 0; start < rows.length; start += PAGE_ROWS) {
      const page = element("div");
      const own = rows.slice(start, start + PAGE_ROWS);
      page.style.height = `calc(${own.length} * var(--wb-row-height))`;
      this.#pages.set(page, own);
      this.#observer.observe(page);
      pages.push(page);
    }
    if (pages.length) this.#update(pages[0], true);
    return pages;
  }

  /** Scrolls the list, and not the notebook around it, until `row` is in sight. */
  reveal(row) {
    const [page, rows] = [...this.#pages].find(([, own]) => own.includes(row));
    // Were the page above drawn after the scroll, it could grow and push the row out of sight again.
    for (const near of [page.previousElementSibling, page]) {
      if (this.#pages.has(near)) this.#update(near, true);
    }
    const target = page.children[rows.indexOf(row)].getBoundingClientRect();
    const viewport = this.element.getBoundingClientRect();
    if (target.top < viewport.top || target.bottom > viewport.bottom) {
      this.element.scrollTop += target.top - viewport.top - viewport.height / 3;
    }
  }

  dispose() {
    this.#observer.disconnect();
  }

  #update(page, isNear) {
    if (isNear && !page.firstChild) {
      page.append(...this.#pages.get(page).map(this.draw));
      page.style.height = "";
    } else if (!isNear && page.firstChild && page.offsetHeight) {
      // A page without height is in a hidden cell or tab, and could not keep its place.
      page.style.height = `${page.getBoundingClientRect().height}px`;
      page.replaceChildren();
    }
  }
}
