"""Telling the user what a change has done: views hear of it, and stale cells and guesses are warned of."""

import weakref
from collections.abc import Sequence
from typing import Protocol
from warnings import warn_explicit

from workbench.builder.workspace.log import Block
from workbench.builder.workspace.notebook import Run
from workbench.builder.workspace.outcome import Outcome


class StaleWarning(UserWarning):
    """A change to one cell has made another stale."""


class Observer(Protocol):
    def workspace_changed(self) -> None: ...


class Reporter:
    def __init__(self) -> None:
        self.observers: weakref.WeakSet[Observer] = weakref.WeakSet()
        self._announced: object = [], []
        self._warned: set[object] = set()

    def announce(self, outcome: Outcome) -> None:
        if (state := (outcome.blocks, [each.cell for each in outcome.stale])) != self._announced:
            self._announced = state
            for observer in list(self.observers):
                observer.workspace_changed()

    def warn_of_stale_cells(self, outcome: Outcome) -> None:
        stale, review = outcome.stale, outcome.review
        if review and (running := review.running):
            # The user knows that they have edited a cell further down, and is most likely on their way there.
            ahead = [
                each.position for each in review.sources if each.cell.lag and each.position > running.position
            ]
            stale = [each for each in stale if not ahead or each.position[0] < ahead[0]]
        fresh = [each.cell for each in stale if each.identity not in self._warned]
        self._warned = {each.identity for each in stale}
        if fresh:
            names, first = ", ".join(dict.fromkeys(cell.name for cell in fresh)), fresh[0]
            source, line = (first.location.source, first.location.line) if first.location else (first.name, 1)
            message = f"now stale: {names}. The module does not run while a cell is stale.\n{first}"
            warn_explicit(message, StaleWarning, source, line)


def doubt_of_place(run: Run, log: Sequence[Block]) -> str | None:
    """A new cell that rebinds what a result was made from has most likely been inserted above it."""
    own = [block for block in log if block.cell.run is run]
    left_open = {block.function for block in own} - {name for block in own for name in block.returns_from}
    for block in log:
        returner = None if left_open.isdisjoint(block.returns_from) else block.cell.run
        if returner and (rebound := run.code.sets & run.code.reads & {*returner.seen, *returner.left}):
            return f"This cell is taken to be below {block.cell}, whose result lacks its `{min(rebound)}`."
    return None
