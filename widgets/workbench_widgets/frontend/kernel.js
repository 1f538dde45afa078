// Asking Python for what a view has not been sent. `View` in view.py is the other end.

/**
 * A function that calls one of the view's `@rpc` methods, and returns a promise of its result.
 * Its `sentAhead` gives the result at once if the view came with it, and otherwise undefined.
 */
export function asker(model) {
  const ready = JSON.parse(model.get("_ready_answers") || "{}");
  const waiting = new Map();
  // Two outputs may show one widget, and each hears the answers to both.
  const prefix = Math.random().toString(36).slice(2);
  let count = 0;

  model.on("msg:custom", ({ id, answer, error }) => {
    const [resolve, reject] = waiting.get(id) ?? [];
    if (!waiting.delete(id)) return;
    if (error === undefined) resolve(JSON.parse(answer));
    else reject(new Error(error));
  });

  async function ask(...question) {
    const key = JSON.stringify(question);
    if (key in ready) return ready[key];
    const id = `${prefix}-${count++}`;
    return new Promise((resolve, reject) => {
      waiting.set(id, [resolve, reject]);
      model.send({ id, question });
    });
  }
  return Object.assign(ask, { sentAhead: (...question) => ready[JSON.stringify(question)] });
}
