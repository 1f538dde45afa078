"""The result of replaying and checking a log: the order of its blocks, and its stale cells."""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from workbench.builder.workspace.cells import StaleCell
from workbench.builder.workspace.log import Cell, LogBlock, Value
from workbench.builder.workspace.observations import ModuleRead
from workbench.builder.workspace.ordering import in_effect_order, in_page_order
from workbench.builder.workspace.replay import NO_CONTEXT, Replay
from workbench.builder.workspace.staleness import StalenessAnalysis, first_change
from workbench.errors import WorkbenchError
from workbench.ir import UNFINISHED, IRModule
from workbench.redaction import without_folders

_NAMED_IN_A_REFUSAL = 8


class Stale(NamedTuple):
    position: tuple[int, int]
    """The position of its cell on the page, and that of its block in the log."""
    cell: StaleCell
    identity: object
    cell_id: str | None


class ReplayOutcome:
    """Orders the blocks of `log`. `stale` is empty until `check` has run. A script has no `staleness`."""

    def __init__(self, log: list[LogBlock], staleness: StalenessAnalysis | None) -> None:
        self.log, self.staleness = log, staleness
        self.contexts = staleness.contexts(log) if staleness else {}
        self.blocks = in_page_order(log, lambda block: self.contexts[block].position) if staleness else log
        self.stale: list[Stale] = []

    @cached_property
    def _in_effect_order(self) -> list[LogBlock]:
        return in_effect_order(self.blocks)

    def replay(self, replay: Replay, blocks: Sequence[LogBlock] | None = None) -> None:
        replay.advance_to(self._in_effect_order if blocks is None else in_effect_order(blocks), self.contexts)

    def position(self, block: LogBlock) -> int:
        """The position on the page of the block's cell, or of the cell that the block follows."""
        node = self.staleness.node(block) if self.staleness else None
        return (node or self.contexts.get(block, NO_CONTEXT)).position

    def blocks_above(self, cell_id: str | None) -> list[LogBlock]:
        own = self.staleness.dependencies.nodes.get(cell_id or "") if self.staleness else None
        return [block for block in self.blocks if own and self.position(block) < own.position]

    def stale_before(self, slots: Container[Hashable]) -> list[Stale]:
        """The stale cells that come no later than the last of these."""
        own = [
            (self.contexts.get(block, NO_CONTEXT).position, at)
            for at, block in enumerate(self.blocks)
            if block.cell.slot in slots
        ]
        return [each for each in self.stale if own and each.position <= max(own)]

    def check(self, replay: Replay) -> None:
        """Replays the log, and finds the stale cells. A changed observation takes a second replay."""
        self.replay(replay)
        if self.staleness:
            self.staleness.check_observations()
        contexts = self.staleness.contexts(self.log) if self.staleness else {}
        changes: dict[LogBlock, WorkbenchError | None] = {}
        for block in (each for each in self.blocks if each.observations or each.follows):
            own = contexts.get(block, NO_CONTEXT)
            if (change := _observed_change(block, own.substitutions, changes)) and not own.stale_reason:
                contexts[block] = own._replace(stale_reason=(change.message, change.location))
        if contexts != self.contexts:
            self.contexts = contexts
            self.replay(replay)
        self.stale = sorted(self._stale_cells(replay), key=lambda each: each.position)

    def _stale_cells(self, replay: Replay) -> Iterator[Stale]:
        """The cells whose blocks failed, and then those that have no failed block but must run too."""
        failed: dict[Cell, tuple[LogBlock, WorkbenchError]] = {}
        for done in replay.applied:
            if done.problem:
                failed.setdefault(done.block.cell, (done.block, done.problem))
        indices = {block: index for index, block in enumerate(self.blocks)} if failed else {}
        for cell, (block, problem) in failed.items():
            stale = StaleCell(str(cell), cell.key or cell.cell_id, problem.message, problem.location)
            yield Stale((self.position(block), indices[block]), stale, cell, cell.cell_id)
        if staleness := self.staleness:
            listed = {node for block, _ in failed.values() if (node := staleness.node(block))}
            others = staleness.setters_to_run([*listed, *staleness.problems]) | staleness.problems
            for node, problem in others.items():
                if node not in listed:
                    cell_id = node.cell.cell_id
                    stale = StaleCell(node.cell.name, cell_id, problem.message, problem.location)
                    yield Stale((node.position, -1), stale, cell_id, cell_id)


def _observed_change(
    block: LogBlock, substitutions: Mapping[Value, Value], known: dict[LogBlock, WorkbenchError | None]
) -> WorkbenchError | None:
    """The first change in what `block` depends on. `known` has the answers for other blocks, and grows."""
    pending = [block]
    while (previous := pending[-1].follows) and previous not in known:
        pending.append(previous)
    change = known[previous] if previous else None
    for each in reversed(pending):
        if each.is_new:  # a size that it changes itself, as by extending a callee, does not count
            kept = (x for x in each.observations if isinstance(x, ModuleRead) or not x.change(substitutions))
            each.observations, each.is_new = list(kept), False
        known[each] = change = change or first_change(each.observations, substitutions)
    return change


def refusing(module: IRModule, stale: Sequence[Stale], *, only_unfinished: bool = False) -> IRModule:
    """`module`, with functions that can be shown, but that name the stale cells when they are run."""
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
