"""What the operators' loop nests share: filling a result, index arithmetic and reductions.

A loop nest means exactly what its operator does. Where it could not, as when two sizes may differ and only
the operator would complain, its rule returns None and the operator stays.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from workbench.ir.dtypes import widened_dtype
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.parameters import integers
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, literal, product, same_size

Item = TypeVar("Item")
Index: TypeAlias = Sequence[Dim]
Formula: TypeAlias = Callable[[Index], Any]
"""The element at an index."""


def fill(out: Tensor, name: str, formula: Formula) -> Tensor:
    """A tensor with the shape and the dtype of `out`."""
    return te.compute(out.shape, lambda *at: kernel_scalar(formula(at), out.dtype), name)


def rounded(total: Tensor, out: Tensor) -> Tensor:
    """`total`, which may have been accumulated in a wider dtype, in that of `out`."""
    return total if total.dtype == out.dtype else fill(out, "T_cast", total.__getitem__)


def elementwise_nest(
    name: str, formula: Callable[..., Any], accepts: Callable[[str], bool] | None = None
) -> Callable[..., Tensor | None]:
    """The rule that applies `formula` to one element of each operand, for the dtypes that it `accepts`."""

    def rule(*operands: Tensor | PrimExpr, out: Tensor) -> Tensor | None:
        def element(at: Index) -> Any:
            return formula(
                *(x[broadcast_index(x.shape, at)] if isinstance(x, Tensor) else x for x in operands)
            )

        return fill(out, f"T_{name}", element) if not accepts or accepts(operands[0].dtype) else None

    return rule


# Scalars


def wide(x: PrimExpr) -> PrimExpr:
    """A narrow float in float32 and a bool in int32, so that a formula or a sum rounds once, at its end."""
    dtype = "int32" if x.dtype == "bool" else widened_dtype(x.dtype)
    return x if dtype == x.dtype else x.astype(dtype)


def widening(x: Tensor) -> Formula:
    return lambda at: wide(x[at])


def as_number(x: PrimExpr) -> PrimExpr:
    return wide(x) if x.dtype == "bool" else x


def as_condition(x: PrimExpr) -> Any:
    return x if x.dtype == "bool" else x != literal(0, x.dtype)


def intrinsic(name: str) -> Callable[..., PrimExpr]:
    """An operation of kernels as a formula, which takes bools as integers."""
    return lambda *operands: te.intrinsic(name, *map(as_number, operands))


def log_add_exp(a: PrimExpr, b: PrimExpr) -> PrimExpr:
    # Equal infinities have no difference.
    excess = te.intrinsic("log1p", te.intrinsic("exp", te.min(a, b) - te.max(a, b)))
    return te.if_then_else(a == b, a + math.log(2), te.max(a, b) + excess)


# Indices


def provably_equal(left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    return len(left) == len(right) and all(map(same_size, left, right))


def broadcasts_to(shape: Sequence[Dim], target: Sequence[Dim]) -> bool:
    """Whether each size is known to be 1 or the target's. Another may turn out either, or a mistake."""
    return all(
        size == 1 or same_size(size, full) for size, full in zip(shape[::-1], target[::-1], strict=False)
    )


def broadcast_index(shape: Sequence[Dim], at: Index) -> list[Dim]:
    """Where a tensor of this shape is read, for the element `at` of what it is broadcast to."""
    return [0 if size == 1 else i for size, i in zip(shape, at[len(at) - len(shape) :], strict=True)]


def picked(at: Sequence[Item], axes: Sequence[int]) -> list[Item]:
    return [at[axis] for axis in axes]


def without(at: Sequence[Item], axes: Sequence[int]) -> list[Item]:
    """`at` less these axes, which are counted from the front."""
    return [i for axis, i in enumerate(at) if axis not in axes]


def from_front(axes: Sequence[int] | int | None, rank: int) -> tuple[int, ...]:
    """Axes counted from the front. None stands for all of them."""
    return tuple(range(rank) if axes is None else (axis % rank for axis in integers(axes)))


def raveled(at: Index, shape: Sequence[Dim]) -> Dim:
    """The position of an element in row-major order."""
    digits = [(i, size) for i, size in zip(at, shape, strict=True) if size != 1]
    position: Dim = digits[0][0] if digits else 0
    for i, size in digits[1:]:
        position = position * size + i
    return position


def unraveled(position: Dim, shape: Sequence[Dim]) -> list[Dim]:
    """The inverse of `raveled`."""
    at: list[Dim] = []
    for axis, size in enumerate(shape):
        if size == 1 or 0 in shape:
            at.append(0)
        else:
            digits = position // product(shape[axis + 1 :])
            at.append(digits if product(shape[:axis]) == 1 else digits % size)
    return at


# Reductions


def folded(
    reducer: te.Reducer,
    name: str,
    shape: Sequence[Dim],
    axes: Sequence[int],
    term: Formula,
    *,
    keepdims: bool = False,
    init: Any = None,
) -> Tensor:
    """`term`, which is defined over `shape`, reduced along `axes`."""
    over = {axis: te.reduce_axis((0, shape[axis]), f"k{axis}") for axis in sorted(axes)}

    def element(*at: Dim) -> PrimExpr:
        others = iter(without(at, axes) if keepdims else at)
        index = [over[axis] if axis in over else next(others) for axis in range(len(shape))]
        return reducer(term(index), list(over.values()), init=init)

    kept = [1 if axis in over else size for axis, size in enumerate(shape)]
    return te.compute(kept if keepdims else without(shape, axes), element, name)


def mean_of(name: str, shape: Sequence[Dim], axes: Sequence[int], term: Formula) -> Formula:
    """The mean of `term` along `axes`, at an index that lacks them. That of integers rounds toward zero."""
    total = folded(te.sum, name, shape, axes, term)
    return lambda at: total[at] / kernel_scalar(product(picked(shape, axes)), total.dtype)


def moments(name: str, shape: Sequence[Dim], axes: Sequence[int], x: Formula) -> tuple[Formula, Formula]:
    """The mean and the variance, in two passes: one pass cancels badly when the mean is large."""
    mean = mean_of(f"{name}_sum", shape, axes, x)

    def squared_distance(at: Index) -> Any:
        distance = x(at) - mean(without(at, axes))
        return distance * distance

    return mean, mean_of(f"{name}_squares", shape, axes, squared_distance)
