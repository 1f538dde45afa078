"""What the generator needs to know of an operator's parameters."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from workbench.ir import Call, Expr, Tuple
from workbench.ops import Operator
from workbench.ops.signatures import Parameter

TRAINING = "training"
"""This flag is always drawn as False. A pass for inference takes that for granted, whatever a call says."""


def is_optional(parameter: Parameter) -> bool:
    return parameter.default is not inspect.Parameter.empty and parameter.name != TRAINING


def takes_tensor(parameter: Parameter) -> bool:
    return parameter.kind.describes.startswith("a tensor")


def takes_several(parameter: Parameter) -> bool:
    is_tuple = parameter.kind.describes == "a tuple of tensors"
    return is_tuple or (parameter.variadic and takes_tensor(parameter))


def tensor_parameters(op: Operator) -> list[Parameter]:
    return [each for each in op.operands if takes_tensor(each) or takes_several(each)]


def tensors_of(parameter: Parameter, argument: Any) -> Sequence[Expr]:
    """The tensors in an argument."""
    if takes_several(parameter):
        return argument.fields if isinstance(argument, Tuple) else tuple(argument)
    return [argument] if takes_tensor(parameter) and argument is not None else []


def with_tensors(parameter: Parameter, argument: Any, change: Callable[[Expr], Expr]) -> Any:
    """The argument with each of its tensors changed."""
    changed = tuple(map(change, tensors_of(parameter, argument)))
    return changed if takes_several(parameter) else changed[0] if changed else argument


def arguments_of(op: Operator, call: Call) -> dict[Parameter, Any]:
    """The inverse of `call_with`."""
    arguments = {each: () if each.variadic else call.attrs.get(each.name) for each in op.parameters}
    for each, operand in op.by_parameter(call.args):
        arguments[each] = (*tensors_of(each, arguments[each]), operand) if each.variadic else operand
    return arguments


def call_with(op: Operator, arguments: dict[Parameter, Any]) -> Call:
    bound = op.__signature__.bind_partial()
    bound.arguments.update((each.name, arguments[each]) for each in op.parameters)
    return op.settle(op.call(*bound.args, **bound.kwargs))
