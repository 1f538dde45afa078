"""Partitioning a scope into segments: sequences of bindings that each compile to one XLA program.

A segment ends only where JAX forces it to: where the devices change, where Python must see a value (a branch,
a callback, a data-dependent shape), and where a program would take too long to compile.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from workbench.analysis import nested_bindings, reachable, subexpressions, uses
from workbench.analysis.lowered import killed_variable
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    SeqExpr,
    StructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.runtime.builtins import builtin_called
from workbench.runtime.builtins.shape_heap import ALLOC_SHAPE_HEAP
from workbench.runtime.device_inference import DeviceInference
from workbench.runtime.device_spec import DeviceSpec, device_of

MAX_SEGMENT_BINDINGS = 1500
"""XLA's compile time grows much faster than a program's length beyond about this many operators."""


@dataclass(slots=True)
class Segment:
    device: DeviceSpec
    bindings: list[Binding]
    length: int = 0
    """The number of operators, including those of inlined callees."""

    def can_take(self, other: "Segment") -> bool:
        return self.device == other.device and self.length + other.length <= MAX_SEGMENT_BINDINGS


def devices_in(struct_info: StructInfo) -> set[DeviceSpec]:
    return {device_of(leaf) for leaf in leaves(struct_info) if tensor_of(leaf)}


class Partitioner:
    def __init__(
        self, module: IRModule, specs: Collection[DeviceSpec], max_inlined: int = MAX_SEGMENT_BINDINGS
    ) -> None:
        """The host calls any function that is longer than `max_inlined`."""
        self._module, self._inference, self._max_inlined = module, DeviceInference(module, specs), max_inlined
        self._inlined: dict[str, Segment | None] = {}
        self._shape_heaps: set[Var] = set()

    def partition(self, scope: SeqExpr) -> list[Binding | Segment]:
        """The segments of `scope` in order, and between them the bindings that the host must run."""
        steps: list[Binding | Segment] = []
        for binding in scope.bindings:
            last = steps[-1] if steps and isinstance(steps[-1], Segment) else None
            new = self._segment_for(binding, last)
            if last and new and last.can_take(new):
                last.bindings.append(binding)
                last.length += new.length
            else:
                steps.append(new or binding)
        return steps

    def constants(self, expr: Expr) -> Iterator[Constant]:
        """The constants in `expr` and in the functions that are inlined into it."""
        for part in subexpressions(expr):
            if isinstance(part, Constant):
                yield part
            elif isinstance(part, GlobalVar):
                yield from self.constants(self._module[part.name])

    def _segment_for(self, binding: Binding, current: Segment | None) -> Segment | None:
        """A segment of this one binding, or None if the host must run it."""
        value, specs = binding.value, devices_in(binding.var.struct_info)
        operands = [use for use in uses(binding) if isinstance(use, Var)]
        used, assigned = [var.struct_info for var in operands], self._inference.note(binding)
        is_object = self._inference.is_object(binding.var) or self._inference.uses_object(binding)
        if isinstance(value, If | Function) or is_object or self._changes_shape_heap(binding, operands):
            return None
        # Tuples, casts and kills compute nothing, so they start no segment.
        if not isinstance(value, Call) or killed_variable(binding) is not None:
            return Segment(current.device, [binding]) if current and specs <= {current.device} else None
        if assigned:
            return Segment(assigned.device, [binding], assigned.work)
        if value.op is call_per_device:
            body = self._module.functions.get(name := getattr(value.args[0], "name", ""))
            if body and self._calls_host_builtin(name):
                return None  # so the driver simulates the workers on NumPy
            return Segment(value.attrs.device_mesh, [binding], sum(1 for _ in nested_bindings(body or value)))
        if isinstance(value.op, Operator):
            specs = specs or set().union(*map(devices_in, used))
            device, *others = specs or {None}
            return None if value.op.on_host or others else Segment(device, [binding], 1)
        callee = self.as_segment(value.op.name) if isinstance(value.op, GlobalVar) else None
        if callee is None or callee.length > self._max_inlined or not specs <= {callee.device}:
            return None
        return Segment(callee.device, [binding], callee.length)

    def _changes_shape_heap(self, binding: Binding, operands: Collection[Var]) -> bool:
        """A segment is compiled for the sizes in a heap, so the host must be the one to compute them."""
        builtin = builtin_called(binding.value)
        if builtin and builtin.name == ALLOC_SHAPE_HEAP:
            self._shape_heaps.add(binding.var)
        return not (builtin and builtin.is_traceable) and not self._shape_heaps.isdisjoint(operands)

    def _calls_host_builtin(self, name: str) -> bool:
        functions = (self._module[callee] for callee in reachable(self._module, [name]))
        called = (builtin_called(binding.value) for each in functions for binding in nested_bindings(each))
        return any(builtin and builtin.on_host for builtin in called)

    def as_segment(self, name: str) -> Segment | None:
        """The function as a single segment that can be inlined, or None if it needs the host."""
        if name not in self._inlined:
            self._inlined[name] = None  # what a recursive call finds
            function = self._module[name]
            steps = self.partition(function.body) if isinstance(function, Function) else []
            segments = [step for step in steps if isinstance(step, Segment)]
            on_host = (step.value for step in steps if isinstance(step, Binding))
            needs_host = any(isinstance(value, Call | If | Function) for value in on_host)
            self._inlined[name] = segments[0] if len(segments) == 1 and not needs_host else None
        return self._inlined[name]
