"""A plan's lists. Their markup holds the first page, and `plan.js` asks for the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.planning.layouts import TensorLayout
from workbench.planning.memory import PARAMETERS, Lifetime
from workbench.planning.sizes import total
from workbench.planning.steps import Collective, Gap
from workbench.planning.text import in_bytes, in_seconds
from workbench.redaction import redacted
from workbench.sharding.layout import Layout
from workbench.symbolic import Dim, Symbol
from workbench_widgets.figures import note
from workbench_widgets.layout_text import bytes_text, route_text, shape_text
from workbench_widgets.markup import (
    MONOSPACE,
    MUTED,
    RULE,
    TIMES,
    Html,
    bold,
    div,
    muted,
    origin,
    prose,
    span,
)
from workbench_widgets.paging import page_of
from workbench_widgets.plan.charts import COMMUNICATION, KIND_COLOURS, bar, lifetime_lanes
from workbench_widgets.plan.groups import Participants
from workbench_widgets.plan.links import Links, Variable
from workbench_widgets.view import compact

_RIGHT = f"text-align:right;{MONOSPACE}"


@dataclass(frozen=True, slots=True)
class Table:
    items: Sequence[Any]
    draw: Callable[[Any], Html]
    variables: Callable[[Any], list[Variable]]
    """The variables that an item stands for."""

    def markup(self, name: str, *, height: int = 24) -> Html:
        rows = list(map(self.draw, page_of(self.items, 0)))
        if left_out := len(self.items) - len(rows):
            rows.append(note(f"… and {left_out:,} more"))
        style = f"max-height:{height}em;overflow-y:auto"
        return div(*rows, data_table=name, data_count=len(self.items), style=style)

    def index_of(self, variable: Variable) -> int | None:
        return next((at for at, item in enumerate(self.items) if variable in self.variables(item)), None)


def collective_table(
    groups: Sequence[Sequence[Collective]], links: Links, participants: Participants, longest: float | None
) -> Table:
    """A row for each group. `longest` is the time that fills a bar, if times are known."""

    def variables(group: Sequence[Collective]) -> list[Variable]:
        return list(dict.fromkeys(map(links.of, group)))

    def draw(group: Sequence[Collective]) -> Html:
        first, linked = replace(group[0], repeats=1), variables(group)
        count, shares = total(each.repeats for each in group), participants.shares(group)
        seconds = 0 if longest is None else participants.most_seconds(group)
        share = bar([(seconds / longest, COMMUNICATION)], height=4) if longest else ""
        what = (
            bold(f"{count_text(count)} {TIMES} " * (count != 1), first.kind),
            " at ",
            _code(_span_of(linked)),
        )
        sends = f", sends {in_bytes(first.bytes_sent)}{' each' * (count != 1)}"
        location = first.location and redacted(first.location)
        written_at = (" · ", origin(location)) if location and location.line else ()
        scope = "in all" if all(len(each) == len(group) for each in shares) else "a device"
        remark = div(scope, style=MUTED) if count != 1 and longest is not None else ""
        return _row(
            linked,
            "1fr 64px",
            div(*what, " ", muted(route_text(first) + sends)),
            div(
                "?" if longest is None else in_seconds(seconds),
                remark,
                share,
                style=f"grid-row:span 2;{_RIGHT}",
            ),
            div(prose(first.cause), *written_at, style=f"font-size:12px;{MUTED}"),
            title=f"{location}: {location.text.strip()}" if location else None,
        )

    return Table(groups, draw, variables)


def count_text(count: Dim) -> str:
    if isinstance(count, int):
        return f"{count:,}"
    return str(count) if isinstance(count, Symbol) else f"({count})"


def layout_table(layouts: Sequence[TensorLayout], links: Links) -> Table:
    def variables(layout: TensorLayout) -> list[Variable]:
        return [links.named(layout.function, name) for name in layout.names]

    def draw(layout: TensorLayout) -> Html:
        linked, blocks = variables(layout), Layout(layout.struct_info)
        shape = shape_text(blocks, [split.size for split in blocks.splits])
        where = f" in {layout.function}" * (layout.function != layouts[0].function)
        count = f"{len(linked)} {TIMES} " * (len(linked) > 1 and layout.role == "parameter")
        return _row(
            linked,
            "1fr auto 108px",
            div(_code(_span_of(linked)), " ", span(shape + where, style=f"display:inline-block;{MUTED}")),
            div(bold(str(blocks.placement)), style=MONOSPACE),
            div(muted(count), bytes_text(layout.bytes), style=_RIGHT),
            div(prose(layout.reason), style=f"grid-column:1 / 4;font-size:12px;{MUTED}"),
        )

    return Table(layouts, draw, variables)


def live_table(tensors: Sequence[Lifetime], links: Links, largest: int) -> Table:
    def draw(tensor: Lifetime) -> Html:
        share = tensor.bytes / largest if isinstance(tensor.bytes, int) and largest else 0
        return _row(
            [links.of(tensor)],
            "1fr 72px 64px",
            div(
                _code(tensor.name),
                " ",
                muted(tensor.role + f" ({tensor.kind})" * (tensor.kind != PARAMETERS)),
            ),
            div(in_bytes(tensor.bytes), style=_RIGHT),
            div(bar([(share, KIND_COLOURS[tensor.kind])], height=6)),
        )

    return Table(tensors, draw, lambda tensor: [links.of(tensor)])


def storage_table(storages: Sequence[Lifetime], links: Links, steps: int) -> Table:
    def draw(storage: Lifetime) -> Html:
        return _row(
            [links.of(storage)],
            "76px 72px 1fr",
            div(_code(storage.name)),
            div(in_bytes(storage.bytes), style=_RIGHT),
            lifetime_lanes(storage, links, steps),
        )

    return Table(storages, draw, lambda storage: list(map(links.of, (storage, *storage.tensors))))


def gap_table(gaps: Sequence[Gap], links: Links) -> Table:
    def draw(gap: Gap) -> Html:
        return _row(
            [links.of(gap)],
            "1fr",
            div(_code(links.of(gap)[1]), muted(f" in {gap.function}"), ": ", prose(gap.reason)),
        )

    return Table(gaps, draw, lambda gap: [links.of(gap)])


def _row(variables: Sequence[Variable], tracks: str, *cells: Html, title: str | None = None) -> Html:
    style = (
        f"display:grid;grid-template-columns:{tracks};column-gap:8px;align-items:center;"
        f"padding:2px 6px;border-top:{RULE};overflow-wrap:anywhere"
    )
    return div(*cells, class_="wb-entry", data_variables=compact(variables), title=title, style=style)


def _span_of(variables: Sequence[Variable]) -> str:
    """Each stage's copy of a function has the same names."""
    names = list(dict.fromkeys(name for _, name in variables))
    return names[0] + f" … {names[-1]}" * (len(names) > 1)


def _code(text: str) -> Html:
    return span(text, style=MONOSPACE)
