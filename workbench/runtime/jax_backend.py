"""The `xp` of code that JAX traces."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from workbench.ir import DeviceMesh
from workbench.ops.collectives import axis_names
from workbench.ops.numerics import holds_floats
from workbench.ops.parameters import Array

_COMBINERS = {"update": "set", "add": "add", "mul": "multiply", "min": "min", "max": "max"}


class JaxBackend:
    lax: Any = jax.lax

    def __init__(self, mesh: DeviceMesh | None = None, *, is_partitioned: bool = False) -> None:
        self.mesh, self.is_partitioned = mesh, is_partitioned
        self.requirements: list[tuple[Array, str]] = []
        """Traced code cannot raise, so it returns these conditions and the driver checks them."""

    def index_along(self, mesh_axes: Sequence[int]) -> Array:
        return jax.lax.axis_index(axis_names(mesh_axes))

    def extreme_across(self, x: Array, op_type: str, names: Sequence[str]) -> Array:
        """The "min" or "max" over the devices along these mesh axes."""
        if holds_floats(x):
            return _float_extreme(x, op_type, names)
        counted = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
        return getattr(jax.lax, f"p{op_type}")(counted, names).astype(x.dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(jnp, name)

    def require(self, condition: Array, message: str) -> None:
        self.requirements.append((jnp.all(condition), message))

    def erf(self, x: Array) -> Array:
        return jax.scipy.special.erf(x)

    def exact_divide(self, x: Array, y: Array) -> Array:
        x, y = jnp.broadcast_arrays(x, y)
        return x / jax.lax.optimization_barrier(y)

    def scatter(self, data: Array, index: Sequence[Array], updates: Array, reduction: str) -> Array:
        return getattr(jnp.asarray(data).at[tuple(index)], _COMBINERS[reduction])(updates)


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _float_extreme(x: Array, op_type: str, names: Sequence[str]) -> Array:
    """XLA's collective can drop a NaN, so floats go as integers that sort alike, with NaN the winner."""
    integer = np.iinfo(f"int{x.dtype.itemsize * 8}")

    def ordered(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ integer.max, bits)

    keys = jnp.where(jnp.isnan(x), getattr(integer, op_type), ordered(x.view(integer.dtype)))
    return ordered(getattr(jax.lax, f"p{op_type}")(keys.astype(integer.dtype), names)).view(x.dtype)


@_float_extreme.defjvp
def _float_extreme_tangent(
    op_type: str, names: Sequence[str], primals: Any, tangents: Any
) -> tuple[Array, Array]:
    extreme = _float_extreme(*primals, op_type, names)
    wins = (primals[0] == extreme).astype(extreme.dtype)
    return extreme, jax.lax.psum(tangents[0] * (wins / jax.lax.psum(wins, names)), names)
