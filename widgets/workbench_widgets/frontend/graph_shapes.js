// Graphviz's SVG as elements of the page, and the way from one of its shapes to the next.

export const SHAPE = "[data-part]";

/** Each shape that `parts` describes gets its id as `data-part`. A small copy of a node gets the node's. */
export function shapesOf({ svg, parts, legend }) {
  const picture = document.importNode(new DOMParser().parseFromString(svg, "image/svg+xml").documentElement, true);
  for (const group of picture.querySelectorAll("[id]")) {
    const [id] = group.id.split("_at_");
    group.removeAttribute("id"); // a page may hold several pictures
    if (group.matches(".wb-tinted, .wb-shaded")) paint(group, legend);
    if (!(id in parts)) continue;
    // An open fold is worked by its title, so that a click among its members does not close it.
    const shape = parts[id].isOpen ? group.querySelector("text") : group;
    Object.assign(shape.dataset, { part: id, label: parts[id].heading });
    shape.setAttribute("role", "button");
    shape.setAttribute("aria-label", `${parts[id].heading}: ${parts[id].detail}. ${parts[id].figure ?? ""}`);
    if (parts[id].toggled) shape.setAttribute("aria-expanded", parts[id].isOpen);
  }
  return picture;
}

/** Gives the stylesheet what it needs to mix a shape's colour with the theme's. */
function paint(group, legend) {
  group.style.setProperty("--wb-hue", group.firstElementChild.getAttribute("stroke"));
  const [, level] = group.getAttribute("class").match(/wb-level-(\d)/) ?? [];
  if (level) group.style.setProperty("--wb-strength", `${100 * legend[level - 1][2]}%`);
}

function middle(shape) {
  const { x, y, width, height } = shape.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

/** The nearest of `shapes` in a direction. Up and down go a row at a time, so that none is out of reach. */
export function nextShape(shapes, current, [right, down]) {
  const [x, y] = middle(current);
  const rowHeight = current.getBoundingClientRect().height / 2;
  const distance = (shape) => {
    const [across, along] = middle(shape).map((at, axis) => at - [x, y][axis]);
    if (right) return Math.abs(along) < rowHeight && across * right > 0 ? Math.abs(across) : Infinity;
    return along * down >= rowHeight ? Math.abs(along) + Math.abs(across) / 100 : Infinity;
  };
  return nearest(shapes, distance);
}

export function firstShapeIn(shapes, region) {
  const { top } = region.getBoundingClientRect();
  return nearest(shapes, (shape) => (middle(shape)[1] >= top ? middle(shape)[1] : Infinity));
}

function nearest(shapes, distance) {
  const distances = shapes.map(distance);
  const least = Math.min(...distances);
  return least < Infinity ? shapes[distances.indexOf(least)] : undefined;
}
