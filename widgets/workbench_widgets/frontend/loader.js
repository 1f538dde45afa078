// Links a view's modules. Python defines SOURCES: [name, source] pairs, each after those that it imports.

const urls = new Map();
for (const [name, source] of SOURCES) {
  const linked = source.replace(/from "\.\/([\w.]+)"/g, (_, imported) => `from "${urls.get(imported)}"`);
  urls.set(name, URL.createObjectURL(new Blob([linked], { type: "text/javascript" })));
}
const entry = await import([...urls.values()].at(-1));
urls.forEach((url) => URL.revokeObjectURL(url));

export default entry.default;
