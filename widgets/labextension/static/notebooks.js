// Finding the notebook that a view belongs to, and acting on its cells.

const FLASH = [{ backgroundColor: "rgb(255 193 7 / 50%)", offset: 0, easing: "ease-in" }];
const FLASH_MS = 1500;

export class Notebooks {
  #app;
  #panels = new Set();

  constructor(app) {
    this.#app = app;
  }

  add(panel) {
    this.#panels.add(panel);
    panel.disposed.connect(() => this.#panels.delete(panel));
  }

  /** The notebook that holds `node`, or whose output the panel that holds `node` mirrors. */
  of(node) {
    const panels = [...this.#panels];
    const around = panels.find((panel) => panel.node.contains(node));
    if (around) return around;
    const mirror = [...this.#app.shell.widgets("main")].find((widget) => widget.node.contains(node));
    return panels.find((panel) => panel.context.path === mirror?.content?.path);
  }

  /** Puts the cursor in a cell. The line flashes and is not selected, because a stray key would then replace it. */
  async goTo(panel, id, position) {
    const notebook = panel.content;
    const cell = notebook.widgets[indexOf(notebook, id)];
    await bringToFront(this.#app, panel);
    select(notebook, id);
    cell.inputHidden = false;
    await notebook.scrollToCell(cell).catch(() => {}); // it is refused if the user scrolls first
    await cell.ready; // a cell that has never been in sight has no editor
    notebook.mode = "edit";
    const { editor } = cell;
    editor.focus();
    editor.setCursorPosition(position);
    editor.revealPosition(position);
    const { node } = editor.editor.domAtPos(editor.getOffsetAt(position));
    (node instanceof Element ? node : node.parentElement).closest(".cm-line")?.animate(FLASH, FLASH_MS);
  }
}

const indexOf = (notebook, id) => notebook.widgets.findIndex((cell) => cell.model.id === id);

export function select(notebook, id) {
  notebook.deselectAll();
  notebook.activeCellIndex = indexOf(notebook, id);
}

export function cellAround(panel, node) {
  return panel.content.widgets.find((cell) => cell.node.contains(node));
}

/** JupyterLab's commands act on the notebook in front. It gets there by the next frame. */
export async function bringToFront(app, panel) {
  if (app.shell.currentWidget === panel) return;
  app.shell.activateById(panel.id);
  await new Promise(requestAnimationFrame);
}

export async function runCells(app, panel, ids, view) {
  if (!panel) return;
  const notebook = panel.content;
  const home = cellAround(panel, view);
  await bringToFront(app, panel);
  for (const id of ids.filter((each) => indexOf(notebook, each) >= 0)) {
    if (app.shell.currentWidget !== panel) return;
    select(notebook, id);
    if ((await app.commands.execute("notebook:run-cell")) === false) return; // stay at the error
  }
  if (!notebook.widgets.includes(home)) return;
  select(notebook, home.model.id);
  notebook.scrollToCell(home).catch(() => {});
}
