"""Which task of a pipeline computes each binding of a function.

With `n` chunks, task `c` is the forward pass of chunk `c`, and task `2n - 1 - c` is its backward pass. What
is made cheaply from one input alone, such as a transposed weight or a mask, belongs to no chunk: each chunk
that needs it makes its own, which costs less than to send it.
"""

from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import replace

from workbench.analysis import uses
from workbench.analysis.kernel_calls import tuple_fields
from workbench.analysis.training import phases
from workbench.analysis.usage import leaf_operands
from workbench.builder.substitution import Substitution
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    Tuple,
    TupleGetItem,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import is_float
from workbench.ir.relations import defined_symbols
from workbench.ops import Operator
from workbench.ops.marks import MARKS
from workbench.sharding.strategy import typical_size
from workbench.transform.distributed.pipeline.cuts import Cutter, elements_in


class Assignment:
    def __init__(self, module: IRModule, function: Function, cut: Cutter, stages: int) -> None:
        bindings, phase = function.body.bindings, phases(function)
        forward = [binding for binding in bindings if phase[binding].kind == "forward"]
        self._local = _made_from_one_input(function)
        if not any(isinstance(b.value, Call) for b in forward if b.var not in self._local):
            self._local = {}
        forward = [binding for binding in forward if binding.var not in self._local]
        cuts = cut(module, forward)
        self.chunks, self._stages = len(cuts) + 1, stages
        self._definitions: dict[Expr, Binding] = {binding.var: binding for binding in bindings}
        chunk_of = {binding: bisect_right(cuts, at) for at, binding in enumerate(forward)}
        self.task_of: dict[Hashable, int] = {}
        """For each variable and each symbol that a binding defines."""
        for binding in bindings:
            if binding.var in self._local:
                continue
            if isinstance(binding.value, TupleGetItem) and binding.value.tuple_value in self.task_of:
                wanted = 0
            elif binding in chunk_of:
                wanted = chunk_of[binding]
            else:
                wanted = 2 * self.chunks - 1 - chunk_of.get(phase[binding].forward, self.chunks - 1)
            binding = self._definitions[binding.var] = self._past_barriers(binding, wanted)
            earliest = max((self.task_of.get(use, 0) for use in uses(binding)), default=0)
            for name in (binding.var, *new_symbols(binding)):
                self.task_of.setdefault(name, max(earliest, wanted))

    def _past_barriers(self, binding: Binding, task: int) -> Binding:
        """What an earlier task has only passed through a checkpoint's barrier is taken from its source."""
        sources = {}
        for operand in leaf_operands(binding.value) if isinstance(binding.value, Call) else ():
            field = self._value_of(operand)
            barrier = self._value_of(field.tuple_value) if isinstance(field, TupleGetItem) else None
            if isinstance(barrier, Call) and barrier.op in MARKS and self.task_of.get(operand, task) < task:
                held = self._value_of(barrier.args[0]) or barrier.args[0]
                sources[operand] = tuple_fields(held)[field.index]  # type: ignore[union-attr]
        return replace(binding, value=Substitution(sources).expr(binding.value)) if sources else binding

    def _value_of(self, var: Expr) -> Expr | None:
        return self._definitions[var].value if var in self._definitions else None

    def chunk(self, task: int) -> int:
        return min(task, 2 * self.chunks - 1 - task)

    def stage(self, task: int) -> int:
        return self.chunk(task) % self._stages

    def tasks(self, result: Expr) -> tuple[dict[int, list[Binding]], Expr]:
        """The bindings that `result` needs, by task, and the result in terms of them."""
        result = self.unpacked(result)
        needed = set(uses(result))
        by_task: dict[int, list[Binding]] = {}
        for var, binding in reversed(self._definitions.items()):
            if var in needed or isinstance(binding, MatchCast):
                needed.update(uses(binding))
                if var not in self._local:
                    by_task.setdefault(self.task_of[var], []).append(binding)
        tasks: dict[int, list[Binding]] = {task: [] for task in sorted(by_task)}
        copies = [Substitution({}) for _ in range(self.chunks)]
        for task, own in tasks.items():
            for binding in reversed(by_task[task]):
                value = self._with_copies(binding.value, copies[self.chunk(task)], own)
                own.append(binding if value is binding.value else replace(binding, value=value))
        last = max(tasks, default=0)
        return tasks, self._with_copies(result, copies[self.chunk(last)], tasks.setdefault(last, []))

    def unpacked(self, value: Expr) -> Expr:
        """`value` with its tuples written out, or else the last task would gather the results of all."""
        if isinstance(value, Tuple):
            return Tuple(tuple(map(self.unpacked, value.fields)))
        binding = self._definitions.get(value)
        is_packing = binding and isinstance(binding.value, Var | Tuple) and not isinstance(binding, MatchCast)
        return self.unpacked(binding.value) if binding and is_packing else value

    def _with_copies(self, value: Expr, copies: Substitution, bindings: list[Binding]) -> Expr:
        """`value` on a chunk's own `copies` of what is local. Those that it lacks are added to `bindings`."""
        missing, pending = set[Var](), [value]
        while pending:
            for use in uses(pending.pop()):
                if use in self._local and use not in missing and use not in copies.values:
                    assert isinstance(use, Var)
                    missing.add(use)
                    pending.append(self._definitions[use].value)
        for var in sorted(missing, key=self._local.__getitem__):
            binding, copies.values[var] = self._definitions[var], Var(var.name, var.struct_info)
            bindings.append(Binding(copies.values[var], copies.expr(binding.value), binding.origin))
        return copies.expr(value)


def new_symbols(binding: Binding) -> list[Hashable]:
    return list(defined_symbols(binding.var.struct_info)) if isinstance(binding, MatchCast) else []


def _made_from_one_input(function: Function) -> dict[Hashable, int]:
    """The variables, with their positions, that depend on at most one tensor and take little arithmetic.

    Scalars do not count, and all tokens, positions and masks count as one.
    """
    bindings, found = function.body.bindings, dict[Hashable, int]()
    dtypes = ((param, getattr(tensor_of(param.struct_info), "dtype", None)) for param in function.params)
    inputs: dict[Expr, set[Hashable]] = {
        param: {"tokens"}
        for param, dtype in dtypes
        if dtype and not is_float(dtype) and elements_in(param.struct_info) > 1
    }
    defined = {binding.var for binding in bindings}
    # Only an atom's value or a call's operands can be replaced by a chunk's copy.
    fixed = {use for b in bindings if not isinstance(b.value, _REWRITABLE) for use in uses(b)}
    for position, binding in enumerate(bindings):
        if isinstance(binding, MatchCast) or binding.var in fixed or not _is_cheap(binding.value):
            continue
        operands = leaf_operands(binding.value)
        if all(operand in found or operand not in defined for operand in operands):
            large = (inputs.get(x, {x}) for x in operands if x in inputs or elements_in(x.struct_info) > 1)
            if len(own := set[Hashable]().union(*large)) <= 1:
                found[binding.var], inputs[binding.var] = position, own
    return found


_REWRITABLE = (Call, Tuple, TupleGetItem, Var)


def _is_cheap(value: Expr) -> bool:
    """Whether it is no product and no call of a function: its work is linear in what it reads and writes."""
    if not isinstance(value, Call):
        return not isinstance(value, If | Function)
    if not isinstance(op := value.op, Operator) or op.on_host:
        return False
    count = op.operations(value, value.struct_info)
    touched = elements_in(Tuple(value.args).struct_info) + elements_in(value.struct_info)
    return count is not None and typical_size(count) <= touched
