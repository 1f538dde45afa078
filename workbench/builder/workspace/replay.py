"""Replaying a log of blocks into a module. After a change, only the blocks from that point on are redone."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from workbench.builder.draft import Draft
from workbench.builder.frames import Frames, suspended
from workbench.builder.function import FunctionBuilder
from workbench.builder.module import Entry, ModuleBuilder, ModuleMark
from workbench.builder.workspace.log import Cell, LogBlock, Value
from workbench.errors import Location, WorkbenchError
from workbench.ir import Var


class Checkpoint(NamedTuple):
    module: ModuleMark
    values: int


class ReplayContext(NamedTuple):
    """What a block's replay depends on, apart from the blocks before it."""

    position: int = 0
    """The position of its cell on the page. Parameters are in this order."""
    substitutions: Mapping[Value, Value] = {}
    """Maps each value that the block used to the value that it must use now."""
    stale_reason: tuple[str, Location | None] | None = None
    """If set, the block is left out with this error."""


NO_CONTEXT = ReplayContext()


@dataclass(frozen=True, slots=True, eq=False)
class Applied:
    block: LogBlock
    context: ReplayContext
    before: Checkpoint
    problem: WorkbenchError | None
    """Why the block is stale, in which case it added nothing."""
    types: object = None
    """The struct info of what it added. One more operator on the same sizes does not change this."""
    changes: Sequence[tuple[str, Entry, Entry]] = ()
    """Each name of the module that it touched, with the entry before and after."""


class Replay:
    def __init__(self) -> None:
        self.draft = Draft(ModuleBuilder(strict=False))
        self.applied: list[Applied] = []
        self.vars: dict[Value, Var] = {}
        self.replaying: LogBlock | None = None
        self.context = NO_CONTEXT
        """The context of the block that is being recorded or replayed."""
        self._frames = Frames(self.draft)
        self._reached: tuple[Sequence[LogBlock], Mapping[LogBlock, ReplayContext]] | None = None
        self._rollback: tuple[int, Checkpoint] | None = None
        """Set while the draft is changing: the block count and checkpoint to return to if interrupted."""
        self._namers: dict[tuple[str, str | None, str], tuple[int, Cell | None]] = {}
        """For `latest_named`: how many blocks were searched for a name, and the last cell that had it."""

    def is_after(self, block: LogBlock) -> bool:
        """Whether the draft is just as `block` left it."""
        return not self._rollback and bool(self.applied) and self.applied[-1].block is block

    def forget_names(self) -> None:
        """The `names` of a cell that is applied may have changed."""
        self._namers.clear()

    def advance_to(self, blocks: Sequence[LogBlock], contexts: Mapping[LogBlock, ReplayContext]) -> None:
        """Makes the draft the result of `blocks`. Passing the same two objects again costs nothing."""
        self._roll_back()
        if self._reached and self._reached[0] is blocks and self._reached[1] is contexts:
            return
        self._reached = None
        kept = 0
        for done, block in zip(self.applied, blocks, strict=False):
            if done.block is not block or done.context != contexts.get(block, NO_CONTEXT):
                break
            kept += 1
        if kept < len(self.applied):
            self._rollback = kept, self.applied[kept].before
            self._roll_back()
        for block in blocks[kept:]:
            self._apply(block, contexts.get(block, NO_CONTEXT))
        self._reached = blocks, contexts

    def _roll_back(self) -> None:
        if self._rollback:
            kept, mark = self._rollback
            self.rewind(mark)
            if kept < len(self.applied):
                self.forget_names()
            del self.applied[kept:]
            self._rollback = None

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Undoes, on exit, all that was done to the draft."""
        self._checkpoint()
        try:
            yield
        finally:
            self._roll_back()

    def begin(self, block: LogBlock, context: ReplayContext) -> Checkpoint:
        self._reached = None
        if block.cell.run:  # its cell may have other blocks
            self.forget_names()
        self.context, self.draft.rank = context, (context.position, block.cell.rank)
        return self._checkpoint()

    def _checkpoint(self) -> Checkpoint:
        mark = Checkpoint(self.draft.module.mark(), len(self.vars))
        self._rollback = len(self.applied), mark
        return mark

    def rewind(self, mark: Checkpoint) -> None:
        self.draft.close_frames()
        self.draft.module.rewind(mark.module)
        while len(self.vars) > mark.values:
            self.vars.popitem()

    def run_steps(self, block: LogBlock) -> None:
        with suspended():
            for step in block.steps:
                hint = "" if step.value is None else step.value.hint
                result = self._frames.run(step.action, step.origin, hint)
                if step.value is not None:
                    self.vars[step.value] = result

    def close(self, block: LogBlock, before: Checkpoint) -> None:
        """Count a block whose steps have all run as applied."""
        self.draft.close_frames()
        module = self.draft.module
        for builder in module.builders_since(before.module):
            builder.settle_names()
        changes = [
            (name, old, module.entry(name)) for name, old in module.touched_since(before.module).items()
        ]
        self.applied.append(Applied(block, self.context, before, None, self._types_of(block), changes))
        self._rollback = None

    def types_by_slot(self) -> Mapping[Hashable, object]:
        types: dict[Hashable, list[object]] = {}
        for done in self.applied:
            if done.block.steps:
                types.setdefault(done.block.cell.slot, []).append(done.types)
        return types

    def _types_of(self, block: LogBlock) -> list[object]:
        module = self.draft.module
        bound = [self.vars[step.value].struct_info for step in block.steps if step.value is not None]
        params = [self.vars[value].struct_info for value in block.params if value in self.vars]
        # Inference gives few objects, and hashing one takes longer than taking its `id`.
        distinct = dict.fromkeys(dict(zip(map(id, bound), bound, strict=True)).values())
        types: list[object] = [params, list(distinct), bound[-1:]]
        if block.function is None:
            signatures = [module.global_var(name).struct_info for name in sorted(block.defines) if name]
            types += [module.attrs, module.global_infos, signatures]
        return types

    def _apply(self, block: LogBlock, context: ReplayContext) -> None:
        before, self.replaying = self.begin(block, context), block
        try:
            if context.stale_reason:
                raise WorkbenchError(*context.stale_reason)
            self.run_steps(block)
            for read in block.reads:
                if change := read.change_in(self.resolve(read.value, block)):
                    raise change
        except WorkbenchError as problem:
            self.rewind(before)
            self.applied.append(Applied(block, context, before, problem.with_traceback(None)))
            for name in block.returns_from:  # an earlier return must not stand in for this one
                if isinstance(builder := self.draft.module.functions.get(name), FunctionBuilder):
                    self.draft.module.touch(name)
                    builder.update(result=None)
            self._rollback = None
        else:
            self.close(block, before)
        finally:
            self.replaying = None

    def resolve(self, value: Value, block: LogBlock | None) -> Var:
        """The variable that `value` stands for, in `block` or after all that is applied."""
        if block and value.cell is block.cell and (own := self.vars.get(value)) is not None:
            return own
        names = block.inputs.get(value, ()) if block else ()
        value = self.context.substitutions.get(value, value) if block else value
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

    def latest_named(self, name: str, block: LogBlock) -> Value | None:
        """What a Python name would hold in `block` if the cells were run from the top."""
        key = name, block.function, block.cell.python_scope
        namers = {} if block.cell.run else self._namers
        searched, namer = namers.get(key, (0, None))
        for index in reversed(range(searched, len(self.applied))):
            other = self.applied[index].block
            alike = other.function == block.function and other.cell.python_scope == block.cell.python_scope
            if alike and other.cell is not block.cell and name in other.cell.names:
                namer = other.cell
                break
        namers[key] = len(self.applied), namer
        return namer.names[name] if namer else None

    def _successor(self, value: Value) -> Value | None:
        """The value that replaces `value` in the current run of its cell."""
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
