import { drawLine } from "./code.js";
import { navigate } from "./keyboard.js";
import { NAME, explainNames } from "./names.js";
import { counted, element, follow, frame, toggle } from "./view.js";
import { RowWindow } from "./window.js";

const INDENT = 2;

function drawSide(line, side, sign) {
  if (!line) return element("div", "wb-side wb-absent");
  return element("div", `wb-side ${side}`, element("span", "wb-sign", sign), drawLine(line, INDENT));
}

function drawPair([kind, before, after, isRetyped]) {
  const [minus, plus] = kind === "same" ? ["", ""] : ["−", "+"];
  const sides = [drawSide(before, "wb-before", minus), drawSide(after, "wb-after", plus)];
  const pair = element("div", "wb-pair", ...sides);
  pair.dataset.kind = kind;
  pair.classList.toggle("wb-annotated", isRetyped);
  return pair;
}

function drawFold(rows, pairs) {
  const fold = element("button", "wb-fold", `Show ${counted(pairs.length, "unchanged line")}`);
  fold.dataset.testid = "fold";
  fold.addEventListener("click", () => {
    rows.element.focus({ preventScroll: true });
    fold.replaceWith(...rows.pagesFor(pairs));
  });
  return fold;
}

function render({ model, el }) {
  const { summary, runs } = JSON.parse(model.get("_content"));
  const root = frame({ model, el }, "diff", "Diff", summary, toggle(model, "show_struct_info", "all struct info"));
  const rows = new RowWindow(drawPair);
  for (const [isFolded, pairs] of runs) {
    rows.element.append(...(isFolded ? [drawFold(rows, pairs)] : rows.pagesFor(pairs)));
  }
  const headings = ["before", "after"].map((side) => element("div", "", side));
  root.append(element("div", "wb-headings", ...headings), rows.element);

  navigate(rows.element, `${NAME}, .wb-fold`, "Differences", explainNames(rows.element));
  follow(model, "show_struct_info", (shown) => root.classList.toggle("wb-annotated", shown));
  return () => rows.dispose();
}

export default { render };
