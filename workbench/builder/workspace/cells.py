"""What each cell has put in a workspace's module, as plain data that does not keep the workspace alive."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from workbench.builder.function import FunctionBuilder
from workbench.builder.module import ModuleBuilder, ModuleMark
from workbench.builder.workspace.log import Cell
from workbench.builder.workspace.replay import Applied, Checkpoint, Replay
from workbench.errors import Location, WorkbenchError
from workbench.ir import BaseFunc, IRModule, Var


@dataclass(frozen=True, slots=True)
class StaleCell:
    """A cell that has to be run before the module can be."""

    name: str
    key: str | None
    """The block's `key`, or else its notebook cell's id."""
    reason: str
    location: Location | None

    def __str__(self) -> str:
        return f"{self.name} is stale: {WorkbenchError(self.reason, self.location)}"


@dataclass(frozen=True, slots=True)
class WorkspaceCell:
    """A notebook cell, or a block with a key, and the parts of the module that running it again replaces."""

    name: str
    key: str | None
    """The block's `key`, or else its notebook cell's id."""
    location: Location
    variables: tuple[Var, ...]
    """Its parameters and top-level bindings. What is nested in a binding belongs with it."""
    returns: tuple[str, ...]
    """The functions whose result it gives."""
    functions: tuple[str, ...]
    """The complete functions and kernels that it adds."""
    settings: tuple[str, ...]
    """Which of the module's "attrs" and "global_infos" it changes."""
    is_stale: bool


class Overview(NamedTuple):
    module: IRModule
    stale: list[StaleCell]
    cells: list[WorkspaceCell]
    to_run: list[str]
    """The ids of the cells that bring the module up to date, in order. Empty unless the page is known."""


class _Effect(NamedTuple):
    """A block, between the states of the module before and after it."""

    done: Applied
    before: ModuleMark
    after: ModuleMark

    def variables(self) -> Iterator[Var]:
        for _, old, (builder, _, stop) in self.done.changes:
            if isinstance(builder, FunctionBuilder) and stop:
                start = old.mark if old.function is builder else None
                yield from builder.params[start.params if start else 0 : stop.params]
                entries = builder.top_scope.entries[start.entries if start else 0 : stop.entries]
                yield from (binding.var for binding, _ in entries)

    def functions(self, module: ModuleBuilder) -> Iterator[str]:
        for name, old, new in self.done.changes:
            is_new = isinstance(new.function, BaseFunc) and new.function is not old.function
            if is_new and module.functions.get(name) is new.function:
                yield name

    def settings(self) -> Iterator[str]:
        for setting in ("attrs", "global_infos"):
            if getattr(self.before, setting) is not getattr(self.after, setting):
                yield setting


def cells_of(replay: Replay, open_block: Checkpoint | None) -> list[WorkspaceCell]:
    """If a block is open, what it has built since the checkpoint `open_block` is left out."""
    end = open_block.module if open_block else replay.draft.module.mark()
    marks = [*(done.before.module for done in replay.applied), end]
    effects: defaultdict[Cell, list[_Effect]] = defaultdict(list)
    for done, before, after in zip(replay.applied, marks, marks[1:], strict=False):
        if not done.block.cell.is_removed:
            effects[done.block.cell].append(_Effect(done, before, after))
    last_return = {name: done for done in replay.applied for name in done.block.returns_from}
    returns: defaultdict[Cell, list[str]] = defaultdict(list)
    for name, done in last_return.items():
        returns[done.block.cell] += [] if done.problem else [name]
    return [
        WorkspaceCell(
            str(cell),
            cell.key or cell.cell_id,
            cell.location,
            variables=tuple(var for effect in own for var in effect.variables()),
            returns=tuple(returns[cell]),
            functions=tuple(name for effect in own for name in effect.functions(replay.draft.module)),
            settings=tuple(dict.fromkeys(name for effect in own for name in effect.settings())),
            is_stale=any(effect.done.problem for effect in own),
        )
        for cell, own in sorted(
            effects.items(), key=lambda item: (item[1][0].done.context.position, item[0].rank)
        )
    ]
