// Shows a view in a page of its own. Python defines PACKED: the view's script and the values of its traits.

const bytes = Uint8Array.from(atob(PACKED), (character) => character.charCodeAt(0));
const view = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

/** A widget's model with no kernel. `serve(methods)` answers requests: a method that cannot returns undefined. */
function pageModel(traits) {
  const [values, listeners] = [{ ...traits }, new Map()];
  const emit = (event, ...args) => listeners.get(event)?.forEach((listener) => listener(...args));
  let methods = {};
  return {
    get: (trait) => values[trait],
    set(trait, value) {
      if (JSON.stringify(value) === JSON.stringify(values[trait])) return;
      values[trait] = value;
      emit(`change:${trait}`);
    },
    on: (event, listener) => listeners.set(event, [...(listeners.get(event) ?? []), listener]),
    save_changes() {},
    serve: (given) => (methods = given),
    send({ id, question: [name, ...args] }) {
      const answer = JSON.stringify(methods[name]?.(...args));
      emit("msg:custom", answer ? { id, answer } : { id, error: "This needs the notebook that the page was saved from." });
    },
  };
}

const script = URL.createObjectURL(new Blob([view.script], { type: "text/javascript" }));
(await import(script)).default.render({ model: pageModel(view.traits), el: document.querySelector("main"), pageModel });
