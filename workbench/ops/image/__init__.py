"""The operators of `R.image`."""

from workbench.ops.image import resize, sampling

__all__ = ["resize", "sampling"]
