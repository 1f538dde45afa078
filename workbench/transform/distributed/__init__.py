"""Passes that shard a module, and lower it to what each device runs."""

from workbench.transform.distributed.annotate_sharding import AnnotateSharding
from workbench.transform.distributed.legalize_redistribute import LegalizeRedistribute
from workbench.transform.distributed.local_view import LowerGlobalViewToLocalView
from workbench.transform.distributed.lower_dist_ir import LowerDistIR
from workbench.transform.distributed.propagate_sharding import PropagateSharding

__all__ = [
    "AnnotateSharding",
    "LegalizeRedistribute",
    "LowerDistIR",
    "LowerGlobalViewToLocalView",
    "PropagateSharding",
]
