"""What comparing a trace's values found, with pictures of the two that differ."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from workbench.errors import Location
from workbench.redaction import redacted, redacted_error, without_folders
from workbench.runtime.values import describe, is_tensor
from workbench.tracing import Trace
from workbench.tracing.divergence import Divergence
from workbench.tracing.mismatches import Mismatch, mismatches
from workbench.tracing.statistics import Statistics
from workbench_widgets.heat_map import WIDTH, Scale, heat_map, legend
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, bold, counted, div, joined, muted, origin

_MOST_PARTS = 3
_MOST_ELEMENTS = 5
_LONGEST_REPR = 200


class TraceVerdict(NamedTuple):
    state: Literal["pending", "unchecked", "agrees", "diverges"]
    headline: str
    evidence: Html = Html()


def verdict(trace: Trace) -> TraceVerdict:
    """What the comparison of values found. This never starts a comparison."""
    if not trace.is_checked:
        raised = _excerpt(redacted_error(trace.error), trace.error.location) if trace.error else Html()
        return TraceVerdict("pending", "The values are not compared yet.", raised)
    if found := trace.first_divergence:
        where = f", at {found.binding}" if found.binding else ""
        where += f" in {found.function}" if found.function else ""
        what = "changes the values" if found.step else "raised"
        headline = f"{without_folders(found.pass_name)} {what}{where}."
        return TraceVerdict("diverges", headline, joined(*_evidence(found)))
    spots = joined(*(div(f"But {without_folders(spot)}.") for spot in trace.blind_spots))
    if trace.unchecked:
        missed = counted(len(trace.unchecked), "step")
        return TraceVerdict("unchecked", f"{missed} could not be compared. No other stage differs.", spots)
    first = "the first dump" if trace.starts_after else "the original"
    return TraceVerdict("agrees", f"Every stage gives the results of {first}.", spots)


def bug_report(script: str) -> Html:
    """One click selects all of it."""
    box = f"border:{RULE};padding:4px 8px;overflow:auto;max-height:30em"
    text = div(script, style=f"{box};white-space:pre-wrap;overflow-wrap:anywhere;user-select:all;{MONOSPACE}")
    return div(bold("The shrunk failure"), text, style="margin-top:6px")


def _evidence(found: Divergence) -> Iterator[Html]:
    yield div(without_folders(found.reason), style="white-space:pre-wrap")
    if found.location:
        yield _excerpt(redacted(found.location).excerpt(), found.location)
    parts = mismatches(found.expected, found.actual)
    yield from map(_figures, parts[:_MOST_PARTS])
    if len(parts) > _MOST_PARTS:
        yield div(f"… and {counted(len(parts) - _MOST_PARTS, 'more field')}", style=MUTED)


def _excerpt(text: str, location: Location | None) -> Html:
    """`text` names the location."""
    parts = [text]
    if location:
        before, _, after = text.rpartition(f"at {redacted(location)}")
        parts = [before, "at ", origin(redacted(location)), after]
    return div(*parts, style=f"white-space:pre-wrap;word-wrap:break-word;{MONOSPACE};{MUTED}")


def _figures(part: Mismatch) -> Html:
    scale = Scale.of(*filter(is_tensor, (part.expected, part.actual)), [])
    figures = [_figure("before", part.expected, scale), _figure("after", part.actual, scale)]
    if part.error is not None:
        figures += [_figure("error", part.error, Scale.of(part.error), "after - before"), _elements(part)]
    field = "".join(f"[{index}]" for index in part.fields)
    row = div(*figures, style="display:flex;flex-wrap:wrap;font-size:11px")
    return joined(bold(f"Field {field}") if field else "", row)


def _figure(title: str, value: Any, scale: Scale, subtitle: str = "") -> Html:
    if is_tensor(value):
        subtitle = subtitle or f"{value.dtype} {tuple(value.shape)}"
        body = [heat_map(value, scale, f"a heat map of {title}"), legend(scale), *_statistics(value)]
    else:
        text = repr(describe(value) if type(value) is tuple else value)
        body = [div(text[:_LONGEST_REPR], style=f"word-wrap:break-word;{MONOSPACE}")]
    heading = div(bold(title), " ", muted(subtitle))
    return div(heading, *body, style=f"width:{WIDTH + 6}px;margin:6px 10px 0 0")


def _statistics(array: Any) -> Iterator[Html]:
    found = Statistics.of(array)
    if found.mean is not None:
        yield div(f"min {found.minimum:.4g}, max {found.maximum:.4g}")
        yield div(f"mean {found.mean:.4g}, std {found.std:.4g}")
    if found.nans or found.infinities:
        yield div(f"{found.nans:,} NaN, {found.infinities:,} infinite")


def _elements(part: Mismatch) -> Html:
    indices = part.largest(_MOST_ELEMENTS)
    columns = {
        "largest errors": [str(list(index)) for index in indices],
        "before": [_number(part.expected[index]) for index in indices],
        "after": [_number(part.actual[index]) for index in indices],
    }
    drawn = (
        div(bold(title), *(div(c) for c in cells), style="margin-right:10px;text-align:right")
        for title, cells in columns.items()
    )
    return div(*drawn, style="display:flex;margin-top:6px")


def _number(element: Any) -> str:
    return str(element) if element.dtype.kind in "biu" else f"{float(element):.7g}"
