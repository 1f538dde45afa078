"""Seeing what passes did."""

from workbench.tracing.diffs import Diff, diff
from workbench.tracing.run_values import Values, values
from workbench.tracing.traces import Trace, trace

__all__ = ["Diff", "Trace", "Values", "diff", "trace", "values"]
