"""Operators that reorder, repeat and join the elements of tensors."""

from itertools import zip_longest

from workbench.errors import WorkbenchError
from workbench.frontends.onnx.checks import require_equal, require_one_or, require_shape, unless_one
from workbench.frontends.onnx.converters import Dims, Moved, Tensor, converts
from workbench.frontends.onnx.families.reshaping import reshaped
from workbench.frontends.onnx.families.shapes import positions
from workbench.frontends.onnx.size_names import unlimited
from workbench.frontends.onnx.values import chosen, dims_of, scalar, shape_of, size_tensor
from workbench.ir import Expr
from workbench.ops.rules import larger, smaller
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size


@converts("Transpose")
def transpose(x: Moved, *, perm: list[int] | None = None) -> Expr:
    return R.permute_dims(x, perm)


@converts("Concat")
def concat(first: Moved, *others: Moved, axis: int) -> Expr:
    return R.concat([first, *others], axis) if others else first


@converts("Expand")
def expand(x: Moved, sizes: Dims) -> Expr:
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


@converts("Tile")
def tile(x: Moved, repeats: Dims) -> Expr:
    if len(repeats) != len(dims := dims_of(x)):
        raise WorkbenchError(f"it has {len(repeats)} repeats for a tensor of rank {len(dims)}")
    if len(fixed := [count for count in repeats if isinstance(count, int)]) == len(repeats):
        return R.tile(x, fixed)
    pairs = list(zip(repeats, dims, strict=True))
    spread = R.expand_dims(x, list(range(0, 2 * len(dims), 2)))
    copies = R.broadcast_to(spread, shape_of([size for pair in pairs for size in pair]))
    return reshaped(copies, [count * size for count, size in pairs])


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = dims_of(x)
    depth = channels // blocksize**2
    require_equal(channels, depth * blocksize**2, "the channels make whole blocks")
    parts, order = chosen(
        {
            "DCR": ([blocksize, blocksize, depth], [0, 3, 4, 1, 5, 2]),
            "CRD": ([depth, blocksize, blocksize], [0, 1, 4, 2, 5, 3]),
        },
        mode,
        "mode",
    )
    blocks = R.permute_dims(reshaped(x, [batch, *parts, height, width]), order)
    return reshaped(blocks, [batch, depth, height * blocksize, width * blocksize])


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Expr:
    batch, channels, height, width = dims_of(x)
    rows, columns = height // blocksize, width // blocksize
    require_shape(x, [batch, channels, rows * blocksize, columns * blocksize], "the image is whole blocks")
    order = chosen({"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, mode, "mode")
    blocks = R.permute_dims(reshaped(x, [batch, channels, rows, blocksize, columns, blocksize]), order)
    return reshaped(blocks, [batch, channels * blocksize**2, rows, columns])


@converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    # `R.reverse_sequence` takes any length. Looking each up among the valid ones checks it.
    count = dims_of(x)[time_axis] + 1
    valid = R.take(positions(count), R.where(lengths < scalar(0, lengths), size_tensor(count), lengths))
    return R.reverse_sequence(x, valid, time_axis, batch_axis)
