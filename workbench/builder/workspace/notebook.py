"""What IPython says about cells: which one is running, how it ended, and which were deleted."""

import ast
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from workbench.errors import ipython_shell


@dataclass(frozen=True, slots=True)
class CellEnd:
    succeeded: bool
    namespace: Mapping[str, Any]
    mentioned: set[str]
    assigned: set[str]
    built_with: Sequence["Listener"]


class Listener(Protocol):
    def cell_starting(self, deleted: Sequence[str]) -> None: ...
    def cell_ended(self, end: CellEnd) -> None: ...


class Notebook:
    """One for each shell. It does not keep its listeners alive."""

    _of_shell: ClassVar["weakref.WeakKeyDictionary[Any, Notebook]"] = weakref.WeakKeyDictionary()

    def __init__(self, shell: Any) -> None:
        self._shell = weakref.proxy(shell)
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        # The event for a cell that is running now has already passed.
        running = shell.displayhook.exec_result
        self.run: object = running and object()
        """Stands for the execution in progress, and is None between cells."""
        self.cell_id: str | None = running and running.info.cell_id
        self.built_with: list[Listener] = []
        """Those on which the running cell has opened a block."""
        self._nested = 0
        shell.events.register("pre_run_cell", self._starting)
        shell.events.register("post_run_cell", self._ended)

    @classmethod
    def current(cls) -> "Notebook | None":
        if (shell := ipython_shell()) is None:
            return None
        if shell not in cls._of_shell:
            cls._of_shell[shell] = cls(shell)
        return cls._of_shell[shell]

    def _request_metadata(self) -> Mapping[str, Any]:
        kernel = getattr(self._shell, "kernel", None)
        return kernel.get_parent().get("metadata", {}) if kernel else {}

    def _starting(self, info: Any) -> None:
        if self.run is not None and info.cell_id is None and self.cell_id is not None:
            self._nested += 1  # a magic such as %%capture runs its body as a cell within the cell
            return
        self.run, self.cell_id = object(), info.cell_id
        for listener in list(self.listeners):
            listener.cell_starting(self._request_metadata().get("deletedCells", ()))

    def _ended(self, result: Any) -> None:
        if self._nested:
            self._nested -= 1
            return
        if self.run is None or result is None:  # IPython announces the end of a blank cell, but not its start
            return
        names = self._names_in(result.info.raw_cell) if result.success and self.listeners else []
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        end = CellEnd(
            result.success, self._shell.user_ns, {name.id for name in names}, assigned, self.built_with
        )
        try:
            for listener in list(self.listeners):
                listener.cell_ended(end)
        finally:
            self.run, self.cell_id, self.built_with = None, None, []

    def _names_in(self, cell: str) -> list[ast.Name]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has already warned of whatever it dislikes in the cell
            tree = ast.parse(self._shell.transform_cell(cell))
        return [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
