"""A plan as text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from workbench.planning.memory import Device, DeviceGroup
from workbench.planning.sizes import total
from workbench.planning.steps import Collective
from workbench.symbolic import Dim

if TYPE_CHECKING:
    from workbench.planning.plans import Plan

_MAX_ROWS = 30
_MAX_GROUPS = 8
_NUMBER_IN_A_NAME = re.compile(r"_\d+|(?<=[A-Za-z])\.?\d+")


def plan_text(plan: "Plan") -> str:
    is_numeric = not plan.symbols
    if is_numeric:
        verdict = f"{'fits' if plan.fits else 'does not fit'} in {in_bytes(plan.hardware.memory)}"
        summary = (
            f"{in_seconds(plan.seconds)} predicted, {in_bytes(plan.peak_bytes)} a device at most ({verdict})"
        )
    else:
        summary = f"time and peak memory depend on {', '.join(plan.symbols)}"
    parts = [
        [f"Plan of `{plan.function}`: {summary}", *(_breakdown(plan) if is_numeric else ())],
        _collectives(plan, is_numeric),
        _devices(plan, is_numeric),
    ]
    if plan.storages:
        rows = [
            (x.name, in_bytes(x.bytes), f"{x.first}-{x.last}", _some([each.name for each in x.tensors]))
            for x in plan.storages
        ]
        parts.append(table(rows, "storage", "size", "steps", "holds"))
    if plan.unplanned:
        parts.append(table([(gap.binding, gap.reason) for gap in plan.unplanned], "not planned", ""))
    return "\n\n".join("\n".join(lines) for lines in parts)


def _breakdown(plan: "Plan") -> Iterator[str]:
    """What there is to say beyond the tables: for a training step, a pipeline or a real device."""
    is_step, lane = (tokens := plan.tokens_per_second) is not None, plan.timeline.busiest
    if plan.seconds and (is_step or plan.hardware.overlap or lane.idle_seconds):
        times = {
            "computing": lane.compute_seconds,
            "communicating": lane.exposed_seconds,
            "in bubbles": lane.idle_seconds,
        }
        shares = (f"{seconds / plan.seconds:.0%} {what}" for what, seconds in times.items() if seconds)
        hidden = lane.communication_seconds - lane.exposed_seconds
        behind = f"; computing hides {in_seconds(hidden)} of communication" * (hidden > plan.seconds / 200)
        yield f"Time:   {', '.join(shares)}{behind}"
    if is_step:
        held = (f"{in_bytes(nbytes)} {kind}" for kind, nbytes in plan.bytes_by_kind.items() if nbytes)
        yield f"Memory: {', '.join(held)}"
    if is_step or (plan.hardware.name and plan.utilisation):
        rate = f", {tokens:,.0f} tokens a second" if is_step else ""
        yield f"Speed:  {plan.utilisation:.1%} utilisation (MFU){rate}"


def alike_collectives(plan: "Plan") -> list[list[Collective]]:
    """The collectives, grouped if they differ only in the numbers within names, as a model's layers do."""
    alike: dict[tuple[object, ...], list[Collective]] = defaultdict(list)
    for each in plan.collectives:
        alike[each.kind, each.mesh_axes, str(each.bytes), _wording(each)].append(each)
    return list(alike.values())


def _wording(collective: Collective) -> str:
    """The sends of a pipeline differ in their stages too."""
    if collective.target_mesh:
        return re.sub(r"\d+", "", without_numbers(collective.cause))
    return without_numbers(f"{collective.binding} {collective.cause}")


def without_numbers(names: str) -> str:
    """The text without its layer numbers, so that `up0` and `up1` compare equal."""
    return _NUMBER_IN_A_NAME.sub("", names)


def _collectives(plan: "Plan", is_numeric: bool) -> list[str]:
    if not plan.collectives:
        return ["No collectives."]
    groups = alike_collectives(plan)
    if is_numeric and len(groups) > _MAX_ROWS:  # the table is cut short, so the costliest come first
        groups.sort(key=lambda group: -sum(each.seconds for each in group))
    rows = [
        (
            str(total(each.repeats for each in group)),
            (first := replace(group[0], repeats=1)).kind,
            first.binding + f" .. {group[-1].binding}" * (group[-1].binding != first.binding),
            ", ".join(map(str, first.mesh_axes)) or "-",
            in_bytes(first.bytes),
            in_bytes(first.bytes_sent),
            in_seconds(first.seconds) if is_numeric else "?",
            first.cause,
        )
        for group in groups
    ]
    return table(rows, "count", "collective", "binding", "axes", "operand", "sent", "time", "cause")


def _devices(plan: "Plan", is_numeric: bool) -> list[str]:
    """Of a long pipeline's stages, only those at its ends and the fullest."""
    groups = plan.devices
    shown = [
        group
        for at, group in enumerate(groups)
        if len(groups) <= _MAX_GROUPS
        or at in (0, 1, len(groups) - 2, len(groups) - 1)
        or (is_numeric and group is plan.fullest)
    ]
    rows = [_device_row(plan, group, is_numeric) for group in shown]
    lines = table(rows, "devices", "operations", *["peak", "at", "largest there"] * is_numeric)
    return lines + [f"and {len(groups) - len(shown)} more groups"] * (len(shown) < len(groups))


def _device_row(plan: "Plan", group: DeviceGroup, is_numeric: bool) -> Sequence[str]:
    operations = f"{group.operations:,}" if isinstance(group.operations, int) else str(group.operations)
    row = [ids_text(group.ids), operations]
    if is_numeric:
        largest = [f"{x.name} ({in_bytes(x.bytes)})" for x in group.live_at_peak]
        at = plan.steps[group.peak_step].binding if plan.steps else "-"
        row += [in_bytes(group.peak_bytes), at, _some(largest)]
    return row


def ids_text(ids: Sequence[Device]) -> str:
    return _some(list(_ranges(ids)))


def _ranges(ids: Sequence[Device]) -> Iterator[str]:
    start = 0
    for at, device in enumerate(ids):
        if not isinstance(device, int) or list(ids[at + 1 : at + 2]) != [device + 1]:
            yield str(device) if at == start else f"{ids[start]}-{device}"
            start = at + 1


def _some(items: Sequence[str], shown: int = 3) -> str:
    return ", ".join(items[:shown]) + f" and {len(items) - shown} more" * (len(items) > shown)


def table(rows: Sequence[Sequence[str]], *header: str) -> list[str]:
    shown = [header, *rows[:_MAX_ROWS]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return lines + [f"and {len(rows) - _MAX_ROWS} more"] * (len(rows) > _MAX_ROWS)


def in_bytes(nbytes: "Dim | float") -> str:
    if not isinstance(nbytes, int | float):
        return f"{nbytes} B"
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    power = sum(nbytes >= 1024**each for each in range(1, len(units)))
    return f"{nbytes / 1024**power:.4g} {units[power]}"


def in_seconds(seconds: float) -> str:
    units = ("s", "ms", "us", "ns")
    power = sum(seconds < 1000**-each for each in range(len(units) - 1))
    return f"{seconds * 1000**power:.3g} {units[power]}"
