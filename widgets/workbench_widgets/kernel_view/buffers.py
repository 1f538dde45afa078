"""A kernel's buffers by scope, with the elements that an iteration reads and writes drawn on each."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from workbench.exploring.kernels import Elements, Footprint
from workbench.exploring.kernels.nest import KernelBuffer
from workbench.ops.parameters import Array
from workbench_widgets.figures import figure
from workbench_widgets.markup import MONOSPACE, MUTED, TIMES, Html, bold, div, joined, muted, span, svg_image

_SCOPES = {
    "global": "every thread of the device",
    "shared": "the threads of one block",
    "warp": "the threads of one warp",
    "wmma": "the threads of one warp",
    "local": "one thread",
}
"""Who sees a buffer, from the widest scope to the narrowest."""
_WIDTH, _HEIGHT, _LARGEST_CELL, _SMALLEST_CELL, _RULED_CELL = 160, 96, 16, 2, 6
_READ, _WRITTEN = "#2f6fde", "#ffb01f"
"""Blue and amber differ in lightness as well, and what is both read and written is striped."""
_FILLS = {1: _READ, 2: _WRITTEN, 3: "url(#both)"}
_STRIPES = (
    '<pattern id="both" width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)">'
    f'<path d="M0 0h5v5h-5z" fill="{_WRITTEN}"/><path d="M0 0h2v5h-2z" fill="{_READ}"/></pattern>'
)


def buffer_figures(
    buffers: Sequence[KernelBuffer], footprints: Mapping[str, Footprint], *, has_threads: bool
) -> Html:
    def family(buffer: KernelBuffer) -> str:
        return buffer.scope.partition(".")[0]

    order = {scope: at for at, scope in enumerate(_SCOPES)}
    ordered = sorted(buffers, key=lambda each: (order.get(family(each), len(order)), each.scope))
    figures = []
    for scope, group in groupby(ordered, lambda each: each.scope):
        members = list(group)
        cards = [_card(each, footprints[each.name]) for each in members if each.name in footprints]
        others = [_untouched(each) for each in members if each.name not in footprints]
        seen_by = _SCOPES.get(family(members[0])) if has_threads else None
        drawn = div(*cards, style="display:flex;flex-wrap:wrap")
        figures.append(figure(scope, drawn, *others, remark=f"seen by {seen_by}" if seen_by else ""))
    return joined(*figures)


def legend() -> Html:
    entries = zip(_FILLS, ("read", "written", "both"), strict=True)
    keys = (span(_swatch(kind), f" {label}", style="margin-right:10px") for kind, label in entries)
    return div(*keys, style="font-size:11px")


def _title(buffer: KernelBuffer) -> Html:
    shape = "of a size that varies" if buffer.shape is None else TIMES.join(map(str, buffer.shape))
    remark = ", scratch" * (buffer.scope == "global" and not buffer.is_parameter)
    return joined(bold(buffer.name, style=MONOSPACE), muted(f" {shape} {buffer.dtype}{remark}"))


def _untouched(buffer: KernelBuffer) -> Html:
    return div(_title(buffer), muted(": not followed" if buffer.shape is None else ": not touched"))


def _card(buffer: KernelBuffer, footprint: Footprint) -> Html:
    hedge = "" if footprint.is_exact else "at most "
    kinds = {"reads": footprint.reads, "writes": footprint.writes}
    lines = [f"{verb} {hedge}{elements}" for verb, elements in kinds.items() if elements]
    warning = bold("It also goes out of bounds.") if footprint.is_out_of_bounds else ""
    return div(
        div(_title(buffer)),
        _maps(footprint, f"{buffer.name}: {'; '.join(lines)}") if lines else "",
        *(div(line, style="font-size:11px") for line in lines),
        warning,
        data_buffer=buffer.name,
        style="margin:0 20px 8px 0;max-width:100%;overflow-wrap:anywhere",
    )


def _maps(footprint: Footprint, label: str) -> Html:
    """The last two long axes of the buffer, and a close-up of a pattern that is too fine to see there."""
    shape = footprint.reads.shape
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    whole = {axis: range(shape[axis]) for axis in long_axes[-2:]}
    touched = [each for each in (footprint.reads, footprint.writes) if each]
    box = {
        a: range(min(x.bounds[a].start for x in touched), max(x.bounds[a].stop for x in touched))
        for a in whole
    }
    maps = [_map(footprint, whole, label, f"axes {' and '.join(map(str, whole))}" * (len(long_axes) > 2))]
    sides = zip(reversed(whole), (_WIDTH, _HEIGHT), strict=False)
    is_small = any(len(whole[a]) > max(side // _RULED_CELL, 3 * len(box[a])) for a, side in sides)
    if is_small and any(len(each) < math.prod(map(len, each.bounds)) for each in touched):  # a box is plain
        caption = f"close-up of {', '.join(f'{each.start}:{each.stop}' for each in box.values())}"
        maps.append(_map(footprint, box, f"A close-up of {label}", caption))
    return div(*maps, style="display:flex;flex-wrap:wrap;align-items:flex-start")


def _map(footprint: Footprint, window: Mapping[int, range], label: str, caption: str) -> Html:
    """A cell that stands for several elements is marked if any of them is touched."""
    edges = {}
    for (axis, part), side in zip(reversed(list(window.items())), (_WIDTH, _HEIGHT), strict=False):
        count = min(len(part), side // _SMALLEST_CELL)
        edges[axis] = part.start + np.arange(count + 1) * len(part) // count

    def cells(elements: Elements) -> Array:
        return np.atleast_2d(elements.pooled(edges))

    image = svg_image(_svg(cells(footprint.reads) + 2 * cells(footprint.writes)), alt=label)
    return div(image, div(caption, style=f"font-size:11px;{MUTED}"), style="margin:2px 8px 0 0")


def _cell(count: int, side: int) -> int:
    return min(side // count, _LARGEST_CELL)


def _svg(kinds: Array, largest: int = _LARGEST_CELL) -> str:
    """`kinds` has a key of `_FILLS` for each cell, or 0."""
    rows, columns = kinds.shape
    down, across = min(_cell(rows, _HEIGHT), largest), min(_cell(columns, _WIDTH), largest)
    width, height = columns * across, rows * down
    parts = [f'<rect width="{width}" height="{height}" fill="#808080" opacity="0.2"/>']
    parts += (
        f'<path d="{_outline(kinds == kind, across, down)}" fill="{fill}"/>' for kind, fill in _FILLS.items()
    )
    lines = [f"M{x} 0v{height}" for x in range(across, width, across) if across >= _RULED_CELL]
    lines += [f"M0 {y}h{width}" for y in range(down, height, down) if down >= _RULED_CELL]
    parts.append(f'<path d="{"".join(lines)}" stroke="#808080" opacity="0.5" shape-rendering="crispEdges"/>')
    size = f'width="{width}" height="{height}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}><defs>{_STRIPES}</defs>{"".join(parts)}</svg>'


def _outline(cells: Array, across: int, down: int) -> str:
    """A rectangle for each run of cells, through all the rows that are alike."""
    rectangles, top = [], 0
    for row, alike in groupby(map(tuple, cells.tolist())):
        height = down * len(list(alike))
        for start, stop in across * np.flatnonzero(np.diff([0, *row, 0])).reshape(-1, 2):
            rectangles.append(f"M{start} {top}H{stop}v{height}H{start}z")
        top += height
    return "".join(rectangles)


def _swatch(kind: int) -> Html:
    return svg_image(_svg(np.array([[kind]]), largest=11), alt="", style="vertical-align:-1px")
