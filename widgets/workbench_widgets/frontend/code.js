// Lines of tokens, as `code.py` makes them.

import { attachName } from "./names.js";
import { element } from "./view.js";

/** Keeping a longer string on one line could make the line wider than the view. */
const LONGEST_UNBROKEN = 24;

/** A line that wraps with a hanging indent. Its indentation is text, so that it can be copied. */
export function drawLine([depth, head, annotation, tail], indent) {
  const line = element("div", "wb-line", " ".repeat(depth * indent), ...head.map(drawToken));
  line.style.setProperty("--wb-hang", `${(depth + 1) * indent}ch`);
  if (annotation.length) {
    line.append(element("span", "wb-annotation", ...annotation.map(drawToken)));
    line.append(element("span", "wb-value", ...tail.map(drawToken)));
  }
  return line;
}

function drawToken([text, kind, name, changed]) {
  if (kind === "plain" && !changed) return text;
  const token = element(changed ? "mark" : "span", `wb-${kind}`, text);
  if (kind === "string" && text.length <= LONGEST_UNBROKEN) token.classList.add("wb-unbroken");
  if (name) attachName(token, name);
  return token;
}
