import { navigate } from "./keyboard.js";
import { element, follow, frame, setTrait } from "./view.js";

function deviceAt(target) {
  const owner = target.closest("[data-device]");
  return owner && Number(owner.dataset.device);
}

function render({ model, el }) {
  const { title, summary, figures } = JSON.parse(model.get("_content"));
  const body = element("div", "wb-figures");
  body.innerHTML = figures; // `markup.py` has escaped all the text in it
  frame({ model, el }, "mesh", title, summary).append(body);

  function mark(device, className) {
    for (const part of body.querySelectorAll("[data-device]")) {
      part.classList.toggle(className, deviceAt(part) === device);
    }
  }

  const select = (device) => setTrait(model, "selection", device);
  for (const type of ["pointerover", "focusin"]) {
    body.addEventListener(type, (event) => mark(deviceAt(event.target), "wb-pointed"));
  }
  for (const type of ["pointerleave", "focusout"]) {
    body.addEventListener(type, () => mark(null, "wb-pointed"));
  }
  body.addEventListener("click", (event) => {
    const device = deviceAt(event.target);
    if (device !== null) select(device === model.get("selection") ? null : device);
  });
  navigate(body.querySelector(".wb-mesh-grid"), ".wb-chip", "Devices", () => select(null));
  follow(model, "selection", (device) => mark(device, "wb-chosen"));
}

export default { render };
