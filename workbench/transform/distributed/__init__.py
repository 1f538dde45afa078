"""Passes that shard a module, and lower it to what each device runs."""

from workbench.transform.distributed.lower_dist_ir import LowerDistIR
from workbench.transform.distributed.propagate_sharding import PropagateSharding

__all__ = ["LowerDistIR", "PropagateSharding"]
