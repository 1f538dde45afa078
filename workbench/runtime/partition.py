"""Partitioning a scope into segments: sequences of bindings that each compile to one XLA program.

A segment ends only where JAX forces it to: where the devices change, where Python must see a value (a branch,
a callback, a data-dependent shape), and where a program would take too long to compile. A loop whose steps
need no host is part of a segment, with all the branches and calls in it.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis import nested_bindings, reachable, subexpressions, uses
from workbench.analysis.loops import Loop, has_exact_tensors, loop_of
from workbench.analysis.lowered import killed_variable
from workbench.analysis.usage import callees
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
from workbench.ops.microbatches import call_microbatched
from workbench.ops.per_device import call_per_device
from workbench.runtime.builtins import builtin_called
from workbench.runtime.builtins.shape_heap import ALLOC_SHAPE_HEAP
from workbench.runtime.device_inference import DeviceInference
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.runtime.memory import writes_in_place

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
        self._specs = specs
        self._loops = {name: loop for name in module if (loop := loop_of(module, name))}

    def partition(self, scope: SeqExpr) -> list[Binding | Segment]:
        """The segments of `scope` in order, and between them the bindings that the host must run."""
        return self._partition(scope.bindings)

    def _partition(self, bindings: Iterable[Binding]) -> list[Binding | Segment]:
        steps: list[Binding | Segment] = []
        for binding in bindings:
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
        for root in (expr, *(self._module[name] for name in reachable(self._module, callees(expr)))):
            yield from (part for part in subexpressions(root) if isinstance(part, Constant))

    def _segment_for(self, binding: Binding, current: Segment | None) -> Segment | None:
        """A segment of this one binding, or None if the host must run it."""
        value, specs = binding.value, devices_in(binding.var.struct_info)
        operands = [use for use in uses(binding) if isinstance(use, Var)]
        used, assigned = [var.struct_info for var in operands], self._inference.note(binding)
        is_object = self._inference.is_object(binding.var) or self._inference.uses_object(binding)
        if isinstance(value, Function) or is_object or self._changes_shape_heap(binding, operands):
            return None
        if isinstance(value, If):
            return self._branch_segment(binding, value)
        if value in self._row_writes or getattr(value, "op", None) is call_microbatched:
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
        if not isinstance(value.op, GlobalVar) or (callee := self.as_segment(value.op.name)) is None:
            return None
        is_too_long = callee.length > self._max_inlined and value.op.name not in self._loops
        fits = not is_too_long and specs <= {callee.device}
        return Segment(callee.device, [binding], callee.length) if fits else None

    def _branch_segment(self, binding: Binding, choice: If) -> Segment | None:
        """The host takes a branch, so that the other is never compiled."""
        return None

    @cached_property
    def _row_writes(self) -> Collection[Expr]:
        """A loop on the host does these in place, where XLA would copy the whole tensor."""
        return {call for loop in self._loops.values() for call in loop.stacks.values()}

    @cached_property
    def _inside_loops(self) -> "Partitioner":
        return _LoopPartitioner(self._module, self._specs)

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
            if name in self._loops:
                self._inlined[name] = self._inside_loops._loop_segment(self._loops[name])
            elif isinstance(function, Function):
                self._inlined[name] = self._single_segment(function.body.bindings)
        return self._inlined[name]

    def _loop_segment(self, loop: Loop) -> Segment | None:
        if not loop.keeps_types or writes_in_place(self._module):
            return None
        step = (binding for binding in loop.step.bindings if binding is not loop.tail_call)
        return self._single_segment([*loop.header, *step, *loop.exit.bindings])

    def _single_segment(self, bindings: Iterable[Binding]) -> Segment | None:
        steps = self._partition(bindings)
        segments = [step for step in steps if isinstance(step, Segment)]
        on_host = (step.value for step in steps if isinstance(step, Binding))
        needs_host = any(isinstance(value, Call | If | Function) for value in on_host)
        return segments[0] if len(segments) == 1 and not needs_host else None


class _LoopPartitioner(Partitioner):
    """Inside a loop, to go back to the host costs at every step, so all that can be traced is."""

    _row_writes = ()

    @property
    def _inside_loops(self) -> Partitioner:
        return self

    def _branch_segment(self, binding: Binding, choice: If) -> Segment | None:
        inner = [*choice.true_branch.bindings, *choice.false_branch.bindings]
        if not all(has_exact_tensors(each.struct_info) for each in (choice, choice.cond)):
            return None
        if any(isinstance(each.value, Call | If | Function) for each in inner):
            both = self._single_segment(inner)
            return both and Segment(both.device, [binding], both.length + 1)
        return Segment(device_of(choice.cond.struct_info), [binding], 1)
