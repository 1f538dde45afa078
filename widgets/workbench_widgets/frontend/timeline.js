// A trace's passes in order, as `timeline.py` lists them. A click compares a pass's result with its input.

import { navigate } from "./keyboard.js";
import { button, element, setTrait } from "./view.js";

const SHORTEST_FOLD = 2;
const EFFECTS = [["+", "added"], ["−", "removed"], ["~", "changed"]];
const COUNTS = ["functions", "kernels", "bindings"];

export function duration(seconds) {
  if (seconds === null) return "";
  return seconds >= 1 ? `${seconds.toFixed(2)} s` : `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
}

export const sum = (numbers) => numbers.reduce((total, each) => total + (each ?? 0), 0);

/** Splits `items` wherever two neighbours do not go `together`. */
function runsOf(items, together) {
  const runs = [];
  for (const item of items) {
    if (runs.length && together(runs.at(-1).at(-1), item)) runs.at(-1).push(item);
    else runs.push([item]);
  }
  return runs;
}

export class Timeline {
  element = element("div", "wb-timeline");
  #model;
  #stages = [];
  #rows = new Map();
  #longest;
  #opened = new Set();
  /** Whether each parent that the user has clicked is open. */
  #parents = new Map();

  constructor(model) {
    this.#model = model;
    this.element.dataset.testid = "timeline";
    navigate(this.element, "button", "Passes", () => {});
    model.on("change:compared", () => this.#mark());
  }

  show(stages) {
    this.#stages = stages.map(([name, state, seconds, counts, effect, remark, parents, loops], position) => {
      return { name, state, seconds, counts, effect, remark, parents, loops, position };
    });
    this.#draw();
  }

  #draw() {
    this.#longest = this.#stages.reduce((most, { seconds }) => Math.max(most, seconds ?? 0), Number.MIN_VALUE);
    const legend = EFFECTS.map((each) => each.join("")).join(" ");
    const titles = ["", "pass", "time", ...COUNTS, legend].map((title) => element("span", "", title));
    this.#rows.clear();
    const rows = this.#drawLevel(this.#stages, 0);
    this.element.replaceChildren(element("div", "wb-stage wb-stage-titles", ...titles), ...rows);
    this.#mark();
  }

  /** The rows of stages that share their first `depth` parents. */
  #drawLevel(stages, depth) {
    const parent = (stage) => stage.parents[depth];
    const isIdle = (stage) => stage.state === "idle";
    const together = (a, b) => parent(a) === parent(b) && (parent(a) !== undefined || (isIdle(a) && isIdle(b)));
    return runsOf(stages, together).flatMap((run) => {
      if (parent(run[0]) !== undefined) return this.#drawParent(run, depth);
      const isFolded = run.length >= SHORTEST_FOLD && !this.#opened.has(run[0].position);
      const rows = isFolded ? [this.#drawFold(run)] : run.map((stage) => this.#drawStage(stage));
      rows.forEach((row) => row.style.setProperty("--wb-depth", depth));
      return rows;
    });
  }

  /** A pass that ran others. It starts open if it is the whole pipeline, or if a step in it has a remark. */
  #drawParent(run, depth) {
    const key = `${run[0].position}:${depth}`;
    const startsOpen = run.length === this.#stages.length - 1 || run.some(({ remark }) => remark);
    const isOpen = this.#parents.get(key) ?? startsOpen;
    const seconds = run.some((stage) => stage.seconds !== null) ? sum(run.map((stage) => stage.seconds)) : null;
    const title = `${isOpen ? "▾" : "▸"} ${run[0].parents[depth]}`;
    const steps = `${run.length} ${run.length === 1 ? "pass" : "passes"}`;
    const cells = ["", title, duration(seconds), ...COUNTS.map(() => ""), steps];
    const row = element("button", "wb-stage wb-parent", ...cells.map((cell) => element("span", "", cell)));
    row.addEventListener("click", () => {
      this.#parents.set(key, !isOpen);
      this.#draw();
      this.element.querySelector(`[data-parent="${key}"]`).focus({ preventScroll: true });
    });
    row.style.setProperty("--wb-depth", depth);
    Object.assign(row.dataset, { parent: key, testid: "parent-pass" });
    Object.assign(row, { tabIndex: -1, ariaExpanded: isOpen });
    if (isOpen) return [row, ...this.#drawLevel(run, depth + 1)];
    run.forEach(({ position }) => this.#rows.set(position, row));
    return [row];
  }

  #drawFold(run) {
    const names = run.map(({ name }) => name).join(", ");
    const fold = button("wb-idle-run", `▸ ${run.length} idle passes: ${names}`, () => {
      this.#opened.add(run[0].position);
      this.#draw();
      this.#rows.get(run[0].position).focus({ preventScroll: true });
    });
    fold.dataset.testid = "idle-passes";
    run.forEach(({ position }) => this.#rows.set(position, fold));
    return Object.assign(fold, { tabIndex: -1 });
  }

  #drawStage({ name, state, seconds, counts, effect, remark, loops, position }) {
    const time = element("span", "wb-time", duration(seconds));
    time.style.setProperty("--wb-share", `${(100 * (seconds ?? 0)) / this.#longest}%`);
    const earlier = this.#stages[position - 1]?.counts;
    const figures = COUNTS.map((_, at) =>
      element("span", counts?.[at] === earlier?.[at] ? "wb-steady" : "", counts?.[at].toLocaleString("en") ?? ""),
    );
    const pass = element("span", "wb-pass", name, loops && element("span", "wb-steady", `: ${loops}`));
    const cells = [element("span", "wb-steady", `${position}`), pass, time, ...figures];
    const row = element(state === "raised" ? "div" : "button", "wb-stage", ...cells, drawEffect(state, effect));
    if (remark) row.append(element("span", "wb-remark", remark));
    Object.assign(row.dataset, { state, testid: "stage" });
    if (state !== "raised") row.addEventListener("click", ({ shiftKey }) => this.#choose(position, shiftKey));
    this.#rows.set(position, row);
    return Object.assign(row, { tabIndex: -1 });
  }

  /** With `extend`, the other end stays. The original has no pass, so it stands for the whole pipeline. */
  #choose(position, extend) {
    const [from, to] = this.#model.get("compared");
    const last = this.#stages.findLastIndex(({ state }) => state !== "raised");
    const alone = position ? [position - 1, position] : [0, last];
    const extended = position > from ? [from, position] : [Math.max(position - 1, 0), to];
    setTrait(this.#model, "compared", extend ? extended : alone);
  }

  #mark() {
    const ends = this.#model.get("compared");
    const [from, to] = [Math.min(...ends), Math.max(...ends)];
    const within = new Set([...this.#rows].filter(([at]) => from < at && at <= to).map(([, row]) => row));
    for (const row of this.#rows.values()) row.ariaCurrent = within.has(row) ? "step" : null;
    requestAnimationFrame(() => this.#scrollTo(this.#rows.get(to)));
  }

  /** The list, and not the notebook around it. */
  #scrollTo(row) {
    const [target, viewport] = [row, this.element].map((each) => each.getBoundingClientRect());
    if (target.top < viewport.top || target.bottom > viewport.bottom) {
      this.element.scrollTop += target.top - viewport.top - viewport.height / 2;
    }
  }
}

function drawEffect(state, effect) {
  const parts = EFFECTS.flatMap(([sign, kind], at) => {
    const count = effect[at].toLocaleString("en");
    return effect[at] ? [Object.assign(element("span", `wb-${kind}`, sign + count), { title: `${count} ${kind}` })] : [];
  });
  const otherwise = { idle: "no change", uncounted: "counting…", unchecked: "", original: "", raised: "" }[state] ?? "other changes";
  return element("span", "wb-effect", ...(parts.length ? parts : [element("span", "wb-steady", otherwise)]));
}
