"""Inspecting what passes did: diffs of modules, traces of pipelines, and the values of one run.

diffs, alignment, ancestry, inferred_links   `wb.diff`: matching bindings, by provenance and by structure.
details, rows, excerpts                      A diff in words, side by side, and in part for a large module.
pipelines, dumps/                            `wb.trace`: running passes, or reading what they left.
traces, steps, report, records               The module after each pass, as objects, as text and as saved.
checking, workloads/, verdicts/              Differential testing: what is run, and how it is judged.
runners, recording, tolerance                The interpreters of a trace, and when two values are the same.
findings, divergence, mismatches             What the comparison found.
run_values, parts, statistics                `wb.values`.
fuzzing/, shrinking/, isolation              `wb.check_pass`, `wb.shrink`, and their guard against crashes.
"""

from workbench.tracing.diffs import Diff, diff
from workbench.tracing.pipelines import trace
from workbench.tracing.run_values import Values, values
from workbench.tracing.traces import Trace

__all__ = ["Diff", "Trace", "Values", "diff", "trace", "values"]
