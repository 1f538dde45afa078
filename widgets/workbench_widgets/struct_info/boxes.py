"""A tensor's dimensions as a picture: the last two are a sheet, and each earlier one a stack of the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from workbench.symbolic import Dim
from workbench_widgets.markup import MONOSPACE, Html, div, joined, muted, span

_MAX_RULED = 8
_UNKNOWN_LENGTH = 100
"""A size that is not known is drawn as long as this one."""
_EDGE, _FAINT = "rgba(128,128,128,0.9)", "rgba(128,128,128,0.35)"
_STACK = "display:flex;flex-wrap:wrap;align-items:center;padding:4px 6px;border-radius:3px"
_SYMBOL = "font-style:italic;padding:0 3px;border-radius:3px;background-color:rgba(155,100,235,0.25)"


class Extent(NamedTuple):
    """One dimension as it is stated, and with the sizes that are being tried. None where it is unknown."""

    stated: "Dim | None"
    tried: "Dim | None"

    @property
    def label(self) -> Html:
        if self.stated is None or isinstance(self.stated, int):
            return joined("?" if self.stated is None else str(self.stated))
        symbol = span(str(self.stated), class_="wb-symbol", style=_SYMBOL)
        return joined(symbol, f" = {self.tried}" * (str(self.tried) != str(self.stated)))

    @property
    def edge(self) -> str:
        """The border that runs along it."""
        return f"1px {'solid' if isinstance(self.tried, int) else 'dashed'} {_EDGE}"

    def pixels(self, scale: float) -> int:
        """By the logarithm, so that 3 and 50,000 both show."""
        size = self.tried if isinstance(self.tried, int) else _UNKNOWN_LENGTH
        return max(round(scale * min(math.log2(size + 1), 18)), 3)


def box(extents: Sequence[Extent], *, is_small: bool) -> Html:
    named = [
        joined("" if is_small else muted(f"dim {dim}: "), extent.label) for dim, extent in enumerate(extents)
    ]
    picture = _sheet(extents[-2:], named[-2:], 4 if is_small else 12)
    for extent, label in reversed(list(zip(extents[:-2], named, strict=False))):
        behind = min(extent.tried - 1, 2) if isinstance(extent.tried, int) else 2
        caption = div(label, " \N{MULTIPLICATION SIGN}", style="margin-right:8px")
        style = f"{_STACK};border:{extent.edge}"
        picture = div(caption, picture, style=style)
        for _ in range(behind):
            edges = f"border-right:1px solid {_FAINT};border-bottom:1px solid {_FAINT};border-radius:4px"
            picture = div(picture, style=f"padding:0 2px 2px 0;{edges}")
    return div(picture, class_="wb-box", style=f"display:inline-block;{MONOSPACE}")


def _sheet(extents: Sequence[Extent], labels: Sequence[Html], scale: float) -> Html:
    down, across = (Extent(1, 1), Extent(1, 1), *extents)[-2:]
    left, top = ("", "", *labels)[-2:]
    rules = [
        f"repeating-linear-gradient({angle}deg,transparent 0,transparent calc({100 / size:.3f}% - 1px),"
        f"{_FAINT} calc({100 / size:.3f}% - 1px),{_FAINT} {100 / size:.3f}%)"
        for angle, size in ((180, down.tried), (90, across.tried))
        if isinstance(size, int) and 1 < size <= min(_MAX_RULED, scale)
    ]
    style = (
        f"width:{across.pixels(scale)}px;height:{down.pixels(scale)}px;"
        f"border-top:{across.edge};border-bottom:{across.edge};border-left:{down.edge};border-right:{down.edge};"
        f"background-color:rgba(128,128,128,0.14);background-image:{','.join(rules) or 'none'}"
    )
    return div(
        div(),
        div(top, style="margin-bottom:2px"),
        div(left, style=f"margin-right:{6 * bool(left)}px"),
        div(class_="wb-sheet", style=style),
        style="display:inline-grid;grid-template-columns:auto auto;align-items:center;justify-items:center",
    )
