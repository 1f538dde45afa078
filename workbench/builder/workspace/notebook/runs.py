"""A run of a cell, and a cell as the page shows it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from workbench.builder.workspace.log import Reading
from workbench.builder.workspace.notebook.code import CellCode
from workbench.builder.workspace.notebook.snapshots import Snapshot

State: TypeAlias = dict[str, Snapshot | None]
"""Variables by name. None is one that does not exist."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Run:
    cell_id: str | None
    name: str
    code: CellCode
    digest: str | None = None
    """The page's hash of the text that ran."""
    seen: State = field(default_factory=dict)
    """The variables that it may have read, as they were when it began."""
    left: State = field(default_factory=dict)
    """The variables that it set or changed, as they were when it ended."""
    readings: list[Reading] = field(default_factory=list)
    """What its Python has read of workspaces: sizes, or whole modules."""
    unrestored: set[str] = field(default_factory=set)
    """The variables that could not be made as the cells above had left them."""
    keys: set[tuple[int, Hashable]] = field(default_factory=set)
    """The workspace and the slot of each of its blocks that has a key, which another cell can replace."""
    has_built: bool = False
    has_ended: bool = False


class PageCell(NamedTuple):
    cell_id: str
    name: str
    code: CellCode
    """Of its text as it is now."""
    run: Run | None
    """Its latest run that succeeded."""
    lag: str = ""
    """Why that is not a run of its present text, if it is not."""
