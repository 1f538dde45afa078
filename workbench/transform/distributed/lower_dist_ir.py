"""SPMD lowering as a pass."""

from workbench.sharding import lower
from workbench.transform.passes import Pass


def LowerDistIR() -> Pass:
    """Partition the work on DTensors into per-device functions of local shards, with explicit collectives.

    The module's own functions still take and return global tensors. Annotations are propagated first.
    """
    return Pass("LowerDistIR", lambda module, context: lower(module).module)
