"""A `jax.distributed` job on this machine, which the user's process supervises from outside.

local, programs        What users hold: the cluster, and the functions and tensors on it.
job, processes         The supervisor: requests to all workers, timeouts, and the worker processes.
worker, loopback       A worker's request loop, and how it joins the job. `messages` is the protocol.
"""

from workbench.cluster.local import Cluster, local_cluster

__all__ = ["Cluster", "local_cluster"]
