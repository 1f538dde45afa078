// Jupyter tells a kernel only which cell is running, so this adds the page to the metadata of every request to
// execute, where it cannot be overtaken as a message of its own could be:
//
//   "relax-workbench": { path, cells: [{ id, type, hash, source }] }
//
// A code cell's source comes along unless it is very long, so that the kernel can tell whether a cell that has
// not run has anything to do with a module. `workbench/builder/workspace/notebook/page.py` is the other end.

const METADATA_KEY = "relax-workbench";
const LONGEST_SOURCE = 20_000;

/** Two 32-bit multiplicative hashes. The browser's own are asynchronous, and missing on plain HTTP. */
function hash(text) {
  let [low, high] = [0x811c9dc5, text.length];
  for (let index = 0; index < text.length; index++) {
    low = Math.imul(low ^ text.charCodeAt(index), 0x01000193);
    high = Math.imul(high ^ (high >>> 15) ^ low, 0x2c1b3c6d);
  }
  return `${(low >>> 0).toString(36)}-${(high >>> 0).toString(36)}`;
}

function pageOf(context) {
  const cells = Array.from(context.model.cells, ({ id, type, sharedModel }) => {
    const source = sharedModel.getSource().trimEnd();
    const isSent = type === "code" && source.length <= LONGEST_SOURCE;
    return { id, type, hash: hash(source), ...(isSent && { source }) };
  });
  return { path: context.path, cells };
}

/** All that the kernel cares for. To edit Markdown changes nothing of it. */
function outline({ cells }) {
  return cells.map((cell) => (cell.type === "code" ? `${cell.id} ${cell.hash} ` : "")).join("");
}

/** By connection to a kernel, which the views of one notebook share. */
const lastSent = new WeakMap();

function sendPageWithRuns(context) {
  const kernel = context.sessionContext.session?.kernel;
  if (!kernel || lastSent.has(kernel)) return;
  lastSent.set(kernel, null);
  const requestExecute = kernel.requestExecute.bind(kernel);
  kernel.requestExecute = (content, disposeOnDone, metadata) => {
    if (!context.isReady || context.isDisposed) return requestExecute(content, disposeOnDone, metadata);
    const page = pageOf(context);
    lastSent.set(kernel, outline(page));
    return requestExecute(content, disposeOnDone, { ...metadata, [METADATA_KEY]: page });
  };
}

/** To run a blank, Markdown or Raw cell sends the kernel nothing, though its code may just have gone. */
function sendPageIfChanged(context) {
  const kernel = context.sessionContext.session?.kernel;
  const sent = kernel && lastSent.get(kernel);
  if (sent && sent !== outline(pageOf(context))) kernel.requestExecute({ code: "", silent: true });
}

export function sendPage(app, panel, context) {
  const connect = () => sendPageWithRuns(context);
  const afterCommand = (_, { id, result }) => {
    if (id.includes(":run")) result.then(() => panel.isDisposed || sendPageIfChanged(context), () => {});
  };
  connect();
  context.sessionContext.kernelChanged.connect(connect, panel);
  app.commands.commandExecuted.connect(afterCommand, panel); // disposing of the panel disconnects both
}
