// The page's end of a view's connection to Python: its requests, and whether anyone is there to answer them.
// `View` in view.py is the other end.

const NO_KERNEL = "This needs a kernel.";
const NO_NOTEBOOK = "This needs the notebook that the page was saved from.";
const ENDINGS = ["restarting", "autorestarting", "dead"];

const connections = new WeakMap();

export function connectionOf(model) {
  if (!connections.has(model)) connections.set(model, new Connection(model));
  return connections.get(model);
}

/**
 * A function that calls one of the view's `@rpc` methods, and returns a promise of its result.
 * Its `sentAhead` gives the result at once if the view came with it, and otherwise undefined.
 */
export function asker(model) {
  const ready = JSON.parse(model.get("_ready_answers") || "{}");

  async function ask(...question) {
    const key = JSON.stringify(question);
    return key in ready ? ready[key] : connectionOf(model).ask(question);
  }
  return Object.assign(ask, { sentAhead: (...question) => ready[JSON.stringify(question)] });
}

class Connection {
  /** Whether the kernel that made the view has stopped. No later one knows the view. */
  isLost = false;
  /** Why the last change of a trait was taken back. */
  refusal = "";

  #model;
  #report = () => {};
  #unanswered = new Map();
  // Two outputs may show one widget, and each hears the answers to both.
  #prefix = Math.random().toString(36).slice(2);
  #count = 0;
  #lastChange = null;
  /** For each trait that the page has changed and Python has yet to draw, the value that is drawn. */
  #drawnWith = new Map();

  constructor(model) {
    this.#model = model;
    model.on("msg:custom", (reply) => this.#settle(reply));
  }

  get isWaiting() {
    return this.#unanswered.size > 0;
  }

  /** Whether the controls are ahead of what is drawn. */
  get isOutdated() {
    return this.#drawnWith.size > 0;
  }

  /** Calls `report` now and whenever the connection's state changes. */
  watch(report) {
    this.#report = report;
    report();
    const kernel = this.#model.widget_manager?.kernel; // only JupyterLab's manager tells of its kernel
    if (kernel === null || kernel?.hasComm?.(this.#model.get("_id")) === false) this.lose();
    else if (kernel) loseWith(kernel, new WeakRef(this));
  }

  ask(question) {
    return this.#request(this.#newId(), (id) => this.#model.send({ id, question }));
  }

  /** Sets a trait. One that Python draws from is set back if Python cannot. */
  change(trait, value) {
    const [model, before] = [this.#model, this.#model.get(trait)];
    if (JSON.stringify(value) === JSON.stringify(before)) return;
    if (model.get("_drawn_from")?.includes(trait) && !this.#drawnWith.has(trait)) this.#drawnWith.set(trait, before);
    this.refusal = "";
    model.set(trait, value);
    if (this.isLost) return this.#takeBack("");
    if (!model.widget_manager) return this.#takeBack(this.isOutdated ? NO_NOTEBOOK : "");

    // While the kernel is busy, ipywidgets merges the changes into one message, which has only the last id.
    this.#unanswered.delete(this.#lastChange);
    this.#lastChange = this.#newId();
    const sent = this.#request(this.#lastChange, (id) => {
      model.set("_request", id);
      model.save_changes();
    });
    sent.then(
      () => {
        this.#drawnWith.clear();
        this.#report();
      },
      ({ message }) => this.#takeBack(this.isLost ? "" : message),
    );
  }

  lose() {
    this.isLost = true;
    for (const id of [...this.#unanswered.keys()]) this.#settle({ id, error: NO_KERNEL });
    this.#report();
  }

  #newId() {
    return `${this.#prefix}-${this.#count++}`;
  }

  #request(id, send) {
    if (this.isLost) return Promise.reject(new Error(NO_KERNEL));
    return new Promise((resolve, reject) => {
      this.#unanswered.set(id, [resolve, reject]);
      try {
        send(id);
      } catch {
        this.lose(); // a closed comm is the only sign that other front ends give
      }
      this.#report();
    });
  }

  #settle({ id, answer, error }) {
    const [resolve, reject] = this.#unanswered.get(id) ?? [];
    if (!this.#unanswered.delete(id)) return;
    if (error === undefined) resolve(JSON.parse(answer));
    else reject(new Error(error));
    this.#report();
  }

  #takeBack(refusal) {
    const drawnWith = [...this.#drawnWith];
    this.#drawnWith.clear();
    this.refusal = refusal;
    for (const [trait, value] of drawnWith) this.#model.set(trait, value);
    this.#report();
  }
}

/** The kernel outlives most views, and must not keep them. */
function loseWith(kernel, connection) {
  const check = () => (kernel.isDisposed || ENDINGS.includes(kernel.status)) && connection.deref()?.lose();
  kernel.statusChanged?.connect(check);
  kernel.disposed?.connect(check);
}
