"""The static form of a script. A closed fold is a `<details>`, which opens without any script."""

from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, bold, div, muted, panel, tag
from workbench_widgets.module_view.snapshot import Notice, ScriptRow, ScriptSnapshot
from workbench_widgets.static_code import MAX_LINES, excerpt_note, overflow_note, static_line

_NOTICE_STYLE = "padding:6px 10px;border-left:4px solid #e08a00;background-color:rgba(255,160,0,0.14)"


def static_form(title: str, snapshot: ScriptSnapshot, *, annotated: bool) -> Html:
    outline, rows = snapshot.outline, []
    spare = MAX_LINES
    for row in snapshot.rows(frozenset(), 0, MAX_LINES):
        fold = outline.folds.get(row.number)
        if fold is None or not row.hidden:
            rows.append(_row(row, snapshot, annotated))
            continue
        inside = range(row.number + (fold.closed_header is None), fold.stop)
        if len(inside) > spare:
            rows.append(_row(row, snapshot, annotated))
            continue
        spare -= len(inside)
        opened = {
            each.key for each in map(outline.folds.get, (row.number, *inside)) if each and each.starts_closed
        }
        body = (
            _row(snapshot.row(number, opened, above=number - 1), snapshot, annotated) for number in inside
        )
        summary = tag("summary", _row(row, snapshot, annotated), style="display:block;cursor:pointer")
        rows.append(tag("details", summary, *body))
    code = div(*rows, style=f"padding:6px 10px;line-height:1.5;{MONOSPACE}")
    notices = map(_notice, snapshot.notices)
    length = len(outline.visible(frozenset()))
    note = excerpt_note("This is how it begins.") if snapshot.is_excerpt else overflow_note(length)
    return panel(title, snapshot.summary, *notices, code, note)


def _notice(notice: Notice) -> Html:
    problem = div(notice.problem, style=f"white-space:pre-wrap;{MONOSPACE}")
    return div(bold(notice.heading), notice.sequel, problem, style=_NOTICE_STYLE)


def _row(row: ScriptRow, snapshot: ScriptSnapshot, annotated: bool) -> Html:
    remarks = [f"▸ {row.hidden}"] * bool(row.hidden) + [f"# {badge}: {text}" for badge, text in row.notes]
    remark = muted(f"  {' '.join(remarks)}") if remarks else ""
    line = static_line(row.code, annotated=annotated, remark=remark)
    if not snapshot.cells:
        return line
    rule = f";border-top:{RULE}" * row.starts_run
    style = f"width:7em;word-wrap:break-word;{MUTED}"
    owner = div(row.owner * row.starts_run, style=style)
    return div(owner, div(line, style="width:88%"), style=f"display:flex{rule}")
