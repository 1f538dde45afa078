// The JupyterLab extension: what a kernel and a view cannot do without the notebook's help.

import { offerSidePanels } from "./beside.js";
import { Notebooks, runCells } from "./notebooks.js";
import { linkOrigins } from "./origins.js";
import { sendPage } from "./page.js";
import { hideMissingWidgets, updateStaticForms } from "./static_forms.js";

/** What a workspace's view dispatches, with the ids of the cells to run. */
const RUN_CELLS = "relax-workbench:run-cells";

export const plugin = {
  id: "relax-workbench:page",
  description: "Sends the order of the cells with every run, and leads from views to cells.",
  autoStart: true,
  activate(app) {
    const notebooks = new Notebooks(app);
    const followRuns = linkOrigins(notebooks);
    offerSidePanels(app, notebooks);
    hideMissingWidgets();
    document.addEventListener(RUN_CELLS, ({ target, detail }) => runCells(app, notebooks.of(target), detail, target));
    app.docRegistry.addWidgetExtension("Notebook", {
      createNew(panel, context) {
        notebooks.add(panel);
        sendPage(app, panel, context);
        followRuns(context);
        updateStaticForms(panel, context);
        return { isDisposed: false, dispose() {} };
      },
    });
  },
};
