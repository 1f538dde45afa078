"""Reductions, and their running forms."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from workbench.errors import UnsupportedError
from workbench.frontends.common.formulas import extreme_or
from workbench.frontends.common.scans import associative_scan, log_cumsum_exp
from workbench.frontends.common.values import dtype_of, in_dtype
from workbench.frontends.jax.converters import Equation, Result, converts, vectorized
from workbench.ir import Expr
from workbench.script import relax as R

Combine = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
"""Takes two lists of JAX arrays, and combines them element by element."""


def _reduced(operator: Callable[..., Expr], x: Expr, *, axes: Sequence[int]) -> Expr:
    if not axes:
        return x
    # TVM cannot build the maximum or the minimum of bools.
    numbers = in_dtype(x, "uint8") if dtype_of(x) == "bool" else x
    return in_dtype(operator(numbers, list(axes), False), dtype_of(x))


converts("reduce_sum")(partial(_reduced, R.sum))
converts("reduce_prod")(partial(_reduced, R.prod))
converts("reduce_max")(partial(_reduced, extreme_or(R.max, -math.inf)))
converts("reduce_min")(partial(_reduced, extreme_or(R.min, math.inf)))


def _position(operator: Callable[..., Expr], x: Expr, *, axes: Sequence[int], out: Result) -> Expr:
    return in_dtype(operator(x, axes[0]), out.dtype)


converts("argmax", ignores="index_dtype")(partial(_position, R.argmax))
converts("argmin", ignores="index_dtype")(partial(_position, R.argmin))


def _of_bits(
    combine: Callable[[Any, Any], Any],
    identity: int,
    on_bools: Callable[..., Expr] | None,
    x: Expr,
    *,
    axes: Sequence[int],
    equation: Equation,
) -> Expr:
    if on_bools and dtype_of(x) == "bool":
        return _reduced(on_bools, x, axes=axes)

    def reduction(array: Any) -> Any:
        start = jnp.array(identity).astype(array.dtype)
        return halving(lambda left, right: [combine(*left, *right)], [array], [start], axes)

    return equation.traced(reduction, [x])[0]


converts("reduce_and")(partial(_of_bits, lax.bitwise_and, -1, R.min))
converts("reduce_or")(partial(_of_bits, lax.bitwise_or, 0, R.max))
converts("reduce_xor")(partial(_of_bits, lax.bitwise_xor, 0, None))


@converts("reduce", ignores="computation")
def reduce(*operands: Expr, jaxpr: Any, dimensions: Sequence[int], equation: Equation) -> list[Expr]:
    count = len(operands) // 2
    return equation.traced(lambda *xs: halving(mapped(jaxpr), xs[:count], xs[count:], dimensions), operands)


def mapped(jaxpr: Any, consts: Sequence[Any] = ()) -> Combine:
    """A jaxpr of scalars, applied to each element."""
    on_scalars = jaxpr_as_fun(jaxpr if isinstance(jaxpr, ClosedJaxpr) else ClosedJaxpr(jaxpr, consts))
    return lambda left, right: vectorized(on_scalars, left[0].ndim)(*left, *right)


def halving(
    combine: Combine, arrays: Sequence[Any], starts: Sequence[Any], axes: Sequence[int]
) -> Sequence[Any]:
    """A reduction by any associative function, in JAX. It combines neighbours until one is left."""
    shape = arrays[0].shape
    count, kept = (
        math.prod(shape[axis] for axis in axes),
        [size for at, size in enumerate(shape) if at not in axes],
    )
    if jax.export.is_symbolic_dim(count):
        raise UnsupportedError("a reduction by a custom function over a symbolic size is not supported")
    rows = [
        jnp.concatenate(
            [jnp.full((1, *kept), start), jnp.moveaxis(x, axes, range(len(axes))).reshape(count, *kept)]
        )
        for x, start in zip(arrays, starts, strict=True)
    ]
    while (length := rows[0].shape[0]) > 1:
        even = length - length % 2
        pairs = combine(*([lax.slice_in_dim(x, first, even, 2) for x in rows] for first in (0, 1)))
        rows = [
            jnp.concatenate([pair, x[even:]]) if length % 2 else pair
            for pair, x in zip(pairs, rows, strict=True)
        ]
    return [x[0] for x in rows]


def _running(operator: Callable[..., Expr], x: Expr, *, axis: int, reverse: bool) -> Expr:
    return R.flip(operator(R.flip(x, axis), axis), axis) if reverse else operator(x, axis)


converts("cumsum")(partial(_running, R.cumsum))
converts("cumprod")(partial(_running, R.cumprod))


def _running_extreme(
    combine: Callable[..., Expr], x: Expr, *, axis: int, reverse: bool, equation: Equation
) -> Expr:
    return _running(
        partial(associative_scan, equation.importer.emitter, combine), x, axis=axis, reverse=reverse
    )


converts("cummax")(partial(_running_extreme, R.maximum))
converts("cummin")(partial(_running_extreme, R.minimum))


@converts("cumlogsumexp")
def running_log_sum_exp(x: Expr, *, axis: int, reverse: bool, equation: Equation) -> Expr:
    return _running(partial(log_cumsum_exp, equation.importer.emitter), x, axis=axis, reverse=reverse)
