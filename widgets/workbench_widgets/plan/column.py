"""One plan as a column of sections. Two columns have the same sections, so they line up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from workbench.planning import Plan
from workbench.planning.memory import DeviceGroup
from workbench.planning.sizes import total
from workbench.planning.text import alike_collectives, ids_text, in_bytes, in_seconds
from workbench_widgets.figures import figure, note
from workbench_widgets.markup import Html, counted, div, joined
from workbench_widgets.paging import page_of
from workbench_widgets.plan.charts import COMMUNICATION, COMPUTE, IDLE, bar, keyed, memory_chart
from workbench_widgets.plan.links import Links, Variable
from workbench_widgets.plan.tables import Table, collective_table, gap_table, live_table, storage_table
from workbench_widgets.view import rpc

MAX_CHARTS = 8
LIMIT_IN_SIGHT = 4
"""A limit that is more than this many times the peak would flatten the chart, and is only stated."""


@dataclass(frozen=True, slots=True)
class Scales:
    """What fills a bar of time, and a chart of memory."""

    seconds: float
    communication_seconds: float
    peak_bytes: int
    top_bytes: float

    @classmethod
    def common_to(cls, plans: Sequence[Plan]) -> Self:
        known = [plan for plan in plans if not plan.symbols]
        peak = max((plan.peak_bytes for plan in known), default=0)
        limits = (plan.hardware.memory for plan in known if plan.hardware.memory <= LIMIT_IN_SIGHT * peak)
        return cls(
            max((plan.seconds for plan in known), default=0),
            max((sum(each.seconds for each in plan.collectives) for plan in known), default=0),
            peak,
            max(1, peak, *limits),
        )


class Column:
    def __init__(self, plan: Plan, links: Links, scales: Scales, *, fold_repeats: bool) -> None:
        self._plan, self._links, self._scales, self._unbound = plan, links, scales, plan.symbols
        groups = alike_collectives(plan) if fold_repeats else [[each] for each in plan.collectives]
        longest = None if self._unbound else scales.communication_seconds
        self.tables: dict[str, Table] = {
            "collectives": collective_table(groups, links, longest),
            "storages": storage_table(plan.storages, links, max(len(plan.steps), 1)),
            "unplanned": gap_table(plan.unplanned, links),
        }
        if not self._unbound:
            self._fullest = sorted(plan.devices, key=lambda group: -group.peak_bytes)
            self.tables["live"] = live_table(self._fullest[0].live_at_peak, links, scales.peak_bytes)

    def sections(self) -> list[Html]:
        plan = self._plan
        sent = f"{len(plan.collectives):,}, in which a device sends {in_bytes(plan.bytes_sent)}"
        collectives = self.listed("collectives", "Collectives", sent) or figure("Collectives", remark="none")
        rest = [self._storages(), self.listed("unplanned", "Not planned", "what types do not tell")]
        if self._unbound:
            example = ", ".join(f'"{name}": ...' for name in self._unbound)
            advice = f"Try sizes here, or plan with sizes={{{example}}}."
            waiting = figure("Time and memory", note(advice), remark=f"depend on {', '.join(self._unbound)}")
            return [waiting, collectives, Html(), Html(), *rest]
        return [self._time(), collectives, self._memory(), self._live(), *rest]

    def locate(self, variable: Variable) -> dict[str, Any]:
        steps = (at for at, step in enumerate(self._plan.steps) if self._links.of(step) == variable)
        rows = {name: table.index_of(variable) for name, table in self.tables.items()}
        return {"step": next(steps, None), "rows": {name: at for name, at in rows.items() if at is not None}}

    def listed(self, name: str, caption: str, remark: str, **options: int) -> Html:
        table = self.tables[name]
        return figure(caption, table.markup(name, **options), remark=remark) if table.items else Html()

    def _time(self) -> Html:
        seconds, sending = self._plan.seconds, self._plan.communication_seconds
        if not seconds:
            return figure("Predicted time", remark="none")
        parts = [
            ("compute", self._plan.timeline.busiest.compute_seconds, COMPUTE),
            ("communication", sending, COMMUNICATION),
            ("bubbles", self._plan.bubble_seconds, IDLE),
        ]
        drawn = bar([(part / self._scales.seconds, colour) for _, part, colour in parts], height=14)
        key = (
            keyed(colour, f"{name} {in_seconds(part)} ({part / seconds:.0%})")
            for name, part, colour in parts
            if part
        )
        return figure("Predicted time", drawn, div(*key), remark=in_seconds(seconds))

    def _memory(self) -> Html:
        charted = self._fullest[:MAX_CHARTS]
        charts = [
            self._chart(group) for group in self._plan.devices if any(group is each for each in charted)
        ]
        if left_out := len(self._fullest) - len(charted):
            charts.append(note(f"… and {counted(left_out, 'more group')} of devices, which hold no more"))
        return joined(*charts)

    def _chart(self, group: DeviceGroup) -> Html:
        limit, peak = self._plan.hardware.memory, group.peak_bytes
        verdict = "fits in" if peak <= limit else "DOES NOT FIT in"
        return figure(
            f"Memory on {'each of devices' if len(group.ids) > 1 else 'device'} {ids_text(group.ids)}",
            memory_chart(group, self._links, self._scales.top_bytes, limit),
            remark=f"peak {in_bytes(peak)}, {verdict} {in_bytes(limit)}",
        )

    def _live(self) -> Html:
        group, steps = self._fullest[0], self._plan.steps
        at = f" at {self._links.of(steps[group.peak_step])[1]}, step {group.peak_step}" if steps else ""
        where = f", on {ids_text(group.ids)}" * (len(self._fullest) > 1)
        count = counted(len(self.tables["live"].items), "tensor")
        return self.listed("live", "Live at the peak", f"{count}{at}{where}", height=12)

    def _storages(self) -> Html:
        storages, steps = self._plan.storages, counted(len(self._plan.steps), "step")
        size = in_bytes(total(each.bytes for each in storages))
        tensors = counted(sum(len(each.tensors) for each in storages), "tensor")
        remark = f"{len(storages):,}, of {size} in all, for {tensors} over {steps}"
        return self.listed("storages", "Storages", remark)


class ShowsColumns:
    """For a view that has columns. `plan_columns.js` is the other end."""

    _columns: Sequence[Column]

    @rpc
    def _page(self, plan: int, table: str, number: int) -> list[Html]:
        rows = self._columns[plan].tables[table]
        return list(map(rows.draw, page_of(rows.items, number)))

    @rpc
    def _locate(self, function: str, name: str) -> list[dict[str, Any]]:
        """For each plan, the variable's first step, and its first row in each table that has one."""
        variable: Variable = function, name
        return [column.locate(variable) for column in self._columns]
