"""Which variables hold memory that something may write to, so that their value depends on when it is read.

Whatever may share memory is joined in a graph: an alias and its source, a tuple and its fields, a view and
its base, a function and its parameters, result and arguments. Writing spreads along the edges from
allocations, from the operands of in-place calls, and from kernels, which write when called directly.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from workbench.analysis.lowered import allocates
from workbench.analysis.usage import children, nested_bindings, uses
from workbench.ir import Call, Expr, ExternFunc, Function, GlobalVar, If, IRModule, Tuple, Var
from workbench.ops import Operator
from workbench.ops.kernel_calls import call_tir_inplace

Holder: TypeAlias = Var | str
"""A variable, or the name of one of the module's functions."""


def overwritable(module: IRModule) -> set[Var]:
    """The variables of all of the module's functions whose memory may change after they are bound."""
    functions = module.relax_functions()
    values: list[tuple[Holder, Expr]] = [
        (binding.var, binding.value)
        for function in functions.values()
        for binding in nested_bindings(function)
    ]
    # The parameters and results of a function meet only at its calls.
    called = called_within(module)
    values += [(name, function) for name, function in functions.items() if name in called]
    neighbours: defaultdict[Holder, list[Holder]] = defaultdict(list)
    pending: list[Holder] = [name for name in module if name not in functions]
    for holder, value in values:
        for other in _holders(shared_with(value), module):
            neighbours[holder].append(other)
            neighbours[other].append(holder)
        if isinstance(value, Call) and (allocates(value) or written_operands(value)):
            pending += [holder, *_holders(written_operands(value), module)]
    found = set()
    while pending:
        if (holder := pending.pop()) not in found:
            found.add(holder)
            pending += neighbours[holder]
    return {holder for holder in found if isinstance(holder, Var)}


def called_within(module: IRModule) -> set[str]:
    """The functions that the module itself calls or passes on, under any spelling."""
    return {name for name in _holders(module.relax_functions().values(), module) if isinstance(name, str)}


def shared_with(value: Expr) -> Iterable[Expr]:
    """What may be the same memory as `value`."""
    match value:
        case Function():
            return *value.params, value.body.body, *(use for use in uses(value) if isinstance(use, Var))
        case If():
            return value.true_branch.body, value.false_branch.body
        case Call(op=Operator(memory="value", on_host=False)):
            return ()
        case Call():
            return children(value)
    return (value,)


def written_operands(call: Call) -> list[Expr]:
    if "inplace_indices" not in call.attrs:
        return []
    _, *operands = children(call)
    if call.op is call_tir_inplace:
        if not isinstance(operands[0], Tuple):
            return operands[:1]
        operands = list(operands[0].fields)
    return [operand for index, operand in enumerate(operands) if index in call.attrs["inplace_indices"]]


def _holders(exprs: Iterable[Expr], module: IRModule) -> Iterator[Holder]:
    for expr in exprs:
        match expr:
            case Var():
                yield expr
            case GlobalVar(name=name) | ExternFunc(global_symbol=name) if name in module:
                yield name
            case _:
                yield from _holders(children(expr), module)
