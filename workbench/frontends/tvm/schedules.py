"""A `Schedule` as a pass, with a stage for each primitive that changes the module.

A schedule keeps its primitives and not the module that it started from, so they are replayed on that.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm.s_tir.schedule import Instruction, Trace

from workbench.errors import WorkbenchError
from workbench.frontends.tvm.modules import explained, for_a_pass, read
from workbench.frontends.tvm.nesting import Run
from workbench.frontends.tvm.passes import stages_of
from workbench.frontends.tvm.settings import Settings
from workbench.frontends.tvm.snapshots import Snapshot
from workbench.ir import IRModule
from workbench.transform import Pass, PassContext
from workbench.transform.stages import IndexMap, Stage


class ScheduleReplay(Pass):
    def __init__(self, schedule: Any) -> None:
        super().__init__("Schedule", self._result)
        if schedule.trace is None:
            raise WorkbenchError("this schedule keeps no trace of its primitives, so it has no steps to show")
        self._schedule = schedule

    def stages(self, module: Any) -> Iterator[Stage]:
        runs = self._replayed(for_a_pass(module))
        stages = stages_of(
            (((), run) for run in runs), module if isinstance(module, IRModule) else None, None
        )
        return (replace(stage, index_map=runs[run]) for stage, run in zip(stages, runs, strict=False))

    def _result(self, module: IRModule, context: PassContext) -> IRModule:
        runs = list(self._replayed(for_a_pass(module)))
        return read(runs[-1].after, "the scheduled module", module) if runs and runs[-1].after else module

    def _replayed(self, start: Snapshot) -> dict[Run, IndexMap | None]:
        """The primitives that change the module, each with its map if it is a `transform_layout`."""
        states, names, maps = [start], list[str](), list[IndexMap | None]()

        def before_each(instruction: Any, inputs: Any, attrs: Any, decision: Any) -> Any:
            if names:
                states.append(states[-1] if states[-1].is_of(replay.mod) else Snapshot(replay.mod))
            names.append(_method(instruction.kind.name))
            maps.append(partial(_mapped, inputs[1]) if names[-1] == "transform_layout" else None)
            return decision

        try:
            replay = tvm.s_tir.Schedule(start.module.clone(), enable_check=False)
            self._primitives(start.module).apply_to_schedule(replay, False, before_each)
        except Exception as error:
            raise WorkbenchError(f"the schedule did not start from this module: {explained(error)}") from None
        if not _have_same_kernels(replay.mod, self._schedule.mod):
            raise WorkbenchError("the schedule did not start from this module: its primitives give another")
        states.append(Snapshot(replay.mod))
        return {
            Run(name, before, Settings.of_tvm(), after=after): index_map
            for name, index_map, before, after in zip(names, maps, states, states[1:], strict=False)
            if not before.is_like(after)
        }

    def _primitives(self, module: Any) -> Any:
        """TVM records a block as one of `main`, even in a lone kernel or in the kernel of `work_on`."""
        trace, current = self._schedule.trace, self._schedule.func_working_on
        kernels = list(_kernels(module))
        kernel = kernels[0] if len(kernels) == 1 else current.name_hint if current is not None else "main"
        instructions = [
            Instruction(each.kind, each.inputs, [each.attrs[0], kernel], each.outputs)
            if each.kind.name == "GetSBlock" and each.attrs[1] == "main"
            else each
            for each in trace.insts
        ]
        return Trace(instructions, trace.decisions)


def _mapped(index_map: Any, index: Sequence[int]) -> tuple[int, ...] | None:
    if len(index) != len(axes := index_map.initial_indices):
        return None
    moved = index_map.map_indices(
        [tvm.tirx.IntImm(x.ty.dtype, at) for x, at in zip(axes, index, strict=True)]
    )
    return tuple(map(int, moved)) if all(isinstance(each, tvm.tirx.IntImm) for each in moved) else None


def _have_same_kernels(left: Any, right: Any) -> bool:
    """By position and not by name, since a schedule calls a lone kernel `main`."""
    return bool(tvm_ffi.structural_equal(*(list(_kernels(each).values()) for each in (left, right))))


def _kernels(module: Any) -> dict[str, Any]:
    names = sorted(str(name.name_hint) for name in module.functions)
    return {name: module[name] for name in names if isinstance(module[name], tvm.tirx.PrimFunc)}


def _method(kind: str) -> str:
    """The method of `Schedule` that records this kind of instruction: `cache_read` for `CacheRead`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
