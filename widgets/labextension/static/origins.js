// Gives life to the origins that views draw, such as
//
//   <wb-origin data-code="h = x @ w">Cell In[3], line 2</wb-origin>
//
// It becomes a link to that line, and its label follows the cell's prompt and the line's position. Without the
// extension the element is plain text. `origin.js` and `origin` of markup.py are the other end.

const LABEL = /In\[(\d+)\](?:, line (\d+))?/;
/** Where a view has shortened a line, or taken a folder out of it. */
const OMISSION = /…|\.\.\./;
const LINK = 'wb-origin[role="link"]';
const STYLE = `
  ${LINK} { color: var(--jp-content-link-color); cursor: pointer; }
  ${LINK}:is(:hover, :focus-visible) { text-decoration: underline; }
  .wb-card ${LINK} { color: inherit; }
  .wb-card:has(${LINK})::after { content: "Ctrl+click to go to this line."; color: var(--wb-muted); }
  .wb-view:focus-within .wb-card:has(${LINK})::after { content: "Press G, or Ctrl+click, to go to this line."; }
`;

/** What a notebook's kernel has run since the page was loaded. A cell's prompt tells only of its last run. */
class Runs {
  byCount = new Map();
  lastCountOf = new Map();

  constructor(context, onChange) {
    const cellOfRequest = new Map();
    const hear = (_, { msg: { header, parent_header, metadata, content } }) => {
      if (header.msg_type === "execute_request" && metadata.cellId) cellOfRequest.set(header.msg_id, metadata.cellId);
      const id = header.msg_type === "execute_input" && cellOfRequest.get(parent_header.msg_id);
      if (!id) return;
      cellOfRequest.delete(parent_header.msg_id);
      this.byCount.set(content.execution_count, { id, source: content.code });
      this.lastCountOf.set(id, content.execution_count);
      onChange();
    };
    const connect = () => context.sessionContext.session?.kernel?.anyMessage.connect(hear, context);
    connect();
    context.sessionContext.kernelChanged.connect(connect, context);
    context.model.cells.changed.connect(onChange, context);
  }
}

/**
 * The id of the cell that ran `code` as run number `count`. The number alone is not enough, because a module
 * that was loaded from a file has the numbers of another kernel.
 */
function findCell(runs, cells, count, code) {
  const run = runs.byCount.get(count);
  if (run?.source.includes(code)) return run.id;
  const holding = cells.filter((cell) => cell.type === "code" && cell.sharedModel.getSource().includes(code));
  const prompted = holding.find((cell) => cell.executionCount === count);
  return (prompted ?? (code && holding.length === 1 ? holding[0] : undefined))?.id;
}

/** The position of `code` that is nearest to `line`, counted from 0. Code that is gone keeps its line. */
function findLine(source, line, code) {
  const lines = source.split("\n");
  const holding = lines.flatMap((text, at) => (code && text.includes(code) ? [at] : []));
  const [nearest] = holding.sort((one, other) => Math.abs(one - line) - Math.abs(other - line));
  if (nearest === undefined) return { line: Math.min(line, lines.length - 1), column: 0, isGone: Boolean(code) };
  return { line: nearest, column: lines[nearest].indexOf(code) };
}

/** Returns the function to call for each notebook that is opened. */
export function linkOrigins(notebooks) {
  const runsOf = new WeakMap();

  class Origin extends HTMLElement {
    #drawn;
    #cellId;
    /** Goes to the line, if this is a link. */
    go;

    connectedCallback() {
      this.#drawn ??= this.textContent;
      this.update();
    }

    update() {
      const panel = notebooks.of(this);
      const [, count, line] = this.#drawn.match(LABEL) ?? [];
      if (!panel?.model || !count) return;
      const [runs, cells] = [runsOf.get(panel.context), Array.from(panel.model.cells)];
      const pieces = (this.dataset.code ?? "").split(OMISSION).map((piece) => piece.trim());
      const code = pieces.reduce((longest, piece) => (piece.length > longest.length ? piece : longest));
      this.#cellId ??= findCell(runs, cells, Number(count), code);
      const cell = cells.find(({ id, type }) => id === this.#cellId && type === "code");
      this.role = cell ? "link" : null;
      // A listing is one stop for the Tab key, so its gutter leaves the keyboard to the selection's origin.
      if (cell && line) this.tabIndex = 0;
      else this.removeAttribute("tabindex");
      if (!cell) return;
      const find = () => findLine(cell.sharedModel.getSource(), (line ?? 1) - 1, code);
      this.go = () => notebooks.goTo(panel, cell.id, find());
      const found = find();
      const prompt = `In[${runs.lastCountOf.get(cell.id) ?? cell.executionCount ?? count}]`;
      const place = !line ? "" : found.isGone ? `, line ${line} (edited since)` : `, line ${found.line + 1}`;
      const label = this.#drawn.replace(LABEL, prompt + place);
      if (label !== this.textContent) this.textContent = label;
    }
  }

  /** A card goes away as the pointer moves to it, so its origin is followed from where the pointer is. */
  const inCard = (target) =>
    (target.closest(".wb-explorer") ?? target.closest(".wb-view"))?.querySelector(`.wb-card:popover-open ${LINK}`);

  function chosenBy(event) {
    const { type, target, key, ctrlKey, metaKey } = event;
    if (!(target instanceof Element)) return null;
    if (type === "click") return target.closest(LINK) ?? (ctrlKey || metaKey ? inCard(target) : null);
    if (ctrlKey || metaKey || event.altKey || event.shiftKey || target.matches("input, select")) return null;
    return key === "Enter" ? target.closest(LINK) : key === "g" ? inCard(target) : null;
  }

  function follow(event) {
    const origin = chosenBy(event);
    if (!origin) return;
    event.preventDefault();
    event.stopPropagation();
    origin.go();
  }

  customElements.define("wb-origin", Origin);
  document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE }));
  // In the capturing phase, before the row around the link or the notebook takes the event as its own.
  for (const type of ["click", "keydown"]) window.addEventListener(type, follow, true);

  const updateAll = () => document.querySelectorAll("wb-origin").forEach((origin) => origin.update());
  return (context) => runsOf.has(context) || runsOf.set(context, new Runs(context, updateAll));
}
