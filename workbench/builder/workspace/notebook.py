"""What IPython says about cells: which one is running, how it ended, and which were deleted."""

import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

from workbench.errors import ipython_shell


class Listener(Protocol):
    def cell_starting(self, deleted: Sequence[str]) -> None: ...
    def cell_ended(self, succeeded: bool, namespace: Mapping[str, Any], variables: Sequence[str]) -> None: ...


class Notebook:
    """One for each shell. It does not keep its listeners alive."""

    _of_shell: ClassVar["weakref.WeakKeyDictionary[Any, Notebook]"] = weakref.WeakKeyDictionary()

    def __init__(self, shell: Any) -> None:
        self._shell = weakref.proxy(shell)
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self.run: object = object()
        """Stands for the execution in progress, and is None between cells."""
        # The event for the cell that is running now has already passed.
        self.cell_id: str | None = self._request_metadata().get("cellId")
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
        variables = re.findall(r"[^\W\d]\w*", result.info.raw_cell or "")
        try:
            for listener in list(self.listeners):
                listener.cell_ended(result.success, self._shell.user_ns, variables)
        finally:
            self.run = self.cell_id = None
