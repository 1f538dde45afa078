"""Operators as index expressions, which is what `LegalizeOps` makes of them. Importing a family registers it.

A loop nest means exactly what its operator does. Where it could not, as when two sizes may differ and only
the operator would complain, its rule declines and the operator stays.
"""

from workbench.ops.loop_nests import (
    activations,
    attention,
    convolution,
    creation,
    elementwise,
    indexing,
    layout,
    linear_algebra,
    norms,
    pooling,
    reductions,
)

__all__ = [
    "activations",
    "attention",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "layout",
    "linear_algebra",
    "norms",
    "pooling",
    "reductions",
]
