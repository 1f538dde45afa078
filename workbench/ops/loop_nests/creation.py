"""Operators that make a tensor from a shape and a pattern."""

from typing import Any

from workbench.ir.dtypes import BITS, is_float
from workbench.ir.scalars import kernel_scalar
from workbench.ops.loop_nests.common import Index, fill, loop_nest, without
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, Imm, PrimExpr, literal, select


@loop_nest("zeros", "zeros_like", kernel="zeros")
def _zeros(_: object, *, out: Tensor) -> Tensor:
    return fill(out, "T_full", lambda at: literal(0, out.dtype))


@loop_nest("ones", "ones_like", kernel="ones")
def _ones(_: object, *, out: Tensor) -> Tensor:
    return fill(out, "T_full", lambda at: literal(1, out.dtype))


@loop_nest("full", "full_like", kernel="full")
def _full(_: object, fill_value: Tensor, *, out: Tensor) -> Tensor:
    return fill(out, "T_full", lambda at: fill_value[()])


@loop_nest("arange")
def _arange(start: PrimExpr, end: PrimExpr, step: PrimExpr, *, out: Tensor) -> Tensor | None:
    dtype = "float64" if is_float(start.dtype) or is_float(step.dtype) else "int64"
    if BITS[out.dtype] < 32 and not all(isinstance(x, Imm) for x in (start, end, step)):
        return None  # only the operator checks that the values fit
    first, stride = (
        literal(x.value, dtype) if isinstance(x, Imm) else x.astype(dtype) for x in (start, step)
    )
    return fill(out, "T_arange", lambda at: first + kernel_scalar(at[0], dtype) * stride)


def _diagonal(at: Index) -> Any:
    """0 on the main diagonal, and positive above it."""
    return at[-1] - at[-2]


@loop_nest("eye", "eye_like", kernel="eye")
def _eye(*operands: Any, out: Tensor) -> Tensor:
    return fill(out, "T_eye", lambda at: _diagonal(at) == operands[-1])


@loop_nest("tril")
def _tril(x: Tensor, k: Dim) -> Tensor:
    return fill(x, "trilu", lambda at: select(_diagonal(at) <= k, x[at], literal(0, x.dtype)))


@loop_nest("triu")
def _triu(x: Tensor, k: Dim) -> Tensor:
    return fill(x, "trilu", lambda at: select(_diagonal(at) >= k, x[at], literal(0, x.dtype)))


@loop_nest("one_hot")
def _one_hot(indices: Tensor, on_value: PrimExpr, off_value: PrimExpr, *, axis: int, out: Tensor) -> Tensor:
    def element(at: Index) -> PrimExpr:
        chosen = indices[without(at, [axis % out.ndim])].astype("int64")
        return select(chosen == at[axis], on_value, off_value)

    return fill(out, "T_one_hot", element)
