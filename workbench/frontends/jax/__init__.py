"""Importing JAX functions."""

from collections.abc import Callable
from typing import Any

from workbench.collector import bulk_work
from workbench.ir import IRModule


@bulk_work()
def from_jax(function: Callable[..., Any], *args: Any) -> IRModule:
    """Trace a JAX function and import it as a module. Its shardings become meshes and annotations.

    The arguments are arrays, `jax.ShapeDtypeStruct`s or trees of them. `main` takes their leaves in order,
    named by their paths, and returns the leaves of the result: one bare, or several as a tuple.
    """
    from workbench.frontends.jax.function import module_of

    return module_of(function, args)
