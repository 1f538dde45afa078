"""Inspecting what passes did: diffs of modules, traces of pipelines, and the values of one run.

diffs, alignment, ancestry, inferred_links   `wb.diff`: matching bindings, by provenance and by structure.
details, rows, excerpts                      A diff in words, side by side, and in part for a large module.
traces, steps, dumps, records                `wb.trace`: the module after each pass, and its saved form.
checking, references, inputs, tolerance      Differential testing of each stage against the original.
divergence, recording, mismatches            Locating the first binding whose value a pass changed.
run_values, parts, statistics                `wb.values`.
"""

from workbench.tracing.diffs import Diff, diff
from workbench.tracing.run_values import Values, values
from workbench.tracing.traces import Trace, trace

__all__ = ["Diff", "Trace", "Values", "diff", "trace", "values"]
