// A trace's passes in a row, with their verdicts. `_findings` is the trace view's.

import { button, element, follow, setTrait } from "./view.js";
import { duration } from "./timeline.js";
import { OFFERS, SIGNS, request } from "./trace.js";

const MARKS = { diverges: "≠", raised: "!", unchecked: "?", rounds: "≈" };
const KEYS = { "[": -1, "]": 1 };

function drawPass(model, [name, state, seconds, , effect, remark, parents], position, isCompared) {
  const mark = MARKS[state] ?? (isCompared && state === "changed" ? "✓" : "");
  const pass = button("wb-pass-chip", name, () => setTrait(model, "stage", position));
  if (mark) pass.prepend(element("span", "wb-pass-mark", mark));
  const counts = ["added", "removed", "changed"].flatMap((kind, at) => (effect[at] ? `${effect[at]} ${kind}` : []));
  const facts = [duration(seconds), state === "idle" ? "no change" : counts.join(", "), remark];
  pass.title = [[...parents, name].join(" › "), ...facts].filter(Boolean).join("\n");
  Object.assign(pass.dataset, { state, testid: "pass" });
  return Object.assign(pass, { role: "tab", disabled: state === "raised" });
}

/** `[` and `]` anywhere in `region` go to the previous and the next pass that did something. */
export function drawStrip(model, ask, region) {
  const strip = Object.assign(element("div", "wb-strip"), { role: "tablist", ariaLabel: "Passes" });
  strip.dataset.testid = "strip";
  const verdict = element("div", "wb-strip-verdict");
  verdict.dataset.testid = "strip-verdict";
  const passes = () => [...strip.children];

  function mark() {
    const [stage, hadFocus] = [model.get("stage"), strip.matches(":focus-within")];
    passes().forEach((pass, at) => Object.assign(pass, { ariaSelected: at === stage, tabIndex: at === stage ? 0 : -1 }));
    if (hadFocus) strip.children[stage].focus({ preventScroll: true });
    reveal();
  }

  function reveal() {
    const [target, viewport] = [strip.children[model.get("stage")], strip].map((each) => each.getBoundingClientRect());
    if (target.left < viewport.left || target.right > viewport.right) {
      strip.scrollLeft += (target.left + target.right - viewport.left - viewport.right) / 2;
    }
  }
  new ResizeObserver(reveal).observe(strip);

  function step(event, by, isWanted) {
    const stage = model.get("stage");
    const wanted = passes().flatMap((pass, at) => (!pass.disabled && isWanted(pass) ? at : []));
    const ahead = wanted.filter((at) => (at - stage) * by > 0);
    const next = (by > 0 ? ahead : ahead.toReversed()).at(Number.isFinite(by) ? 0 : -1);
    if (next !== undefined) setTrait(model, "stage", next);
    event.preventDefault();
    event.stopPropagation();
  }

  strip.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (by) step(event, by, () => true);
  });
  const stepAnywhere = (event) => {
    const isPlain = !(event.ctrlKey || event.metaKey || event.target.matches("input, select"));
    if (isPlain && KEYS[event.key]) step(event, KEYS[event.key], (pass) => pass.dataset.state !== "idle");
  };
  region.addEventListener("keydown", stepAnywhere, { capture: true });

  follow(model, "_findings", (findings) => {
    const { stages, offers, place, verdict: found } = JSON.parse(findings);
    const [state, headline] = found;
    const firstFault = stages.findIndex((stage) => stage[1] === "diverges");
    const isCompared = (position) => state !== "pending" && (firstFault < 0 || position < firstFault);
    strip.replaceChildren(...stages.map((stage, position) => drawPass(model, stage, position, isCompared(position))));
    const controls = offers.includes("check") ? request("check", ...OFFERS.check, () => ask("check")) : [];
    if (place) controls.push(...request("go", "Go to the divergence", "Going…", () => ask("go_to", place.compared[1], place.selection)));
    verdict.replaceChildren(element("b", "", `${SIGNS[state]} ${headline}`), ...controls);
    verdict.dataset.state = state;
    mark();
  });
  model.on("change:stage", mark);
  return element("div", "wb-passes", strip, verdict);
}
