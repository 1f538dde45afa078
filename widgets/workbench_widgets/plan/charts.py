"""The colours of a plan, its bars, and the lanes of a storage."""

from collections.abc import Iterable

from workbench.planning.memory import ACTIVATIONS, GRADIENTS, OPTIMIZER, PARAMETERS, WEIGHTS, Lifetime
from workbench.planning.text import in_bytes
from workbench_widgets.markup import MONOSPACE, MUTED, Html, div, tag
from workbench_widgets.plan.links import Links
from workbench_widgets.view import compact

# Muted, since the bright colours stand for devices.
COMPUTE = MEMORY = "rgba(112,134,164,0.85)"
COMMUNICATION = "rgba(190,135,70,0.9)"
IDLE = "rgba(128,128,128,0.35)"
LIMIT = "rgb(225,80,80)"
KIND_COLOURS = {
    PARAMETERS: MEMORY,
    WEIGHTS: "rgba(84,136,200,0.85)",
    GRADIENTS: "rgba(62,152,128,0.85)",
    OPTIMIZER: "rgba(146,116,180,0.85)",
    ACTIVATIONS: "rgba(196,170,84,0.85)",
}
LABELLED = "display:grid;grid-template-columns:84px minmax(0,1fr);font-size:11px"
"""The style of a chart that has labels to its left."""
MAX_COLUMNS = 400
_FILL = "rgba(112,134,164,0.3)"
_NARROWEST_LANE, _LETTER = 400, 7.5  # pixels
_TENSOR = (
    f"height:18px;{MONOSPACE};line-height:16px;text-align:center;overflow:hidden;"
    "white-space:nowrap;text-overflow:ellipsis;"
    f"border:1px solid {MEMORY};border-radius:2px;background-color:{_FILL}"
)


def bar(parts: Iterable[tuple[float, str]], *, height: int) -> Html:
    """Each part is a share of the width, and a colour."""
    drawn = (
        div(style=f"width:{share:.2%};min-width:1px;height:{height}px;background-color:{colour}")
        for share, colour in parts
        if share
    )
    return div(*drawn, style="display:flex;column-gap:1px;background-color:rgba(128,128,128,0.1)")


def keyed(colour: str, text: str) -> Html:
    """An entry of a legend."""
    swatch = f"display:inline-block;width:9px;height:9px;margin-right:4px;background-color:{colour}"
    return tag("span", tag("span", style=swatch), text, style="display:inline-block;margin-right:12px")


def row_label(height: int) -> str:
    """The style of a label in the first column of `LABELLED`."""
    line = max(min(height, 20), 10)
    cut = "overflow:hidden;text-overflow:ellipsis;" * (line <= height)
    placed = f"height:{height}px;line-height:{line}px;padding-right:6px;text-align:right"
    return f"{placed};white-space:nowrap;{cut}{MUTED}"


def lifetime_lanes(storage: Lifetime, links: Links, steps: int) -> Html:
    """A storage's live range as a line, with those of its tensors above it, in lanes if they overlap."""

    def placed(lifetime: Lifetime, rows: str) -> str:
        left, width = lifetime.first / steps, (lifetime.last + 1 - lifetime.first) / steps
        return f"grid-column:1;grid-row:{rows};box-sizing:border-box;margin-left:{left:.2%};width:{width:.2%}"

    ends: list[int] = []
    bars = []
    for tensor in storage.tensors[:MAX_COLUMNS]:
        lane = next((lane for lane, end in enumerate(ends) if end < tensor.first), len(ends))
        ends[lane : lane + 1] = [tensor.last]
        has_room = (tensor.last + 1 - tensor.first) / steps * _NARROWEST_LANE > (
            len(tensor.name) + 1
        ) * _LETTER
        bars.append(
            div(
                tensor.name * has_room,
                title=f"{tensor.name}: {in_bytes(tensor.bytes)}, steps {tensor.first} to {tensor.last}",
                data_variables=compact([links.of(tensor)]),
                style=f"{placed(tensor, str(lane + 1))};{_TENSOR}",
            )
        )
    lifetime = div(style=f"{placed(storage, str(len(ends) + 1))};height:2px;background-color:{MEMORY}")
    more = f"and {len(storage.tensors) - len(bars):,} more tensors" * (len(bars) < len(storage.tensors))
    return div(*bars, lifetime, more, class_="wb-lanes", style="display:grid;grid-template-columns:100%")
