// What stands in for the kernel on a saved page, from the answers that explorer/saved.py worked out.

import { keyOf } from "./names.js";
import { PAGE_ROWS } from "./paged.js";
import { matcher } from "./query.js";
import { follow } from "./view.js";

/** Answers the requests of module.js. `find(query)` gives the matching variables. */
function listingKernel({ overview, rows, folds, definitions, signatures }, find) {
  const closed = (toggled) => folds.filter(([key, , , , startsClosed]) => startsClosed !== toggled.includes(key));
  function visible(toggled) {
    const runs = [];
    let next = 0;
    for (const [, start, header, stop, , closedRow] of closed(toggled)) {
      if (header < next) continue;
      runs.push(rows.slice(next, start), [closedRow]);
      next = stop;
    }
    return [...runs, rows.slice(next)].flat();
  }
  return {
    overview: (_, toggled) => ({ ...overview, count: visible(toggled).length }),
    page: (_, toggled, number) => visible(toggled).slice(number * PAGE_ROWS, (number + 1) * PAGE_ROWS),
    locate(row, toggled, unfold) {
      const around = closed(toggled).flatMap(([key, start, , stop]) => (unfold && start <= row && row < stop ? key : []));
      const opened = [...new Set([...toggled, ...around])].filter((key) => toggled.includes(key) !== around.includes(key));
      return [opened, visible(opened).findIndex(([number]) => number >= row)];
    },
    matches: (query) => find(query).map((variable) => definitions[keyOf(variable)]),
    signature: (identifier) => signatures[identifier] ?? null,
    details: (...variable) => ({ row: definitions[keyOf(variable)], structInfo: "", steps: [] }),
  };
}

/** Answers the requests of graph.js. A function has one or two pictures: as it opens, and unfolded. */
function graphKernel(pictures, model, find) {
  const show = (picture) => model.set("_picture", JSON.stringify(picture));
  const shown = () => JSON.parse(model.get("_picture"));
  follow(model, "selection", (selection) => {
    const [func, name] = selection ?? [];
    const holds = (picture) => picture.function === func && Object.values(picture.parts).some(({ names }) => names?.includes(name));
    const holder = selection && !holds(shown()) && pictures[func]?.find(holds);
    if (holder) show(holder);
  });
  return {
    matches(func, query) {
      const found = new Set(find(query).map(keyOf));
      const isFound = ({ names }) => names?.some((name) => found.has(keyOf([func, name])));
      return [[[], Object.entries(shown().parts).flatMap(([id, part]) => (isFound(part) ? id : []))]];
    },
    visit(func, unfolded) {
      const isOpening = unfolded && unfolded.length > shown().unfolded.length;
      const picture = pictures[func]?.at(isOpening ? -1 : 0);
      if (!picture || JSON.stringify(picture) === JSON.stringify(shown())) return undefined;
      show(picture);
      return null;
    },
  };
}

/** Keeps `_parts` up to date as `ExplorerView` does. Returns a host for the views inside. */
export function standInForKernel(model, pageModel) {
  const saved = model.get("_saved");
  const module = () => saved.modules[saved.stages[model.get("stage")]];
  const findIn = ({ index }, query) => {
    const isMatch = matcher(query);
    return index.filter(([, , key]) => isMatch(key)).map((entry) => entry.slice(0, 2));
  };
  const models = new Map();
  let anchor = [model.get("stage"), model.get("selection")];
  let isSettling = false;

  function carried(start, variable, stop) {
    for (let at = start; variable && at !== stop; at += Math.sign(stop - start)) {
      const moves = start < stop ? saved.moves[at][0] : saved.moves[at - 1][1];
      if (keyOf(variable) in moves) variable = moves[keyOf(variable)];
    }
    return variable;
  }

  function tell(child) {
    const stage = model.get("stage");
    if (child.get("compared")) child.set("compared", stage ? [stage - 1, stage] : [0, saved.stages.length - 1]);
    for (const trait of ["selection", "query"]) child.set(trait, model.get(trait));
  }

  function refresh() {
    const selection = model.get("selection");
    const sections = module().sections[keyOf(selection)];
    const history = saved.histories[keyOf(carried(...anchor, saved.stage))];
    const numbers = { ...module().panes, diff: saved.diff, history, ...sections };
    const open = [...model.get("panes"), ...(sections ? [...model.get("sections"), "trial"] : [])];
    const isOptional = (name) => ["kernel", "trial"].includes(name) || (name === "inspector" && sections);
    const parts = Object.fromEntries(
      open
        .filter((name) => name in numbers || !isOptional(name))
        .map((name) => [name, JSON.parse(saved.parts[numbers[name] ?? saved.leftOut])]),
    );
    if (!selection) parts.inspector = [anchor[1] ? "Nothing here stands for what you selected." : "Click a name or a node."];
    model.set("_parts", JSON.stringify({ parts, waiting: [] }));
    Object.values(parts).forEach(([, view]) => models.has(view) && tell(models.get(view)));
  }

  function selectFrom(stage, variable) {
    if (isSettling) return;
    isSettling = true;
    anchor = [stage, variable];
    model.set("selection", carried(stage, variable, model.get("stage")));
    refresh();
    isSettling = false;
  }

  function childModel(reference) {
    const { traits, listing, pictures } = saved.views[reference];
    const child = pageModel(traits);
    const own = module();
    const find = (query) => findIn(own, query);
    tell(child);
    if (listing) child.serve(listingKernel(listing, find));
    if (pictures) child.serve(graphKernel(pictures, child, find));
    child.on("change:selection", () => {
      const variable = child.get("selection");
      const isHere = !variable || module().index.some((entry) => keyOf(entry) === keyOf(variable));
      const otherSide = child.get("compared")?.find((stage) => stage !== model.get("stage"));
      selectFrom(isHere ? model.get("stage") : (otherSide ?? model.get("stage")), variable);
    });
    child.on("change:compared", () => isSettling || model.set("stage", child.get("compared")[1]));
    return child;
  }

  model.on("change:selection", () => selectFrom(model.get("stage"), model.get("selection")));
  for (const trait of ["stage", "panes", "sections", "query"]) model.on(`change:${trait}`, () => selectFrom(...anchor));
  model.serve({
    matches: (query) => findIn(module(), query),
    go_to(stage, variable) {
      anchor = [stage, variable];
      model.set("stage", stage);
      return null;
    },
  });
  selectFrom(...anchor);

  const scripts = saved.scripts.map((text) => URL.createObjectURL(new Blob([text], { type: "text/javascript" })));
  return {
    async getWidget(reference) {
      const script = (await import(scripts[saved.views[reference].script])).default;
      return {
        async render({ el, signal }) {
          if (signal.aborted) return;
          models.set(reference, childModel(reference));
          const dispose = await script.render({ model: models.get(reference), el, signal });
          signal.addEventListener("abort", () => dispose?.());
        },
      };
    },
  };
}
