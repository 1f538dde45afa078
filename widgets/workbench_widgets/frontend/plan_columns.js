// The tables and charts of plans, tied to the `selection` trait. `ShowsColumns` is the other end.

import { navigate } from "./keyboard.js";
import { PagedRows } from "./paged.js";
import { readChart } from "./plan_chart.js";
import { Timelines } from "./plan_timeline.js";
import { element, setTrait } from "./view.js";

const LINKED = "[data-variables]";
const planOf = (part) => Number(part.closest("[data-plan]").dataset.plan);
const variablesOf = (part) => JSON.parse(part.dataset.variables);
const same = (left, right) => JSON.stringify(left) === JSON.stringify(right);

function fromMarkup(markup) {
  const holder = element("div");
  holder.innerHTML = markup; // `markup.py` has escaped all the text in it
  return holder.firstChild;
}

/** Makes a table that has more rows than it was sent scroll through them all. Returns `reveal(index)`. */
function windowed(table, ask, mark, signal) {
  const firstPage = [...table.querySelectorAll(".wb-entry")];
  const count = Number(table.dataset.count);
  if (count === firstPage.length) {
    return (index) => {
      const [row, viewport] = [firstPage[index], table].map((each) => each.getBoundingClientRect());
      if (row.top < viewport.top || row.bottom > viewport.bottom) table.scrollTop += row.top - viewport.top;
    };
  }
  const height = firstPage[0].offsetHeight;
  const fetchPage = async (number) =>
    number ? (await ask("page", planOf(table), table.dataset.table, number)).map(fromMarkup) : firstPage;
  const rows = new PagedRows(fetchPage, mark);
  if (height) rows.element.style.setProperty("--wb-row-height", `${height}px`);
  table.replaceChildren(rows.element);
  rows.show([[0, count]]);
  signal.addEventListener("abort", () => rows.dispose());
  return (index) => rows.reveal(index);
}

/** `onDrawn(act)` must call `act` whenever `body` has new columns. Returns what cleans up. */
export function linkColumns(model, { ask, body, onDrawn }) {
  const select = (variable) => setTrait(model, "selection", variable);
  const isSelected = (part) => variablesOf(part).some((each) => same(each, model.get("selection")));
  let [charts, tables, timelines, drawing] = [[], [], null, new AbortController()];

  function mark(root) {
    for (const part of [root, ...root.querySelectorAll(LINKED)]) {
      if (part.matches(LINKED)) part.classList.toggle("wb-chosen", isSelected(part));
    }
    return root;
  }

  async function showSelection() {
    const [selection, { signal }] = [model.get("selection"), drawing];
    mark(body);
    timelines.mark(selection);
    const found = selection && (await ask("locate", ...selection).catch(() => null));
    if (signal.aborted || !same(selection, model.get("selection"))) return;
    for (const [chart, markStep] of charts) {
      markStep(found?.[planOf(chart)].steps[chart.closest("[data-group]").dataset.group] ?? null);
    }
    for (const [table, reveal] of tables) {
      const index = found?.[planOf(table)].rows[table.dataset.table];
      if (index !== undefined && !table.matches(":focus-within")) reveal(index);
    }
  }

  body.addEventListener("click", (event) => {
    const part = event.target.closest(LINKED);
    if (part) select(isSelected(part) ? null : variablesOf(part)[0]);
  });
  onDrawn(() => {
    drawing.abort();
    drawing = new AbortController();
    charts = [...body.querySelectorAll(".wb-chart")].map((chart) => [chart, readChart(chart, select)]);
    const draw = async (part, range, page) => fromMarkup(await ask("timeline", planOf(part), ...range, page));
    timelines = new Timelines([...body.querySelectorAll(".wb-gantt")], draw, select);
    tables = [...body.querySelectorAll("[data-table]")].map((table) => {
      navigate(table, LINKED, table.dataset.table, () => select(null));
      return [table, windowed(table, ask, mark, drawing.signal)];
    });
    showSelection();
  });
  model.on("change:selection", showSelection);
  return () => drawing.abort();
}
