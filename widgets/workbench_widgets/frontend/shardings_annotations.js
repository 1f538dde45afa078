// The lines that reproduce a candidate. Finding them keeps the kernel busy, so that waits for a click.

import { button, element, setTrait } from "./view.js";

const WAITING = "Finding the annotations. On a large model this takes some seconds.";

/** Fills `place`, which a plan of the user's own does not have. `find()` promises the markup. */
export async function showAnnotations(place, model, find) {
  if (!place) return;
  const [isShown, hadFocus] = [model.get("show_annotations"), place.matches(":focus-within")];
  const label = isShown ? "Hide" : "Show the annotations that reproduce it";
  const toggle = button("wb-button", label, () => setTrait(model, "show_annotations", !isShown));
  toggle.dataset.testid = "show_annotations";
  const [buttons, lines] = [element("div", "wb-annotation-buttons", toggle), element("div")];
  place.replaceChildren(buttons, lines);
  place.classList.toggle("wb-open", isShown);
  if (hadFocus) toggle.focus();
  if (!isShown) return;
  lines.setAttribute("role", "status");
  lines.append(element("div", "wb-readout", WAITING));
  try {
    lines.innerHTML = await find(); // `markup.py` has escaped all the text in it
    buttons.prepend(copyButton(lines.querySelector(".wb-pasted")));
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
