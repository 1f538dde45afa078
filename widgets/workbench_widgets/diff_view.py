"""Two versions of a module, side by side."""

from typing import Any

import traitlets

from workbench.errors import WorkbenchError
from workbench.tracing import Diff
from workbench_widgets import assets
from workbench_widgets.code import CodeLine
from workbench_widgets.comparison import Pair, compare
from workbench_widgets.markup import MONOSPACE, MUTED, SHADE, Html, counted, panel, tag
from workbench_widgets.static_code import MAX_LINES, overflow_note, static_line
from workbench_widgets.view import View

_TINTS = {"-": "229,72,77", "+": "46,160,67"}


class DiffView(View):
    """The rows of `diff`, with changed tokens marked and unchanged runs folded."""

    _esm = assets.script("diff.js")
    _css = assets.styles("code.css", "diff.css")

    show_struct_info = traitlets.Bool(
        False, help="Whether every binding shows its annotation. One that changed always does."
    ).tag(sync=True)

    def __init__(self, diff: Diff, **traits: Any) -> None:
        if not isinstance(diff, Diff):
            raise WorkbenchError(f"a DiffView shows the result of wb.diff(a, b), not {type(diff).__name__}")
        self._summary = diff.summary()
        self._runs = compare(diff)
        super().__init__(diff, {"summary": self._summary, "runs": self._runs}, **traits)

    def _static_form(self) -> Html:
        entries: list[Pair | int] = []
        for run in self._runs:
            entries += [len(run.pairs)] if run.is_folded else run.pairs
        rows = (_fold(entry) if isinstance(entry, int) else self._row(entry) for entry in entries[:MAX_LINES])
        code = tag("div", *rows, style=f"line-height:1.5;{MONOSPACE}")
        return panel("Diff", self._summary, code, overflow_note(len(entries)))

    def _row(self, pair: Pair) -> Html:
        sides = self._side(pair, pair.before, "-"), self._side(pair, pair.after, "+")
        return tag("div", *sides, style="display:flex")

    def _side(self, pair: Pair, line: CodeLine | None, sign: str) -> Html:
        if line is None:
            return tag("div", style=f"width:50%;{SHADE}")
        differs, tint = pair.kind != "same", _TINTS[sign]
        code = static_line(
            line,
            annotated=self.show_struct_info or pair.is_retyped,
            indent=2,
            change_style=f"font-weight:bold;background-color:rgba({tint},0.3)",
        )
        return tag(
            "div",
            tag("div", sign * differs, style="width:5%;text-align:center"),
            tag("div", code, style="width:94%"),
            style="display:flex;width:50%" + f";background-color:rgba({tint},0.1)" * differs,
        )


def _fold(rows: int) -> Html:
    return tag("div", counted(rows, "unchanged line"), style=f"text-align:center;{SHADE};{MUTED}")
