"""Recording a `with` block of a workspace while it runs."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.analysis.usage import callees
from workbench.builder.draft import Draft
from workbench.builder.frames import Action, Frames
from workbench.builder.site import call_site, variables_of_block
from workbench.builder.workspace.log import LogBlock, LogStep, Value
from workbench.builder.workspace.namespace import values_held
from workbench.builder.workspace.notebook.code import globals_of
from workbench.builder.workspace.notebook.effects import transitive_closure
from workbench.builder.workspace.ordering import in_effect_order, with_prerequisites
from workbench.builder.workspace.replay import Replay, ReplayContext
from workbench.errors import WorkbenchError
from workbench.ir import Origin, Var

if TYPE_CHECKING:
    from workbench.builder.workspace.history import History


class _NeedsLaterBlocks(WorkbenchError):
    def __init__(self, blocks: list[LogBlock]) -> None:
        super().__init__(f"this value comes from {blocks[-1].cell}, which runs after this cell")
        self.blocks = blocks


class LogPosition(NamedTuple):
    """Where in the log a block goes.

    If the block `is_on_page`, its cell determines its position and the values of its variables. Any other
    block finds values by their Python names, and moves after the blocks that it depends on.
    """

    earlier: list[LogBlock]
    later: list[LogBlock]
    contexts: Mapping[LogBlock, ReplayContext]
    context: ReplayContext
    """Its own."""
    is_on_page: bool

    def later_settings(self) -> list[LogBlock]:
        return [block for block in self.later if block.only_settings]

    def reach(self, replay: Replay) -> None:
        replay.advance_to(in_effect_order(self.earlier + self.later_settings()), self.contexts)


class Recording(Frames):
    """Performs a block's actions at its `place`, which the replay has reached, and logs them."""

    def __init__(
        self, history: "History", replay: Replay, block: LogBlock, place: LogPosition, caller: FrameType
    ) -> None:
        super().__init__(replay.draft)
        self.history, self.block, self.place = history, block, place
        self._replay, self._caller, self._cell_id = replay, caller, block.cell.cell_id
        self.variables = variables_of_block(caller)
        mentioned = self.variables.mentioned
        reached = () if place.is_on_page else transitive_closure(mentioned, self._globals_used_by)
        self._held_at_entry = self._held_by(reached)
        self._values: dict[Var, Value] = {}
        self.before = replay.begin(block, place.context)

    def _globals_used_by(self, name: str) -> Iterable[str]:
        held = self._caller.f_globals.get(name)
        if type(held) is FunctionType and held.__globals__ is self._caller.f_globals:
            return globals_of(held.__code__).used
        return ()

    def _held_by(self, variables: Iterable[str]) -> dict[str, Value]:
        return values_held(ChainMap(self._caller.f_locals, self._caller.f_globals), variables)

    def perform(self, action: Action, caller: FrameType) -> Any:
        location, name = call_site(caller, self._cell_id)
        origin = Origin(location)
        try:
            result = self.run(action, origin, name)
        except _NeedsLaterBlocks as needed:
            self._move_earlier(needed.blocks)
            return self.perform(action, caller)
        except WorkbenchError:
            # Retry once unpacked values have their Python names, so that the error uses those names.
            if not self._adopt_python_names():
                raise
            result = self.run(action, origin, name)
        value = None
        if isinstance(result, Var):
            if (value := self._values.get(result)) is None:
                value = self._values[result] = Value(self.history, self.block.cell, name or result.name)
                self._replay.vars[value] = result
            elif not value.hint:
                value.hint = name or result.name
        self.block.steps.append(LogStep(action, origin, value))
        return result if value is None else value

    def claim(self, name: str) -> None:
        super().claim(name)
        computed = self.block.steps[-1]
        assert computed.value is not None
        computed.value.hint = computed.value.hint or name
        self.block.steps.append(LogStep(Draft.claim_latest, computed.origin, None))

    # What the block takes from other cells

    def resolve(self, value: Value) -> Var:
        if value.cell is not self.block.cell and value not in self.block.inputs:
            if self.place.is_on_page:
                self._require_from_above(self._replay.context.substitutions.get(value, value))
            self.block.inputs[value] = () if self.place.is_on_page else tuple(self._names_to_follow(value))
        return self._replay.resolve(value, self.block)

    def resolve_for_user(self, value: Value) -> Var:
        """As `resolve`, when the user's own code asks, so that there is no action to retry."""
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
            for cell in (later.cell for later in self.place.later if later.cell.slot == slot):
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
            rebound = [name for name, latest in defined.items() if latest.cell.serial < value.cell.serial]
            if is_taken_back and rebound:
                return rebound
            return [name for name, latest in defined.items() if replay.vars.get(latest) is var]
        slot = value.cell.slot
        is_later = any(later.cell.slot == slot and not later.cell.is_removed for later in self.place.later)
        needed, slots = with_prerequisites(self.place.later, [slot] * is_later)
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
            later.cell.slot
            for later in self.place.later
            if name in later.defines and name != self.block.function
        )
        needed, slots = with_prerequisites(self.place.later, wanted)
        if needed and self.block.cell.slot not in slots and not self.place.is_on_page:
            self._move_earlier(needed)
            for callee in {callee for block in needed for callee in block.calls}:
                self.require_function(callee)

    def _move_earlier(self, blocks: list[LogBlock]) -> None:
        self.abandon()
        later = [block for block in self.place.later if block not in blocks]
        self.place = self.place._replace(earlier=self.place.earlier + blocks, later=later)
        self.place.reach(self._replay)
        self.before = self._replay.begin(self.block, self.place.context)
        self._replay.run_steps(self.block)
        self._values = {self._replay.vars[value]: value for value in self._values.values()}

    # What the block defines for other cells

    def _adopt_python_names(self) -> bool:
        """Record how Python holds this block's values, and name them so. True if any name changed."""
        cell = self.block.cell
        mentioned = self._held_by(self.variables.mentioned)
        held = {path: value for path, value in mentioned.items() if value.cell is cell}
        cell.names.update(held)
        builders = self.draft.module.builders_since(self.before.module)
        renamed = False
        for name, value in held.items():
            var = self._replay.vars[value]
            is_renamable = var in self._values and not any(builder.has_param(var) for builder in builders)
            if name.isidentifier() and is_renamable and held.get(var.name) is not value:
                value.hint, renamed = name, True
                for builder in builders:
                    builder.rename(var, name)
        return renamed

    def _adopt_aliases(self) -> None:
        """After `out = h`, later cells must follow `out`, which the next run may bind to something else."""
        cell = self.block.cell
        for path, value in self._held_by(self.variables.assigned).items():
            if value.cell is not cell:
                with suppress(WorkbenchError):  # the block never used it, and it may be of no use any more
                    var = self.resolve(value)
                    cell.names[path] = alias = Value(self.history, cell, "")
                    self._replay.vars[alias] = var
                    self.block.steps.append(LogStep(_current(value), Origin(cell.location), alias))

    def commit(self) -> None:
        self._adopt_python_names()
        last = next((step.value for step in reversed(self.block.steps) if step.value is not None), None)
        self.block.cell.unnamed_result = None if last is None or self.block.cell.names_of(last) else last
        self._adopt_aliases()
        block, module, before = self.block, self.draft.module, self.before.module
        touched = module.touched_since(before)
        block.defines = {
            name for name, old in touched.items() if module.functions.get(name) is not old.function
        }
        for builder in module.builders_since(before):
            name = builder.header.name or ""
            mark = touched[name].mark if touched[name].function is builder else None
            if builder.mark() != mark:
                block.defines.add(name)
            new_params = builder.params[mark.params if mark else 0 :]
            block.params += [self._values[param] for param in new_params]
            block.cell.params.update((param.name, self._values[param]) for param in new_params)
            if builder.header.result is not (mark.header.result if mark else None):
                block.returns_from.append(name)
            added = builder.scope.entries[mark.entries if mark else 0 :] if len(module.functions) > 1 else []
            block.calls.update(name for binding, _ in added for name in callees(binding))
        declares = any(module.declared.get(name) is not old.declared for name, old in touched.items())
        touches_functions = block.function or block.defines or declares
        block.only_settings = not (touches_functions or block.inputs or block.reads)
        self._replay.close(block, self.before)

    def abandon(self) -> None:
        self._replay.rewind(self.before)


def _current(value: Value) -> Action:
    return lambda draft: value.current()
