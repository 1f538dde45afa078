"""A `with` block on a workspace, while it runs."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import FrameType, FunctionType
from typing import Any

from workbench.analysis import uses
from workbench.builder.frames import Action, Frames
from workbench.builder.site import assigned_name, location_of, variables_of_block
from workbench.builder.workspace.log import Block, Resolver, Step, Value
from workbench.builder.workspace.namespace import values_held
from workbench.builder.workspace.notebook.code import globals_of
from workbench.builder.workspace.ordering import in_effect_order, with_prerequisites
from workbench.builder.workspace.replay import NO_TERMS, Replay, Terms
from workbench.errors import WorkbenchError
from workbench.ir import GlobalVar, Origin, Var

performer: ContextVar[Resolver | None] = ContextVar("performer", default=None)
"""The workspace whose block is performing an action, and so can use no other's values."""


class _NeedsLaterBlocks(WorkbenchError):
    def __init__(self, blocks: list[Block]) -> None:
        super().__init__(f"this value comes from {blocks[-1].cell}, which runs after this cell")
        self.blocks = blocks


class Recording(Frames):
    """Performs a block's actions at its place in the log, between `earlier` and `later`, and logs them.

    A block `is_on_page` if its cell decides where it stands and what its variables hold. Any other block
    follows the Python names by which it reaches values, and moves after the blocks that it needs.
    """

    def __init__(
        self,
        resolver: Resolver,
        replay: Replay,
        block: Block,
        earlier: Sequence[Block],
        later: Sequence[Block],
        caller: FrameType,
        terms: Mapping[Block, Terms],
        *,
        is_on_page: bool,
    ) -> None:
        super().__init__(replay.draft)
        self.block, self.earlier, self.later = block, list(earlier), list(later)
        self._resolver, self._replay, self._caller = resolver, replay, caller
        self.variables = variables_of_block(caller)
        self._terms, self._is_on_page = terms, is_on_page
        self._held_at_entry = {} if is_on_page else self._held_by(self._reached_variables())
        self._values: dict[Var, Value] = {}
        self._start()

    def _start(self) -> None:
        settings = [block for block in self.later if block.only_settings]
        self._replay.advance_to(in_effect_order(self.earlier + settings), self._terms)
        self.before = self._replay.begin(self.block, self._terms.get(self.block, NO_TERMS))

    def _reached_variables(self) -> set[str]:
        """Those that the block names, and the globals of the functions among them."""
        namespace, found = self._caller.f_globals, set(self.variables.mentioned)
        waiting = list(found)
        while waiting:
            held = namespace.get(waiting.pop())
            if type(held) is FunctionType and held.__globals__ is namespace:
                waiting += (more := globals_of(held.__code__).used - found)
                found |= more
        return found

    def _held_by(self, variables: Iterable[str]) -> dict[str, Value]:
        return values_held(ChainMap(self._caller.f_locals, self._caller.f_globals), variables)

    def perform(self, action: Action, caller: FrameType) -> Any:
        origin, name = Origin(location_of(caller, self.block.cell.cell_id)), assigned_name(caller)
        token = performer.set(self._resolver)
        try:
            result = self.run(action, origin, name)
        except _NeedsLaterBlocks as needed:
            self._move_earlier(needed.blocks)
            return self.perform(action, caller)
        except WorkbenchError:
            # Ask again once unpacked values have their names, to have the complaint in the user's words.
            if not self._adopt_python_names():
                raise
            result = self.run(action, origin, name)
        finally:
            performer.reset(token)
        value = None
        if isinstance(result, Var):
            value = self._values.setdefault(result, Value(self._resolver, self.block.cell, ""))
            value.hint = value.hint or name or result.name
            self._replay.vars[value] = result
        self.block.steps.append(Step(action, origin, value))
        return result if value is None else value

    # What the block takes from other cells

    def resolve(self, value: Value) -> Var:
        if value.cell is not self.block.cell and value not in self.block.inputs:
            if self._is_on_page:
                self._require_from_above(self._replay.terms.followed.get(value, value))
            self.block.inputs[value] = () if self._is_on_page else tuple(self._names_to_follow(value))
        return self._replay.resolve(value, self.block)

    def resolve_for_reading(self, value: Value) -> Var:
        """As `resolve`, for the user's own code: no action is under way that would have to start again."""
        try:
            return self.resolve(value)
        except _NeedsLaterBlocks as needed:
            self._move_earlier(needed.blocks)
            return self.resolve(value)

    def _require_from_above(self, value: Value) -> None:
        slot, label = value.cell.slot, f"`{value.hint}`" if value.hint else "a value"
        if slot == self.block.cell.slot:
            raise WorkbenchError(f"{label} comes from an earlier run of this cell")
        if self._replay.var_of(value) is None:
            for cell in (later.cell for later in self.later if later.cell.slot == slot):
                if not cell.is_removed:
                    raise WorkbenchError(
                        f"{label} comes from {cell}, which is below this cell or builds on it"
                    )

    def _names_to_follow(self, value: Value) -> list[str]:
        """The Python names through which the block reaches `value`, as if the cells had run from the top.

        Python holds what ran last, which may be what this cell bound, as when `h = f(h)` runs again.
        """
        replay, block = self._replay, self.block
        names = [name for name, held in self._held_at_entry.items() if held is value]
        var = replay.var_of(value)
        if var is None:
            names = names or value.cell.names_of(value)
        defined = {name: latest for name in names if (latest := replay.latest_named(name, block)) is not None}
        if var is not None:
            # An earlier cell that ran again has taken back a name that a later one had rebound.
            is_taken_back = block.cell.is_rerun and block.cell.python_scope == "<module>"
            taken_back = [
                name
                for name, latest in defined.items()
                if is_taken_back and latest.cell.serial < value.cell.serial
            ]
            return taken_back or [name for name, latest in defined.items() if replay.vars.get(latest) is var]
        slot = value.cell.slot
        is_later = any(later.cell.slot == slot and not later.cell.is_removed for later in self.later)
        needed, slots = with_prerequisites(self.later, [slot] * is_later)
        is_circular = block.cell.slot in {slot, *slots}
        is_ours = any(later.function == block.function for later in needed if later.cell.slot == slot)
        if needed and not is_circular and (is_ours or not defined):
            raise _NeedsLaterBlocks(needed)
        if is_circular and not defined:
            source = f"{value.cell}, which builds on this cell" if needed else "an earlier run of this cell"
            raise WorkbenchError(f"`{value.hint or 'a value'}` comes from {source}")
        return list(defined)

    def require_function(self, name: str) -> None:
        """Bring in the later blocks that build a function which this block is about to call."""
        wanted = (
            later.cell.slot for later in self.later if name in later.defines and name != self.block.function
        )
        needed, slots = with_prerequisites(self.later, wanted)
        if needed and self.block.cell.slot not in slots and not self._is_on_page:
            self._move_earlier(needed)
            for callee in {callee for block in needed for callee in block.calls}:
                self.require_function(callee)

    def _move_earlier(self, blocks: list[Block]) -> None:
        self.abandon()
        self.earlier += blocks
        self.later = [block for block in self.later if block not in blocks]
        self._start()
        self._replay.run_steps(self.block)
        self._values = {self._replay.vars[value]: value for value in self._values.values()}

    # What it leaves for them

    def _adopt_python_names(self) -> bool:
        """Record how Python holds this block's values, and name them so. True if any name changed."""
        cell = self.block.cell
        held = {
            path: value
            for path, value in self._held_by(self.variables.mentioned).items()
            if value.cell is cell
        }
        cell.names.update(held)
        builders = self.draft.module.builders()
        renamed = False
        for name, value in held.items():
            var = self._replay.vars[value]
            is_renamable = var in self._values and not any(builder.has_param(var) for builder in builders)
            if name.isidentifier() and is_renamable and held.get(var.name) is not value:
                value.hint, renamed = name, True
                self.draft.rename(var, name)
        return renamed

    def _adopt_aliases(self) -> None:
        """After `out = h`, later cells must follow `out`, which the next run may bind to something else."""
        cell = self.block.cell
        for path, value in self._held_by(self.variables.assigned).items():
            if value.cell is not cell:
                with suppress(WorkbenchError):  # the block never used it, and it may be of no use any more
                    var = self.resolve(value)
                    cell.names[path] = alias = Value(self._resolver, cell, "")
                    self._replay.vars[alias] = var
                    self.block.steps.append(Step(_current(value), Origin(cell.location), alias))

    def commit(self) -> list[Block]:
        """End the block, and return the new log."""
        self._adopt_python_names()
        last = next((step.value for step in reversed(self.block.steps) if step.value is not None), None)
        self.block.cell.unnamed_result = None if last is None or self.block.cell.names_of(last) else last
        self._adopt_aliases()
        block, module, before = self.block, self.draft.module, self.before.module
        block.defines = {
            name for name, function in module.functions.items() if before.functions.get(name) is not function
        }
        marks = dict(before.open_functions)
        for builder in module.builders():
            name, mark = builder.header.name or "", marks.get(builder)
            if builder.mark() != mark:
                block.defines.add(name)
            block.cell.params.update(
                (p.name, self._values[p]) for p in builder.params[mark.params if mark else 0 :]
            )
            if builder.header.result is not (mark.header.result if mark else None):
                block.returns_from.append(name)
            added = builder.scope.entries[mark.entries if mark else 0 :] if len(module.functions) > 1 else []
            block.calls.update(
                use.name for binding, _ in added for use in uses(binding) if isinstance(use, GlobalVar)
            )
        block.only_settings = not (
            block.function
            or block.inputs
            or block.reads
            or block.defines
            or module.declared != before.declared
        )
        self._replay.close(block, self.before)
        return [*self.earlier, block, *self.later]

    def abandon(self) -> None:
        self._replay.rewind(self.before)


def _current(value: Value) -> Action:
    return lambda draft: value.current()
