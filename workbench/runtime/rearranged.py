"""The part of JAX's `xp` that remembers transposes and repeats, so that a product need not read their copies.

With few rows, as in decoding, a product takes less time than a copy of its weight or its cache. XLA's CPU
compiler makes that copy at every call.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench.ops.parameters import Array


class Rearranger:
    def __init__(self) -> None:
        self._transposes: dict[int, tuple[Array, Array, Sequence[int]]] = {}
        """By `id`, each transposed value, which is kept so that the `id` stays its own, and its origin."""
        self._repeats: dict[int, tuple[Array, Array, int]] = {}
        """The same for each value that repeats the slices of its origin, with the axis."""

    def transpose(self, x: Array, axes: Sequence[int] | None = None) -> Array:
        result = jnp.transpose(x, axes)
        if isinstance(x, jax.core.Tracer):
            stored, order = self.untransposed(x)
            order = order[::-1] if axes is None else [order[axis] for axis in axes]
            self._transposes[id(result)] = result, stored, order
        return result

    def untransposed(self, x: Array) -> tuple[Array, Sequence[int]]:
        return self._transposes.get(id(x), (x, x, range(x.ndim)))[1:]

    def repeat(self, x: Array, repeats: int, axis: int | None = None) -> Array:
        result = jnp.repeat(x, repeats, axis)
        return result if axis is None else self._repeating(result, x, axis % x.ndim)

    def broadcast_to(self, x: Array, shape: Sequence[int]) -> Array:
        result = jnp.broadcast_to(x, shape)
        if np.ndim(x) != result.ndim:
            return result
        stretched = [axis for axis, size in enumerate(np.shape(x)) if size != result.shape[axis]]
        return self._repeating(result, x, *stretched) if len(stretched) == 1 else result

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        """To merge a broadcast axis into the one before it is another way to repeat."""
        result = x.reshape(shape)
        _, source, axis = self._repeats.get(id(x), (x, x, 0))
        if axis and source.shape[axis] == 1:
            merged = x.shape[axis - 1] * x.shape[axis]
            if result.shape == (*x.shape[: axis - 1], merged, *x.shape[axis + 1 :]):
                return self._repeating(result, jnp.squeeze(source, axis), axis - 1)
        return result

    def _repeating(self, result: Array, source: Array, axis: int) -> Array:
        if isinstance(source, jax.core.Tracer) and result.size > source.size:
            self._repeats[id(result)] = result, source, axis
        return result

    def unrepeated(self, x: Array, axis: int) -> Array:
        stored, order = self.untransposed(x)
        _, source, along = self._repeats.get(id(stored), (x, x, None))
        return self.transpose(source, order) if along == order[axis] else x

    def matmul_as_stored(self, x: Array, y: Array) -> tuple[Callable[..., Array], Sequence[Array]]:
        """A product that takes the options of `jnp.matmul`, and the operands of which it gives `x @ y`."""
        has_same_batch = y.ndim > 2 and x.shape[:-2] == y.shape[:-2]
        if has_same_batch and (fewer := self.unrepeated(y, -3)) is not y:
            rows, shape = x.shape[-3] // fewer.shape[-3] * x.shape[-2], (*x.shape[:-1], y.shape[-1])
            product, operands = self.matmul_as_stored(x.reshape(*fewer.shape[:-2], rows, x.shape[-1]), fewer)
            return lambda *args, **options: product(*args, **options).reshape(shape), operands
        stored, axes = self.untransposed(y)
        is_transposed = y.ndim > 1 and axes[-2] == y.ndim - 1
        if is_transposed and has_same_batch:
            *batch, _, last = range(y.ndim)
            product = partial(jax.lax.dot_general, dimension_numbers=(([last], [last]), (batch, batch)))
            return product, (x, jnp.transpose(stored, (*axes[:-2], axes[-1], axes[-2])))
        if is_transposed and y.ndim == 2 and x.size == x.shape[-1] > 0:
            return _row_times_transpose, (x, stored)
        return jnp.matmul, (x, y)


def _row_times_transpose(row: Array, matrix: Array, **options: Any) -> Array:
    """With the matrix first. In any other order, XLA copies it for some sizes, or takes a slower loop."""
    return jnp.matmul(matrix, row.reshape(-1), **options).reshape(*row.shape[:-1], len(matrix))
