// Shows a view in a page of its own. Python defines VIEW: the view's script and the values of its traits.

const listeners = new Map();
const emit = (event, ...args) => listeners.get(event)?.forEach((listener) => listener(...args));

const model = {
  get: (trait) => VIEW.traits[trait],
  set(trait, value) {
    VIEW.traits[trait] = value;
    emit(`change:${trait}`);
  },
  on: (event, listener) => listeners.set(event, [...(listeners.get(event) ?? []), listener]),
  save_changes() {},
  send: ({ id }) => emit("msg:custom", { id, error: "This needs the notebook that the page was saved from." }),
};

const script = URL.createObjectURL(new Blob([VIEW.script], { type: "text/javascript" }));
(await import(script)).default.render({ model, el: document.querySelector("main") });
