"""One run of a notebook cell, and a cell as the page shows it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from warnings import warn_explicit

from workbench.builder.workspace.log import Observation
from workbench.builder.workspace.notebook.code import CellCode
from workbench.builder.workspace.notebook.snapshots import Snapshot

State: TypeAlias = dict[str, Snapshot | None]
"""Variables by name. None is one that does not exist."""


class OrderWarning(UserWarning):
    """What a cell does depends on the order of the cells, and that order is unknown or does not suit it."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class CellRun:
    cell_id: str | None
    name: str
    code: CellCode
    digest: str | None = None
    """The page's hash of the text that ran."""
    inputs: State = field(default_factory=dict)
    """The variables that it may have read, as they were when it began."""
    outputs: State = field(default_factory=dict)
    """The variables that it set or changed, as they were when it ended."""
    observations: list[Observation] = field(default_factory=list)
    """What the cell's Python has read of workspaces: struct info, or modules."""
    unrestorable: set[str] = field(default_factory=set)
    """The variables that could not be restored to what the cells above had left."""
    keys: set[tuple[int, Hashable]] = field(default_factory=set)
    """The workspace and the slot of each of its blocks that has a key, which another cell can replace."""
    has_built: bool = False
    has_ended: bool = False

    def warn(self, message: str) -> None:
        warn_explicit(message, OrderWarning, self.name, 1)

    def warn_of_guess(self, guess: str) -> None:
        self.warn(
            f"{guess} This front end does not say where cells are. If you have inserted, moved or deleted "
            "one, run the notebook again from the cell that makes the workspace."
        )


class PageCell(NamedTuple):
    cell_id: str
    name: str
    code: CellCode
    """The analysis of its current text."""
    run: CellRun | None
    """Its latest run that succeeded."""
    outdated: str = ""
    """If `run` is not a run of the current text, the reason."""
