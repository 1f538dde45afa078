// Shows a view in a page of its own. Python defines PACKED: the view's script and the values of its traits.

const bytes = Uint8Array.from(atob(PACKED), (character) => character.charCodeAt(0));
const view = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

const listeners = new Map();
const emit = (event, ...args) => listeners.get(event)?.forEach((listener) => listener(...args));

const model = {
  get: (trait) => view.traits[trait],
  set(trait, value) {
    view.traits[trait] = value;
    emit(`change:${trait}`);
  },
  on: (event, listener) => listeners.set(event, [...(listeners.get(event) ?? []), listener]),
  save_changes() {},
  send: ({ id }) => emit("msg:custom", { id, error: "This needs the notebook that the page was saved from." }),
};

const script = URL.createObjectURL(new Blob([view.script], { type: "text/javascript" }));
(await import(script)).default.render({ model, el: document.querySelector("main") });
