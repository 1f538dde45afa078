"""The view of the values in one run."""

from collections.abc import Iterable, Sequence
from typing import Any

import traitlets

from workbench.errors import WorkbenchError
from workbench.progress import tracked
from workbench.redaction import redacted, redacted_error
from workbench.tracing import Values
from workbench.tracing.parts import Part
from workbench.tracing.run_values import Recorded
from workbench.tracing.statistics import Statistics
from workbench.tracing.tolerance import is_finite
from workbench_widgets import assets
from workbench_widgets.code import Highlighter
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, bold, counted, div, panel
from workbench_widgets.paging import PAGE_ROWS, page_of, pages_holding
from workbench_widgets.values.figures import figures
from workbench_widgets.values.table import COLUMNS, ValueRow, described, static_table
from workbench_widgets.view import Request, SelectsVariable, View, compact, rpc

_STATIC_ROWS = 40


class ValuesView(SelectsVariable, View):
    """Each variable's statistics, and heat maps of the one that is selected."""

    _esm = assets.script("values.js")
    _css = assets.styles("code.css", "values.css")
    _depends_on = ("selection", "field", "index")

    field = traitlets.Int(help="Which of the shown variable's `parts` is drawn.").tag(sync=True)
    index = traitlets.List(
        traitlets.Int(allow_none=True), help="The slice that is drawn, by its first indices. None is all."
    ).tag(sync=True)
    _detail = traitlets.Unicode().tag(sync=True)

    def __init__(self, values: Values, **traits: Any) -> None:
        self.values, self._recorded = values, list(values)
        self._positions = {_key(each): at for at, each in enumerate(self._recorded)}
        self._lines = {line.binding.var: line for line in reversed(values.listing.lines) if line.binding}
        # The first detail must be in the widget's opening message, or the page may render without it.
        self.selection = traits.pop("selection", None)
        self._show_variable()
        self.observe(self._show_variable, "selection")
        self.observe(self._show_field, "field")
        self.observe(self._draw, "index")
        for name in filter(traits.__contains__, ("field", "index")):
            self.set_trait(name, traits.pop(name))
        content = {
            "function": values.function,
            "summary": self._summary(),
            "count": len(values),
            "columns": COLUMNS,
            "jumps": {label: target.label for label, target in self._jumps().items()},
            "error": redacted_error(values.error) if values.error else "",
        }
        super().__init__(values, content, **traits)

    @property
    def shown(self) -> Recorded | None:
        """The selected variable, if it got a value. With no selection, the first odd one, or the last."""
        if self.selection is None:
            return (
                self.values.first_nan or self.values.first_non_finite or next(reversed(self._recorded), None)
            )
        return self._recorded[self._positions[self.selection]] if self.selection in self._positions else None

    @property
    def _parts(self) -> Sequence[Part]:
        return self.shown.parts if self.shown else ()

    @traitlets.validate("field")
    def _require_a_field(self, proposal: Any) -> int:
        if proposal.value and not 0 < proposal.value < len(self._parts):
            raise WorkbenchError(
                f"the value has {counted(len(self._parts), 'part')}, so none is at {proposal.value}"
            )
        return int(proposal.value)

    @traitlets.validate("index")
    def _require_a_slice(self, proposal: Any) -> list[int | None]:
        for part in self._parts[self.field : self.field + 1]:
            part.sliced(proposal.value)
        return list(proposal.value)

    def _initial_requests(self) -> Iterable[Request]:
        position = self._positions[_key(self.shown)] if self.shown else 0
        return [
            ("page", number) for number in {0, *pages_holding(max(position - PAGE_ROWS, 0), position + 1)}
        ]

    @rpc
    def _page(self, number: int) -> list[ValueRow]:
        return [
            ValueRow.of(each) for each in tracked("Taking statistics", page_of(self._recorded, number), _name)
        ]

    @rpc
    def _jump(self, label: str) -> None:
        """The variable may be selected already, at a field or a slice that has nothing odd."""
        if self.selection == (target := _key(self._jumps()[label])):
            self._show_variable()
        self.selection = target

    def _show_variable(self, _: object = None) -> None:
        odd = [at for at, part in enumerate(self._parts) if not all(map(is_finite, part.held))]
        with_nan = [at for at in odd if Statistics.of(*self._parts[at].tensors).nans]
        if (field := next(iter(with_nan or odd), 0)) == self.field:
            self._show_field()
        self.field = field

    def _show_field(self, _: object = None) -> None:
        self.index = []
        self._draw()

    def _draw(self, _: object = None) -> None:
        if (shown := self.shown) is None:
            self._detail = compact(None)
            return
        line = self._lines.get(shown.writer.var if shown.writer else shown.var)
        part = self._parts[self.field] if self._parts else None
        detail = {
            "variable": _key(shown),
            "position": self._positions[_key(shown)],
            "line": line and Highlighter(self.values.listing).line(line)._replace(depth=0),
            "remark": _remark(shown),
            "code": shown.location and redacted(shown.location).text,
            "fields": [
                f"{list(each.fields)} {described(each.held[0])}" for each in self._parts if each.fields
            ],
            "sizes": part.shape[:-2] if part else (),
            "figures": figures(part, self.index) if part else "",
        }
        self._detail = compact(detail)

    def _jumps(self) -> dict[str, Recorded]:
        odd, nan = self.values.first_non_finite, self.values.first_nan
        jumps = {"First ∞": None if odd is nan else odd, "First NaN": nan}
        return {label: target for label, target in jumps.items() if target}

    def _summary(self) -> str:
        finite = "" if self.values.first_non_finite else ", all finite"
        return f"{counted(len(self._recorded), 'variable')}{finite}"

    def _static_form(self) -> Html:
        values, shown = self.values, self.shown
        notes = [f"{label}: {target.label}" for label, target in self._jumps().items()]
        notes += [f"The run stopped: {redacted_error(values.error)}"] if values.error else []
        body = [div(note, style=f"padding:2px 10px;white-space:pre-wrap;{MONOSPACE}") for note in notes]
        stop = max(_STATIC_ROWS, self._positions[_key(shown)] + 1 if shown else 0)
        rows = self._recorded[stop - _STATIC_ROWS : stop]
        body.append(static_table(map(ValueRow.of, rows), values.function))
        if left_out := len(self._recorded) - len(rows):
            note = f"… and {counted(left_out, 'other')}. Run the cell to see them."
            body.append(div(note, style=f"padding:4px 10px;{MUTED}"))
        if shown and shown.parts:
            drawn = bold(shown.label), figures(shown.parts[self.field], self.index)
            body.append(div(*drawn, style=f"padding:6px 10px;border-top:{RULE}"))
        return panel(f"Values of {values.function}", self._summary(), *body)


def _key(recorded: Recorded) -> tuple[str, str]:
    return recorded.function, recorded.name


def _name(recorded: Recorded) -> str:
    return recorded.name


def _remark(recorded: Recorded) -> str:
    remarks = [f"writes {recorded.name}"] if recorded.writer else []
    remarks += [f"from {redacted(recorded.location)}"] if recorded.location else []
    return "; ".join(remarks + [f"one of its {recorded.runs:,} values"] * (recorded.runs > 1))
