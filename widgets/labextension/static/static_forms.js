// The output that holds a view's static form, which `static_output.py` writes. The widget is the next output.

const METADATA_KEY = "relax-workbench";

/** Until a widget has drawn itself, and for good if its kernel is gone, the static form is all there is to see. */
export function hideMissingWidgets() {
  const style = document.createElement("style");
  style.textContent = `
    .jp-OutputArea-child:has(.wb-static-output) + .jp-OutputArea-child:not(:has(.wb-host)) { display: none; }`;
  document.head.append(style);
}

/** JupyterLab updates only the outputs of cells that it has run since the page was loaded. Views outlive that. */
export function updateStaticForms(panel, context) {
  context.sessionContext.iopubMessage.connect((_, { header, content: { data, metadata } }) => {
    const id = header.msg_type === "update_display_data" && metadata?.[METADATA_KEY];
    for (const { outputs } of id ? context.model.cells : []) {
      for (let at = 0; at < (outputs?.length ?? 0); at++) {
        const output = outputs.get(at);
        if (output.metadata[METADATA_KEY] !== id || output.data["text/html"] === data["text/html"]) continue;
        outputs.set(at, { output_type: "display_data", data, metadata });
      }
    }
  }, panel);
}
