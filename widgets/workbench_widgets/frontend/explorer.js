// The explorer. `ExplorerView` in explorer/view.py is the other end, and sends what each open part holds.

import { drawInspector, drawData } from "./explorer_inspector.js";
import { Slot, drawPanes } from "./explorer_panes.js";
import { drawStrip } from "./explorer_strip.js";
import { asker } from "./kernel.js";
import { keyOf } from "./names.js";
import { SearchBox } from "./search.js";
import { button, element, follow, followInSight, frame, setTrait, toggleMember } from "./view.js";

const PANES = ["listing", "graph", "inspector", "kernel", "diff", "plan", "values"];

function paneButtons(model, names) {
  const buttons = names.map((name) => {
    const made = button("wb-button", name, () => toggleMember(model, "panes", name));
    made.dataset.testid = `show-${name}`;
    follow(model, "panes", (panes) => (made.ariaPressed = panes.includes(name)));
    return made;
  });
  return Object.assign(element("span", "wb-choice wb-pane-buttons", ...buttons), { role: "group", ariaLabel: "Panes" });
}

/** Going to a match selects it, which brings it into sight in every pane. */
function searchBox(model, ask) {
  let isQuiet = false;
  const search = new SearchBox(
    (query) => ask("matches", query),
    (match) => {
      setTrait(model, "query", search.query);
      if (match && !isQuiet && keyOf(match) !== keyOf(model.get("selection"))) setTrait(model, "selection", match);
    },
  );
  const input = search.element.querySelector("input");
  input.placeholder = "name, operator, shape, dtype…";

  /** For the count alone: the selection stays where it is. */
  async function recount() {
    isQuiet = true;
    await search.refresh();
    isQuiet = false;
  }
  follow(model, "query", (query) => {
    if (query === search.query || input.matches(":focus")) return;
    input.value = query;
    recount();
  });
  for (const trait of ["stage", "_revision"]) model.on(`change:${trait}`, () => input.value && recount());
  return search;
}

function render({ model, el, host }) {
  const { kind, sections } = JSON.parse(model.get("_content"));
  const ask = asker(model);
  const panes = PANES.filter((name) => name !== "diff" || kind === "trace");
  const slot = (name) => [name, new Slot(name, host, (data) => drawData(model, ask, data))];
  const slots = Object.fromEntries([...panes, ...Object.keys(sections), "trial"].map(slot));
  const search = searchBox(model, ask);
  const beside = Object.assign(element("wb-beside"), { hidden: true }); // the JupyterLab extension fills it
  const root = frame({ model, el }, "explorer", "Explorer", "", search.element, paneButtons(model, panes), beside);
  root.classList.add("wb-explorer");
  root.tabIndex = -1;
  search.serve(root);
  if (kind === "trace") root.append(drawStrip(model, ask, root));
  const contents = panes.map((name) => [name, name === "inspector" ? drawInspector(model, sections, slots) : slots[name].element]);
  root.append(...drawPanes(model, Object.fromEntries(contents)));

  follow(model, "_parts", (text) => {
    const { parts, waiting } = JSON.parse(text);
    for (const [name, each] of Object.entries(slots)) each.show(parts[name], waiting.includes(name));
    root.classList.toggle("wb-inspecting", !parts.inspector?.[0]);
  });
  const stopFollowing = followInSight(model, "_revision", root, () => ask("refresh").catch(() => {}));
  return () => {
    stopFollowing();
    Object.values(slots).forEach((each) => each.show(undefined, false));
  };
}

export default { render };
