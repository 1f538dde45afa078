"""The figures of a mesh, and of a tensor on it."""

import itertools
import math
from collections.abc import Sequence

from workbench.ir import DeviceMesh
from workbench.sharding.layout import Index, Layout, Split, device_at, groups_along, positions
from workbench_widgets.devices import chip, chips, colour
from workbench_widgets.figures import column_heading, figure
from workbench_widgets.grids import GridAxis, grids
from workbench_widgets.layout_text import shard_size_text, slice_text, span_text
from workbench_widgets.markup import (
    MONOSPACE,
    MUTED,
    RULE,
    SHADE,
    Html,
    counted,
    div,
    joined,
    muted,
)

MAX_LISTED_DEVICES = 16
_OWNERS_SHOWN = 8
_OWNERS_A_ROW = 4
_TENSOR_WIDTH, _TENSOR_HEIGHT, _SMALLEST_TILE, _STRIPE = 200, 120, 30, 10  # pixels


def mesh_figure(mesh: DeviceMesh) -> Html:
    axes = [GridAxis(f"axis {axis}", extent) for axis, extent in enumerate(mesh.shape)]

    def seat(position: Index) -> Html:
        return div(chip(device_at(mesh, position), size=28), data_position=list(position))

    return _figure("Device ids", grids(axes, seat, longest=16), "wb-mesh-grid")


def groups_figure(mesh: DeviceMesh, axis: int) -> Html:
    """Who communicates with whom in a collective along one axis."""
    extent = mesh.shape[axis]
    count = len(mesh.device_ids) // extent

    def boxed(group: Sequence[int]) -> Html:
        style = f"margin:0 6px 4px 0;padding:2px 4px;border:{RULE};border-radius:7px;white-space:nowrap"
        return div(chips(group), class_="wb-group", style=style)

    shown = count if count * extent <= 2 * MAX_LISTED_DEVICES else min(count, 2)
    boxes = list(map(boxed, itertools.islice(groups_along(mesh, axis), shown)))
    if shown < count:
        boxes.append(div(f"… and {count - shown:,} more", style=MUTED))
    picture = div(*boxes, style="display:flex;flex-wrap:wrap;align-items:baseline")
    return _figure(f"Along axis {axis}: {counted(count, 'group')} of {extent:,}", picture, "wb-groups")


def tensor_figure(layout: Layout) -> Html:
    """The tensor tiled by owner. Every cut dimension is drawn, and the last of the rest to make two."""
    splits = layout.splits
    cut = [dim for dim, split in enumerate(splits) if split.blocks > 1]
    unsplit = [dim for dim in reversed(range(len(splits))) if dim not in cut]
    drawn = sorted(cut + unsplit[: max(2 - len(cut), 0)])

    def axis(dim: int) -> GridAxis:
        return GridAxis(f"dim {dim}", splits[dim].blocks, lambda block: span_text(splits[dim], block))

    def tile(index: Index) -> Html:
        blocks = dict(zip(drawn, index, strict=True))
        width, height = (
            _pixels(splits[drawn[position]], index[position], room)
            if len(drawn) >= -position
            else _SMALLEST_TILE
            for position, room in ((-1, _TENSOR_WIDTH), (-2, _TENSOR_HEIGHT))
        )
        return _tile(layout, tuple(blocks.get(dim, 0) for dim in range(len(splits))), width, height)

    return _figure(
        "Blocks and their owners", grids(list(map(axis, drawn)), tile, longest=8), "wb-tensor-grid"
    )


def _pixels(split: Split, block: int, room: int) -> int:
    size = split.span(block).size
    is_known = isinstance(size, int) and isinstance(split.size, int)
    share = int(size) / max(int(split.size), 1) if is_known else 1 / split.blocks
    return max(round(room * share), _SMALLEST_TILE)


def _tile(layout: Layout, block: Index, width: int, height: int) -> Html:
    owners = list(itertools.islice(layout.owners(block), _OWNERS_SHOWN))
    if layout.replicas > _OWNERS_SHOWN:
        del owners[_OWNERS_A_ROW - 1 :]
    labels = list(map(chip, owners))
    if others := layout.replicas - len(owners):
        labels.append(muted(f" +{others:,}"))
    if any(split.span(index).size == 0 for split, index in zip(layout.splits, block, strict=True)):
        labels.append(muted(" empty"))
        look = "border:1px dashed rgba(128,128,128,0.6)"
    elif layout.replicas == 1:
        look = f"border:1px solid {colour(owners[0], 0.7)};background-color:{colour(owners[0], 0.16)}"
    else:
        look = f"border:1px solid rgba(128,128,128,0.6);{SHADE};background-image:{_stripes(owners)}"
    rows = (
        div(*labels[start : start + _OWNERS_A_ROW], style="white-space:nowrap")
        for start in range(0, len(labels), _OWNERS_A_ROW)
    )
    style = (
        "display:flex;flex-direction:column;align-items:center;justify-content:center;box-sizing:border-box;"
        f"margin:1px;padding:3px;min-width:{width}px;min-height:{height}px;border-radius:2px;{look}"
    )
    return div(*rows, class_="wb-tile", style=style)


def _stripes(owners: Sequence[int]) -> str:
    """The owners' colours in turn. They slant, so that they cannot be taken for further cuts."""
    bands = (
        f"{colour(owner, 0.14)} {position * _STRIPE}px {(position + 1) * _STRIPE}px"
        for position, owner in enumerate(owners)
    )
    return f"repeating-linear-gradient(135deg,{','.join(bands)})"


def shard_table(layout: Layout) -> Html:
    """Each device's slice and bytes. Of a large mesh, the first few and the last, which holds least."""
    count = math.prod(layout.mesh.shape)
    listed = count if count <= MAX_LISTED_DEVICES else MAX_LISTED_DEVICES // 2 - 1
    rows = [_shard_row(layout, position) for position in itertools.islice(positions(layout.mesh), listed)]
    if listed < count:
        note = f"⋮ {counted(count - listed - 1, 'more device')}"
        rows.append(div(note, style=f"grid-column:1 / 5;padding:2px 8px;border-top:{RULE};{MUTED}"))
        rows.append(_shard_row(layout, tuple(extent - 1 for extent in layout.mesh.shape)))
    headings = map(column_heading, ("device", "slice", "shape", "bytes"))
    table = div(*headings, *rows, style="display:inline-grid;grid-template-columns:auto auto auto auto")
    return _figure("What each device holds", table, "wb-shards")


def _shard_row(layout: Layout, position: Index) -> Html:
    shard = layout.shard_at(position)
    style = f"padding:0 8px;line-height:22px;border-top:{RULE}"
    cells = chip(shard.device, size=16), slice_text(layout, shard), *shard_size_text(layout, shard)
    return joined(*(div(cell, class_="wb-cell", data_device=shard.device, style=style) for cell in cells))


def _figure(caption: str, picture: Html, name: str) -> Html:
    drawn = figure(caption, div(picture, style=MONOSPACE))
    return div(drawn, class_=name, style="max-width:100%;margin-right:14px;overflow-x:auto")
