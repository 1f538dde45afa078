import { asker } from "./kernel.js";
import { navigate } from "./keyboard.js";
import { keyOf } from "./names.js";
import { PagedRows } from "./paged.js";
import { ValueDetail } from "./values_detail.js";
import { button, element, fadeUntil, follow, frame, setTrait } from "./view.js";

const ROW = "[data-variable]";

/** The heights are out of 12, as in table.py. */
function drawHistogram(bars) {
  const drawn = bars.map((height) => Object.assign(element("i"), { style: `height: ${height}px` }));
  return element("span", "wb-values-bars", ...drawn);
}

function drawCells(name, type, numbers, histogram) {
  const cells = numbers.map((number) => element("span", "wb-values-number", number));
  return element("div", "wb-values-row", name, element("span", "wb-values-type", type), ...cells, histogram);
}

function render({ model, el }) {
  const { function: entry, summary, count, columns, jumps, error } = JSON.parse(model.get("_content"));
  const select = (variable) => setTrait(model, "selection", variable);
  const ask = asker(model);
  const detail = new ValueDetail(model);
  const table = new PagedRows((number) => ask("page", number), drawRow);
  let shown = null;

  /** Takes a `Row` of table.py. */
  function drawRow([func, name, type, numbers, bars, nonFinite]) {
    const label = element("span", "", element("span", "wb-values-type", func === entry ? "" : `${func}.`), name);
    if (nonFinite) label.append(" ", element("b", "wb-values-odd", nonFinite));
    const row = drawCells(label, type, numbers, drawHistogram(bars));
    row.dataset.variable = keyOf([func, name]);
    row.setAttribute("role", "button");
    row.addEventListener("click", () => select([func, name]));
    return mark(row);
  }

  function mark(row) {
    return Object.assign(row, { ariaCurrent: row.dataset.variable === keyOf(shown?.variable) });
  }

  function jump(label) {
    const ignore = () => {}; // the frame says that there is no kernel
    fadeUntil(detail.element, ask("jump", label)).then(() => shown && table.reveal(shown.position), ignore);
  }

  const jumpButtons = Object.entries(jumps).map(([label, target]) =>
    button("wb-button", `${label}: ${target}`, () => jump(label)),
  );
  const root = frame({ model, el }, "values", `Values of ${entry}`, summary, ...jumpButtons);
  root.classList.add("wb-values");
  if (error) root.append(element("div", "wb-values-error", element("b", "", "The run stopped: "), error));
  const heading = drawCells(element("span", "", "variable"), "", columns, element("span", "wb-values-bars", "spread"));
  root.append(element("div", "wb-values-heading", heading), table.element, detail.element);
  navigate(table.element, ROW, "Variables", () => select(null));
  table.show([[0, count]]);

  follow(model, "_detail", (text) => {
    const before = shown;
    shown = JSON.parse(text);
    detail.show(shown);
    table.element.querySelectorAll(ROW).forEach(mark);
    if (before && shown && shown.position !== before.position) table.reveal(shown.position);
    else if (shown && !before) whenLaidOut(table.element, () => shown && table.reveal(shown.position));
  });
  return () => table.dispose();
}

/** A view is rendered before it is put in the page, where alone it can scroll. */
function whenLaidOut(target, act) {
  const observer = new ResizeObserver(() => {
    if (!target.clientWidth) return;
    observer.disconnect();
    act();
  });
  observer.observe(target);
}

export default { render };
