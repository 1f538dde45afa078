"""The rows of a diff in a static form."""

from workbench_widgets.code import CodeLine
from workbench_widgets.diff.folds import RowFold
from workbench_widgets.diff.pairs import Pair
from workbench_widgets.diff.preview import Preview
from workbench_widgets.diff.rows import PairedRows
from workbench_widgets.markup import MONOSPACE, MUTED, SHADE, Html, div, joined
from workbench_widgets.static_code import MAX_LINES, excerpt_note, overflow_note, static_line

_TINTS = {"-": "229,72,77", "+": "46,160,67"}


def static_rows(comparison: PairedRows, *, annotated: bool, unified: bool) -> Html:
    shown = comparison.shown_rows()
    rows = (
        div(each.label, style=f"text-align:center;{SHADE};{MUTED}")
        if isinstance(each, RowFold)
        else _row(comparison.pair(each), annotated, unified)
        for each in shown[:MAX_LINES]
    )
    note = excerpt_note(comparison.note) if isinstance(comparison, Preview) else overflow_note(len(shown))
    return joined(div(*rows, style=f"line-height:1.5;{MONOSPACE}"), note)


def _row(pair: Pair, annotated: bool, unified: bool) -> Html:
    differs, annotated = pair.kind != "same", annotated or pair.is_retyped
    sides = [(pair.before, "-" * differs), (pair.after, "+" * differs)]
    if not unified:
        return div(*(_side(*side, annotated, "50%") for side in sides), style="display:flex")
    present = [(line, sign) for line, sign in sides if line]
    return joined(*(_side(*side, annotated, "100%") for side in (present if differs else present[-1:])))


def _side(line: CodeLine | None, sign: str, annotated: bool, width: str) -> Html:
    if line is None:
        return div(style=f"width:{width};{SHADE}")
    tint = _TINTS.get(sign)
    change_style = f"font-weight:bold;background-color:rgba({tint},0.3)"
    code = static_line(line, annotated=annotated, indent=2, change_style=change_style)
    return div(
        div(sign, style="width:5%;text-align:center"),
        div(code, style="width:94%"),
        style=f"display:flex;width:{width}" + (f";background-color:rgba({tint},0.1)" if tint else ""),
    )
