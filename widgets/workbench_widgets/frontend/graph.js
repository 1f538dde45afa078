import { GraphPane } from "./graph_pane.js";
import { asker } from "./kernel.js";
import { choice, element, follow, frame, setTrait } from "./view.js";

const COLOURINGS = { placement: "placement", device: "device or mesh", none: "none" };

function render({ model, el }) {
  const summary = element("span");
  const colours = element("span", "wb-graph-colours", "colour by ", choice(model, "colour_by", COLOURINGS));
  const root = frame({ model, el }, "graph", "Graph", summary, colours);
  const ask = asker(model);
  const pane = new GraphPane({
    visit: (func, unfolded) => ask("visit", func, unfolded),
    select: (variable) => setTrait(model, "selection", variable),
  });
  root.append(pane.element);

  follow(model, "_picture", (text) => {
    const picture = JSON.parse(text);
    summary.textContent = picture.summary;
    colours.hidden = !picture.hasPlaces;
    pane.show(picture);
  });
  follow(model, "selection", (variable) => pane.mark(variable));
  return () => pane.dispose();
}

export default { render };
