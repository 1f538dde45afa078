import { figureFrame } from "./figures.js";
import { navigate } from "./keyboard.js";
import { button, element, follow, setTrait } from "./view.js";

function deviceAt(target) {
  const owner = target.closest("[data-device]");
  return owner && Number(owner.dataset.device);
}

/** A button that shows an axis's groups, and one for each thing that the axis can do to the tensor. */
function axisControl(model, { shape, rank, original }, axis) {
  const chooser = button("wb-button", `axis ${axis}`, () =>
    setTrait(model, "axis", model.get("axis") === axis ? null : axis),
  );
  chooser.title = `Show the groups of ${shape[axis]} devices along this axis`;
  chooser.dataset.testid = `axis-${axis}`;
  follow(model, "axis", (chosen) => (chooser.ariaPressed = chosen === axis));
  if (!original) return chooser;

  const entries = () => model.get("placement").split(", ");
  const specs = ["R", ...Array.from({ length: rank }, (_, dim) => `S[${dim}]`)];
  const options = specs.map((spec, index) => {
    const place = () => setTrait(model, "placement", entries().with(axis, spec).join(", "));
    const option = button("wb-button", spec, place);
    option.title = `${index ? `Cut dim ${index - 1}` : "Hold copies"} along mesh axis ${axis}`;
    option.dataset.testid = `place-${axis}-${spec}`;
    follow(model, "placement", () => (option.ariaPressed = entries()[axis] === spec));
    return option;
  });
  return element("span", "wb-control", chooser, element("span", "wb-choice", ...options));
}

function resetButton(model, original) {
  const reset = button("wb-button", "Reset", () => setTrait(model, "placement", original));
  follow(model, "placement", (placement) => (reset.disabled = placement === original));
  return reset;
}

/** Marks the devices that share a group with `device`, along one axis or along any. Says who they are. */
function markPeers(body, device, shape, onlyAxis) {
  const seats = [...body.querySelectorAll("[data-position]")].map((seat) => ({
    seat,
    id: deviceAt(seat.firstChild),
    position: JSON.parse(seat.dataset.position),
  }));
  const own = seats.find(({ id }) => id === device)?.position;
  const axes = onlyAxis === null ? [...shape.keys()] : [onlyAxis];
  const along = (axis) => seats.filter(({ position }) => position.every((at, a) => a === axis || at === own[a]));
  const groups = own ? axes.map(along) : [];
  const peers = new Set(groups.flat());
  for (const each of seats) each.seat.classList.toggle("wb-stranger", Boolean(own) && !peers.has(each));
  if (device === null) return "Point at a device to see whom it communicates with.";
  if (!own) return `Device ${device} is in a part of the mesh that is not drawn.`;
  const phrases = axes.map((axis, index) => {
    const others = groups[index].map(({ id }) => id).filter((id) => id !== device);
    const undrawn = shape[axis] - 1 - others.length;
    return `${others.join(", ") || "none"}${undrawn ? ` and ${undrawn} more` : ""} along axis ${axis}`;
  });
  return `Device ${device}, at (${own.join(", ")}), communicates with ${phrases.join("; ")}.`;
}

function render({ model, el }) {
  const { content, root, controls, body, onDrawn } = figureFrame({ model, el }, "mesh");
  const { shape, original } = content;
  const reset = original ? [resetButton(model, original)] : [];
  controls.prepend(...shape.map((_, axis) => axisControl(model, content, axis)), ...reset);
  const readout = element("div", "wb-readout wb-peers");
  readout.setAttribute("role", "status");
  root.append(readout);

  function mark(pointed = null) {
    const chosen = model.get("selection");
    for (const part of body.querySelectorAll("[data-device]")) {
      part.classList.toggle("wb-pointed", deviceAt(part) === pointed);
      part.classList.toggle("wb-chosen", deviceAt(part) === chosen);
    }
    readout.textContent = markPeers(body, pointed ?? chosen, shape, model.get("axis"));
  }

  const select = (device) => setTrait(model, "selection", device);
  for (const type of ["pointerover", "focusin"]) body.addEventListener(type, (event) => mark(deviceAt(event.target)));
  for (const type of ["pointerleave", "focusout"]) body.addEventListener(type, () => mark());
  body.addEventListener("click", (event) => {
    const device = deviceAt(event.target);
    if (device !== null) select(device === model.get("selection") ? null : device);
  });
  navigate(body, ".wb-mesh-grid .wb-chip", "Devices", () => select(null));
  follow(model, "selection", () => mark());
  onDrawn(() => mark());
}

export default { render };
