"""Reshaping and broadcasting, with sizes that may be symbolic."""

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_one_or, require_shape, unless_one
from workbench.frontends.common.size_names import unlimited
from workbench.frontends.common.values import Value, as_tensor, axis_of, dims_of, shape_of, vector
from workbench.ir import Expr
from workbench.ops.rules import larger, smaller
from workbench.script import relax as R
from workbench.symbolic import (
    Dim,
    at_most,
    maximum,
    product,
    same_size,
    select,
)


def reshaped(x: Expr, sizes: Sequence[Dim]) -> Expr:
    return R.reshape(x, shape_of(sizes))


def conformed(x: Expr, sizes: Sequence[Dim], rule: str) -> Expr:
    """`x`, checked and then known to have these sizes, for an operator that wants them provably equal."""
    require_shape(x, sizes, rule)
    return x if all(map(same_size, dims_of(x), sizes)) else reshaped(x, sizes)


def on_axes(values: Expr, axes: Value, others: Sequence[Dim]) -> Expr:
    """A vector with an element for each axis of a tensor: one of `values` on `axes`, or else of `others`."""
    return R.scatter_elements(vector(others), as_tensor(axes), values)


def positions(size: Dim, axis: int = 0, rank: int = 1) -> Expr:
    """0, 1, 2, ... along one axis of a tensor of this rank, ready to broadcast against it."""
    counted = R.arange(0, size, 1, "int64")
    return counted if axis == rank - 1 else R.expand_dims(counted, list(range(1, rank - axis)))


def along(vector: Expr, x: Expr, axis: int) -> Expr:
    """A vector with an element for each index of an axis of `x`, or a scalar, ready to broadcast."""
    return reshaped(vector, [*dims_of(vector), *[1] * (len(dims_of(x)) - 1 - axis)])


def transposed(x: Expr) -> Expr:
    """With its last two axes swapped, if it has two."""
    axes = list(range(len(dims_of(x))))
    return R.permute_dims(x, axes[:-2] + axes[-2:][::-1])


def with_rest(sizes: Sequence[Dim], count: Dim) -> list[Dim]:
    """Without the -1, which stands for what the others leave of `count`."""
    if -1 in sizes:
        others = [size for size in sizes if size != -1]
        for size in others:
            require_at_most(1, size, "the sizes beside a minus 1 are positive")
        return [count // product(others) if size == -1 else size for size in sizes]
    open_ended = [size for size in sizes if not at_most(0, size)]
    if not open_ended:
        return list(sizes)
    require_at_most(sum(larger(-size, 0) for size in open_ended), 1, "at most one size is minus 1")
    others_count = -product(sizes)
    require_at_most(
        larger(-reduce(smaller, open_ended), 0),
        larger(others_count, 0),
        "the sizes beside a minus 1 are positive",
    )
    rest = count // maximum(others_count, 1)
    return [size if at_most(0, size) else maximum(select(size < 0, rest, size), 0) for size in sizes]


def expanded(x: Expr, sizes: Sequence[Dim]) -> Expr:
    """Unlike `R.broadcast_to`, it keeps a size of `x` where the shape has 1."""
    dims = [_expanded_size(*pair) for pair in zip_longest(dims_of(x)[::-1], sizes[::-1], fillvalue=1)][::-1]
    return x if dims == list(dims_of(x)) else R.broadcast_to(x, shape_of(dims))


def _expanded_size(size: Dim, wanted: Dim) -> Dim:
    if wanted == 1 or same_size(size, wanted):
        return size
    if unlimited(size, [wanted]) in (1, wanted) or isinstance(wanted, int):
        require_one_or(size, wanted, "the sizes broadcast")
        return wanted
    if isinstance(size, int):
        require_one_or(wanted, size, "the sizes broadcast")
        return size
    require_one_or(wanted, unless_one(size, wanted), "the sizes broadcast")
    # Either may turn out to be 1, and then the other counts, even if it is 0.
    return larger(size, wanted) * smaller(smaller(size, wanted), 1)


def tiled(x: Expr, repeats: Sequence[Dim]) -> Expr:
    if len(repeats) != len(dims := dims_of(x)):
        raise WorkbenchError(f"it has {len(repeats)} repeats for a tensor of rank {len(dims)}")
    if len(fixed := [count for count in repeats if isinstance(count, int)]) == len(repeats):
        return R.tile(x, fixed)
    pairs = list(zip(repeats, dims, strict=True))
    spread = R.expand_dims(x, list(range(0, 2 * len(dims), 2)))
    copies = R.broadcast_to(spread, shape_of([size for pair in pairs for size in pair]))
    return reshaped(copies, [count * size for count, size in pairs])


def broadcast_together(*operands: Expr) -> list[Expr]:
    """Each operand with the shape that they all broadcast to."""
    widest = reduce(expanded, map(dims_of, operands[1:]), operands[0])
    return [widest, *(expanded(x, dims_of(widest)) for x in operands[1:])]


def permuted(x: Expr, order: Sequence[int]) -> Expr:
    return x if list(order) == sorted(order) else R.permute_dims(x, list(order))


def swapped(x: Expr) -> Expr:
    """Between Relax's layout for attention and that of ONNX and PyTorch, which have the heads first."""
    return R.permute_dims(x, [0, 2, 1, 3])


def moved_axis(x: Expr, source: int, destination: int) -> Expr:
    """As NumPy's `moveaxis`."""
    axes = list(range(len(dims_of(x))))
    axes.insert(axis_of(x, destination), axes.pop(axis_of(x, source)))
    return permuted(x, axes)
