"""Operators that give a tensor's elements another shape or order, or join tensors."""

from collections.abc import Sequence
from functools import reduce

from workbench.frontends.common.padding import padded
from workbench.frontends.common.shapes import permuted, tiled
from workbench.frontends.common.values import axis_of, dims_of, dtype_of, in_dtype
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import (
    Operand,
    as_operand,
    broadcast_to,
    filled,
    with_dims,
)
from workbench.frontends.torch.sizes import require
from workbench.ir import Expr
from workbench.ops.rules import larger, smaller
from workbench.script import relax as R
from workbench.symbolic import Dim, combine, same_size


@converts("view", "view_copy", "_unsafe_view")
def reshape(x: Expr, *_: object, out: Result) -> Expr:
    return with_dims(x, out.dims)


@converts("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(x: Expr, axes: int | list[int] | None = None, *, out: Result) -> Expr:
    """PyTorch's trace keeps each dynamic axis, which is wrong if its size turns out to be 1."""
    dims = dims_of(x)
    for axis in range(len(dims)) if axes is None or not dims else [axes] if isinstance(axes, int) else axes:
        if not same_size(dims[axis], 1):
            require(combine("ne", dims[axis], 1), "a dynamic axis that is squeezed is not 1")
    return with_dims(x, out.dims)


@converts("unsqueeze")
def unsqueeze(x: Expr, axis: int) -> Expr:
    return R.expand_dims(x, axis)


@converts("expand")
def expand(x: Expr, _: object, *, implicit: bool, out: Result) -> Expr:
    return broadcast_to(x, out.dims)


@converts("permute", "permute_copy")
def permute(x: Expr, order: Sequence[int]) -> Expr:
    return permuted(x, [axis_of(x, axis) for axis in order])


@converts("flip")
def flip(x: Expr, axes: Sequence[int]) -> Expr:
    return reduce(R.flip, axes, x) if dims_of(x) else x


@converts("repeat")
def repeat(x: Expr, counts: Sequence[Dim]) -> Expr:
    x = with_dims(x, [*[1] * (len(counts) - len(dims_of(x))), *dims_of(x)])
    return x if all(count == 1 for count in counts) else tiled(x, counts)


@converts("cat")
def concatenate(tensors: Sequence[Expr], axis: int, *, out: Result) -> Expr:
    """An empty vector may be joined to tensors of any rank."""
    parts = [in_dtype(x, out.dtype) for x in tensors if list(dims_of(x)) != [0] and dims_of(x)[axis] != 0]
    if len(parts) > 1:
        return R.concat(parts, axis)
    return parts[0] if parts else filled(out.dims, 0, out.dtype)


@converts("stack")
def stack(tensors: Sequence[Expr], axis: int, *, out: Result) -> Expr:
    return R.stack([in_dtype(x, out.dtype) for x in tensors], axis)


def _widths(x: Expr, pads: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """PyTorch lists them from the last axis backward, and leaves out the first axes."""
    pairs = list(zip(pads[::2], pads[1::2], strict=True))
    return [*[(0, 0)] * (len(dims_of(x)) - len(pairs)), *pairs[::-1]]


@converts("constant_pad_nd")
def pad_with_constant(x: Expr, pads: Sequence[Dim], value: Operand) -> Expr:
    if all(width == 0 for width in pads):
        return x
    return padded(x, _widths(x, pads), as_operand(value, dtype_of(x)))


def _declare_padding(name: str, mode: str) -> None:
    @converts(*(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def convert(x: Expr, pads: Sequence[Dim]) -> Expr:
        """PyTorch extends the axis before it crops the other end."""
        widths = _widths(x, pads)
        x = padded(x, [(larger(before, 0), larger(after, 0)) for before, after in widths], mode=mode)
        crops = [(smaller(before, 0), smaller(after, 0)) for before, after in widths]
        return x if set(crops) == {(0, 0)} else padded(x, crops)


_declare_padding("reflection", "reflect")
_declare_padding("replication", "edge")
