"""The marks that steer the `Gradient` pass. Each gives its operand back, in the same layout.

`start_checkpoint` is also the optimization barrier of a backward pass. In

    again = R.grad.start_checkpoint((x, y_adjoint))

no compiler can tell that `again[0]` is `x`, or have it before `y_adjoint`. So what is computed from it is
neither merged with the forward pass nor moved there.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from workbench.ir import Expr, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, operator
from workbench.ops.flops import free
from workbench.ops.gradients import self_adjoint, zero_gradient
from workbench.ops.parameters import Array, Value


def _unchanged(input: Expr) -> StructInfo:
    return input.struct_info


def _declare_mark(name: str, doc: str) -> Operator:
    @operator(f"grad.{name}", infer=_unchanged, flops=free, memory="view", doc=doc)
    def mark(xp: Backend, input: Value) -> Any:
        return input

    return mark


no_grad = _declare_mark("no_grad", "Its operand, through which no gradient is to flow.")
start_checkpoint = _declare_mark(
    "start_checkpoint", "Its operand. The backward pass is to compute what follows it again."
)
end_checkpoint = _declare_mark(
    "end_checkpoint", "Its operand, which ends what the backward pass is to compute again."
)
MARKS = (no_grad, start_checkpoint, end_checkpoint)

no_grad.differentiated_by(zero_gradient)
start_checkpoint.differentiated_by(self_adjoint)
end_checkpoint.differentiated_by(self_adjoint)


def _on_arrays(change: Callable[[list[Array]], Iterable[Array]], xp: Backend, value: Any) -> Any:
    """`change`, applied at once to the traced arrays in a value. Shapes and objects stay as they are."""
    arrays: list[Any] = []

    def gather(part: Any) -> None:
        if type(part) is tuple:
            for field in part:
                gather(field)
        elif isinstance(part, xp.ndarray):
            arrays.append(part)

    def rebuild(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(rebuild, part))
        return next(changed) if isinstance(part, xp.ndarray) else part

    gather(value)
    changed = iter(change(arrays))
    return rebuild(value)


@no_grad.on_jax
def _stop_gradient(xp: Backend, input: Any) -> Any:
    return _on_arrays(xp.lax.stop_gradient, xp, input)


@start_checkpoint.on_jax
def _barrier(xp: Backend, input: Any) -> Any:
    return _on_arrays(partial(_held_back, xp), xp, input)


def _held_back(xp: Backend, arrays: Sequence[Array]) -> list[Array]:
    """A barrier, and then a select that waits for the last array but always chooses alike.

    On the CPU, XLA drops barriers before it last merges subexpressions and orders the work.
    """
    always, *arrays = xp.lax.optimization_barrier([xp.asarray(True), *arrays])
    if arrays and arrays[-1].size:
        always |= arrays[-1][(0,) * arrays[-1].ndim] == 0
    return [xp.where(always, x, xp.lax.full_like(x, 1)) for x in arrays]
