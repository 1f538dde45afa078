// The explorer. `ExplorerView` in explorer/view.py is the other end, and sends what each open part holds.

import { drawInspector, drawData } from "./explorer_inspector.js";
import { Slot, drawPanes } from "./explorer_panes.js";
import { standInForKernel } from "./explorer_saved.js";
import { drawStrip } from "./explorer_strip.js";
import { asker } from "./kernel.js";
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
  const search = new SearchBox(
    (query) => ask("matches", query),
    (match) => match && setTrait(model, "selection", match),
  );
  search.link(model);
  for (const trait of ["stage", "_revision"]) model.on(`change:${trait}`, () => search.query && search.recount());
  return search;
}

function render(context) {
  const { model, pageModel } = context;
  const host = pageModel ? standInForKernel(model, pageModel) : context.host;
  const { isTrace, sections } = JSON.parse(model.get("_content"));
  const ask = asker(model);
  const panes = PANES.filter((name) => name !== "diff" || isTrace);
  const slot = (name) => [name, new Slot(name, host, (data) => drawData(model, ask, data))];
  const slots = Object.fromEntries([...panes, ...Object.keys(sections), "trial"].map(slot));
  const search = searchBox(model, ask);
  const beside = Object.assign(element("wb-beside"), { hidden: true }); // the JupyterLab extension fills it
  const root = frame(context, "explorer", "Explorer", "", search.element, paneButtons(model, panes), beside);
  root.classList.add("wb-explorer");
  root.tabIndex = -1;
  search.serve(root);
  // The views inside would take `/` to their own search boxes, which are hidden.
  const toSearch = (event) => {
    if (event.key !== "/" || event.target === root || event.target.matches("input")) return;
    root.dispatchEvent(new KeyboardEvent("keydown", { key: "/" }));
    event.preventDefault();
    event.stopPropagation();
  };
  root.addEventListener("keydown", toSearch, { capture: true });
  if (isTrace) root.append(drawStrip(model, ask, root));
  const contents = panes.map((name) => [name, name === "inspector" ? drawInspector(model, sections, slots) : slots[name].element]);
  root.append(...drawPanes(model, Object.fromEntries(contents)));

  function markStage() {
    const entries = [...root.querySelectorAll("[data-stage]")];
    const current = entries.findLast((entry) => entry.dataset.stage <= model.get("stage"));
    for (const entry of entries) entry.ariaCurrent = entry === current ? "step" : null;
  }
  model.on("change:stage", markStage);
  follow(model, "_parts", (text) => {
    const { parts, waiting } = JSON.parse(text);
    for (const [name, each] of Object.entries(slots)) each.show(parts[name], waiting.includes(name));
    root.classList.toggle("wb-inspecting", !parts.inspector);
    markStage();
  });
  const stopFollowing = followInSight(model, "_revision", root, () => ask("refresh").catch(() => {}));
  return () => {
    stopFollowing();
    Object.values(slots).forEach((each) => each.show(undefined, false));
  };
}

export default { render };
