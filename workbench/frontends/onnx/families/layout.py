"""Operators that reorder, repeat and join the elements of tensors."""

from workbench.frontends.common.checks import require_equal, require_shape
from workbench.frontends.common.shapes import expanded, positions, reshaped, tiled
from workbench.frontends.common.values import chosen, dims_of, scalar, size_tensor
from workbench.frontends.onnx.converters import Dims, Moved, Tensor, converts
from workbench.ir import Expr
from workbench.script import relax as R


@converts("Transpose")
def transpose(x: Moved, *, perm: list[int] | None = None) -> Expr:
    return R.permute_dims(x, perm)


@converts("Concat")
def concat(first: Moved, *others: Moved, axis: int) -> Expr:
    return R.concat([first, *others], axis) if others else first


@converts("Expand")
def expand(x: Moved, sizes: Dims) -> Expr:
    return expanded(x, sizes)


@converts("Tile")
def tile(x: Moved, repeats: Dims) -> Expr:
    return tiled(x, repeats)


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
