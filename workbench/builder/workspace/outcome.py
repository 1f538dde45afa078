"""What a log comes to once it has been replayed and checked: the order of its blocks, and its stale cells."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.builder.workspace.cells import StaleCell, stale_cell
from workbench.builder.workspace.log import Block, Cell
from workbench.builder.workspace.notebook import Standing
from workbench.builder.workspace.ordering import in_effect_order, in_page_order
from workbench.builder.workspace.readings import BlocksRead
from workbench.builder.workspace.replay import NO_TERMS, Replay, Terms
from workbench.builder.workspace.staleness import Review, first_change
from workbench.errors import WorkbenchError
from workbench.ir import UNFINISHED, IRModule
from workbench.redaction import without_folders

_NAMED_IN_A_REFUSAL = 8


class Stale(NamedTuple):
    position: tuple[int, int]
    """Of its cell on the page, and of its block in the log."""
    cell: StaleCell
    identity: object
    cell_id: str | None


@dataclass
class Outcome:
    log: list[Block]
    review: Review | None
    """None in a script."""
    blocks: list[Block]
    """In the order of the page."""
    terms: dict[Block, Terms]
    stale: list[Stale]

    @cached_property
    def _in_effect_order(self) -> list[Block]:
        return in_effect_order(self.blocks)

    def replay(self, replay: Replay, blocks: Sequence[Block] | None = None) -> None:
        replay.advance_to(self._in_effect_order if blocks is None else in_effect_order(blocks), self.terms)

    def blocks_above(self, cell_id: str | None) -> list[Block]:
        review = self.review
        if review is None or (own := review.dependencies.standings.get(cell_id or "")) is None:
            return []
        positions = {block: each.position for block in self.blocks if (each := review.standing(block))}
        return [
            block for block in self.blocks if positions.get(block, self.terms[block].position) < own.position
        ]

    def stale_before(self, slots: Container[Hashable]) -> list[Stale]:
        """The stale cells that come no later than the last of these."""
        own = [
            (self.terms.get(block, NO_TERMS).position, at)
            for at, block in enumerate(self.blocks)
            if block.cell.slot in slots
        ]
        return [each for each in self.stale if own and each.position <= max(own)]


def arranged(log: list[Block], review: Review | None) -> tuple[list[Block], dict[Block, Terms]]:
    if review is None:
        return log, {}
    terms = review.terms(log)
    return in_page_order(log, {block: each.position for block, each in terms.items()}), terms


def first_outcome(log: list[Block], review: Review | None) -> Outcome:
    """As far as it can be told without a replay."""
    return Outcome(log, review, *arranged(log, review), [])


def complete(outcome: Outcome, replay: Replay) -> None:
    """Replay the log. What Python has read can only be checked then, so it may take a second replay."""
    outcome.replay(replay)
    review = outcome.review
    if review:
        review.check_readings()
    terms = review.terms(outcome.log) if review else {}
    for block in (each for each in outcome.blocks if each.readings):
        own = terms.get(block, NO_TERMS)
        if block.is_new:  # a size that it changes itself, as by extending a callee, is not held against it
            kept = (
                each
                for each in block.readings
                if isinstance(each, BlocksRead) or not each.change(own.followed)
            )
            block.readings, block.is_new = list(kept), False
        if not own.objection and (change := first_change(block.readings, own.followed)):
            terms[block] = own._replace(objection=(change.message, change.location))
    if terms != outcome.terms:
        outcome.terms = terms
        outcome.replay(replay)
    outcome.stale = _stale_cells(outcome, replay)


def _stale_cells(outcome: Outcome, replay: Replay) -> list[Stale]:
    problems: dict[Cell, tuple[Block, WorkbenchError]] = {}
    for done in replay.applied:
        if done.problem:
            problems.setdefault(done.block.cell, (done.block, done.problem))
    review, found = outcome.review, []
    indices = {block: index for index, block in enumerate(outcome.blocks)} if problems else {}
    listed: set[Standing] = set()
    for cell, (block, problem) in problems.items():
        standing = review.standing(block) if review else None
        listed.update([standing] if standing else [])
        position = standing.position if standing else outcome.terms.get(block, NO_TERMS).position
        found.append(Stale((position, indices[block]), stale_cell(cell, problem), cell, cell.cell_id))
    if review:
        others = review.setters_to_run([*listed, *review.problems]) | review.problems
        for standing, problem in others.items():
            if standing not in listed:
                cell_id = standing.cell.cell_id
                stale = StaleCell(standing.cell.name, cell_id, problem.message, problem.location)
                found.append(Stale((standing.position, -1), stale, cell_id, cell_id))
    return sorted(found, key=lambda each: each.position)


def refusing(module: IRModule, stale: Sequence[Stale], *, only_unfinished: bool = False) -> IRModule:
    """The module, with functions that can be shown but say which cells are stale when they are run."""
    if not stale:
        return module
    names = list(dict.fromkeys(without_folders(each.cell.name) for each in stale))
    others = len(names) - _NAMED_IN_A_REFUSAL
    listed = ", ".join(names[:_NAMED_IN_A_REFUSAL]) + f" and {others} more" * (others > 0)
    reason = f"{listed} is stale. Run it" if len(names) == 1 else f"{listed} are stale. Run them"
    return module.with_functions(
        {
            name: function.with_attr(UNFINISHED, f"{reason}, or see ws.stale for why")
            for name, function in module.relax_functions().items()
            if UNFINISHED in function.attrs or not only_unfinished
        }
    )
