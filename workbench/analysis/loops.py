"""Recognising loops. Relax has none of its own, so a loop is a function that calls itself last:

def loop(i, total, x):
    goes_on = R.less(i, R.const(10))                  # the header
    if goes_on:
        result = cls.loop(i + R.const(1), total + x, x)   # the step, and the tail call
    else:
        result = total                                # the exit
    return result
"""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.analysis.usage import uses
from workbench.ir import (
    BaseFunc,
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.relations import defined_symbols
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.ops.scatter import scatter_nd
from workbench.symbolic import Dim


class Counter(NamedTuple):
    """A parameter that goes up by one at each step, for as long as it is less than `stop`."""

    position: int
    stop: Constant | ShapeExpr
    """A scalar, or a shape of one size whose symbols the parameters define."""


@dataclass(frozen=True)
class Loop:
    module: IRModule
    function: Function
    header: Sequence[Binding]
    choice: If
    repeats_if: bool
    """The value of the condition for which the function calls itself."""
    tail_call: Binding

    @property
    def step(self) -> SeqExpr:
        return self.choice.true_branch if self.repeats_if else self.choice.false_branch

    @property
    def exit(self) -> SeqExpr:
        return self.choice.false_branch if self.repeats_if else self.choice.true_branch

    @property
    def next_arguments(self) -> Sequence[Expr]:
        assert isinstance(self.tail_call.value, Call)
        return self.tail_call.value.args

    @cached_property
    def carried(self) -> list[int]:
        """The positions of the parameters that are not passed on unchanged."""
        return [at for at, param in enumerate(self.function.params) if self.next_arguments[at] is not param]

    @cached_property
    def keeps_types(self) -> bool:
        """Whether only tensors are carried, and each has one shape and dtype throughout."""
        pairs = ((self.function.params[at], self.next_arguments[at]) for at in self.carried)
        return all(
            old.struct_info == new.struct_info and has_exact_tensors(old.struct_info) for old, new in pairs
        )

    @cached_property
    def counter(self) -> Counter | None:
        params = self.function.params
        match self._operands(self.choice.cond, "less"):
            case [Var() as counter, limit] if self.repeats_if and counter in params:
                position = params.index(counter)
            case _:
                return None
        match self._operands(self.next_arguments[position], "add"), self._stop(limit):
            case [first, Constant() as one], Constant() | ShapeExpr() as stop:
                counts_up = first is counter and one.data.dtype.kind in "iu" and one.data.tolist() == 1
                return Counter(position, stop) if counts_up else None
        return None

    def trips(self, args: Sequence[Expr]) -> "Dim | None":
        """How far a call with these arguments counts, if from a constant. It may be symbolic or negative."""
        if self.counter is None or not isinstance(start := args[self.counter.position], Constant):
            return None
        stop = self.counter.stop
        return (int(stop.data.item()) if isinstance(stop, Constant) else stop.values[0]) - int(
            start.data.item()
        )

    @cached_property
    def stacks(self) -> dict[int, Call]:
        """The parameters that a step only writes rows of, with the calls that do so. These need no copy."""
        bindings = *self.header, *self.step.bindings
        reads = collections.Counter[object](use for binding in bindings for use in uses(binding))
        found = {}
        for at in self.carried:
            old, new = self.function.params[at], self.next_arguments[at]
            call, struct_info = self._values.get(new), tensor_of(old.struct_info)
            if not isinstance(call, Call) or struct_info is None:
                continue
            writes_rows = call.op is scatter_nd and call.args[0] is old and call.attrs.reduction == "update"
            is_private = reads[old] == reads[new] == 1 and all(each.var is not new for each in self.header)
            has_sizes = all(has_exact_tensors(operand.struct_info) for operand in call.args)
            if writes_rows and is_private and has_sizes and struct_info.vdevice is None:
                found[at] = call
        return found

    @cached_property
    def _values(self) -> dict[object, Expr]:
        return {binding.var: binding.value for binding in (*self.header, *self.step.bindings)}

    def _operands(self, expr: Expr, operator: str) -> tuple[Expr, ...]:
        """Empty unless `expr` comes from a call of this operator, here or in a per-device function."""
        value, field = self._values.get(expr), None
        if isinstance(value, TupleGetItem):
            field, value = value.index, self._values.get(value.tuple_value)
        match value:
            case Call(op=op, args=[GlobalVar(name=name), Tuple(fields=args)]) if op is call_per_device:
                return _operands_of_result(self.module[name], field, operator, args)
        return _operands_of(value, operator)

    def _stop(self, limit: Expr) -> Constant | ShapeExpr | None:
        if isinstance(limit, Constant):
            return limit
        vector = next(iter(self._operands(limit, "reshape")), limit)
        symbols = defined_symbols(TupleStructInfo(param.struct_info for param in self.function.params))
        match self._operands(vector, "shape_to_tensor"):
            case [ShapeExpr() as shape] if self.keeps_types and set(uses(shape)) <= set(symbols):
                return shape
        return None


def _operands_of(value: Expr | None, operator: str) -> tuple[Expr, ...]:
    match value:
        case Call(op=Operator(name=name), args=args) if name == operator:
            return args
    return ()


def _operands_of_result(
    callee: BaseFunc, field: int | None, operator: str, args: Sequence[Expr]
) -> tuple[Expr, ...]:
    """As the caller knows them, if they are all parameters or constants."""
    if not isinstance(callee, Function):
        return ()
    result, given = callee.body.body, dict[Expr, Expr](zip(callee.params, args, strict=False))
    if field is not None and isinstance(result, Tuple):
        result = result.fields[field]
    value = next((binding.value for binding in callee.body.bindings if binding.var is result), None)
    operands = _operands_of(value, operator)
    is_known = all(each in given or isinstance(each, Constant) for each in operands)
    return tuple(given.get(each, each) for each in operands) if is_known else ()


def has_exact_tensors(struct_info: StructInfo) -> bool:
    """Whether it is a tensor, or a tuple of tensors, with every size and dtype stated."""
    tensors = map(tensor_of, leaves(struct_info))
    return all(each is not None and each.dims is not None and each.dtype is not None for each in tensors)


def loop_of(module: IRModule, name: str) -> Loop | None:
    """The function as a loop, if it ends in an `if` of which exactly one branch ends in a call of it."""
    function = module[name]
    if not isinstance(function, Function) or (last := _last(function.body)) is None:
        return None
    if not isinstance(choice := last.value, If):
        return None
    calls = {
        truth: call
        for truth, branch in ((True, choice.true_branch), (False, choice.false_branch))
        if (call := _last(branch)) and _is_plain_call(call, name)
    }
    if len(calls) != 1:
        return None
    bindings = function.body.bindings
    return Loop(module, function, bindings[: bindings.index(last)], choice, *calls.popitem())


def _last(scope: SeqExpr) -> Binding | None:
    """The binding whose value is the scope's result, if nothing but renaming follows it."""
    result = scope.body
    for binding in (binding for block in scope.blocks[::-1] for binding in block.bindings[::-1]):
        if binding.var is not result or isinstance(binding, MatchCast):
            return None
        if not isinstance(result := binding.value, Var):
            return binding
    return None


def _is_plain_call(binding: Binding, name: str) -> bool:
    call = binding.value
    return isinstance(call, Call) and isinstance(call.op, GlobalVar) and call.op.name == name
