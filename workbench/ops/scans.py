"""Running sums and products."""

from collections.abc import Callable

from workbench.ir import Call, Expr, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, whole_along_axis
from workbench.ops.flops import elementwise
from workbench.ops.gradients import Gradients, R, cast_like, masked, reshape_like, scalar, widen
from workbench.ops.numerics import (
    along,
    converted,
    countable,
    dtype_or,
    holds_floats,
    positions,
    widened,
    with_zero_sign,
)
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, Flag, MaybeDType, MaybeInt, Tensor
from workbench.ops.rules import shaped_like


def _scan_result(data: TensorArg, *, axis: int | None, dtype: str | None) -> StructInfo:
    if axis is None:
        return tensor(None if data.dims is None else [data.size], dtype or data.dtype)
    data.axis(axis)
    return shaped_like(data, dtype or data.dtype)


def _scan_factors(data: TensorArg, *, axis: int | None, out: Shapes) -> Factors:
    if axis is None:
        return Factors([[None] * data.ndim], [[None]])
    return whole_along_axis(axis=axis, tensors=[data], out=out)


def _leading(xp: Backend, holds: Array, axis: int) -> Array:
    """Where a condition has held from the start. A running sum of -0.0 is -0.0, which XLA would lose."""
    at = positions(xp, holds.shape, axis)
    return at < xp.min(xp.where(holds, holds.shape[axis], at), axis, keepdims=True)


def _sums_from_end(grad: Expr, _: Expr, axis: int, exclusive: bool) -> Expr:
    return R.flip(R.cumsum(R.flip(grad, axis), axis, exclusive=exclusive), axis)


def _products_gradient(grad: Expr, x: Expr, axis: int, exclusive: bool) -> Expr:
    """Each product over the element that it includes. A zero cannot be divided by, so it becomes a one.

    Only the first zero has a gradient, since that one is a factor of every product that has a later one.
    """
    is_zero = R.equal(x, scalar(0, x))
    zeros_so_far = R.cumsum(is_zero, axis, "int32")
    is_first_zero = R.logical_and(is_zero, R.equal(zeros_so_far, scalar(1, zeros_so_far)))
    as_given, without_zero = (
        _sums_from_end(grad * R.cumprod(factors, axis, exclusive=exclusive), x, axis, exclusive)
        for factors in (x, R.where(is_first_zero, scalar(1, x), x))
    )
    return R.where(is_zero, masked(is_first_zero, without_zero), as_given / x)


def _declare(name: str, total: str, identity: int, gradient: Callable[[Expr, Expr, int, bool], Expr]) -> None:
    doc = f"The running {total} along an axis, or over all the elements in order."

    @operator(name, infer=_scan_result, factors=_scan_factors, flops=elementwise, doc=doc)
    def declared(
        xp: Backend, data: Tensor, axis: MaybeInt = None, dtype: MaybeDType = None, exclusive: Flag = False
    ) -> Array:
        if axis is None:
            data, axis = data.reshape(data.size), 0
        result_dtype = dtype_or(dtype, data)
        terms = widened(countable(converted(xp, data, result_dtype)))
        if exclusive:
            first = xp.full_like(along(terms, axis, slice(1)), identity)
            terms = xp.concatenate([first, along(terms, axis, slice(-1))], axis)
        totals = getattr(xp, name)(terms, axis, terms.dtype)
        if name == "cumsum" and xp.lax is not None and holds_floats(terms) and terms.size:
            totals = with_zero_sign(xp, totals, _leading(xp, (terms == 0) & xp.signbit(terms), axis))
        return totals.astype(result_dtype)

    @declared.differentiated_by
    def rule(call: Call, result: Expr, result_grad: Expr) -> Gradients:
        (data,), axis = call.args, call.attrs.axis
        terms = widen(cast_like(R.flatten(data) if axis is None else data, result))
        grad = gradient(widen(result_grad), terms, axis or 0, call.attrs.exclusive)
        return [reshape_like(cast_like(grad, data), data)]


_declare("cumsum", "sum", identity=0, gradient=_sums_from_end)
_declare("cumprod", "product", identity=1, gradient=_products_gradient)
