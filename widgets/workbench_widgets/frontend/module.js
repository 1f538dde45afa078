import { defines, drawLine } from "./code.js";
import { navigate } from "./keyboard.js";
import { NAME, explainNames, markMentions, nameAt } from "./names.js";
import { element, follow, frame, setTrait, toggle } from "./view.js";
import { RowWindow } from "./window.js";

const INDENT = 4;

function drawStale([cell, problem]) {
  const heading = [element("b", "", `Stale: ${cell}`), " is left out of the module until it is run again."];
  const notice = element("div", "wb-stale", ...heading, element("div", "wb-problem", problem));
  notice.dataset.testid = "stale-cell";
  return notice;
}

function render({ model, el }) {
  const { title, summary, stale, lines, names } = JSON.parse(model.get("_content"));
  const root = frame({ model, el }, "module", title, summary, toggle(model, "show_struct_info", "struct info"));
  let selected = -1;
  let clicked = null;

  const rows = new RowWindow((line) => {
    const drawn = drawLine(line, INDENT);
    if (selected >= 0) markMentions(drawn, selected, "wb-selected");
    return drawn;
  });
  const listing = rows.element;
  listing.classList.add("wb-listing");
  listing.append(...rows.pagesFor(lines));
  root.append(element("div", "wb-notices", ...stale.map(drawStale)), listing);

  function select(name) {
    clicked = name;
    setTrait(model, "selection", name === null ? null : names[name].slice(0, 2));
  }

  const dismissCard = explainNames(listing, names);
  navigate(listing, NAME, "Script", () => {
    dismissCard();
    select(null);
  });
  listing.addEventListener("click", (event) => {
    const name = nameAt(event.target);
    if (name !== null) select(name === selected ? null : name);
  });

  follow(model, "show_struct_info", (shown) => root.classList.toggle("wb-annotated", shown));
  follow(model, "selection", (selection) => {
    selected = names.findIndex(([func, name]) => func === selection?.[0] && name === selection[1]);
    markMentions(listing, selected, "wb-selected");
    // A click is on a mention that the reader is looking at. A selection from elsewhere has to be found.
    if (selected < 0 || selected === clicked) return;
    clicked = null;
    const definition = lines.find((line) => defines(line, selected));
    if (definition) requestAnimationFrame(() => rows.reveal(definition));
  });
  return () => rows.dispose();
}

export default { render };
