// Two modules compared: the body of a diff's view, and the lower part of a trace's. See `comparing.py`.

import { GraphForm } from "./graph_form.js";
import { navigate } from "./keyboard.js";
import { NAME, explainNames } from "./names.js";
import { PagedRows } from "./paged.js";
import { drawPair, explainPair, linksOf, markRelatives } from "./pairs.js";
import { matcher } from "./query.js";
import { SearchBox, markMatches } from "./search.js";
import { selectNames } from "./selection.js";
import { button, choice, counted, element, fadeUntil, follow, setTrait, toggle } from "./view.js";

const MODES = { "side-by-side": "side by side", unified: "unified", graph: "graph" };
const STEPS = { n: 1, p: -1 };
const HINT = "n and p go to the next and the previous change. Click a line for what happened to it.";

export class Comparison {
  element = element("div", "wb-comparison");
  summary = element("span");
  /** Every newly drawn row goes through this. */
  decorate = (row) => row;
  /** 0 if the last click was on the module before, and otherwise 1. */
  clickedSide = 1;

  #ask;
  #between;
  #outline = { length: 0, folds: [], changes: [] };
  #loading;
  #current = -1;
  #currentLinks = [];
  #contents = new WeakMap();
  #names;
  #graph;
  #model;
  #rows = new PagedRows((page) => this.#ask("page", this.#between, page), (row, at) => this.#draw(row, at));
  #details = new PagedRows((page) => this.#ask("details", this.#between, page), (each) => this.#drawDetail(each));
  #search = new SearchBox((query) => this.#find(query), (match) => this.#showMatch(match));
  #found;
  #headings = element("div", "wb-headings");
  #position = element("span", "wb-position");
  #explanation = element("div", "wb-explanation");

  constructor(model, ask) {
    [this.#model, this.#ask, this.#graph] = [model, ask, new GraphForm(model, ask, () => this.#recount())];
    const [listing, details] = [this.#rows.element, this.#details.element];
    details.classList.add("wb-details");
    details.dataset.testid = "details";
    listing.dataset.testid = "rows";
    this.#position.dataset.testid = "position";
    this.#explanation.dataset.testid = "explanation";
    this.#explanation.setAttribute("role", "status");
    this.element.append(details, this.#headings, listing, this.#explanation, this.#graph.element);
    this.controls = element(
      "span",
      "wb-comparison-controls",
      this.#search.element,
      element("span", "wb-stepper", this.#position, this.#stepper("↑", "previous", -1), this.#stepper("↓", "next", 1)),
      choice(model, "mode", MODES),
      toggle(model, "show_details", "in words"),
      toggle(model, "show_struct_info", "all struct info"),
    );

    this.#names = selectNames(model, listing, (variable) => this.reveal(variable));
    const dismissCard = explainNames(listing);
    navigate(listing, `${NAME}, .wb-fold, .wb-link`, "Differences", () => {
      dismissCard();
      this.#names.select(null);
    });
    navigate(details, ".wb-detail", "Differences in words", () => listing.focus());
    this.#listen(listing);
    follow(model, "mode", (mode) => {
      this.element.dataset.mode = mode;
      this.#recount();
    });
    follow(model, "show_details", (shown) => (details.hidden = !shown));
    follow(model, "show_struct_info", (shown) => this.element.classList.toggle("wb-annotated", shown));
  }

  /** Compares the modules at two positions, which `headings` name. */
  show(between, headings) {
    this.#between = between;
    this.summary.textContent = "comparing…";
    const preview = this.#ask.sentAhead("preview", between);
    if (preview) this.#showPreview(preview, headings);
    this.#loading = this.#load(between, headings);
    this.#position.textContent = "";
    if (!preview) fadeUntil(this.element, this.#loading);
    this.#graph.show(between);
    this.#recount();
  }

  /** Promises that the rows which are shown first have come. */
  loaded() {
    return this.#loading;
  }

  /** Goes to the definition of `[function, name]`, if either module has it. */
  async reveal(variable) {
    await this.#loading;
    if (this.#model.get("mode") === "graph") return;
    const between = this.#between;
    const index = await this.#ask("row_of", between, ...variable).catch(() => null);
    if (index !== null && between === this.#between) await this.#goTo(index);
  }

  /** Makes `n` and `p` anywhere in `region` go from change to change, and `/` to the search. */
  serve(region) {
    const leave = () => (this.#isGraph ? this.#graph.pane.focus() : this.#rows.element.focus({ preventScroll: true }));
    this.#search.serve(region, leave);
    this.#search.link(this.#model);
    region.addEventListener("keydown", (event) => {
      const isPlain = !(event.altKey || event.ctrlKey || event.metaKey || event.target.matches("select, input[type=text]"));
      if (!isPlain || !Object.hasOwn(STEPS, event.key)) return;
      this.#rows.element.focus({ preventScroll: true });
      this.#step(STEPS[event.key]);
      event.preventDefault();
      event.stopPropagation();
    });
  }

  redraw() {
    this.#rows.redraw();
  }

  dispose() {
    [this.#rows, this.#details, this.#graph].forEach((each) => each.dispose());
  }

  /** Large modules come with their first changes, to be looked at while the kernel compares the rest. */
  #showPreview({ summary, note, rows }, headings) {
    this.summary.textContent = [summary, "comparing…"].filter(Boolean).join("; ");
    this.#showHeadings(headings);
    this.#explanation.replaceChildren(note);
    const draw = (row) => (typeof row === "string" ? element("button", "wb-fold", row) : drawPair(row));
    this.#rows.show(rows.map(draw));
  }

  #showHeadings(headings) {
    this.#headings.replaceChildren(...headings.map((text) => element("div", "", text)));
  }

  async #load(between, headings) {
    const empty = { summary: "", length: 0, folds: [], changes: [], details: 0 };
    const outline = await this.#ask("outline", between).catch(({ message }) => ({ ...empty, problem: message }));
    if (between !== this.#between) return;
    const [start, stop] = outline.folds[0] ?? [];
    const first = start === 0 ? stop : 0;
    this.#rows.forget();
    if (first < outline.length) await this.#rows.prefetch(first);
    if (between !== this.#between) return;
    [this.#outline, this.#current, this.#currentLinks] = [outline, -1, []];
    for (const list of [this.#rows, this.#details]) list.show([]);
    this.#details.forget();
    this.summary.textContent = outline.problem ? "not compared" : outline.summary;
    this.#showHeadings(headings);
    this.#explanation.replaceChildren(outline.problem ?? (outline.changes.length ? HINT : ""));
    const nothing = element("div", "wb-detail", "Nothing differs but which bindings there are.");
    this.#details.show(outline.details ? [[0, outline.details]] : outline.changes.length ? [nothing] : []);
    this.#showRows();
    this.#showPosition();
  }

  get #isGraph() {
    return this.#model.get("mode") === "graph";
  }

  #recount() {
    if (this.#search.query) this.#search.recount();
  }

  async #find(query) {
    await null; // a query that the view starts with comes before `show` has named the modules
    if (this.#isGraph) return this.#graph.matches(query);
    const saved = this.#ask.sentAhead("searched_rows", this.#between);
    if (!saved) return this.#ask("matches", this.#between, query);
    const [isMatch, wanted] = [matcher(query), query.toLowerCase()];
    return [...new Set(saved.filter(([, text, keys]) => text.includes(wanted) || keys.some(isMatch)).map(([row]) => row))];
  }

  async #showMatch(match) {
    if (this.#isGraph) return this.#graph.pane.showMatches(this.#search.matches, match);
    this.#found = match;
    await this.#loading;
    await this.#rows.redraw();
    if (match !== undefined && match === this.#found) await this.#goTo(match);
  }

  #listen(listing) {
    const point = ({ target }) => markRelatives(listing, linksOf(target.closest("[data-links]")), "wb-related");
    listing.addEventListener("pointerover", point);
    listing.addEventListener("focusin", point);
    listing.addEventListener("pointerleave", point);
    listing.addEventListener("click", ({ target }) => {
      const pair = target.closest(".wb-pair");
      this.clickedSide = target.closest(".wb-before") ? 0 : 1;
      if (this.#contents.has(pair)) this.#makeCurrent(pair);
    });
  }

  #showRows() {
    const parts = [];
    let from = 0;
    for (const fold of this.#outline.folds) {
      const [start, stop, label] = fold;
      const opener = button("wb-fold", `Show ${label}`, () => {
        this.#rows.element.focus({ preventScroll: true });
        this.#open(fold);
      });
      opener.dataset.testid = "fold";
      opener.tabIndex = -1;
      parts.push([from, start], opener);
      from = stop;
    }
    this.#rows.show([...parts, [from, this.#outline.length]]);
  }

  #open(fold) {
    this.#outline = { ...this.#outline, folds: this.#outline.folds.filter((each) => each !== fold) };
    this.#showRows();
  }

  #draw(row, index) {
    const pair = this.decorate(this.#names.mark(drawPair(row)));
    this.#contents.set(pair, { row, index });
    pair.classList.toggle("wb-current", index === this.#current);
    markRelatives(pair, this.#currentLinks, "wb-kin");
    if (this.#search.has(index)) {
      pair.classList.add("wb-matching");
      pair.classList.toggle("wb-found", index === this.#found);
      for (const line of pair.querySelectorAll(".wb-line")) markMatches(line, this.#search.query, ".wb-annotation");
    }
    return pair;
  }

  #drawDetail([text, index]) {
    const detail = button("wb-detail", text, () => index !== null && this.#goTo(index));
    return Object.assign(detail, { tabIndex: -1 });
  }

  #stepper(sign, direction, by) {
    const label = `The ${direction} change (${direction[0]})`;
    const stepper = Object.assign(button("wb-button", sign, () => this.#step(by)), { title: label, ariaLabel: label });
    stepper.dataset.testid = `${direction}-change`;
    return stepper;
  }

  #step(by) {
    const { changes } = this.#outline;
    const ahead = by > 0 ? changes.find((at) => at > this.#current) : changes.findLast((at) => at < this.#current);
    if (changes.length) this.#goTo(ahead ?? changes.at(by > 0 ? 0 : -1));
  }

  async #goTo(index) {
    if (this.#model.get("mode") === "graph") setTrait(this.#model, "mode", "side-by-side");
    this.#current = index;
    const fold = this.#outline.folds.find(([start, stop]) => start <= index && index < stop);
    if (fold) this.#open(fold);
    const pair = await this.#rows.reveal(index);
    if (this.#contents.has(pair) && index === this.#current) this.#makeCurrent(pair);
  }

  #makeCurrent(pair) {
    const listing = this.#rows.element;
    const { row, index } = this.#contents.get(pair);
    [this.#current, this.#currentLinks] = [index, row[1].flat().map(([number]) => number)];
    for (const each of listing.querySelectorAll(".wb-pair")) {
      each.classList.toggle("wb-current", this.#contents.get(each)?.index === index);
    }
    markRelatives(listing, this.#currentLinks, "wb-kin");
    const explanation = explainPair(row, (relative) => {
      listing.focus({ preventScroll: true });
      this.#goTo(relative);
    });
    this.#explanation.replaceChildren(...(explanation.length ? explanation : [HINT]));
    this.#showPosition();
  }

  #showPosition() {
    const { changes, problem } = this.#outline;
    if (problem) return; // there may be any number of changes
    const reached = changes.findLastIndex((at) => at <= this.#current) + 1;
    const [at, all] = [reached, changes.length].map((each) => each.toLocaleString("en"));
    this.#position.textContent = reached ? `change ${at} of ${all}` : counted(changes.length, "change");
  }
}
