"""A `jax.distributed` job on this machine, which the user's process watches from outside."""

from workbench.cluster.local import Cluster, local_cluster

__all__ = ["Cluster", "local_cluster"]
