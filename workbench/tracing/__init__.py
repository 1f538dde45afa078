"""Seeing what passes did."""

from workbench.tracing.diffs import Diff, diff
from workbench.tracing.traces import Trace, trace

__all__ = ["Diff", "Trace", "diff", "trace"]
