"""Reporting a change: views are notified, and the user is warned of stale cells and of guessed orders."""

import math
import weakref
from collections.abc import Sequence
from typing import Protocol
from warnings import warn_explicit

from workbench.builder.workspace.log import LogBlock
from workbench.builder.workspace.notebook import CellRun
from workbench.builder.workspace.outcome import ReplayOutcome


class StaleWarning(UserWarning):
    """A change to one cell has made another stale."""


class Observer(Protocol):
    def workspace_changed(self) -> None: ...


class ChangeReporter:
    def __init__(self) -> None:
        self.observers: weakref.WeakSet[Observer] = weakref.WeakSet()
        self._announced: object = [], []
        self._warned: set[object] = set()

    def announce(self, outcome: ReplayOutcome) -> None:
        if (state := (outcome.blocks, [each.cell for each in outcome.stale])) != self._announced:
            self.announce_change(state)

    def announce_change(self, state: object = None) -> None:
        self._announced = state
        for observer in list(self.observers):
            observer.workspace_changed()

    def warn_of_stale_cells(self, outcome: ReplayOutcome) -> None:
        stale, staleness = outcome.stale, outcome.staleness
        if staleness and (running := staleness.running):
            # The user knows that they have edited a cell further down, and is most likely on their way there.
            edited = (each.position for each in staleness.sources if each.cell.outdated)
            next_edit = next((position for position in edited if position > running.position), math.inf)
            stale = [each for each in stale if each.position[0] < next_edit]
        fresh = [each.cell for each in stale if each.identity not in self._warned]
        self._warned = {each.identity for each in stale}
        if fresh:
            names, first = ", ".join(dict.fromkeys(cell.name for cell in fresh)), fresh[0]
            source, line = (first.location.source, first.location.line) if first.location else (first.name, 1)
            message = f"now stale: {names}. The module does not run while a cell is stale.\n{first}"
            warn_explicit(message, StaleWarning, source, line)


def order_doubt(run: CellRun, log: Sequence[LogBlock]) -> str | None:
    """A warning if a new cell rebinds an input of a result, since it was probably inserted above that."""
    own = [block for block in log if block.cell.run is run]
    left_open = {block.function for block in own} - {name for block in own for name in block.returns_from}
    for block in log:
        returner = None if left_open.isdisjoint(block.returns_from) else block.cell.run
        if returner and (rebound := run.code.sets & run.code.reads & {*returner.inputs, *returner.outputs}):
            return f"This cell is taken to be below {block.cell}, whose result lacks its `{min(rebound)}`."
    return None
