"""The `xp` of code that JAX traces."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from workbench.ir import DeviceMesh
from workbench.ops.collectives import axis_names
from workbench.ops.parameters import Array

_COMBINERS = {"update": "set", "add": "add", "mul": "multiply", "min": "min", "max": "max"}


class JaxBackend:
    lax: Any = jax.lax

    def __init__(self, mesh: DeviceMesh | None = None) -> None:
        self.mesh = mesh
        self.requirements: list[tuple[Array, str]] = []
        """Traced code cannot raise, so it returns these conditions and the driver checks them."""

    def index_along(self, mesh_axes: Sequence[int]) -> Array:
        return jax.lax.axis_index(axis_names(mesh_axes))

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
