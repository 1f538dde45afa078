"""Operators that reduce axes away."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, TensorStructInfo
from workbench.ir.dtypes import is_float, numpy_dtype, widened_dtype
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.collectives import IDENTITIES
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, Labels, aligned, labels_except
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    broadcast_like,
    cast_like,
    dtype_of,
    element_count,
    expanded,
    masked,
    product_of_others,
    rank_of,
    scalar,
    size_as_scalar,
    widen,
    zero_gradient,
)
from workbench.ops.numerics import countable, from_zero, holds_floats, limits, quotient, room_for, widened
from workbench.ops.operands import Shapes, TensorArg, is_known, tensor
from workbench.ops.parameters import Array, Flag, MaybeInt, MaybeInts, ShapeValue, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.rules import if_listed, shaped_like
from workbench.ops.te.nests import (
    Formula,
    Index,
    fill,
    folded,
    from_front,
    intrinsic,
    mean_of,
    moments,
    picked,
    provably_equal,
    raveled,
    rounded,
    wide,
    widening,
    without,
)
from workbench.symbolic import Dim, PrimExpr, literal, product, same_size, select, simplify

Axes: TypeAlias = tuple[int, ...]
ArrayFormula: TypeAlias = Callable[[Backend, Array, Axes], Array]
"""Reduces the axes, and keeps each as a dimension of size one."""
Nest: TypeAlias = Callable[[te.Tensor, Sequence[int], bool, te.Tensor], te.Tensor]
"""Takes the operand, the axes, `keepdims`, and the shape and dtype of the result."""
ReductionGradient: TypeAlias = Callable[[Expr, Expr, Expr, Axes], Expr]
"""Takes the result's gradient, the operand, the result and the axes. All broadcast against the operand."""


def reduced(x: TensorArg, *, axis: Sequence[int] | None, keepdims: bool) -> TensorStructInfo:
    if x.dims is None:
        return tensor(() if axis is None and not keepdims else None, x.dtype)
    axes = x.axes(axis)
    dims = [1 if at in axes else size for at, size in enumerate(x.dims) if keepdims or at not in axes]
    return tensor(dims if axis is None else if_listed(dims, x), x.dtype)


def reduced_factors(reduction: str | None, *, by_rule: bool = False) -> Callable[..., Factors]:
    """`reduction` combines the results of parts of an axis. Without that or a rule, it cannot be split."""

    def rule(x: TensorArg, *, axis: Sequence[int] | int | None, keepdims: bool, out: Shapes) -> Factors:
        axes = x.axes([axis] if isinstance(axis, int) else axis)
        kept = labels_except(x.ndim, axes)
        results = [[label for label in kept if keepdims or label is not None]] * len(out)
        holds_integers = "float" not in (x.dtype or "")  # whose mean each device would truncate
        if by_rule and (reduction or not holds_integers):
            return Factors([range(x.ndim)], results, reduction=reduction, needs_rule=axes)
        if reduction is None or (reduction == "avg" and holds_integers):
            return Factors([kept], results)
        return Factors([range(x.ndim)], results, reduction=reduction, ignores_identity=True)

    return rule


def kept_shape(x: Array, axes: Axes) -> tuple[int, ...]:
    return tuple(1 if at in axes else size for at, size in enumerate(x.shape))


def _declare(
    name: str,
    doc: str,
    formula: ArrayFormula,
    nest: Nest,
    gradient: ReductionGradient,
    reduction: str | None = None,
    flops: int = 1,
    shard: Callable[[Call, Partition], Expr] | None = None,
) -> None:
    factors = reduced_factors(reduction, by_rule=shard is not None)

    @operator(
        name,
        infer=reduced,
        factors=factors,
        linear="jointly" if reduction in ("sum", "avg") else None,
        flops=per_input_element(flops),
        fusion="reduction",
        doc=doc,
    )
    def declared(xp: Backend, x: Tensor, axis: MaybeInts = None, keepdims: Flag = False) -> Array:
        axes = from_front(axis, x.ndim)
        with room_for(xp, x):
            result = formula(xp, x, axes).astype(x.dtype)
        return result if keepdims else xp.squeeze(result, axes)

    declared.as_loop_nest(lambda x, *, axis, keepdims, out: nest(x, from_front(axis, x.ndim), keepdims, out))
    if shard:
        declared.partitioned_by(shard)

    @declared.differentiated_by
    def rule(call: Call, result: Expr, result_grad: Expr) -> Gradients:
        (x,) = call.args
        axes = from_front(call.attrs.axis, rank_of(x))
        added = () if call.attrs.keepdims or len(axes) == rank_of(x) else axes
        grad = gradient(expanded(result_grad, added), x, expanded(result, added), axes)
        return [broadcast_like(cast_like(grad, x), x)]


def _sum(xp: Backend, x: Array, axes: Axes) -> Array:
    x = widened(x)
    return from_zero(xp, xp.sum(x, axes, x.dtype, keepdims=True))


def _prod(xp: Backend, x: Array, axes: Axes) -> Array:
    x = widened(x)
    return xp.prod(x, axes, x.dtype, keepdims=True)


def _extreme(function: str, *, empty: int) -> ArrayFormula:
    """Of no elements, TVM's result is the dtype's limit at the other end: `limits(dtype)[empty]`."""

    def formula(xp: Backend, x: Array, axes: Axes) -> Array:
        if x.size == 0:
            return xp.full(kept_shape(x, axes), limits(x.dtype)[empty], x.dtype)
        return xp.extreme(x, function, axes)

    return formula


def _extreme_start(reducer: te.Reducer, x: te.Tensor, axes: Sequence[int]) -> PrimExpr:
    """An infinity, but of no elements the result is the dtype's finite limit."""
    dtype = wide(literal(0, x.dtype)).dtype
    limit = literal(np.asarray(limits(numpy_dtype(x.dtype))[reducer is te.min]), dtype)
    if not is_float(dtype):
        return limit
    return te.if_then_else(product(picked(x.shape, axes)) == 0, limit, reducer.identity(dtype))


def _declare_fold(
    name: str, doc: str, formula: ArrayFormula, reducer: te.Reducer, gradient: ReductionGradient
) -> None:
    def nest(x: te.Tensor, axes: Sequence[int], keepdims: bool, out: te.Tensor) -> te.Tensor:
        init = _extreme_start(reducer, x, axes) if reducer in (te.max, te.min) else None
        total = folded(reducer, f"{name}_red", x.shape, axes, widening(x), keepdims=keepdims, init=init)
        return rounded(total, out)

    _declare(name, doc, formula, nest, gradient, reduction=name)


def _prod_gradient(grad: Expr, x: Expr, _: Expr, axes: Axes) -> Expr:
    return widen(grad) * product_of_others(widen(x), lambda each, name: getattr(R, name)(each, axes, True))


def _extreme_gradient(grad: Expr, x: Expr, extreme: Expr, axes: Axes) -> Expr:
    """Elements that tie share the gradient equally."""
    wins, grad = R.equal(x, extreme), widen(grad)
    return masked(wins, grad / R.sum(cast_like(wins, grad), axes, keepdims=True))


_declare_fold(
    "sum", "The sum over some axes, or all, in the operand's dtype.", _sum, te.sum, lambda grad, *_: grad
)
_declare_fold(
    "prod", "The product over some axes, or all, in the operand's dtype.", _prod, te.prod, _prod_gradient
)
_declare_fold(
    "max", "The greatest value over some axes, or all.", _extreme("max", empty=0), te.max, _extreme_gradient
)
_declare_fold(
    "min", "The least value over some axes, or all.", _extreme("min", empty=1), te.min, _extreme_gradient
)


def _mean(xp: Backend, x: Array, axes: Axes) -> Array:
    total = from_zero(xp, xp.sum(widened(x), axes, keepdims=True))  # integers add up in 64 bits
    return quotient(xp, total, xp.asarray(math.prod(x.shape[at] for at in axes), total.dtype))


def _variance(xp: Backend, x: Array, axes: Axes) -> Array:
    x = widened(x) if holds_floats(x) else x.astype(np.int64)
    return _mean(xp, xp.square(x - _mean(xp, x, axes)), axes)


def _std(xp: Backend, x: Array, axes: Axes) -> Array:
    return xp.sqrt(_variance(xp, x, axes))


def _summable(x: te.Tensor, integers: str = "int64") -> Formula:
    return lambda at: wide(x[at]) if is_float(x.dtype) else x[at].astype(integers)


def _mean_nest(x: te.Tensor, axes: Sequence[int], keepdims: bool, out: te.Tensor) -> te.Tensor:
    mean = mean_of("mean_sum", x.shape, axes, _summable(x, "uint64" if x.dtype == "uint64" else "int64"))
    return fill(out, "T_mean", lambda at: mean(without(at, axes) if keepdims else at))


def _variance_nest(x: te.Tensor, axes: Sequence[int], keepdims: bool, out: te.Tensor) -> te.Tensor:
    _, variance = moments("variance", x.shape, axes, _summable(x))
    return fill(out, "T_variance", lambda at: variance(without(at, axes) if keepdims else at))


def _std_nest(x: te.Tensor, axes: Sequence[int], keepdims: bool, out: te.Tensor) -> te.Tensor:
    _, variance = moments("variance", x.shape, axes, _summable(x))
    real = widened_dtype(x.dtype) if is_float(x.dtype) else "float64"
    root = intrinsic("sqrt")
    return fill(out, "T_std", lambda at: root(variance(without(at, axes) if keepdims else at).astype(real)))


def _as_asked(kept: Expr, call: Call, axes: Axes) -> Expr:
    """A result in which the reduced axes have size one, with them dropped unless the call keeps them."""
    return kept if call.attrs.keepdims else R.squeeze(kept, axes)


def _variance_shard(call: Call, split: Partition) -> Expr:
    x = widen(call.args[0])
    axes = from_front(call.attrs.axis, rank_of(x))
    return _as_asked(split.reduce(R.square(x - split.reduce(x, "mean", axes)), "mean", axes), call, axes)


def _mean_gradient(grad: Expr, x: Expr, _: Expr, axes: Axes) -> Expr:
    return (grad := widen(grad)) / element_count(x, axes, grad)


def _variance_gradient(grad: Expr, x: Expr, variance: Expr, axes: Axes) -> Expr:
    x = widen(x)
    return _mean_gradient(grad, x, variance, axes) * scalar(2, x) * (x - R.mean(x, axes, keepdims=True))


def _std_gradient(grad: Expr, x: Expr, std: Expr, axes: Axes) -> Expr:
    std = widen(std)
    return _variance_gradient(widen(grad) / (std + std), x, std, axes)


_declare(
    "mean",
    "The mean over some axes, or all. That of integers rounds toward zero.",
    _mean,
    _mean_nest,
    _mean_gradient,
    "avg",
)
_declare(
    "variance",
    "The mean squared distance from the mean, over some axes or all.",
    _variance,
    _variance_nest,
    _variance_gradient,
    flops=4,
    shard=_variance_shard,
)
_declare(
    "std",
    "The square root of `variance`.",
    _std,
    _std_nest,
    _std_gradient,
    flops=4,
    shard=lambda call, split: R.sqrt(_variance_shard(call, split)),
)


def _position_result(x: TensorArg, *, axis: int | None, keepdims: bool) -> StructInfo:
    return tensor(reduced(x, axis=None if axis is None else [axis], keepdims=keepdims).dims, "int64")


def _declare_position(name: str, extreme: str, reducer: te.Reducer) -> None:
    doc = f"Where the {extreme} value first occurs along an axis, or in the flattened tensor."

    factors = reduced_factors("min", by_rule=True)

    @operator(
        name, infer=_position_result, factors=factors, flops=per_input_element(1), fusion="reduction", doc=doc
    )
    def declared(xp: Backend, x: Tensor, axis: MaybeInt = None, keepdims: Flag = False) -> Array:
        axes = from_front(axis, x.ndim)
        if x.size == 0:
            found = xp.full(kept_shape(x, axes), -1, np.int64)
        else:
            found = getattr(xp, name)(widened(countable(x)), axis, keepdims=True).astype(np.int64)
        return found if keepdims else xp.squeeze(found, axes)

    @declared.as_loop_nest
    def nest(x: te.Tensor, *, axis: int | None, keepdims: bool) -> te.Tensor:
        axes = from_front(axis, x.ndim)
        best = folded(reducer, f"{name}_value", x.shape, axes, widening(x))
        sizes = picked(x.shape, axes)
        last = kernel_scalar(simplify(product(sizes) - 1), "int64")  # which is also the -1 of an empty axis

        def candidate(at: Index) -> PrimExpr:
            wins = wide(x[at]) == best[without(at, axes)]
            if is_float(x.dtype):
                wins = te.any(wins, te.intrinsic("isnan", wide(x[at])))
            return select(wins, kernel_scalar(raveled(picked(at, axes), sizes), "int64"), last)

        return folded(te.min, f"{name}_red", x.shape, axes, candidate, keepdims=keepdims, init=last)

    declared.differentiated_by(zero_gradient)
    declared.partitioned_by(partial(_position_shard, reduction=name.removeprefix("arg")))


def _position_shard(call: Call, split: Partition, reduction: str) -> Expr:
    """The devices that hold the extreme value each offer a position, and the first of these wins."""
    (x,) = call.args
    axes = from_front(call.attrs.axis, rank_of(x))
    for axis in axes:
        x = split.masked(x, axis, axis, IDENTITIES[reduction])
    own = getattr(R, reduction)(x, axes, keepdims=True)
    wins = R.equal(own, split.all_reduce(own, reduction, *axes))
    if is_float(dtype_of(x)):
        wins = R.logical_or(wins, R.isnan(own))
    local: Expr = getattr(R, f"arg{reduction}")(x, call.attrs.axis, keepdims=True)

    def number(size: Dim) -> Expr:
        return size_as_scalar(size, local)

    def coordinate(at: int) -> Expr:
        """Along the `at`-th of the axes, through all of which `local` counts."""
        stride = product(map(split.block, axes[at + 1 :]))
        inner = local if stride == 1 else local // number(stride)
        return (inner % number(split.block(axes[at])) if at else inner) + cast_like(
            split.offset(axes[at]), local
        )

    position = coordinate(0)
    for at in range(1, len(axes)):
        position = position * number(split.size(axes[at])) + coordinate(at)
    return _as_asked(R.where(wins, position, number(product(map(split.size, axes)))), call, axes)


_declare_position("argmax", "greatest", te.max)
_declare_position("argmin", "least", te.min)


def _collapse_result(data: TensorArg, shape: Sequence[Dim] | None) -> StructInfo:
    if data.dims is not None and shape is not None:
        if len(shape) > data.ndim:
            raise WorkbenchError(
                f"{data.name} has rank {data.ndim}, so it cannot be summed to rank {len(shape)}"
            )
        for axis, target in enumerate(shape, data.ndim - len(shape)):
            size = data.dims[axis]
            if not (same_size(size, target) or target == 1) and is_known(size) and is_known(target):
                raise WorkbenchError(
                    f"dimension {axis} of {data.name} is {size}, which can be kept or summed to 1, "
                    f"but not to {target}"
                )
    return tensor(shape, data.dtype)


def _collapse_like_result(data: TensorArg, collapse_target: TensorArg) -> StructInfo:
    if collapse_target.dims is None:
        return shaped_like(collapse_target, data.dtype)
    return _collapse_result(data, collapse_target.dims)


def _collapse_factors(data: TensorArg, *_: object, tensors: Sequence[TensorArg], out: Shapes) -> Factors:
    if not all(map(is_known, [*(data.dims or ()), *out[0]])):  # which axes are summed is not known yet
        return Factors([[None] * x.ndim for x in tensors], [[None] * len(out[0])])
    kept: Labels = aligned(out[0], data.dims or ())
    return Factors([range(data.ndim), kept][: len(tensors)], [kept], reduction="sum", ignores_identity=True)


_collapse = partial(
    operator,
    factors=_collapse_factors,
    flops=per_input_element(1),
    fusion="reduction",
    kernel_name="collapse_sum",
)


@_collapse("collapse_sum_to", infer=_collapse_result, result_shape="shape")
def collapse_sum_to(xp: Backend, data: Tensor, shape: ShapeValue) -> Array:
    """Sum over the axes along which a tensor of `shape` would be broadcast to `data`."""
    padded = (1,) * (data.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return _sum(xp, data, axes).astype(data.dtype).reshape(shape)


@_collapse("collapse_sum_like", infer=_collapse_like_result)
def collapse_sum_like(xp: Backend, data: Tensor, collapse_target: Tensor) -> Array:
    """`collapse_sum_to` the shape of another tensor."""
    return collapse_sum_to.implementation(xp, data, collapse_target.shape)


@collapse_sum_to.as_loop_nest
@collapse_sum_like.as_loop_nest
def _collapse_sum_nest(data: te.Tensor, _: object, *, out: te.Tensor) -> te.Tensor | None:
    target = [*[1] * (data.ndim - out.ndim), *out.shape]
    axes = [axis for axis, size in enumerate(target) if size == 1]
    if not provably_equal(without(data.shape, axes), without(target, axes)):
        return None
    total = folded(te.sum, "collapse_sum_red", data.shape, axes, widening(data))
    return fill(
        out,
        "T_collapse_sum",
        lambda at: total[[i for i, size in zip(at, out.shape, strict=True) if size != 1]],
    )


@collapse_sum_to.differentiated_by
@collapse_sum_like.differentiated_by
def _collapse_sum_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [broadcast_like(result_grad, call.args[0]), None]
