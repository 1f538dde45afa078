"""A plan's layouts in the terms of JAX and of PyTorch, as data and as code. Neither library is imported."""

from workbench.planning.exports.for_jax import JaxShardings, jax_shardings
from workbench.planning.exports.for_torch import TorchPlacements, torch_placements

__all__ = ["JaxShardings", "TorchPlacements", "jax_shardings", "torch_placements"]
