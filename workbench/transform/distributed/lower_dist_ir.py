"""Lowering DTensors to the program of one device."""

from workbench.sharding import lower
from workbench.transform.passes import Pass


def LowerDistIR() -> Pass:
    """Move the work on DTensors into functions of one device's blocks, with every collective explicit.

    The module's own functions still take and return whole tensors. Annotations are propagated first.
    """
    return Pass("LowerDistIR", lambda module, context: lower(module).module)
