"""Which cells there are, and in which order.

The JupyterLab extension sends that with every run, as `labextension/static/page.js` describes. Other
front ends name only the cell that runs, and then the order has to be guessed.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

from workbench.builder.workspace.notebook.code import CellCode, unknown_code
from workbench.builder.workspace.notebook.runs import CellRun, PageCell

METADATA_KEY = "relax-workbench"
_TITLE_WIDTH = 40


class _Entry(NamedTuple):
    number: int
    digest: str
    source: str | None
    """Left out if it is very long."""


class SentPage:
    """The code cells that are not blank, as the extension last sent them."""

    def __init__(self, analyse: Callable[[str], CellCode]) -> None:
        self._analyse = analyse
        self._code: dict[_Entry, CellCode] = {}
        self._notebooks: dict[str, dict[str, _Entry]] = {}
        """The cells of each notebook by its path, since notebooks can share a kernel."""
        self.entries: dict[str, _Entry] = {}
        self.failed: dict[str, str | None] = {}
        """The cells whose latest run raised, with the digest of the text that did."""
        self._kept: dict[str, list[str]] = {}
        """Deleted cells that `ws.undo()` has brought back, with the cells that were above them."""
        self._was_below: dict[str, list[str]] = {}

    def update(self, sent: Mapping[str, Any]) -> bool:
        """Takes in a page from the extension. Returns whether it has changed."""
        entries = {
            cell["id"]: _Entry(number, cell["hash"], cell.get("source"))
            for number, cell in enumerate(sent["cells"], 1)
            if cell["type"] == "code" and cell.get("source") != ""
        }
        # A notebook that has some of these cells is this one, before it was renamed.
        self._notebooks = {
            path: cells
            for path, cells in self._notebooks.items()
            if path == sent["path"] or entries.keys().isdisjoint(cells)
        } | {sent["path"]: entries}
        before = self.entries
        self.entries = {key: entry for cells in self._notebooks.values() for key, entry in cells.items()}
        self._code = {entry: self._code[entry] for entry in self._code.keys() & self.entries.values()}
        order = list(before)
        self._was_below |= {key: order[:at] for at, key in enumerate(order) if key not in self.entries}
        self._kept = {key: above for key, above in self._kept.items() if key not in self.entries}
        return before != self.entries

    def has(self, cell_id: str) -> bool:
        return cell_id in self.entries or cell_id in self._kept

    def accept(self, run: CellRun) -> None:
        """Counts `run` as a run of its cell's current text, or brings the cell back if it was deleted."""
        assert run.cell_id is not None
        if run.cell_id in self.entries:
            run.digest = self.entries[run.cell_id].digest
        else:
            self._kept[run.cell_id] = self._was_below.get(run.cell_id, [])

    def runs_above(self, run: CellRun, ran: Container[str]) -> Iterator[CellRun]:
        """A run for each cell above `run` whose text is in `ran`, or was too long to be sent."""
        for cell_id, entry in itertools.takewhile(lambda item: item[0] != run.cell_id, self.entries.items()):
            if entry.source is None or entry.source.strip() in ran:
                code = self._analyse(entry.source or "")
                yield CellRun(cell_id, _title(entry), code, entry.digest, has_ended=True)

    def cells(self, runs: Mapping[str, CellRun]) -> list[PageCell]:
        cells = [self._cell(cell_id, entry, runs.get(cell_id)) for cell_id, entry in self.entries.items()]
        for cell_id, above in self._kept.items():
            position = max((at + 1 for at, cell in enumerate(cells) if cell.cell_id in above), default=0)
            cells.insert(position, _as_it_ran(cell_id, runs[cell_id]))
        return cells

    def _cell(self, cell_id: str, entry: _Entry, run: CellRun | None) -> PageCell:
        if run and run.digest == entry.digest:
            return _as_it_ran(cell_id, run)
        if entry not in self._code:
            self._code[entry] = unknown_code() if entry.source is None else self._analyse(entry.source)
        code = self._code[entry]
        if run and code.syntax and code.syntax == run.code.syntax:
            return _as_it_ran(cell_id, run)
        outdated = "it has been edited since it ran" if run else "it has not been run"
        if self.failed.get(cell_id) == entry.digest:
            outdated = "its last run raised an error. Mend it and run it, or delete it"
        return PageCell(cell_id, run.name if run else _title(entry), code, run, outdated)


def _as_it_ran(cell_id: str, run: CellRun) -> PageCell:
    return PageCell(cell_id, run.name, run.code, run)


def _title(entry: _Entry) -> str:
    """A cell that has not run has no `In[n]`. Most begin alike, so the last line tells it best."""
    line = (entry.source or "").rpartition("\n")[2].strip()
    shown = line if len(line) <= _TITLE_WIDTH else f"{line[:_TITLE_WIDTH]}..."
    return f"cell {entry.number} of the page" + f" (`{shown}`)" * bool(shown)


class GuessedPage:
    """Cells in the order of their first runs, except that one which sets a variable precedes its readers."""

    def __init__(self) -> None:
        self._ranks: dict[str, int] = {}
        self._latest: dict[str, int] = {}
        self._counter = itertools.count()

    def note_run(self, cell_id: str) -> None:
        self._latest[cell_id] = next(self._counter)
        self._ranks.setdefault(cell_id, self._latest[cell_id])

    def first_ran_later(self, cell_id: str, other: str) -> bool:
        return self._ranks.get(cell_id, -1) > self._ranks[other]

    def start_again_below(self, cell_id: str, keeps: Container[str | None]) -> None:
        """The notebook is being run from this cell down, which shows the true order of those below."""
        last = self._ranks.get(cell_id, -1)
        self._ranks = {key: rank for key, rank in self._ranks.items() if rank <= last or key in keeps}

    def cells(self, runs: Mapping[str, CellRun]) -> list[PageCell]:
        ranked = [key for key in self._ranks if key in runs]
        ordered: dict[str, CellRun] = {}
        entered: set[str] = set()
        known: set[str] = set()

        def visit(cell_id: str) -> None:
            if cell_id in entered:
                return
            entered.add(cell_id)
            run = runs[cell_id]
            for name, seen in run.inputs.items():
                is_its_own = name in run.code.may_set and name not in run.code.free
                if seen is not None and name not in known and not is_its_own:
                    for setter in _setters(name, seen.cell_id, runs)[:1]:
                        # What a pass from the top found left over from the pass before is no evidence.
                        if not runs[setter].has_built or self._ranks.get(setter, -1) < self._latest[cell_id]:
                            visit(setter)
            ordered[cell_id] = run
            known.update(run.outputs)

        for cell_id in ranked:
            visit(cell_id)
        return [_as_it_ran(cell_id, run) for cell_id, run in ordered.items()]


def _setters(name: str, seen_from: str | None, runs: Mapping[str, CellRun]) -> list[str]:
    """The cells that can have made a variable. Only a plain one can have run before the first workspace."""
    found = [
        key
        for key, run in runs.items()
        if name in run.outputs and name not in run.code.free and (seen_from or not run.has_built)
    ]
    return sorted(found, key=lambda key: key != seen_from)
