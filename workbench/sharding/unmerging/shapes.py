"""Shapes whose dimensions are products of parts, as a reshape of (4, 8, 64) to (32, 64) leaves them."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from typing import NamedTuple, TypeAlias

from workbench.ir import BaseFunc, Expr, GlobalVar, ShapeExpr, StructInfo, TensorStructInfo, tensor_of
from workbench.ops.factors import Factors
from workbench.ops.reshaping import reshape
from workbench.symbolic import Dim, exact_quotient, product

Parts: TypeAlias = tuple[Dim, ...]
"""The sizes that one dimension is the product of, major first. A merged dimension has several."""
Shape: TypeAlias = tuple[Parts, ...]


class UnmergedCall(NamedTuple):
    """A call that is rewritten for tensors with a dimension for each part."""

    operands: Sequence[Shape]
    results: Sequence[Shape]
    build: Callable[[Sequence[Expr], Callable[[str, BaseFunc], GlobalVar]], Expr]
    """The new value, given the tensor operands in those shapes, and a way to add a kernel to the module."""
    merges: Set[Parts] = frozenset()
    """The dimensions that the original call itself merges."""


def plain(dims: Iterable[Dim]) -> Shape:
    return tuple((size,) for size in dims)


def merged_dims(shape: Shape) -> list[Dim]:
    return [product(parts) for parts in shape]


def unmerged_dims(shape: Shape) -> list[Dim]:
    return [size for parts in shape for size in parts]


def unmerged_type(tensor: StructInfo, shape: Shape) -> TensorStructInfo:
    assert isinstance(tensor, TensorStructInfo)
    return TensorStructInfo(unmerged_dims(shape), tensor.dtype, tensor.vdevice)


def has_parts(shapes: Iterable[Shape]) -> bool:
    return any(len(parts) > 1 for shape in shapes for parts in shape)


def regrouped(sizes: Sequence[Dim], dims: Iterable[Dim]) -> Shape | None:
    """The parts of `dims` after a reshape from `sizes`. None if they interleave, as (6, 4) and (4, 6) do."""
    pending, shape = deque(size for size in sizes if size != 1), []
    for left in dims:
        parts: list[Dim] = []
        while left != 1:
            if not pending or (size := pending.popleft()) == 0:
                return None
            if (rest := exact_quotient(left, size)) is None:
                if (minor := exact_quotient(size, left)) is None:
                    return None
                pending.appendleft(minor)
                size, rest = left, 1
            parts.append(size)
            left = rest
        shape.append(tuple(parts) or (1,))
    return None if pending else tuple(shape)


def refines(finer: Parts, coarser: Parts) -> bool:
    shape = regrouped(finer, coarser)
    return shape is not None and sum(map(len, shape)) == len(finer)


def refused_merges(merges: Iterable[Parts], allowed: Collection[Parts] | None) -> set[Parts]:
    """A merge has fewer parts than were allowed if an earlier one, which had added to them, was refused."""
    return {x for x in merges if allowed is not None and not any(refines(each, x) for each in allowed)}


def reshaped(x: Expr, dims: Sequence[Dim]) -> Expr:
    tensor = tensor_of(x.struct_info)
    assert tensor is not None and tensor.dims is not None
    return x if list(tensor.dims) == list(dims) else reshape.call(x, ShapeExpr(dims))  # type: ignore[arg-type]


def is_contraction_with_weight(factors: Factors, label: object, has_it_merged: Sequence[bool]) -> bool:
    """Whether the factor is summed against a matrix that was never merged, as heads are in a projection.

    Unmerging it would gain nothing, and the matrix could be split in fewer ways.
    """
    operands = zip(factors.operands, has_it_merged, strict=True)
    return factors.is_reduced(label) and any(label in x and len(x) > 1 and not own for x, own in operands)
