// A view's own search, because the browser's cannot see the rows that are not in the page.

import { element } from "./view.js";

const TYPING_PAUSE_MS = 120;

export class SearchBox {
  /** The text that the present matches are for. */
  query = "";
  #input = element("input");
  #status = element("span", "wb-search-count");
  #matches = [];
  #at = 0;
  #typing;
  #latest;

  /**
   * `find(query)` promises a list of matches, of any kind. `show(match)` goes to one, and is given
   * undefined when there is none.
   */
  constructor(find, show) {
    Object.assign(this, { find, show });
    Object.assign(this.#input, { type: "text", placeholder: "Search", ariaLabel: "Search", spellcheck: false });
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

  /** Makes `/` in `region` lead here, and Escape lead back. */
  serve(region) {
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
        this.#input.value = "";
        this.refresh();
        region.focus({ preventScroll: true });
      } else {
        return;
      }
      consume(event);
    });
    // JupyterLab sees a key first, and would run the cell on Shift+Enter.
    this.#input.dataset.lmSuppressShortcuts = "true";
  }

  /** Searches again, as is needed when the rows have changed. */
  async refresh() {
    clearTimeout(this.#typing);
    const query = this.#input.value;
    const request = (this.#latest = query ? this.find(query) : []);
    try {
      const matches = await request;
      if (request !== this.#latest) return;
      [this.query, this.#matches] = [query, matches];
      this.#go(0);
    } catch (error) {
      this.#status.textContent = error.message;
    }
  }

  #step(by) {
    if (this.#input.value !== this.query) this.refresh();
    else if (this.#matches.length) this.#go((this.#at + by + this.#matches.length) % this.#matches.length);
  }

  #go(at) {
    const [position, count] = [at + 1, this.#matches.length].map((each) => each.toLocaleString("en"));
    this.#at = at;
    this.#status.textContent = this.#matches.length ? `${position} of ${count}` : this.query && "no match";
    this.show(this.#matches[at]);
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
  const pattern = new RegExp(query.replace(/[^\w\s]/g, "\\$&"), "gi");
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
