"""One plan as a column of sections. Two columns have the same sections, so they line up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from workbench.errors import WorkbenchError
from workbench.planning import Plan
from workbench.planning.sizes import total
from workbench.planning.text import alike_collectives, ids_text, in_bytes, in_seconds
from workbench.planning.timeline import Interval
from workbench.symbolic import maximum, simplify
from workbench_widgets.figures import figure, note
from workbench_widgets.markup import Html, bold, counted, div, joined
from workbench_widgets.paging import page_of
from workbench_widgets.plan.charts import COMMUNICATION, COMPUTE, IDLE, LIMIT, bar, keyed
from workbench_widgets.plan.comparison import speed
from workbench_widgets.plan.groups import Participants, busiest_group, group_name, is_pipelined
from workbench_widgets.plan.links import Links, Variable
from workbench_widgets.plan.memory import memory_chart, peak_bars
from workbench_widgets.plan.tables import (
    Table,
    collective_table,
    count_text,
    gap_table,
    live_table,
    storage_table,
)
from workbench_widgets.plan.timeline import MAX_LANES, timeline_chart, waited_for
from workbench_widgets.view import rpc

MAX_CHARTS = 8
LIMIT_IN_SIGHT = 4
"""A limit that is more than this many times the peak would flatten the chart, and is only stated."""
_LIMIT_BESIDE_A_BAR = 20


@dataclass(frozen=True, slots=True)
class Scales:
    """What fills a bar of time, and a chart of memory."""

    seconds: float
    communication_seconds: float
    peak_bytes: int
    top_bytes: float
    bar_bytes: float

    @classmethod
    def common_to(cls, plans: Sequence[Plan]) -> Self:
        known = [plan for plan in plans if not plan.symbols]
        peak = max((plan.peak_bytes for plan in known), default=0)

        def top(reach: int) -> float:
            return max(1, peak, *(x.hardware.memory for x in known if x.hardware.memory <= reach * peak))

        return cls(
            max((plan.seconds for plan in known), default=0),
            max((lane.communication_seconds for plan in known for lane in plan.timeline.lanes), default=0),
            peak,
            top(LIMIT_IN_SIGHT),
            top(_LIMIT_BESIDE_A_BAR),
        )


class Column:
    def __init__(self, plan: Plan, links: Links, scales: Scales, *, fold_repeats: bool) -> None:
        self._plan, self._links, self._scales, self._unbound = plan, links, scales, plan.symbols
        groups = alike_collectives(plan) if fold_repeats else [[each] for each in plan.collectives]
        self._participants = Participants(plan.devices)
        if fold_repeats and not self._unbound:
            groups.sort(key=lambda group: -self._participants.most_seconds(group))
        longest = None if self._unbound else scales.communication_seconds
        self.tables: dict[str, Table] = {
            "collectives": collective_table(groups, links, self._participants, longest),
            "storages": storage_table(plan.storages, links, max(len(plan.steps), 1)),
            "unplanned": gap_table(plan.unplanned, links),
        }
        if not self._unbound:
            self._fullest = sorted(range(len(plan.devices)), key=lambda at: -plan.devices[at].peak_bytes)
            self.tables["live"] = live_table(plan.fullest.live_at_peak, links, scales.peak_bytes)

    def sections(self) -> list[Html]:
        rest = [self._storages(), self.listed("unplanned", "Not planned", "what types do not tell")]
        if self._unbound:
            example = ", ".join(f'"{name}": ...' for name in self._unbound)
            advice = f"Try sizes here, or plan with sizes={{{example}}}."
            waiting = figure("Time and memory", note(advice), remark=f"depend on {', '.join(self._unbound)}")
            return [waiting, Html(), Html(), self._collectives(), Html(), Html(), *rest]
        at_a_glance = self._time(), self._timeline(), self._peak()
        return [*at_a_glance, self._collectives(), self._memory(), self._live(), *rest]

    def locate(self, variable: Variable) -> dict[str, Any]:
        steps = [at for at, step in enumerate(self._plan.steps) if self._links.of(step) == variable]
        firsts = {
            group: at for at in reversed(steps) for group in self._participants.of(self._plan.steps[at])
        }
        rows = {name: table.index_of(variable) for name, table in self.tables.items()}
        return {"steps": firsts, "rows": {name: at for name, at in rows.items() if at is not None}}

    def listed(self, name: str, caption: str, remark: str, **options: int) -> Html:
        table = self.tables[name]
        return figure(caption, table.markup(name, **options), remark=remark) if table.items else Html()

    def timeline(self, window: Interval, page: int | None = None) -> Html:
        return timeline_chart(self._plan, self._links, window, page)

    def _collectives(self) -> Html:
        plan = self._plan
        sent = [total(each.bytes_sent for each in own) for own in self._participants.shares(plan.collectives)]
        count = count_text(total(each.repeats for each in plan.collectives))
        most = f"{'up to ' * (len(plan.devices) > 1)}{in_bytes(simplify(reduce(maximum, sent or [0])))}"
        remark = f"{count}, in which a device sends {most}"
        return self.listed("collectives", "Collectives", remark) or figure("Collectives", remark="none")

    def _time(self) -> Html:
        plan, seconds = self._plan, self._plan.seconds
        if not seconds:
            return figure("Predicted time", remark="none")
        parts = [
            ("compute", plan.timeline.busiest.compute_seconds, COMPUTE),
            ("exposed " * plan.hardware.overlap + "communication", plan.communication_seconds, COMMUNICATION),
            ("bubbles", plan.bubble_seconds, IDLE),
        ]
        drawn = bar([(part / self._scales.seconds, colour) for _, part, colour in parts], height=14)
        key = (
            keyed(colour, f"{name} {in_seconds(part)} ({part / seconds:.0%})")
            for name, part, colour in parts
            if part
        )
        where = f" on {plan.hardware.name}" if plan.hardware.name else ""
        remark = ", ".join([in_seconds(seconds) + where, *speed(plan)])
        return figure("Predicted time", drawn, div(*key), note(self._waiting()), remark=remark)

    def _waiting(self) -> str:
        plan, lane = self._plan, self._plan.timeline.busiest
        worth_saying = plan.seconds / 200
        waits = [f"{in_seconds(x)} for {name}" for name, x in waited_for(plan)[:3] if x > worth_saying]
        hidden = lane.communication_seconds - lane.exposed_seconds
        who = (
            f"The busiest group ({group_name(plan, busiest_group(plan))})"
            if len(plan.devices) > 1
            else "A device"
        )
        said = [f"waits {', '.join(waits)}"] * bool(waits)
        said += [f"hides {in_seconds(hidden)} of communication"] * (hidden > worth_saying)
        return f"{who} {'. It '.join(said)}." if said else ""

    def _timeline(self) -> Html:
        if not self._plan.seconds:
            return Html()
        count = len(self._plan.devices)
        remark = "computing above communication" * bool(self._plan.collectives)
        remark += f", for some of the {count:,} groups of devices" * (count > MAX_LANES)
        return figure("Timeline", self.timeline((0, self._scales.seconds)), remark=remark.removeprefix(", "))

    def _peak(self) -> Html:
        plan, limit = self._plan, self._plan.hardware.memory
        where = f" on {group_name(plan, self._fullest[0])}" * (len(plan.devices) > 1)
        verdict = "fits" if plan.fits else bold("DOES NOT FIT", style=f"color:{LIMIT}")
        excess = f", by {in_bytes(plan.peak_bytes - limit)}" * (not plan.fits)
        return figure(
            "Memory at the peak",
            peak_bars(plan, self._scales.bar_bytes),
            note(self._donation()),
            remark=joined(f"{in_bytes(plan.peak_bytes)}{where}, ", verdict, f" in {in_bytes(limit)}{excess}"),
        )

    def _donation(self) -> str:
        if donated := self._plan.donated:
            return f"Results may overwrite {counted(len(donated), 'donated parameter')}."
        is_step = self._plan.tokens_per_second is not None
        return "Nothing is donated, so the old weights and state are held beside the new." * is_step

    def _memory(self) -> Html:
        """The stages of a pipeline are alike, so the fullest stands for all."""
        charted = sorted(self._fullest[: 1 if is_pipelined(self._plan) else MAX_CHARTS])
        charts = list(map(self._chart, charted))
        if (left_out := len(self._fullest) - len(charted)) and len(charted) > 1:
            charts.append(note(f"… and {counted(left_out, 'more group')} of devices, which hold no more"))
        return joined(*charts)

    def _chart(self, at: int) -> Html:
        plan, group = self._plan, self._plan.devices[at]
        own = [index for index, step in enumerate(plan.steps) if at in self._participants.of(step)]
        has_loop = any(len(task.starts) > 1 for task in plan.timeline.lanes[at].tasks)
        return figure(
            f"Memory on {'each of devices' if len(group.ids) > 1 else 'device'} {ids_text(group.ids)}",
            div(
                memory_chart(group, own, self._links, self._scales.top_bytes, plan.hardware.memory),
                data_group=at,
            ),
            remark="step by step" + ", in the fullest microbatch" * has_loop,
        )

    def _live(self) -> Html:
        group, steps = self._plan.fullest, self._plan.steps
        at = f" at {self._links.of(steps[group.peak_step])[1]}, step {group.peak_step:,}" if steps else ""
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
    def _timeline(self, plan: int, start: float, end: float, page: int | None = None) -> Html:
        if not 0 <= start < end:
            raise WorkbenchError(f"a timeline cannot be drawn from {start} s to {end} s")
        return self._columns[plan].timeline((start, end), page)

    @rpc
    def _locate(self, function: str, name: str) -> list[dict[str, Any]]:
        """For each plan, the variable's first step on each group of devices, and first row in each table."""
        variable: Variable = function, name
        return [column.locate(variable) for column in self._columns]
