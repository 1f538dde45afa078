"""What IPython and the front end say: which cell is running, how it ended, and what the page is."""

import threading
import weakref
from collections.abc import Container, Mapping
from typing import Any, ClassVar, Protocol
from warnings import warn_explicit

from workbench.builder.workspace.notebook.code import CellCode, analyse
from workbench.builder.workspace.notebook.dependencies import Dependencies
from workbench.builder.workspace.notebook.lending import feeds_a_module, guess_behind, lend_all, lend_values
from workbench.builder.workspace.notebook.page import METADATA_KEY, GuessedPage, SentPage
from workbench.builder.workspace.notebook.reach import may_leave, through_functions
from workbench.builder.workspace.notebook.runs import PageCell, Run, State
from workbench.builder.workspace.notebook.snapshots import NOT_KEPT, Snapshot
from workbench.builder.workspace.notebook.variables import Variables, is_unchanged
from workbench.errors import ipython_shell

_NO_METADATA: Mapping[str, Any] = {}
_REMEDY = (
    "This front end does not say where cells are. If you have inserted, moved or deleted one, "
    "run the notebook again from the cell that makes the workspace."
)


class OrderWarning(UserWarning):
    """What a cell does depends on the order of the cells, which is in doubt or is not as it needs."""


class Listener(Protocol):
    def page_changed(self) -> None: ...
    def cell_starting(self, run: Run) -> None: ...
    def cell_ended(self, run: Run, succeeded: bool) -> None: ...


class Notebook:
    """One for each shell. It keeps neither its listeners nor the workspaces alive."""

    _of_shell: ClassVar["weakref.WeakKeyDictionary[Any, Notebook]"] = weakref.WeakKeyDictionary()

    def __init__(self, shell: Any) -> None:
        self._shell = weakref.proxy(shell)
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self._workspaces: weakref.WeakSet[object] = weakref.WeakSet()
        self.runs: dict[str, Run] = {}
        """The latest run of each cell that succeeded."""
        self.run: Run | None = None
        """The one in progress."""
        self.follows_page = False
        """Whether a module is built from the cell in progress, which therefore sees only the cells above."""
        self._sent: SentPage | None = None
        self._guessed = GuessedPage()
        self._variables: Variables | None = None
        self._before: State = {}
        self._dependencies: Dependencies | None = None
        self._deleted: set[str] = set()
        self._last_metadata: Mapping[str, Any] = {}
        self._nested = 0
        self._thread = threading.get_ident()
        if running := shell.displayhook.exec_result:  # the event for this cell has already passed
            self._starting(running.info, count=running.execution_count)
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._ended)
        # This follows every request, also the empty one that the extension sends for a blank cell.
        shell.events.register("post_execute", self.read_page)

    @classmethod
    def current(cls) -> "Notebook | None":
        if (shell := ipython_shell()) is None:
            return None
        if shell not in cls._of_shell:
            cls._of_shell[shell] = cls(shell)
        return cls._of_shell[shell]

    @property
    def cell_id(self) -> str | None:
        return self.run.cell_id if self.run else None

    @property
    def knows_order(self) -> bool:
        return self._sent is not None

    @property
    def namespace(self) -> Mapping[str, Any]:
        namespace: Mapping[str, Any] = self._shell.user_ns
        return namespace

    def has(self, cell_id: str) -> bool:
        """Whether a cell that has run is still there."""
        return self._sent.has(cell_id) if self._sent else cell_id not in self._deleted

    def watch(self, workspace: object) -> None:
        """Variables are followed from the first workspace on, so a notebook without one pays nothing."""
        self._workspaces.add(workspace)
        self._adopt_earlier_cells()

    # The page

    def _analyse(self, source: str) -> CellCode:
        return analyse(self._shell.transform_cell(source))

    def _metadata(self) -> Mapping[str, Any]:
        request = self._shell.get_parent() if hasattr(self._shell, "get_parent") else None
        return (request or {}).get("metadata") or _NO_METADATA

    def read_page(self) -> None:
        """Take in what came with the request in progress, even a silent one, which runs no cell."""
        metadata = self._metadata()
        # Another thread has the request that started it, whose page may be long out of date.
        if metadata is self._last_metadata or threading.get_ident() != self._thread:
            return
        self._last_metadata = metadata
        if METADATA_KEY in metadata:
            self._sent = self._sent or SentPage(self._analyse)
            if not self._sent.turn_to(metadata[METADATA_KEY]):
                return
        elif metadata.get("deletedCells"):
            self._deleted.update(metadata["deletedCells"])
        else:
            return
        self.runs = {cell_id: run for cell_id, run in self.runs.items() if self.has(cell_id)}
        self._dependencies = None
        for listener in list(self.listeners):
            listener.page_changed()

    def reinstate(self, run: Run) -> None:
        """Let an earlier run stand for its cell again, whatever the page says."""
        if run.cell_id and run is not self.run and self.runs.get(run.cell_id) is not run:
            self.runs[run.cell_id], self._dependencies = run, None
            self._deleted.discard(run.cell_id)
            if self._sent:
                self._sent.accept(run)

    def start_again_below(self, keeps: Container[str | None]) -> None:
        """The cell in progress has made a new workspace, so the cells below it are about to run in order."""
        if self.cell_id:
            self._guessed.start_again_below(self.cell_id, keeps)
            self._dependencies = None

    def dependencies(self, *, afresh: bool = False) -> Dependencies:
        """With `afresh`, the cell in progress counts with what it has set up to this moment."""
        self.read_page()
        if afresh and self.run and self.run.cell_id and self._variables and not self.run.has_ended:
            left = self._variables.set_by(self.run, has_ended=False)
            before = self.run.left
            if left.keys() != before.keys() or not all(is_unchanged(before[n], left[n]) for n in left):
                self.run.left, self._dependencies = left, None
        if self._dependencies is None:
            self._dependencies = Dependencies(self._cells(), self._before, is_guessed=self._sent is None)
        return self._dependencies

    def _cells(self) -> list[PageCell]:
        running = (
            {self.run.cell_id: self.run} if self.run and self.run.cell_id and not self.run.has_ended else {}
        )
        return (self._sent or self._guessed).cells(self.runs | running)

    def can_lend(self, name: str, snapshot: Snapshot | None) -> bool:
        return self._variables is None or self._variables.can_lend(name, snapshot)

    def is_held(self, workspace_id: int) -> bool:
        """Whether a variable holds a workspace. Without cell ids that is not followed, and taken to be so."""
        state = self._variables.state.values() if self._variables else None
        return state is None or any(each and workspace_id in each.opaque for each in state)

    # Cells

    def _starting(self, info: Any, count: int | None = None) -> None:
        metadata, cell_id = self._metadata(), getattr(info, "cell_id", None)
        if self.run and cell_id is None and metadata is self._last_metadata:
            self._nested += 1  # a magic such as %%capture runs its body as a cell within the cell
            return
        self.run, self._nested, self._thread = None, 0, threading.get_ident()
        self.read_page()
        cell_id = cell_id or metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
        entry = self._sent.entries.get(cell_id or "") if self._sent else None
        if self._sent and not entry:  # a console's
            cell_id = None
        name = _cell_name(count or len(self._shell.history_manager.input_hist_raw))
        self.run = run = Run(cell_id, name, self._analyse(info.raw_cell), entry.digest if entry else None)
        self._dependencies, self.follows_page = None, False
        if cell_id:
            self._deleted.discard(cell_id)  # it was cut, and has been pasted back
            self._guessed.note_run(cell_id)
        for listener in list(self.listeners):
            listener.cell_starting(run)
        if cell_id and self._variables:
            self._prepare_variables(self._variables, run)
        elif self._workspaces:
            self._adopt_earlier_cells()

    def _prepare_variables(self, variables: Variables, run: Run) -> None:
        """Note what the cell can read, once it has been lent what the cells above it left."""
        earlier = self.runs.get(run.cell_id or "")
        self._note_outside_changes(variables.refresh(through_functions(run.code.inputs, variables.state)))
        variables.begin(run)
        run.left = may_leave(run.code, run.seen, variables.state) | (earlier.left if earlier else {})
        dependencies = self.dependencies()
        standing = dependencies.of(run)
        assert standing is not None
        self.follows_page = bool(earlier and earlier.has_built) or feeds_a_module(
            standing, dependencies, self._workspaces
        )
        if self.follows_page:
            if not self._sent and (guess := guess_behind(standing, variables, self.runs, self._guessed)):
                self.warn_of_order(guess)
            for name in lend_all(variables, run, standing, dependencies):
                message = (
                    f"`{name}` was changed outside the page. This cell has it as the cells above left it."
                )
                warn_explicit(message, OrderWarning, run.name, 1)
        elif self._sent:
            lend_values(variables, standing)
        variables.begin(run)
        variables.keep(run.seen if self.follows_page else {})
        for snapshot in (each.left.get(name) for each in self.runs.values() for name in run.code.deletes):
            if snapshot and not snapshot.is_light:  # `del` must free it
                snapshot.held = NOT_KEPT
        self._dependencies = None

    def _adopt_earlier_cells(self) -> None:
        """Cells ran unwatched before the first workspace was made. Their text tells what they did."""
        if self._variables or not ((run := self.run) and run.cell_id):
            return
        self._variables, self._dependencies = Variables(self._shell), None
        ran = {source.strip() for source in self._shell.history_manager.input_hist_raw}
        runs = [*(self._sent.runs_above(run, ran) if self._sent else ()), run]
        self._before = self._variables.adopt(runs)
        self.runs = {each.cell_id: each for each in runs[:-1] if each.cell_id}

    def _note_outside_changes(self, changes: State) -> None:
        of_the_page = {name for run in self.runs.values() for name in run.left}
        self._before |= {name: snapshot for name, snapshot in changes.items() if name not in of_the_page}

    def warn_of_order(self, guess: str) -> None:
        warn_explicit(f"{guess} {_REMEDY}", OrderWarning, self.run.name if self.run else "", 1)

    def _ended(self, result: Any) -> None:
        if result is None or not result.info.raw_cell.strip():  # IPython announces no start of a blank cell
            return
        if self._nested:
            self._nested -= 1
            return
        if (run := self.run) is None:
            return
        try:
            run.name = _cell_name(result.execution_count) if result.execution_count else run.name
            self._record(run, result)
            for listener in list(self.listeners):
                listener.cell_ended(run, result.success)
        finally:
            self.run, self.follows_page, self._dependencies = None, False, None

    def _record(self, run: Run, result: Any) -> None:
        run.has_ended, self._dependencies = True, None
        if self._variables is None:
            return
        if run.cell_id is None:
            self._note_outside_changes(self._variables.refresh())
            return
        missing = getattr(result.error_in_exec, "name", None)
        if isinstance(result.error_in_exec, NameError) and missing and self._variables.hidden(missing):
            message = (
                f"`{missing}` has a value, but no cell above this one sets it, so a fresh run would not."
            )
            warn_explicit(message, OrderWarning, run.name, 1)
        run.left = self._variables.settle(run, succeeded=result.success)
        if result.success:
            if not self._sent and (earlier := self.runs.get(run.cell_id)):
                # A cell that has not run yet may be the one that now sets what this one no longer does.
                self._before |= {
                    name: self._variables.state.get(name) for name in earlier.left.keys() - run.left
                }
            self.runs[run.cell_id] = run
        if self._sent:
            self._sent.failed[run.cell_id] = None if result.success else run.digest


def _cell_name(count: int) -> str:
    return f"Cell In[{count}]"
