// The view of a module or a workspace. `ScriptView` in module_view/module.py is the other end.

import { asker } from "./kernel.js";
import { navigate } from "./keyboard.js";
import { OriginPanel } from "./module_origin.js";
import { CALLEE, FOLDER, drawRow } from "./module_row.js";
import { FoldingRows } from "./module_rows.js";
import { NAME, explainNames } from "./names.js";
import { withOrigin } from "./origin.js";
import { SearchBox, markMatches } from "./search.js";
import { selectNames } from "./selection.js";
import { button, element, follow, followInSight, frame, toggle } from "./view.js";

/** In characters. A longer label is broken over lines. */
const WIDEST_GUTTER = 14;
/** The JupyterLab extension listens for this. */
const RUN_CELLS = "relax-workbench:run-cells";

/** Only the first is open, because the others are mostly stale on its account. */
function drawNotice([heading, sequel, problem], index = 0) {
  const summary = element("summary", "", element("b", "", ...withOrigin(heading)), sequel);
  const notice = element("details", "wb-stale", summary, element("div", "wb-problem", ...withOrigin(problem)));
  notice.open = index === 0;
  notice.dataset.testid = "stale-cell";
  return notice;
}

function render({ model, el }) {
  const { kind, title } = JSON.parse(model.get("_content"));
  const ask = asker(model);
  const notices = element("div", "wb-notices");
  const calls = [];
  let [found, toRun] = [undefined, []];

  function draw(row) {
    const drawn = selection.mark(drawRow(row));
    drawn.classList.toggle("wb-found", Number(drawn.dataset.row) === found);
    drawn.classList.toggle("wb-matching", search.has(Number(drawn.dataset.row)));
    markMatches(drawn.querySelector(".wb-line"), search.query, `.wb-aside${isAnnotated() ? "" : ", .wb-annotation"}`);
    return drawn;
  }

  function drawOverview(overview) {
    root.querySelector(".wb-summary").textContent = overview.summary;
    root.classList.toggle("wb-owned", overview.gutter > 0);
    root.style.setProperty("--wb-gutter", `${Math.min(overview.gutter, WIDEST_GUTTER)}ch`);
    notices.replaceChildren(...overview.notices.map(drawNotice));
    toRun = overview.toRun;
    runStale.hidden = !toRun.length;
  }

  const complain = (error) => notices.replaceChildren(drawNotice(["The kernel could not answer", "", error.message]));
  const isAnnotated = () => model.get("show_struct_info");
  const rows = new FoldingRows(ask, draw, drawOverview, complain);
  const listing = rows.element;
  const origin = new OriginPanel(ask, (row) => rows.visit(row));

  const search = new SearchBox(
    (query) => ask("matches", query, isAnnotated()),
    async (row) => {
      found = row;
      await rows.redraw();
      if (row !== undefined) rows.reveal(row);
    },
  );
  search.serve(listing);

  const back = button("wb-button", "← back to the call", () => {
    rows.visit(calls.pop(), CALLEE);
    back.hidden = !calls.length;
  });
  back.hidden = true;

  async function openCallee(callee) {
    const call = Number(callee.closest("[data-row]").dataset.row);
    const signature = await ask("signature", callee.dataset.callee);
    if (signature === null) return;
    calls.push(call);
    back.hidden = false;
    rows.visit(signature, FOLDER, { toTop: true });
  }

  const runStale = button("wb-button wb-run-stale", "Run stale cells", () =>
    root.dispatchEvent(new CustomEvent(RUN_CELLS, { bubbles: true, detail: toRun })),
  );
  runStale.hidden = true;
  runStale.title = "Run the stale cells, and those that build on them, from the top down";

  const controls = [runStale, back, search.element, toggle(model, "show_struct_info", "struct info")];
  const root = frame({ model, el }, kind, title, "", ...controls);
  root.append(notices, listing, origin.element);

  follow(model, "selection", (variable) => origin.show(variable));
  const selection = selectNames(model, listing, async () => rows.reveal(await origin.row));
  const dismissCard = explainNames(listing);
  navigate(listing, [NAME, CALLEE, FOLDER].join(), "Script", () => {
    dismissCard();
    selection.select(null);
  });
  listing.addEventListener("click", ({ target }) => {
    const [callee, folder] = [target.closest(CALLEE), target.closest("[data-fold]")];
    if (callee) openCallee(callee).catch(complain);
    else if (folder) rows.toggle(folder.dataset.fold, Number(folder.closest("[data-row]").dataset.row));
  });
  follow(model, "show_struct_info", (shown) => {
    root.classList.toggle("wb-annotated", shown);
    search.repeat();
  });

  rows.open(model.get("_revision"));
  search.link(model);
  const stopFollowing = followInSight(model, "_revision", root, async (revision) => {
    [calls.length, back.hidden] = [0, true];
    await rows.load(revision);
    origin.show(model.get("selection"));
    search.repeat();
  });
  return () => {
    stopFollowing();
    rows.dispose();
  };
}

export default { render };
