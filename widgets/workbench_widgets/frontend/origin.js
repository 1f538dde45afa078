// Marks where a view names a cell. The JupyterLab extension makes the mark a link, and keeps its label current.

const CELL = /((?:Cell )?In\[\d+\](?:, line \d+)?)/;

/** `text` as children for an element. `code` is the line that it names, or a part of that line. */
export function withOrigin(text, code) {
  return text.split(CELL).map((part, index) => {
    if (index % 2 === 0) return part;
    const mark = Object.assign(document.createElement("wb-origin"), { textContent: part });
    mark.dataset.code = code ?? "";
    return mark;
  });
}
