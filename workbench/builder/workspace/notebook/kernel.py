"""The interface to IPython and the front end: which cell is running, how it ended, and what the page is."""

import threading
import weakref
from collections.abc import Container, Mapping
from typing import Any, ClassVar, Protocol

from workbench.builder.workspace.notebook.code import CellCode, analyse
from workbench.builder.workspace.notebook.dependencies import DependencyGraph
from workbench.builder.workspace.notebook.effects import may_write, with_globals_used
from workbench.builder.workspace.notebook.page import METADATA_KEY, GuessedPage, SentPage
from workbench.builder.workspace.notebook.restoring import (
    feeds_a_module,
    order_guess,
    restore_inputs,
    restore_values,
)
from workbench.builder.workspace.notebook.runs import CellRun, PageCell, State
from workbench.builder.workspace.notebook.snapshots import NOT_KEPT, Snapshot
from workbench.builder.workspace.notebook.variables import VariableTracker, is_unchanged
from workbench.errors import ipython_shell

_NO_METADATA: Mapping[str, Any] = {}


class Listener(Protocol):
    def page_changed(self) -> None: ...
    def cell_starting(self, run: CellRun) -> None: ...
    def cell_ended(self, run: CellRun, succeeded: bool) -> None: ...


class Notebook:
    """The state of one IPython shell's notebook. It keeps neither its listeners nor the workspaces alive."""

    _of_shell: ClassVar["weakref.WeakKeyDictionary[Any, Notebook]"] = weakref.WeakKeyDictionary()

    def __init__(self, shell: Any) -> None:
        self._shell = weakref.proxy(shell)
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self._workspaces: weakref.WeakSet[object] = weakref.WeakSet()
        self.runs: dict[str, CellRun] = {}
        """The latest run of each cell that succeeded."""
        self.run: CellRun | None = None
        """The run of the cell in progress."""
        self.follows_page = False
        """Whether a module is built from the cell in progress, which therefore sees only the cells above."""
        self._sent: SentPage | None = None
        self._guessed = GuessedPage()
        self._variables: VariableTracker | None = None
        self._before: State = {}
        self._dependencies: DependencyGraph | None = None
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
            if not self._sent.update(metadata[METADATA_KEY]):
                return
        elif metadata.get("deletedCells"):
            self._deleted.update(metadata["deletedCells"])
        else:
            return
        self.runs = {cell_id: run for cell_id, run in self.runs.items() if self.has(cell_id)}
        self._dependencies = None
        for listener in list(self.listeners):
            listener.page_changed()

    def reinstate(self, run: CellRun) -> None:
        """Makes an earlier run count as its cell's latest again, whatever the page says."""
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

    def dependencies(self, *, afresh: bool = False) -> DependencyGraph:
        """The cached dependency graph. With `afresh`, it includes what the running cell has set so far."""
        self.read_page()
        if afresh and self.run and self.run.cell_id and self._variables and not self.run.has_ended:
            old, new = self.run.outputs, self._variables.set_by(self.run, has_ended=False)
            if new.keys() != old.keys() or not all(is_unchanged(old[name], new[name]) for name in new):
                self.run.outputs, self._dependencies = new, None
        if self._dependencies is None:
            self._dependencies = DependencyGraph(self._cells(), self._before, is_guessed=self._sent is None)
        return self._dependencies

    def _cells(self) -> list[PageCell]:
        run = self.run
        running = {run.cell_id: run} if run and run.cell_id and not run.has_ended else {}
        return (self._sent or self._guessed).cells(self.runs | running)

    def can_restore(self, name: str, snapshot: Snapshot | None) -> bool:
        return self._variables is None or self._variables.can_restore(name, snapshot)

    def is_held(self, workspace_id: int) -> bool:
        """Whether a variable holds the workspace. Without cell ids, it is assumed that one does."""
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
        self.run = run = CellRun(cell_id, name, self._analyse(info.raw_cell), entry.digest if entry else None)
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

    def _prepare_variables(self, variables: VariableTracker, run: CellRun) -> None:
        """Restores the variables that the cell reads to what the cells above left, and records them."""
        earlier = self.runs.get(run.cell_id or "")
        self._note_outside_changes(variables.refresh(with_globals_used(run.code.inputs, variables.state)))
        variables.begin(run)
        run.outputs = may_write(run.code, run.inputs, variables.state) | (earlier.outputs if earlier else {})
        dependencies = self.dependencies()
        node = dependencies.of(run)
        assert node is not None
        has_built = bool(earlier and earlier.has_built)
        self.follows_page = has_built or feeds_a_module(node, dependencies, self._workspaces)
        if self.follows_page:
            if not self._sent and (guess := order_guess(node, variables, self.runs, self._guessed)):
                run.warn_of_guess(guess)
            restore_inputs(variables, run, node, dependencies)
        elif self._sent:
            restore_values(variables, node)
        variables.begin(run)
        variables.keep(run.inputs if self.follows_page else {})
        for snapshot in (each.outputs.get(name) for each in self.runs.values() for name in run.code.deletes):
            if snapshot and not snapshot.is_light:  # `del` must free it
                snapshot.held = NOT_KEPT
        self._dependencies = None

    def _adopt_earlier_cells(self) -> None:
        """Cells ran unwatched before the first workspace was made. Their text tells what they did."""
        if self._variables or not ((run := self.run) and run.cell_id):
            return
        self._variables, self._dependencies = VariableTracker(self._shell), None
        ran = {source.strip() for source in self._shell.history_manager.input_hist_raw}
        runs = [*(self._sent.runs_above(run, ran) if self._sent else ()), run]
        self._before = self._variables.adopt(runs)
        self.runs = {each.cell_id: each for each in runs[:-1] if each.cell_id}

    def _note_outside_changes(self, changes: State) -> None:
        of_the_page = {name for run in self.runs.values() for name in run.outputs}
        self._before |= {name: snapshot for name, snapshot in changes.items() if name not in of_the_page}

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

    def _record(self, run: CellRun, result: Any) -> None:
        run.has_ended, self._dependencies = True, None
        if self._variables is None:
            return
        if run.cell_id is None:
            self._note_outside_changes(self._variables.refresh())
            return
        missing = getattr(result.error_in_exec, "name", None)
        if isinstance(result.error_in_exec, NameError) and missing and self._variables.hidden(missing):
            reason = "no cell above this one sets it, so a fresh run would not"
            run.warn(f"`{missing}` has a value, but {reason}.")
        run.outputs = self._variables.end(run, succeeded=result.success)
        if result.success:
            if not self._sent and (earlier := self.runs.get(run.cell_id)):
                # A cell that has not run yet may be the one that now sets what this one no longer does.
                dropped = earlier.outputs.keys() - run.outputs
                self._before |= {name: self._variables.state.get(name) for name in dropped}
            self.runs[run.cell_id] = run
        if self._sent:
            self._sent.failed[run.cell_id] = None if result.success else run.digest


def _cell_name(count: int) -> str:
    return f"Cell In[{count}]"
