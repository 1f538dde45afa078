// The candidates of a search for shardings. `SearchView` is the other end.

import { asker } from "./kernel.js";
import { navigate } from "./keyboard.js";
import { linkColumns } from "./plan_columns.js";
import { showAnnotations } from "./shardings_annotations.js";
import { choice, element, follow, frame, setTrait } from "./view.js";

const CANDIDATE = "[data-candidate]";
const HINT = "Pick a plan to see its layouts and collectives.";
const DESTINATIONS = { workbench: "Workbench", tvmscript: "TVMScript", jax: "JAX", torch: "PyTorch" };
const indexAt = (part) => Number(part.closest(CANDIDATE)?.dataset.candidate ?? NaN);

/** A point and its row are marked together. */
function mark(overview, index, className) {
  for (const part of overview.querySelectorAll(CANDIDATE)) part.classList.toggle(className, indexAt(part) === index);
}

function pickIn(overview, model) {
  const list = overview.querySelector(".wb-candidates");
  navigate(list, CANDIDATE, "Candidates", () => setTrait(model, "picked", null));
  overview.addEventListener("click", ({ target }) => indexAt(target) >= 0 && setTrait(model, "picked", indexAt(target)));
  for (const type of ["pointerover", "focusin"]) {
    overview.addEventListener(type, ({ target }) => mark(overview, indexAt(target), "wb-pointed"));
  }
  for (const type of ["pointerleave", "focusout"]) {
    overview.addEventListener(type, () => mark(overview, null, "wb-pointed"));
  }
  follow(model, "picked", (picked) => {
    mark(overview, picked, "wb-chosen");
    for (const row of list.children) row.ariaCurrent = indexAt(row) === picked;
    if (picked === null) return;
    const [row, viewport] = [list.children[picked], list].map((each) => each.getBoundingClientRect());
    if (row.top < viewport.top || row.bottom > viewport.bottom) list.scrollTop += row.top - viewport.top;
  });
}

function render({ model, el }) {
  const content = JSON.parse(model.get("_content"));
  const ask = asker(model);
  const [overview, body] = [element("div"), element("div", "wb-picked")];
  overview.innerHTML = content.overview; // `markup.py` has escaped all the text in it, and in the detail
  frame({ model, el }, "search", content.title, content.summary).append(element("div", "wb-figures", overview, body));
  pickIn(overview, model);

  let drawn = null;
  const destinations = choice(model, "code_for", DESTINATIONS);
  const find = () => ask("annotations", drawn, model.get("code_for"));
  const annotate = () => showAnnotations(body.querySelector(".wb-annotations"), model, destinations, find);
  follow(model, "_detail", (detail) => {
    [drawn, body.innerHTML] = JSON.parse(detail);
    if (drawn === null) body.append(element("div", "wb-readout", HINT));
    annotate();
  });
  model.on("change:show_annotations", annotate);
  model.on("change:code_for", annotate);
  return linkColumns(model, { ask, body, onDrawn: (act) => follow(model, "_detail", act) });
}

export default { render };
