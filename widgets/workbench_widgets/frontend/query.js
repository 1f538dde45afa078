// The search of a saved page, which has no kernel. It compiles a query as `script/printer/query.py` does.

const TERM = /[([].*[)\]]|[([].*|[^\s([]+/g;
const NAMESPACE = /^(?:r|relax|cls)\.(?=.)/;
const DTYPE_FAMILIES = { bf: "bfloat", f: "float", i: "int", u: "uint" };

export const escaped = (text) => text.replace(/[^\w\s]/g, "\\$&");

/** A test of the keys that Python's `search_key` makes. */
export function matcher(query) {
  const patterns = (query.toLowerCase().match(TERM) ?? []).map((term) => new RegExp(`^(?:${patternOf(term)})`, "m"));
  return (key) => patterns.length > 0 && patterns.every((pattern) => pattern.test(key));
}

function patternOf(term) {
  if (/^[([]/.test(term)) return shape(term.replace(/^.|[)\]]$|\s/g, "").split(",")) + (/[)\]]$/.test(term) ? "$" : "");
  const [, field, text] = term.match(/^(name|op|path):(.*)/) ?? [];
  if (field) return `${field}:.*${escaped(text.replace(NAMESPACE, ""))}`;
  const dtype = term.replace(/^(bf|f|i|u)(?=\d+$)/, (family) => DTYPE_FAMILIES[family]);
  const options = [`(?:name|op|path):.*${escaped(term.replace(NAMESPACE, ""))}`, `dtype:${escaped(dtype)}$`];
  if (/^\d+(?:[x×]\d+)+$/.test(term)) options.push(`${shape(term.split(/\D/))}$`);
  else if (/^\d+$/.test(term)) options.push(`shape:(?:.*,)?${term},`);
  return options.join("|");
}

function shape(sizes) {
  return `shape:${sizes.filter(Boolean).map((size) => (size === "*" ? "[^,\\n]+," : `${escaped(size)},`)).join("")}`;
}
