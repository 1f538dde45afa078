"""Reductions over sliding windows, and the derivatives of their maxima and minima."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from workbench.frontends.common.values import dtype_of
from workbench.frontends.jax.converters import Equation, converts
from workbench.frontends.jax.families.convolution import layout_text
from workbench.frontends.jax.families.reductions import halving, mapped
from workbench.ir import Expr
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops.numerics import extremes
from workbench.script import relax as R

_GEOMETRY = "window_dimensions window_strides padding base_dilation window_dilation"


@dataclass(frozen=True, slots=True)
class _Windows:
    """An equation's windows, with an entry for each axis. The methods take and give JAX arrays."""

    sizes: Sequence[Any]
    strides: Sequence[int]
    padding: Sequence[tuple[Any, Any]]
    base_dilation: Sequence[int]
    dilation: Sequence[int]

    @classmethod
    def of(cls, equation: Equation) -> "_Windows":
        params = equation.eqn.params
        return cls(*(params.get(name, (1,) * len(params["padding"])) for name in _GEOMETRY.split()))

    @property
    def moving_axes(self) -> list[int]:
        columns = zip(self.sizes, self.strides, map(tuple, self.padding), self.base_dilation, strict=True)
        return [axis for axis, column in enumerate(columns) if column != (1, 1, (0, 0), 1)]

    def padded(self, x: Any, fill: Any) -> Any:
        config = [(*widths, step - 1) for widths, step in zip(self.padding, self.base_dilation, strict=True)]
        return lax.pad(x, jnp.asarray(fill, x.dtype), config)

    def unfolded(self, x: Any, axis: int) -> Any:
        """In place of an axis of the padded array: one for the windows, and then one for their elements."""
        size, stride, step = self.sizes[axis], self.strides[axis], self.dilation[axis]
        count = (x.shape[axis] - (size - 1) * step - 1) // stride + 1
        indices = jnp.arange(count)[:, None] * stride + jnp.arange(size)[None] * step
        return jnp.take(x, indices, axis, mode="clip")

    def elements(self, x: Any) -> Any:
        """The result's shape, with one more axis for the elements of each window of the padded array."""
        axes = self.moving_axes
        for axis in axes:
            x = jnp.moveaxis(self.unfolded(x, axis), axis + 1, -1)
        return x.reshape(*x.shape[: len(self.sizes)], math.prod(self.sizes))

    def chosen(self, x: Any, carried: Any, is_maximum: bool) -> Any:
        """Of each window, the element of `carried` at which `x` first has its extreme. Both are padded."""
        position = (jnp.argmax if is_maximum else jnp.argmin)(self.elements(x), -1, keepdims=True)
        return jnp.take_along_axis(self.elements(carried), position, -1, mode="clip")[..., 0]


def _identity(x: Expr, is_maximum: bool) -> Any:
    return extremes(numpy_dtype(dtype_of(x)))[not is_maximum]


def _separably(reduce: Callable[..., Any], identity: Any, x: Expr, equation: Equation) -> Expr:
    """One axis at a time. A narrow float is rounded only once."""
    windows = _Windows.of(equation)

    def reduction(array: Any) -> Any:
        is_narrow = is_float(dtype_of(x)) and array.dtype.itemsize < 4
        result = windows.padded(array.astype(np.float32) if is_narrow else array, identity)
        for axis in windows.moving_axes:
            result = reduce(windows.unfolded(result, axis), (axis + 1,))
        return result.astype(array.dtype)

    return equation.traced(reduction, [x])[0]


@converts("reduce_window_sum", ignores=_GEOMETRY)
def window_sum(x: Expr, *, equation: Equation) -> Expr:
    return _separably(lax.reduce_sum, 0, x, equation)


@converts("reduce_window_min", ignores=_GEOMETRY)
def window_min(x: Expr, *, equation: Equation) -> Expr:
    return _separably(lax.reduce_min, _identity(x, False), x, equation)


@converts("reduce_window_max", ignores=_GEOMETRY)
def window_max(x: Expr, *, equation: Equation) -> Expr:
    windows = _Windows.of(equation)
    space = windows.moving_axes
    others = [axis for axis in range(len(windows.sizes)) if axis not in space]
    sizes, strides = ([each[axis] for axis in space] for each in (windows.sizes, windows.strides))
    widths = [windows.padding[axis][side] for side in (0, 1) for axis in space]
    is_pool = (
        len(others) == 2
        and 1 <= len(space) <= 3
        and {*windows.base_dilation, *windows.dilation} == {1}
        and not any(map(jax.export.is_symbolic_dim, [*sizes, *widths]))
        # A pool gives a finite number for a window that lies wholly in the padding.
        and all(0 <= width < size for width, size in zip(widths, sizes * 2, strict=True))
    )
    if not is_pool:
        return _separably(lax.reduce_max, _identity(x, True), x, equation)
    pool: Callable[..., Expr] = getattr(R.nn, f"max_pool{len(space)}d")
    return pool(x, sizes, strides, widths, layout=layout_text("NC", [*others, *space]))


@converts("reduce_window", ignores=_GEOMETRY)
def reduce_window(*operands: Expr, jaxpr: Any, consts: Sequence[Any], equation: Equation) -> list[Expr]:
    windows, count = _Windows.of(equation), len(operands) // 2

    def reduction(*arrays: Any) -> Sequence[Any]:
        starts = arrays[count:]
        elements = [windows.elements(windows.padded(*pair)) for pair in zip(arrays, starts, strict=False)]
        return halving(mapped(jaxpr, consts), elements, starts, [len(windows.sizes)])

    return equation.traced(reduction, operands)


@converts("select_and_gather_add", ignores=_GEOMETRY)
def select_and_gather(tangents: Expr, x: Expr, *, select_prim: Any, equation: Equation) -> list[Expr]:
    windows, is_maximum = _Windows.of(equation), select_prim is lax.ge_p

    def selection(carried: Any, array: Any) -> Any:
        extended = windows.padded(array, _identity(x, is_maximum))
        return windows.chosen(extended, windows.padded(carried, 0), is_maximum)

    return equation.traced(selection, [tangents, x])


@converts("select_and_scatter_add", ignores=_GEOMETRY)
def select_and_scatter(source: Expr, x: Expr, *, select_prim: Any, equation: Equation) -> list[Expr]:
    """The axes along which no window moves, such as the batch, stay apart so that they can be sharded."""
    windows, is_maximum = _Windows.of(equation), select_prim is lax.ge_p
    space = windows.moving_axes
    last = range(-len(space), 0)

    def flattened(array: Any) -> Any:
        moved = jnp.moveaxis(array, space, last)
        return moved.reshape(
            *moved.shape[: moved.ndim - len(space)], math.prod(array.shape[at] for at in space)
        )

    def scattering(updates: Any, array: Any) -> Any:
        extended = windows.padded(array, _identity(x, is_maximum))
        sizes = [size if axis in space else 1 for axis, size in enumerate(extended.shape)]
        places = jnp.broadcast_to(jnp.arange(math.prod(sizes)).reshape(sizes), extended.shape)
        targets = flattened(windows.chosen(extended, places, is_maximum))
        add = jnp.vectorize(lambda row, at, y: row.at[at].add(y, mode="clip"), signature="(n),(k),(k)->(n)")
        total = add(flattened(jnp.zeros_like(extended)), targets, flattened(updates))
        total = jnp.moveaxis(total.reshape(*total.shape[:-1], *(sizes[axis] for axis in space)), last, space)
        return lax.pad(total, jnp.zeros((), total.dtype), [(-low, -high, 0) for low, high in windows.padding])

    return equation.traced(scattering, [source, x])
