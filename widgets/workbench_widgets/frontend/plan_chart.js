// Reading a chart of memory, by pointer or by keyboard. `memory.py` draws it.

import { element } from "./view.js";

const HINT = "Point at the chart to read it, and click to select a binding.";

/** A click or Enter calls `select(variable)`. Returns a function that marks a step, or none. */
export function readChart(chart, select) {
  const columns = JSON.parse(chart.dataset.columns);
  const [cursor, marker] = [element("div", "wb-cursor"), element("div", "wb-cursor wb-marker")];
  const readout = element("div", "wb-readout", HINT);
  readout.setAttribute("role", "status");
  chart.append(cursor, marker);
  chart.parentElement.after(readout);
  let current = null;

  function place(line, column) {
    line.hidden = column === null;
    line.style.left = `${(100 * (column + 0.5)) / columns.length}%`;
  }

  function read(column) {
    current = column === null || !columns.length ? null : Math.max(0, Math.min(column, columns.length - 1));
    place(cursor, current);
    readout.textContent = current === null ? HINT : `${columns[current][1]} at ${columns[current][0][1]}`;
  }

  chart.tabIndex = 0;
  chart.ariaLabel = "Memory by step. Use the arrow keys to move.";
  chart.addEventListener("pointermove", (event) => {
    const { left, width } = chart.getBoundingClientRect();
    read(Math.floor(((event.clientX - left) / width) * columns.length));
  });
  for (const type of ["pointerleave", "blur"]) chart.addEventListener(type, () => read(null));
  chart.addEventListener("click", () => current !== null && select(columns[current][0]));
  chart.addEventListener("keydown", (event) => {
    const moved = { ArrowLeft: current - 1, ArrowRight: (current ?? -1) + 1, Home: 0, End: columns.length };
    if (event.key in moved) read(moved[event.key]);
    else if (event.key === "Enter") chart.click();
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
  read(null);
  place(marker, null);
  return (step) => place(marker, step === null ? null : columns.findLastIndex(([, , first]) => first <= step));
}
