"""The sections of the inspector, each as markup for one variable."""

from collections.abc import Iterable, Sequence

from workbench.errors import WorkbenchError
from workbench.exploring.inspection import Inspection, Name, Sharding, Trial
from workbench.ir import StructInfo
from workbench.planning import Plan
from workbench.planning.sizes import bytes_of, total
from workbench.planning.steps import Collective, Step
from workbench.planning.text import in_bytes, in_seconds
from workbench.planning.trials import at_sizes
from workbench.redaction import redacted_error, without_folders
from workbench.symbolic import Dim
from workbench_widgets.figures import column_heading, note
from workbench_widgets.markup import MONOSPACE, RULE, SHADE, Html, bold, counted, div, joined, muted, prose
from workbench_widgets.plan.comparison import compared
from workbench_widgets.static_code import static_line
from workbench_widgets.struct_info.tree import tree
from workbench_widgets.trace.lineage import Form
from workbench_widgets.values.figures import figures

_MOST_STEPS = 12
_MOST_FIELDS = 4
_CODE = f"{MONOSPACE};white-space:pre-wrap;overflow-wrap:anywhere"


def problem(error: Exception) -> Html:
    text = redacted_error(error) if isinstance(error, WorkbenchError) else without_folders(repr(error))
    style = "padding:4px 8px;border-left:4px solid #e08a00;background-color:rgba(255,160,0,0.14)"
    return div(text, class_="wb-part-problem", style=f"{style};white-space:pre-wrap;overflow-wrap:anywhere")


def struct_info(stated: StructInfo, spelled: str, inspection: Inspection) -> Html:
    return joined(div(spelled, style=_CODE), tree(stated, at_sizes(stated, inspection.sizes)))


def reasons(sharding: Sharding) -> Html:
    if (explanation := sharding.explanation) is None:
        return note("The module has no record of why. Only the result of PropagateSharding itself keeps one.")
    first, *causes = repr(explanation).splitlines()
    return joined(div(prose(first), ", because:"), *(div("• ", prose(each.strip())) for each in causes))


def trial(tried: Trial, code: str) -> Html:
    now, then = _totals(tried.now), _totals(tried.then)
    rows = [(label, now[label], then[label]) for label in now if label in then]
    verdict = compared(tried.then, tried.now)
    style = f"margin-top:6px;padding:4px 8px;border-radius:4px;user-select:all;{_CODE};{SHADE}"
    return div(
        div(bold("The whole plan"), f" would take {verdict}." if verdict else ""),
        _table(("", "now", "then"), rows),
        note(f"Give {', '.join(tried.now.symbols)} a size to see time and memory.")
        if tried.now.symbols
        else "",
        div(code, class_="wb-pasted", style=style),
        style="margin-top:6px",
    )


def _totals(plan: Plan) -> dict[str, str]:
    collectives = total(each.repeats for each in plan.collectives)
    sent = {"bytes sent": in_bytes(plan.bytes_sent), "collectives": _number(collectives)}
    if plan.symbols:
        return sent
    memory = in_bytes(plan.peak_bytes) + ", too much" * (not plan.fits)
    return {"time": in_seconds(plan.seconds), "peak memory": memory, **sent}


def cost(inspection: Inspection, name: Name, stated: StructInfo) -> Html:
    plan, steps = inspection.plan(name[0]), inspection.steps(name)
    is_timed = not plan.symbols
    rows = [_step_row(step, is_timed) for step in steps[:_MOST_STEPS]]
    causes = dict.fromkeys(step.cause for step in steps[:_MOST_STEPS] if isinstance(step, Collective))
    if not steps:
        headline = div("The plan has no step for it.")
    elif is_timed:
        seconds = sum(step.seconds for step in steps)
        headline = div(bold(in_seconds(seconds)), _share(seconds, inspection.step_seconds(name[0])))
    else:
        headline = div(f"Its time depends on {', '.join(plan.symbols)}. Give a size above.")
    sharding = inspection.sharding(name)
    nbytes = bytes_of(at_sizes(sharding.struct_info if sharding else stated, inspection.sizes))
    totals = ", ".join(f"{label} {text}" for label, text in _totals(plan).items())
    return joined(
        headline,
        _table(("step", "work", "time"), rows) if rows else "",
        note(f"… and {counted(len(steps) - len(rows), 'more step')}") if len(steps) > len(rows) else "",
        *(div(prose(cause)) for cause in causes),
        div(f"It takes {in_bytes(nbytes)} on a device.") if nbytes is not None else "",
        note(f"All of {plan.function}: {totals}."),
    )


def _share(seconds: float, whole: float) -> str:
    if not seconds:
        return ""
    return f", {seconds / whole:.1%} of all steps" if seconds >= whole / 1000 else ", under 0.1% of all steps"


def _step_row(step: Step, is_timed: bool) -> tuple[str, str, str]:
    time = in_seconds(step.seconds) if is_timed else "?"
    if isinstance(step, Collective):
        return step.kind, f"sends {in_bytes(step.bytes_sent)}", time
    return step.name, f"{_number(total([step.repeats * step.operations]))} ops", time


def _number(count: Dim) -> str:
    return f"{count:,}" if isinstance(count, int) else str(count)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    style = f"padding:1px 8px;border-top:{RULE};overflow-wrap:anywhere"
    cells = [*map(column_heading, headings), *(div(text, style=style) for row in rows for text in row)]
    tracks = " ".join(["auto"] * len(headings))
    return div(*cells, style=f"display:grid;grid-template-columns:{tracks};margin:2px 0;{MONOSPACE}")


def value(inspection: Inspection, name: Name) -> Html:
    values = inspection.values(name[0])
    try:
        parts = values[name].parts
    except WorkbenchError:
        return problem(values.error) if values.error else note("This run kept no value for it.")
    return joined(
        note("On made-up inputs.") if inspection.inputs is None else "",
        *(
            joined(muted(str(list(part.fields))) if part.fields else "", figures(part, []))
            for part in parts[:_MOST_FIELDS]
        ),
        note(f"… and {counted(len(parts) - _MOST_FIELDS, 'more field')}")
        if len(parts) > _MOST_FIELDS
        else "",
    )


def history(stage_names: Sequence[str], forms: Sequence[Form]) -> Html:
    """An entry for each module in which the binding reads differently. A click on one goes to that module."""
    changes = [at for at, form in enumerate(forms) if form.is_new]
    entries = (
        div(
            bold(stage_names[at]),
            "" if forms[at].lines else muted(" nothing"),
            muted(f" {forms[at].more:,} more, then:") if forms[at].more else "",
            div(*(static_line(line, annotated=False) for line in forms[at].lines), style=MONOSPACE),
            data_stage=at,
            role="button",
        )
        for at in changes
    )
    return joined(*entries)
