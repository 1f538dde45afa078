// Links a view's modules. Python defines SOURCES: [name, source] pairs, each after those that it imports.

const urls = new Map();
for (const [name, source] of SOURCES) {
  const linked = source.replace(/from "\.\/([\w.]+)"/g, (_, imported) => `from "${urls.get(imported)}"`);
  urls.set(name, URL.createObjectURL(new Blob([linked], { type: "text/javascript" })));
}
const entry = import([...urls.values()].at(-1)).finally(() => urls.forEach((url) => URL.revokeObjectURL(url)));

// Nothing else waits but `render`, because a widget whose script takes over two seconds to load, as it may in a busy
// page, never hears from the kernel again: anywidget drops all its messages.
export default {
  initialize(context) {
    const cleanup = entry.then((module) => module.default.initialize?.(context));
    return async () => (await cleanup)?.();
  },
  render: async (context) => (await entry).default.render(context),
};
