// A view's own search, because the browser's cannot see the rows that are not in the page.

import { escaped } from "./query.js";
import { element, follow, setTrait } from "./view.js";

const TYPING_PAUSE_MS = 120;
const HELP = "Search by name, operator, module path, dtype or shape, as in: matmul f16 (*, 4096)";

export class SearchBox {
  /** The text that the present matches are for. */
  query = "";
  #input = element("input");
  #status = element("span", "wb-search-count");
  matches = [];
  /** It is -1 until the reader goes to a match. */
  #at = -1;
  #matchSet;
  #model;
  #sent = "";
  #typing;
  #latest;

  /**
   * `find(query)` promises a list of matches, of any kind. `show(match)` goes to one, and is given
   * undefined when there is none.
   */
  constructor(find, show) {
    Object.assign(this, { find, show });
    Object.assign(this.#input, { type: "text", placeholder: "Search", ariaLabel: "Search", spellcheck: false });
    this.#input.title = HELP;
    this.#input.dataset.testid = "search";
    this.#status.dataset.testid = "search-count";
    this.#status.setAttribute("role", "status");
    const buttons = [this.#button("↑", "Previous match (Shift+Enter)", -1), this.#button("↓", "Next match (Enter)", 1)];
    this.element = element("span", "wb-search", this.#input, this.#status, ...buttons);
    this.#input.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.refresh(), TYPING_PAUSE_MS);
    });
  }

  /** Keeps the box and the trait `query` alike. A query from elsewhere is counted and marked, and no more. */
  link(model) {
    this.#model = model;
    follow(model, "query", (query) => {
      if (query === this.#sent) return;
      this.#input.value = this.#sent = query;
      this.recount();
    });
  }

  /** Makes `/` in `region` lead here, and Escape lead back. */
  serve(region, leave = () => region.focus({ preventScroll: true })) {
    region.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target.matches("input")) return;
      this.#input.focus();
      this.#input.select();
      consume(event);
    });
    this.#input.addEventListener("keydown", (event) => {
      if (event.key === "Enter") {
        this.#step(event.shiftKey ? -1 : 1);
      } else if (event.key === "Escape") {
        leave();
        this.#input.value = "";
        this.refresh();
      } else {
        return;
      }
      consume(event);
    });
    // JupyterLab sees a key first, and would run the cell on Shift+Enter.
    this.#input.dataset.lmSuppressShortcuts = "true";
  }

  /** Searches, and goes to the first match. */
  refresh() {
    return this.#search(0);
  }

  /** Searches, and stays where the reader is. */
  recount() {
    return this.#search(-1);
  }

  /** Searches again, as is needed when the rows have changed. */
  repeat() {
    if (this.#input.value) this.#search(Math.min(this.#at, 0));
  }

  async #search(at) {
    clearTimeout(this.#typing);
    const query = this.#input.value;
    if (this.#model && query !== this.#sent) setTrait(this.#model, "query", (this.#sent = query));
    const request = (this.#latest = query ? this.find(query) : []);
    try {
      const matches = await request;
      if (request !== this.#latest) return;
      [this.query, this.matches, this.#matchSet] = [query, matches, null];
      this.#go(at);
    } catch (error) {
      this.#status.textContent = error.message;
    }
  }

  /** For matches that are numbers. */
  has(match) {
    return (this.#matchSet ??= new Set(this.matches)).has(match);
  }

  #step(by) {
    if (this.#input.value !== this.query) this.refresh();
    else if (this.matches.length) this.#go((Math.max(this.#at + by, -1) + this.matches.length) % this.matches.length);
  }

  #go(at) {
    const [position, count] = [at + 1, this.matches.length].map((each) => each.toLocaleString("en"));
    this.#at = at;
    const found = at < 0 ? `${count} found` : `${position} of ${count}`;
    this.#status.textContent = this.matches.length ? found : this.query && "no match";
    this.show(this.matches[at]);
  }

  #button(sign, label, by) {
    const button = Object.assign(element("button", "", sign), { title: label, ariaLabel: label, tabIndex: -1 });
    button.addEventListener("click", () => this.#step(by));
    return button;
  }
}

function consume(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** Marks where `query` is in a row's text, in any case and across tokens. Text within `hidden` does not count. */
export function markMatches(row, query, hidden = "[hidden]") {
  if (!query) return row;
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) if (!walker.currentNode.parentElement.closest(hidden)) nodes.push(walker.currentNode);
  const pattern = new RegExp(escaped(query), "gi");
  const text = nodes.map((node) => node.data).join("");
  const starts = [...text.matchAll(pattern)].map((match) => match.index).reverse();
  // From the end, so that splitting a node leaves the offsets before the split as they were.
  let offset = text.length;
  for (const node of nodes.reverse()) {
    offset -= node.length;
    for (const start of starts) {
      const [from, to] = [Math.max(start - offset, 0), Math.min(start + query.length - offset, node.length)];
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      range.surroundContents(element("span", "wb-match"));
    }
  }
  return row;
}
