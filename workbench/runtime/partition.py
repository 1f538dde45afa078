"""Cutting a scope into the runs of bindings that can each be one XLA program.

A cut comes only where JAX forces one: where the devices change, where Python must see a value (a branch,
a callback, a shape that depends on data), and where a program would take too long to compile.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from workbench.analysis import nested_bindings, subexpressions, uses
from workbench.analysis.lowered import victim_of
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    IRModule,
    ObjectStructInfo,
    SeqExpr,
    StructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.runtime.device_inference import DeviceInference
from workbench.runtime.device_spec import DeviceSpec, device_of

MAX_SEGMENT_BINDINGS = 1500
"""XLA's compile time grows much faster than a program's length beyond about this many operators."""


@dataclass(slots=True)
class Run:
    place: DeviceSpec
    bindings: list[Binding] = field(default_factory=list)
    length: int = 0
    """Counting the bindings of the functions that it calls."""


def places_in(struct_info: StructInfo) -> set[DeviceSpec]:
    return {device_of(leaf) for leaf in leaves(struct_info) if tensor_of(leaf)}


class Partitioner:
    def __init__(
        self, module: IRModule, places: Collection[DeviceSpec], longest_inlined: int = MAX_SEGMENT_BINDINGS
    ) -> None:
        """The host calls any function that is longer than `longest_inlined`."""
        self._module, self._homes, self._longest_inlined = (
            module,
            DeviceInference(module, places),
            longest_inlined,
        )
        self._inlined: dict[str, Run | None] = {}

    def partition(self, scope: SeqExpr) -> list[Binding | Run]:
        steps: list[Binding | Run] = []
        for binding in scope.bindings:
            current = steps[-1] if steps and isinstance(steps[-1], Run) else None
            run = self._alone(binding, current)
            if run is None:
                steps.append(binding)
            elif (
                current and current.place == run.place and current.length + run.length <= MAX_SEGMENT_BINDINGS
            ):
                current.bindings.append(binding)
                current.length += run.length
            else:
                steps.append(run)
        return steps

    def constants(self, expr: Expr) -> Iterator[Constant]:
        """Those of `expr`, and of the functions that are traced into it."""
        for part in subexpressions(expr):
            if isinstance(part, Constant):
                yield part
            elif isinstance(part, GlobalVar):
                yield from self.constants(self._module[part.name])

    def _alone(self, binding: Binding, current: Run | None) -> Run | None:
        """The binding as a run of its own, or None if the host must take it."""
        value, places = binding.value, places_in(binding.var.struct_info)
        operands = [use for use in uses(binding) if isinstance(use, Var)]
        used, home = [var.struct_info for var in operands], self._homes.note(binding)
        if isinstance(value, If | Function) or not all(map(self._is_traceable, [binding.var, *operands])):
            return None
        # Tuples, casts and kills compute nothing, so they start no run.
        if not isinstance(value, Call) or victim_of(binding) is not None:
            return Run(current.place, [binding]) if current and places <= {current.place} else None
        if home:
            return Run(home.place, [binding], home.work)
        if value.op is call_per_device:
            body = self._module.functions.get(getattr(value.args[0], "name", ""))
            return Run(value.attrs.device_mesh, [binding], sum(1 for _ in nested_bindings(body or value)))
        if isinstance(value.op, Operator):
            places = places or set().union(*map(places_in, used))
            return (
                None if value.op.on_host or len(places) > 1 else Run(next(iter(places), None), [binding], 1)
            )
        callee = self.as_one_run(value.op.name) if isinstance(value.op, GlobalVar) else None
        if callee is None or callee.length > self._longest_inlined or not places <= {callee.place}:
            return None
        return Run(callee.place, [binding], callee.length)

    def _is_traceable(self, var: Var) -> bool:
        opaque = (isinstance(leaf, ObjectStructInfo | FuncStructInfo) for leaf in leaves(var.struct_info))
        return var in self._homes or not any(opaque)

    def as_one_run(self, name: str) -> Run | None:
        """A function that can be traced into its caller."""
        if name not in self._inlined:
            self._inlined[name] = None  # what a recursive call finds
            function = self._module[name]
            steps = self.partition(function.body) if isinstance(function, Function) else []
            runs = [step for step in steps if isinstance(step, Run)]
            plumbing = all(
                isinstance(step, Run) or not isinstance(step.value, Call | If | Function) for step in steps
            )
            self._inlined[name] = runs[0] if len(runs) == 1 and plumbing else None
        return self._inlined[name]
