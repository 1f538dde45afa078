"""The view of a plan, or of two side by side."""

from collections.abc import Sequence
from typing import Any

import traitlets

from workbench.errors import WorkbenchError
from workbench.planning import Plan
from workbench.planning.sizes import total
from workbench.planning.steps import Step
from workbench.planning.text import in_bytes, in_seconds
from workbench_widgets import assets
from workbench_widgets.figures import FigureView
from workbench_widgets.markup import TIMES, Html, bold, counted, div
from workbench_widgets.plan.column import Column, Scales, ShowsColumns
from workbench_widgets.plan.comparison import compared
from workbench_widgets.plan.links import Links
from workbench_widgets.plan.tables import count_text
from workbench_widgets.view import SelectsVariable, require_type


class PlanView(SelectsVariable, ShowsColumns, FigureView[tuple[Plan, ...]]):
    """A plan's timeline, memory, collectives and storages. With `other`, both plans on common scales."""

    _esm = assets.script("plan.js")
    _css = assets.styles("code.css", "figures.css", "plan.css")
    _depends_on = ("sizes", "fold_repeats")

    fold_repeats = traitlets.Bool(True, help="Whether repeated collectives share a row.").tag(sync=True)

    def __init__(
        self, plan: Plan, other: Plan | None = None, *, labels: Sequence[str] = ("A", "B"), **traits: Any
    ) -> None:
        given = (plan,) if other is None else (plan, other)
        for each in given:
            require_type(each, Plan, "a PlanView shows what wb.plan returns")
        if other is not None and len(labels) != len(given):
            raise WorkbenchError(f"`labels` needs a name for each of the two plans, not {labels!r}")
        self._labels, self._links = labels, [Links(each.module) for each in given]
        unbound = [each.symbols for each in given]

        def resized(sizes: dict[str, int]) -> tuple[Plan, ...]:
            own = ({name: sizes[name] for name in names if name in sizes} for names in unbound)
            return tuple(
                each.with_sizes(more) if more else each for each, more in zip(given, own, strict=True)
            )

        title = f"Plan of {plan.function}" if other is None else "Two plans"
        symbols = sorted({name for names in unbound for name in names})
        super().__init__(plan if other is None else given, title, symbols, resized, {}, **traits)

    @property
    def plans(self) -> tuple[Plan, ...]:
        """The plans that are drawn, with `sizes` substituted."""
        return self._at(self.sizes)

    @property
    def selected(self) -> list[Step]:
        """The computations and collectives of the binding that `selection` names."""
        pairs = zip(self.plans, self._links, strict=True)
        return [step for plan, links in pairs for step in plan.steps if links.of(step) == self.selection]

    def _draw(self) -> tuple[str, Html]:
        plans, scales = self.plans, Scales.common_to(self.plans)
        self._columns = [
            Column(plan, links, scales, fold_repeats=self.fold_repeats)
            for plan, links in zip(plans, self._links, strict=True)
        ]
        if len(plans) == 1:
            sections = [div(section, data_plan=0) for section in self._columns[0].sections()]
            return _summary(plans[0]), div(*sections)
        style = "margin-top:8px;border-bottom:2px solid rgba(128,128,128,0.6)"
        cells = [div(bold(label), style=style) for label in self._labels]
        for pair in zip(*(column.sections() for column in self._columns), strict=True):
            cells += (div(part, data_plan=n, style="min-width:0") for n, part in enumerate(pair))
        grid = div(*cells, style="display:grid;grid-template-columns:1fr 1fr;column-gap:20px")
        (first, second), difference = self._labels, compared(plans[1], plans[0])
        return f"{first} → {second}: {difference}" if difference else f"{first} beside {second}", grid


def _summary(plan: Plan) -> str:
    count = total(each.repeats for each in plan.collectives)
    collectives = f"{count_text(count)} collective{'s' * (count != 1)}"
    collectives += f", {counted(len(plan.unplanned), 'binding')} not fully planned" * bool(plan.unplanned)
    if symbols := plan.symbols:
        return f"{collectives}; time and memory depend on {', '.join(symbols)}"
    devices = sum(len(group.ids) for group in plan.devices)
    where = f" on {devices:,} {TIMES} {plan.hardware.name}" if plan.hardware.name else ""
    memory = f"{in_bytes(plan.peak_bytes)} a device{' (does not fit)' * (not plan.fits)}"
    return f"{in_seconds(plan.seconds)} predicted{where}, {memory}, {collectives}"
