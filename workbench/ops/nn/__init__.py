"""The operators of `R.nn`."""

from workbench.ops.nn import activations, attention, convolution, losses, norms, padding, pooling, reshaping

__all__ = ["activations", "attention", "convolution", "losses", "norms", "padding", "pooling", "reshaping"]
