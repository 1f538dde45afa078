"""The first changes between two large modules, which are shown until the full comparison is ready."""

from typing import Any

from workbench.script.printer.excerpts import is_large
from workbench.tracing import Diff
from workbench.tracing.excerpts import Excerpt, first_changes, first_changes_by_pass
from workbench.tracing.rows import unified
from workbench.tracing.steps import Step
from workbench_widgets.diff.folds import RowFold
from workbench_widgets.diff.rows import PairedRows
from workbench_widgets.paging import page_of
from workbench_widgets.view import opening_text


class Preview(PairedRows):
    def __init__(self, excerpt: Excerpt, summary: str = "") -> None:
        super().__init__(excerpt.listings, excerpt.rows)
        self.summary = summary
        self.note = f"These are the first changes in {excerpt.function}." if excerpt.rows else ""

    @classmethod
    def of(cls, change: Diff | Step) -> "Preview | None":
        """None if the modules are small enough to be compared at once."""
        if not (is_large(change.before) or is_large(change.after)):
            return None
        if isinstance(change, Step):
            return cls(first_changes_by_pass(change.before, change.after))
        return cls(first_changes(change), change.summary())

    def first_page(self) -> dict[str, Any]:
        """Its rows are as those of `Comparison.page`, and a fold is only its label."""
        rows: list[object] = [
            each.label if isinstance(each, RowFold) else (self.pair(each), [[], []], [])
            for each in page_of(self.shown_rows(), 0)
        ]
        return {"summary": self.summary, "note": self.note, "rows": rows}

    def __repr__(self) -> str:
        return opening_text("\n".join(filter(None, [self.summary, *unified(self._rows)])))
