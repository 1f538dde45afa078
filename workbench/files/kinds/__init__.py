"""The kinds of entry that a saved file holds, each with its fields in order.

This table is the file format, so it is spelled out and not derived from the classes. When a class changes,
its kind keeps its name and its fields here, and gets a function that builds the new class from them.
"""

from workbench.files.kinds import kernels, relax, traces
from workbench.files.kinds.kind import Kind

__all__ = ["KINDS", "Kind"]

KINDS = (*relax.KINDS, *kernels.KINDS, *traces.KINDS)
