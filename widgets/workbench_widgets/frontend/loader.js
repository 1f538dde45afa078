// Links a view's modules. Python defines SOURCES: [name, source] pairs, each after those that it imports.

// The explorer makes a view at many a click, so a module is linked once for the page, and known by its text.
const known = (globalThis[Symbol.for("relax-workbench:modules")] ??= new Map());

async function load() {
  const urls = new Map();
  for (const [name, source] of SOURCES) {
    const linked = source.replace(/from "\.\/([\w.]+)"/g, (_, imported) => `from "${urls.get(imported)}"`);
    if (!known.has(linked)) known.set(linked, URL.createObjectURL(new Blob([linked], { type: "text/javascript" })));
    urls.set(name, known.get(linked));
  }
  return (await import([...urls.values()].at(-1))).default;
}

// Nothing is loaded before it is needed, and nothing waits but `render`, because a widget whose script takes over two
// seconds to load, as it may in a busy page, never hears from the kernel again: anywidget drops all its messages.
export default {
  initialize(context) {
    const [, entry] = SOURCES.at(-1);
    const cleanup = entry.includes("function initialize(") ? load().then((view) => view.initialize(context)) : null;
    return async () => (await cleanup)?.();
  },
  render: async (context) => (await load()).render(context),
};
