// A window on a picture that is larger than it: panning and zooming.
// The wheel stays the notebook's until the window has the focus, and again once the picture's edge is reached.

const [SMALLEST, LARGEST] = [0.02, 4];
const READABLE = 0.7;
const LEGIBLE = 0.4;
const NATURAL = 0.85; // Graphviz measures in points, which makes its text large beside the notebook's
const MARGIN = 16;
const DRAG_THRESHOLD = 4;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewport {
  #region;
  #picture = null;
  #x = 0;
  #y = 0;
  #scale = 1;
  #resizes;
  /** How to place the picture again when the window's size changes. */
  #pose = () => {};

  constructor(region) {
    this.#region = region;
    this.#resizes = new ResizeObserver(() => this.#pose());
    this.#resizes.observe(region);
    region.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    region.addEventListener("pointerdown", (event) => event.button === 0 && this.#drag(event));
  }

  show(svg) {
    this.#picture?.remove();
    this.#picture = svg;
    this.#region.prepend(svg);
    this.#region.style.setProperty("--wb-picture-height", `${this.#size.height * NATURAL + 2 * MARGIN}px`);
    this.#place(this.#x, this.#y);
  }

  /** The whole picture if it can then be read, and otherwise its top. A narrow window may shrink it further. */
  start() {
    this.#hold(() => {
      const isShort = this.#size.height * READABLE + 2 * MARGIN <= this.#region.clientHeight;
      const smallest = isShort && this.#fitting >= LEGIBLE ? LEGIBLE : READABLE;
      this.#top(clamp(this.#fitting, smallest, NATURAL));
    });
  }

  fit() {
    this.#hold(() => this.#top(Math.min(this.#fitting, NATURAL)));
  }

  /** Brings a part of the picture to the middle, unless it is in sight. */
  reveal(part) {
    const earlier = this.#pose;
    const pose = () => {
      const [box, frame] = [part.getBoundingClientRect(), this.#region.getBoundingClientRect()];
      const isInside = (low, high) => box[low] >= frame[low] && box[high] <= frame[high];
      const offset = (low, high) => (frame[low] + frame[high] - box[low] - box[high]) / 2;
      const shift = (low, high) => (isInside(low, high) ? 0 : offset(low, high));
      this.#place(this.#x + shift("left", "right"), this.#y + shift("top", "bottom"));
    };
    // A view that is not in the page yet has no size, and has still to take its first pose.
    this.#hold(this.#region.clientWidth ? pose : () => (earlier(), pose()));
  }

  /** Returns whether the picture moved. */
  pan(right, down) {
    const [x, y] = [this.#x, this.#y];
    this.#pose = () => this.#place(this.#x, this.#y);
    this.#place(x + right, y + down);
    return x !== this.#x || y !== this.#y;
  }

  /** The point (x, y) of the window stays where it is. */
  zoom(factor, x = this.#region.clientWidth / 2, y = this.#region.clientHeight / 2) {
    const ratio = clamp(this.#scale * factor, SMALLEST, LARGEST) / this.#scale;
    this.#scale *= ratio;
    this.pan((x - this.#x) * (1 - ratio), (y - this.#y) * (1 - ratio));
  }

  dispose() {
    this.#resizes.disconnect();
  }

  get #size() {
    const length = (name) => this.#picture?.[name].baseVal.value ?? 1;
    return { width: length("width"), height: length("height") };
  }

  get #fitting() {
    const { width, height } = this.#size;
    const { clientWidth, clientHeight } = this.#region;
    return Math.max(SMALLEST, Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height));
  }

  #hold(pose) {
    this.#pose = pose;
    pose();
  }

  #top(scale) {
    this.#scale = scale;
    this.#place((this.#region.clientWidth - this.#size.width * scale) / 2, MARGIN);
  }

  /** A small picture stays inside the window, and a large one keeps it covered. */
  #place(x, y) {
    const within = (at, spare) => clamp(at, Math.min(MARGIN, spare - MARGIN), Math.max(MARGIN, spare - MARGIN));
    this.#x = within(x, this.#region.clientWidth - this.#size.width * this.#scale);
    this.#y = within(y, this.#region.clientHeight - this.#size.height * this.#scale);
    this.#picture?.style.setProperty("transform", `translate(${this.#x}px, ${this.#y}px) scale(${this.#scale})`);
  }

  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.#region.getBoundingClientRect();
      this.zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 150), event.clientX - left, event.clientY - top);
      event.preventDefault();
    } else if (this.#region.matches(":focus-within") && this.pan(-event.deltaX, -event.deltaY)) {
      event.preventDefault();
    }
  }

  #drag(start) {
    const region = this.#region;
    const finished = new AbortController();
    let last = start;
    const move = (event) => {
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === start && Math.hypot(right, down) < DRAG_THRESHOLD) return;
      // The capture also sends the click that ends a drag to the window, and not to a node.
      region.setPointerCapture(event.pointerId);
      this.pan(right, down);
      last = event;
    };
    const listen = (type, listener) => addEventListener(type, listener, { signal: finished.signal });
    listen("pointermove", move);
    listen("pointerup", () => finished.abort());
    listen("pointercancel", () => finished.abort());
  }
}
