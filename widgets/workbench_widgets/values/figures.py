"""One value as heat maps on one scale: the global tensor, and each device's shard."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.runtime.values import is_tensor
from workbench.tracing.parts import Part, first_non_finite_index
from workbench.tracing.statistics import Statistics
from workbench_widgets.devices import chip
from workbench_widgets.heat_map import Scale, heat_map, legend
from workbench_widgets.markup import MONOSPACE, MUTED, Html, bold, counted, div, joined
from workbench_widgets.values.table import COLUMNS, described, non_finite, numbers

_GLOBAL_SIZE = 512, 168
_SHARD_SIZE = 192, 96
_MOST_ELEMENTS_WRITTEN = 12


def figures(part: Part, index: Sequence[int | None]) -> Html:
    """Every slice has the colours of the whole tensor, so that they can be compared."""
    shown = part.sliced(index)
    overall = Statistics.of(*part.tensors)
    scale = _scale(overall, Statistics.of(*shown.tensors) if index else overall)
    drawn = [] if shown.value is None else [_global_figure(shown.value, scale, index)]
    blocks = (_shard_figure(shown, device, scale, index) for device in sorted(part.per_device))
    return joined(
        *drawn,
        div(*blocks, style="display:flex;flex-wrap:wrap"),
        div(legend(scale), style="margin-top:6px") if overall.size else "",
    )


def _scale(overall: Statistics, shown: Statistics) -> Scale:
    low, high = overall.minimum or 0.0, overall.maximum or 0.0
    bound = max(-low, high)
    return Scale(-bound if low < 0 else 0.0, bound, bool(shown.nans or shown.infinities))


def _global_figure(value: Any, scale: Scale, index: Sequence[int | None]) -> Html:
    if not is_tensor(value):
        return div(described(value), style=MONOSPACE)
    found = Statistics.of(value)
    facts = [f"{label} {number}" for label, number in zip(COLUMNS, numbers(found), strict=False)]
    facts += [f"{counted(found.zeros, 'zero')} in {counted(found.size, 'element')}"]
    return div(
        heat_map(value, scale, "a heat map of the whole value", *_GLOBAL_SIZE),
        *_elements(value),
        div(", ".join(facts), style=MUTED),
        *_warning(value, found, [at or 0 for at in index]),
        style="margin-top:6px",
    )


def _shard_figure(shown: Part, device: int, scale: Scale, index: Sequence[int | None]) -> Html:
    spans, block = shown.spans.get(device, ()), shown.per_device.get(device)
    caption = f"[{', '.join(f'{span.start}:{span.stop}' for span in spans)}]" if spans else ""
    if device not in shown.per_device:
        body = [div("has none of this slice", style=MUTED)]
    elif not is_tensor(block):
        body = [div(described(block), style=MONOSPACE)]
    else:
        found = Statistics.of(block)
        body = [
            heat_map(block, scale, f"a heat map of device {device}", *_SHARD_SIZE),
            div(" to ".join(numbers(found)[:2]), style=MUTED),
            *_warning(block, found, [span.start for span in spans] or [at or 0 for at in index]),
        ]
    style = f"width:{_SHARD_SIZE[0] + 6}px;margin:6px 10px 0 0;font-size:11px"
    return div(div(chip(device), " ", caption), *body, class_="wb-values-device", style=style)


def _elements(array: Any) -> Iterator[Html]:
    if 0 < array.size <= _MOST_ELEMENTS_WRITTEN:
        yield div(", ".join(map(str, np.ravel(array))), style=MONOSPACE)


def _warning(array: Any, found: Statistics, corner: Sequence[int]) -> Iterator[Html]:
    """`corner` is where the array starts in the tensor that it was cut from."""
    if non_finite(found) and (first := first_non_finite_index(array)) is not None:
        at = [own + start for own, start in zip(first, [*corner, *[0] * len(first)], strict=False)]
        yield div(bold(non_finite(found)), f"; the first {'NaN' if found.nans else '∞'} is at {at}")
