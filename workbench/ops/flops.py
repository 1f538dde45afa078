"""Cost rules that many operators share. A plan adds up their counts of arithmetic operations (FLOPs).

A multiplication and an addition count as two operations, and a function such as `exp` as one. Moving,
converting or creating an element counts as none.
"""

from collections.abc import Callable

from workbench.ops.operands import Shapes
from workbench.symbolic import Dim, product

SOFTMAX_FLOPS = 5
"""For each element: a maximum, a subtraction, an exponential, a sum and a division."""


def free(*_: object) -> Dim:
    """The cost of an operator that does no arithmetic."""
    return 0


def opaque(*_: object) -> None:
    """The cost of an operator whose work the call does not show, such as a call of another function."""


def elementwise(*_: object, out: Shapes) -> Dim:
    """One operation for each element of the result."""
    return product(out[0])


def per_input_element(count: int) -> Callable[..., Dim]:
    """`count` operations for each element of the first operand."""
    return lambda data, *_: data.size * count
