"""What each tensor of a plan is for: weights, gradients, optimizer state or activations.

A training step states the roles of its parameters and which results are gradients. Any other tensor is of the
kind that it is computed from, so a cast or gathered copy of a weight counts among the weights.
"""

from collections.abc import Iterable

from workbench.analysis.training import parameter_roles
from workbench.ir import Function, Var
from workbench.planning.dependences import Access
from workbench.planning.memory import ACTIVATIONS, GRADIENTS, OPTIMIZER, PARAMETERS, WEIGHTS, Allocation

_OF_ROLE = {"batch": ACTIVATIONS, "weights": WEIGHTS, "frozen": WEIGHTS, "state": OPTIMIZER}
_PRECEDENCE = (ACTIVATIONS, WEIGHTS, OPTIMIZER, GRADIENTS)
"""Of its operands' kinds, a result takes the first: a weight that is updated with a gradient is a weight."""
_SCALAR_BYTES = 8


def parameter_kinds(function: Function) -> dict[Var, str]:
    """Outside a training step, only TVM's `num_input` tells the inputs from the weights."""
    roles, inputs = parameter_roles(function), function.attrs.get("num_input")
    if roles or inputs is None:
        return {param: _OF_ROLE.get(roles.get(param, ""), PARAMETERS) for param in function.params}
    return {param: WEIGHTS if at >= int(inputs) else ACTIVATIONS for at, param in enumerate(function.params)}


def infer_kinds(accesses: Iterable[Access]) -> None:
    """Give a kind to each result that has none. Scalars, such as a learning rate, decide nothing."""
    for reads, writes in accesses:
        kinds = {_kind(each) for each in reads if not _is_scalar(each)}
        kind = next((each for each in _PRECEDENCE if each in kinds), ACTIVATIONS)
        for each in writes:
            each.kind = each.kind or kind


def _kind(operand: Allocation) -> str:
    if operand.role == "constant":
        return WEIGHTS
    return operand.kind if operand.kind and operand.kind != PARAMETERS else ACTIVATIONS


def _is_scalar(operand: Allocation) -> bool:
    return (
        operand.role != "parameter" and isinstance(operand.bytes, int) and 0 < operand.bytes <= _SCALAR_BYTES
    )
