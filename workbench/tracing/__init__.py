"""Seeing what passes did."""

from workbench.tracing.diffs import Diff, diff

__all__ = ["Diff", "diff"]
