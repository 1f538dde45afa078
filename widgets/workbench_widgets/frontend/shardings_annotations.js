// The code that reproduces a candidate. Finding it keeps the kernel busy, so that waits for a click.

import { button, element, setTrait } from "./view.js";

const WAITING = "Finding the annotations. On a large model this takes some seconds.";

/** Fills `place`, which a plan of the user's own does not have. `find()` promises the markup. */
export async function showAnnotations(place, model, destinations, find) {
  if (!place) return;
  const [isShown, focused] = [model.get("show_annotations"), place.querySelector(":focus")];
  const label = isShown ? "Hide" : "Show the code that reproduces it";
  const toggle = button("wb-button", label, () => setTrait(model, "show_annotations", !isShown));
  toggle.dataset.testid = "show_annotations";
  const [buttons, lines] = [element("div", "wb-annotation-buttons", toggle), element("div")];
  if (isShown) buttons.prepend(destinations);
  place.replaceChildren(buttons, lines);
  if (focused) (focused.isConnected ? focused : toggle).focus();
  if (!isShown) return;
  lines.setAttribute("role", "status");
  lines.append(element("div", "wb-readout", WAITING));
  try {
    lines.innerHTML = await find(); // `markup.py` has escaped all the text in it
    const code = lines.querySelector(".wb-pasted");
    if (code) toggle.before(copyButton(code));
  } catch (error) {
    lines.replaceChildren(element("div", "wb-readout", error.message));
  }
}

function copyButton(source) {
  const copy = button("wb-button", "Copy", async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      copy.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(source);
      copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  });
  copy.dataset.testid = "copy";
  return copy;
}
