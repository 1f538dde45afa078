// Turns a view's `<wb-beside>` into a button that opens the view in a panel beside the notebook.
//
// The panel is JupyterLab's own mirror of a cell's output. So it shows the same widget, and takes the new one when
// the cell is run again.

import { bringToFront, cellAround, select } from "./notebooks.js";

const MIRROR = "notebook:create-output-view";

export function offerSidePanels(app, notebooks) {
  if (!app.shell.mode) return; // Notebook 7 shows one document and no panels

  function mirrorOf(panel, cell) {
    const mirrors = (output) => output?.path === panel.context.path && panel.content.widgets[output.index] === cell;
    return [...app.shell.widgets("main")].find(({ content }) => mirrors(content));
  }

  /** The panel that has just been opened, whose view is to get the focus once it has been drawn. */
  let opening;

  function focusView() {
    const view = opening?.node.querySelector(".wb-view");
    if (!view) return;
    opening = undefined;
    requestAnimationFrame(() => view.focus()); // by when it has been laid out
  }

  async function open(panel, cell) {
    mirrorOf(panel, cell)?.dispose(); // one that a reload brought back may hold only the static form
    await bringToFront(app, panel);
    select(panel.content, cell.model.id);
    await app.commands.execute(MIRROR);
    opening = mirrorOf(panel, cell);
    opening.title.label = "Explorer";
    app.shell.mode = "multiple-document";
    app.shell.add(opening, "main", { ref: panel.id, mode: "split-right" });
    app.shell.activateById(opening.id);
    focusView();
  }

  class Beside extends HTMLElement {
    connectedCallback() {
      const panel = notebooks.of(this);
      const cell = panel && cellAround(panel, this);
      this.hidden = !cell;
      const button = Object.assign(document.createElement("button"), {
        className: "wb-button",
        textContent: "Open beside",
        title: "Keep this explorer in sight, in a panel beside the notebook",
        onclick: () => open(panel, cell),
      });
      this.replaceChildren(button);
      focusView();
    }
  }
  customElements.define("wb-beside", Beside);
}
