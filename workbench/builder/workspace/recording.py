"""A `with` block on a workspace, while it runs."""

import re
from collections import ChainMap
from collections.abc import Sequence
from types import FrameType
from typing import Any

from workbench.builder.frames import Action, Frames
from workbench.builder.site import assigned_name, location_of, variables_between
from workbench.builder.workspace.log import Block, Resolver, Step, Value, in_effect_order
from workbench.builder.workspace.namespace import values_held
from workbench.builder.workspace.replay import Replay
from workbench.errors import WorkbenchError
from workbench.ir import Origin, Var


class _NeedsLaterBlocks(WorkbenchError):
    def __init__(self, blocks: list[Block]) -> None:
        super().__init__(f"this value comes from {blocks[-1].cell}, which runs after this cell")
        self.blocks = blocks


class Recording(Frames):
    """Performs a block's actions at its place in the log, between `earlier` and `later`, and logs them."""

    def __init__(
        self,
        resolver: Resolver,
        replay: Replay,
        block: Block,
        earlier: Sequence[Block],
        later: Sequence[Block],
        caller: FrameType,
    ) -> None:
        super().__init__(replay.draft)
        self.block, self.earlier, self.later = block, list(earlier), list(later)
        self._resolver, self._replay = resolver, replay
        self._caller, self._entered_at = caller, caller.f_lasti
        self._values: dict[Var, Value] = {}
        self._start()

    def _start(self) -> None:
        settings = [block for block in self.later if block.only_settings]
        self._replay.advance_to(in_effect_order(self.earlier + settings))
        self._before = self._replay.mark()

    def perform(self, action: Action, caller: FrameType) -> Any:
        origin, name = Origin(location_of(caller, self.block.cell.cell_id)), assigned_name(caller)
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
        value = None
        if isinstance(result, Var):
            if result not in self._values:
                self._values[result] = Value(self._resolver, self.block.cell, "")
            value = self._values[result]
            value.hint = value.hint or name or result.name
            self._replay.vars[value] = result
        self.block.steps.append(Step(action, origin, value))
        return result if value is None else value

    def resolve(self, value: Value) -> Var:
        replay, block = self._replay, self.block
        if value.cell is block.cell:
            return replay.resolve(value, block)
        block.inputs.setdefault(value, None)
        if value.cell.slot == block.cell.slot or any(
            later.cell.slot == value.cell.slot for later in self.later
        ):
            # Python holds what this cell, or one after it, bound last time, as when `h = f(h)` runs again.
            names = [
                name for name in value.cell.names_of(value) if replay.latest_named(name, block) is not None
            ]
            if len({replay.latest_named(name, block) for name in names}) != 1:
                raise _NeedsLaterBlocks(self._needed_for(value))
            block.inputs[value] = names[0]
        return replay.resolve(value, block)

    def resolve_for_reading(self, value: Value) -> Var:
        """As `resolve`, for the user's own code: no action is under way that would have to start again."""
        try:
            return self.resolve(value)
        except _NeedsLaterBlocks as needed:
            self._move_earlier(needed.blocks)
            return self.resolve(value)

    def _needed_for(self, value: Value) -> list[Block]:
        """The later blocks that make `value`. Cells are in the order of their first runs, not the page's."""
        slots, needed = {value.cell.slot}, []
        for block in reversed(self.later):
            if block.cell.slot in slots:
                needed.append(block)
                slots.update(used.cell.slot for used in block.inputs)
        if self.block.cell.slot in slots:
            source = (
                "an earlier run of this cell" if not needed else f"{value.cell}, which builds on this cell"
            )
            raise WorkbenchError(f"`{value.hint or 'a value'}` comes from {source}")
        return needed[::-1]

    def _move_earlier(self, blocks: list[Block]) -> None:
        self.abandon()
        self.earlier += blocks
        self.later = [block for block in self.later if block not in blocks]
        self._start()
        self._replay.run_steps(self.block)
        self._values = {self._replay.vars[value]: value for value in self._values.values()}

    def _adopt_python_names(self) -> bool:
        """Record how Python holds this block's values, and name them so. True if any name changed."""
        frame, cell = self._caller, self.block.cell
        held = values_held(
            cell, ChainMap(frame.f_locals, frame.f_globals), variables_between(frame, self._entered_at)
        )
        cell.names.update(held)
        params = {param for builder in self.draft.module.builders() for param in builder.params}
        renamed = False
        for name, value in held.items():
            var = self._replay.vars[value]
            if (
                name.isidentifier()
                and held.get(var.name) is not value
                and var in self._values
                and var not in params
            ):
                value.hint, renamed = name, True
                self.draft.rename(var, name)
        return renamed

    def commit(self) -> list[Block]:
        """End the block, and return the new log."""
        block, replay, module = self.block, self._replay, self.draft.module
        self._adopt_python_names()
        mentioned = set(variables_between(self._caller, self._entered_at))
        for value in [value for value, name in block.inputs.items() if name is None]:
            current = value if value in replay.vars else replay.successor(value)
            names = (name for name in value.cell.names_of(value) if re.split(r"[.\[]", name)[0] in mentioned)
            block.inputs[value] = next(
                (name for name in names if replay.latest_named(name, block) is current), None
            )
        before = dict(self._before.module.open_functions)
        for builder in module.builders():
            mark = before.get(builder)
            block.cell.params.update(
                (p.name, self._values[p]) for p in builder.params[mark.params if mark else 0 :]
            )
            new_result = builder.header.result is not (mark.header.result if mark else None)
            if builder.header.name and new_result:
                block.returns_from.append(builder.header.name)
        state = self._before.module
        block.only_settings = (
            not block.function
            and not block.inputs
            and not self._values
            and (module.functions, module.declared) == (state.functions, state.declared)
        )
        replay.close(block, self._before)
        return [*self.earlier, block, *self.later]

    def abandon(self) -> None:
        self._replay.rewind(self._before)
