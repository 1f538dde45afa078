// The JupyterLab extension. Jupyter tells a kernel only which cell is running, so this adds the page to the
// metadata of every request to execute, where it cannot be overtaken as a message of its own could be:
//
//   "relax-workbench": { path, cells: [{ id, type, hash, source }] }
//
// A code cell's source comes along unless it is very long, so that the kernel can tell whether a cell that has
// not run has anything to do with a module. `workbench/builder/workspace/notebook/page.py` is the other end.
//
// JupyterLab loads this file as a module federation container. It imports nothing, so it needs no bundler.

(() => {
  const NAME = "relax-workbench";
  /** What a workspace's view dispatches, with the ids of the cells to run. */
  const RUN_CELLS = `${NAME}:run-cells`;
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
      return requestExecute(content, disposeOnDone, { ...metadata, [NAME]: page });
    };
  }

  /** To run a blank, Markdown or Raw cell sends the kernel nothing, though its code may just have gone. */
  function sendPageIfChanged(context) {
    const kernel = context.sessionContext.session?.kernel;
    const sent = kernel && lastSent.get(kernel);
    if (sent && sent !== outline(pageOf(context))) kernel.requestExecute({ code: "", silent: true });
  }

  async function runCells(app, panel, { detail: ids, target: view }) {
    const notebook = panel.content;
    const indexOf = (id) => notebook.widgets.findIndex((cell) => cell.model.id === id);
    const home = notebook.widgets.find((cell) => cell.node.contains(view));
    for (const id of ids.filter((each) => indexOf(each) >= 0)) {
      if (app.shell.currentWidget !== panel) return; // the command acts on the notebook in front
      notebook.deselectAll();
      notebook.activeCellIndex = indexOf(id);
      if ((await app.commands.execute("notebook:run-cell")) === false) return; // stay at the error
    }
    if (!notebook.widgets.includes(home)) return;
    notebook.activeCellIndex = notebook.widgets.indexOf(home);
    notebook.scrollToCell(home).catch(() => {}); // it is refused if the user scrolls first
  }

  function follow(app, panel, context) {
    const connect = () => sendPageWithRuns(context);
    const afterCommand = (_, { id, result }) => {
      if (id.includes(":run")) result.then(() => panel.isDisposed || sendPageIfChanged(context), () => {});
    };
    connect();
    context.sessionContext.kernelChanged.connect(connect, panel);
    app.commands.commandExecuted.connect(afterCommand, panel); // disposing of the panel disconnects both
    panel.node.addEventListener(RUN_CELLS, (event) => runCells(app, panel, event));
    return { isDisposed: false, dispose() {} };
  }

  const plugin = {
    id: `${NAME}:page`,
    description: "Sends the order of the cells with every run.",
    autoStart: true,
    activate(app) {
      app.docRegistry.addWidgetExtension("Notebook", { createNew: (panel, context) => follow(app, panel, context) });
    },
  };

  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB[NAME] = {
    init: async () => {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
