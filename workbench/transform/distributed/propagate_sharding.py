"""Sharding propagation as a pass."""

from workbench.sharding import propagate
from workbench.transform.passes import Pass


def PropagateSharding() -> Pass:
    """Make every tensor a DTensor, following `R.dist.annotate_sharding` forward and backward.

    Where two annotations conflict, the result has an `R.dist.redistribute`. A sum over a split dimension
    is typed as replicated, and its all-reduce stays implicit. A function that is called with several
    shardings is copied for each. `wb.why_sharded` says which annotation caused a placement.
    """
    return Pass("PropagateSharding", lambda module, context: propagate(module))
