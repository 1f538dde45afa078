"""The module that a log of blocks comes to, kept up to date by redoing only what follows a change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.builder.draft import Draft
from workbench.builder.frames import Frames
from workbench.builder.module import ModuleBuilder, ModuleMark
from workbench.builder.workspace.log import Block, Cell, Value
from workbench.errors import Location, WorkbenchError
from workbench.ir import Var


class Mark(NamedTuple):
    module: ModuleMark
    values: int


class Terms(NamedTuple):
    """What the rest of the notebook or script means for a block."""

    position: int = 0
    """Of its cell on the page. Parameters are in this order."""
    followed: Mapping[Value, Value] = {}
    """Values that it took, and those that it is to take in their place."""
    objection: tuple[str, Location | None] | None = None
    """Why it must be left out."""


NO_TERMS = Terms()


@dataclass(frozen=True, slots=True, eq=False)
class Applied:
    block: Block
    terms: Terms
    before: Mark
    problem: WorkbenchError | None
    """Why the block is stale, in which case it added nothing."""
    types: object = None
    """The struct info of what it added, which does not change with one more operator on the same sizes."""


class Replay:
    def __init__(self) -> None:
        self.draft = Draft(ModuleBuilder(strict=False))
        self.applied: list[Applied] = []
        self.vars: dict[Value, Var] = {}
        self.replaying: Block | None = None
        self.terms = NO_TERMS
        """Of the block that is being recorded or replayed."""
        self._frames = Frames(self.draft)
        self._reached: tuple[Sequence[Block], Mapping[Block, Terms]] | None = None
        self._last_whole: tuple[int, Mark] | None = None
        """While the draft is changing: how many blocks to keep, and their end, should it be interrupted."""

    def advance_to(self, blocks: Sequence[Block], terms: Mapping[Block, Terms]) -> None:
        """Neither argument is ever changed in place, so to be given the same two again costs nothing."""
        self._return_to_last_whole()
        if self._reached and self._reached[0] is blocks and self._reached[1] is terms:
            return
        self._reached = None
        pairs = enumerate(zip(self.applied, blocks, strict=False))
        changed = (
            index
            for index, (done, block) in pairs
            if done.block is not block or done.terms != terms.get(block, NO_TERMS)
        )
        kept = next(changed, min(len(self.applied), len(blocks)))
        if kept < len(self.applied):
            self._last_whole = kept, self.applied[kept].before
            self._return_to_last_whole()
        for block in blocks[kept:]:
            self._apply(block, terms.get(block, NO_TERMS))
        self._reached = blocks, terms

    def _return_to_last_whole(self) -> None:
        if self._last_whole:
            kept, mark = self._last_whole
            self.rewind(mark)
            del self.applied[kept:]
            self._last_whole = None

    def try_out(self, action: Callable[[], object]) -> None:
        """Perform `action` on the draft, and take back all that it did."""
        self._mark()
        try:
            action()
        finally:
            self._return_to_last_whole()

    def begin(self, block: Block, terms: Terms) -> Mark:
        self._reached = None
        self.terms, self.draft.rank = terms, (terms.position, block.cell.rank)
        return self._mark()

    def _mark(self) -> Mark:
        mark = Mark(self.draft.module.mark(), len(self.vars))
        self._last_whole = len(self.applied), mark
        return mark

    def rewind(self, mark: Mark) -> None:
        self.draft.close_frames()
        self.draft.module.rewind(mark.module)
        while len(self.vars) > mark.values:
            self.vars.popitem()

    def run_steps(self, block: Block) -> None:
        for step in block.steps:
            result = self._frames.run(
                step.action, step.origin, step.value.hint if step.value is not None else ""
            )
            if step.value is not None:
                self.vars[step.value] = result

    def close(self, block: Block, before: Mark) -> None:
        """Count a block whose steps have all run as applied."""
        self.draft.close_frames()
        for builder in self.draft.module.builders():
            builder.settle_names()
        self.applied.append(Applied(block, self.terms, before, None, self._types_of(block)))
        self._last_whole = None

    def _types_of(self, block: Block) -> list[object]:
        module = self.draft.module
        bound = [self.vars[step.value].struct_info for step in block.steps if step.value is not None]
        params = [self.vars[value].struct_info for value in block.cell.params.values() if value in self.vars]
        types: list[object] = [params, list(dict.fromkeys(bound)), bound[-1:]]
        if block.function is None:
            whole = [module.global_var(name).struct_info for name in sorted(block.defines) if name]
            types += [module.attrs, module.global_infos, whole]
        return types

    def _apply(self, block: Block, terms: Terms) -> None:
        before, self.replaying = self.begin(block, terms), block
        try:
            if terms.objection:
                raise WorkbenchError(*terms.objection)
            self.run_steps(block)
            for read in block.reads:
                if change := read.change_in(self.resolve(read.value, block)):
                    raise change
        except WorkbenchError as problem:
            self.rewind(before)
            self.applied.append(Applied(block, terms, before, problem.with_traceback(None)))
            for builder in self.draft.module.builders():
                # An earlier return must not stand in for this one.
                if builder.header.name in block.returns_from:
                    builder.update(result=None)
            self._last_whole = None
        else:
            self.close(block, before)
        finally:
            self.replaying = None

    def resolve(self, value: Value, block: Block | None) -> Var:
        """The variable that `value` stands for, in `block` or after all that is applied."""
        names = block.inputs.get(value, ()) if block else ()
        value = self.terms.followed.get(value, value) if block else value
        named = [latest for name in names if block and (latest := self.latest_named(name, block)) is not None]
        if len({self.vars.get(latest) for latest in named}) > 1:
            raise WorkbenchError(
                f"{' and '.join(f'`{name}`' for name in names)} were one value, and now differ"
            )
        latest = named[0] if named else self._successor(value)
        if latest is not None and latest in self.vars:
            if block:
                block.builds_on.add(latest.cell.slot)
            return self.vars[latest]
        label = f"`{names[0] if names else value.hint}`" if names or value.hint else "a value"
        cell = self._current_run(value.cell)
        if latest is not None:
            raise WorkbenchError(f"{label} comes from {latest.cell}, which is stale")
        if cell and not cell.is_removed:
            raise WorkbenchError(f"{label} came from another run of {cell}, which no longer defines it")
        fate = "was removed" if cell else "failed or was undone"
        raise WorkbenchError(f"{label} came from {value.cell}, which {fate}. Run a cell that defines it.")

    def var_of(self, value: Value) -> Var | None:
        successor = self._successor(value)
        return None if successor is None else self.vars.get(successor)

    def latest_named(self, name: str, block: Block) -> Value | None:
        """What a Python name would hold in `block` if the cells were run from the top."""
        for done in reversed(self.applied):
            cell = done.block.cell
            alike = done.block.function == block.function and cell.python_scope == block.cell.python_scope
            if alike and cell is not block.cell and name in cell.names:
                return cell.names[name]
        return None

    def _successor(self, value: Value) -> Value | None:
        """What has taken the place of `value` in the current run of its cell: that which has its names."""
        if value in self.vars:
            return value
        cell = self._current_run(value.cell)
        if cell is None or cell is value.cell:
            return None if cell is None else value
        return cell.successor(value)

    def _current_run(self, cell: Cell) -> Cell | None:
        return next(
            (done.block.cell for done in reversed(self.applied) if done.block.cell.slot == cell.slot), None
        )
