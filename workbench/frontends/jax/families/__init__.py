"""The converters, a file for each family of primitives. Importing the package declares them all."""

from workbench.frontends.jax.families import (  # noqa: F401
    arithmetic,
    bits,
    calls,
    control_flow,
    convolution,
    indexing,
    layout,
    per_device,
    products,
    randomness,
    reductions,
    sorting,
    transcendental,
    windows,
)
