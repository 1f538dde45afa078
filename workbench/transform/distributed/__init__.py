"""The passes over `workbench.sharding`, in the order in which they are applied.

`AnnotateSharding` adds annotations, `PropagateSharding` makes every tensor a DTensor, and `LowerDistIR` gives
the SPMD program. TVM's `LegalizeRedistribute` and `LowerGlobalViewToLocalView` may come before that last one.
`ChangePlacement` goes back from DTensors to annotations, with one of them changed.
"""

from workbench.transform.distributed.annotate_sharding import AnnotateSharding
from workbench.transform.distributed.change_placement import ChangePlacement
from workbench.transform.distributed.legalize_redistribute import LegalizeRedistribute
from workbench.transform.distributed.local_view import LowerGlobalViewToLocalView
from workbench.transform.distributed.lower_dist_ir import LowerDistIR
from workbench.transform.distributed.pipeline import Pipeline
from workbench.transform.distributed.propagate_sharding import PropagateSharding

__all__ = [
    "AnnotateSharding",
    "ChangePlacement",
    "LegalizeRedistribute",
    "LowerDistIR",
    "LowerGlobalViewToLocalView",
    "Pipeline",
    "PropagateSharding",
]
