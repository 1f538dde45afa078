"""An array of any rank as labelled grids: the last two axes are rows and columns, the rest pick a pane."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.sharding.layout import Index
from workbench_widgets.markup import MUTED, Html, counted, div

MAX_CELLS = 128
_MAX_PANES = 8
_LABEL = f"padding:1px 5px;font-size:11px;white-space:nowrap;text-align:center;{MUTED}"
_CENTRED = "display:flex;align-items:center;justify-content:center"


@dataclass(frozen=True, slots=True)
class GridAxis:
    title: str
    extent: int
    tick: Callable[[int], str] = str


def grids(axes: Sequence[GridAxis], cell: Callable[[Index], Html], *, longest: int) -> Html:
    """Draws `cell` at each index. Long axes lose their middles, until at most about `MAX_CELLS` are left."""
    while longest > 2 and math.prod(min(axis.extent, longest) for axis in axes) > MAX_CELLS:
        longest //= 2
    shown = [_ends(axis.extent, longest) for axis in axes]
    outer_axes = axes[:-2]
    outer_indices = itertools.product(*([i for i in indices if i is not None] for indices in shown[:-2]))
    panes = []
    for outer in itertools.islice(outer_indices, _MAX_PANES):
        caption = ", ".join(f"{a.title} = {a.tick(i)}" for a, i in zip(outer_axes, outer, strict=True))
        heading = div(caption, style=f"{_LABEL};text-align:left;font-weight:bold") if outer else ""
        pane = _pane(axes[-2:], shown[-2:], outer, cell)
        panes.append(div(heading, pane, style="margin:0 12px 6px 0"))
    if hidden := math.prod(axis.extent for axis in outer_axes) - len(panes):
        panes.append(div(f"… and {counted(hidden, 'more pane')}", style=f"{_CENTRED};{_LABEL}"))
    return div(*panes, style="display:flex;flex-wrap:wrap")


def _ends(extent: int, longest: int) -> list[int | None]:
    """The indices to draw, with None for a gap."""
    return list(range(extent)) if extent <= longest else [*range(min(longest, 4) - 1), None, extent - 1]


def _pane(
    axes: Sequence[GridAxis],
    shown: Sequence[Sequence[int | None]],
    outer: Index,
    cell: Callable[[Index], Html],
) -> Html:
    if not axes:
        return cell(outer)
    across, columns = axes[-1], shown[-1]
    down = axes[0] if len(axes) == 2 else None
    corner = [div(style="grid-column:1 / 3;grid-row:1 / 3")] if down else []
    items = [
        *corner,
        _label(f"{across.title} →", f"grid-column:span {len(columns)}"),
        *(_label("" if column is None else across.tick(column)) for column in columns),
    ]

    def cells(*row: int) -> list[Html]:
        return [_label("⋯") if column is None else cell((*outer, *row, column)) for column in columns]

    if down is None:
        items += cells()
    else:
        items.append(_label(f"{down.title} ↓", f"grid-row:span {len(shown[0])}"))
        for row in shown[0]:
            items += (
                [_label(""), *(_label("⋱" if column is None else "⋮") for column in columns)]
                if row is None
                else [_label(down.tick(row), "justify-content:flex-end"), *cells(row)]
            )
    tracks = " ".join(["auto"] * (len(columns) + 2 * len(corner)))
    return div(*items, style=f"display:inline-grid;grid-template-columns:{tracks}")


def _label(text: str, style: str = "") -> Html:
    return div(text, style=f"{_CENTRED};{_LABEL};{style}")
