import { GraphPane, nodeMatches } from "./graph_pane.js";
import { asker } from "./kernel.js";
import { SearchBox } from "./search.js";
import { element, follow, frame, setTrait } from "./view.js";

const COLOURING_LABELS = { device: "device or mesh" };

function render({ model, el }) {
  const summary = element("span");
  const colourings = element("select", "wb-button");
  colourings.dataset.testid = "colour_by";
  colourings.addEventListener("change", () => setTrait(model, "colour_by", colourings.value));
  const colours = element("label", "wb-graph-colours", "colour by ", colourings);
  const ask = asker(model);
  const search = new SearchBox(
    async (query) => nodeMatches(await ask("matches", pane.function, query)),
    (found) => pane.showMatches(search.matches, found),
  );
  const root = frame({ model, el }, "graph", "Graph", summary, search.element, colours);
  const pane = new GraphPane({
    visit: (func, unfolded) => ask("visit", func, unfolded),
    select: (variable) => setTrait(model, "selection", variable),
  });
  root.append(pane.element);

  // A module that has no places starts coloured by device, which comes to no colour.
  function showColouring() {
    colourings.value = model.get("colour_by");
    colourings.value ||= "none";
  }
  follow(model, "colour_by", showColouring);
  follow(model, "_picture", (text) => {
    const picture = JSON.parse(text);
    summary.textContent = picture.summary;
    colourings.replaceChildren(...picture.colourings.map((name) => new Option(COLOURING_LABELS[name] ?? name, name)));
    showColouring();
    const isAnother = picture.function !== pane.function;
    pane.show(picture);
    if (isAnother && search.query) search.recount();
  });
  search.link(model);
  search.serve(pane.element, () => pane.focus());
  follow(model, "selection", (variable) => pane.mark(variable));
  return () => pane.dispose();
}

export default { render };
