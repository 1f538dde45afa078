"""How a device looks. Its colour depends only on its id, and never appears without the id."""

from collections.abc import Sequence

from workbench.graphs.colours import device_colour
from workbench_widgets.markup import Html, joined, span

_MAX_CHIPS = 8


def colour(device: int, opacity: float = 1) -> str:
    red, green, blue = device_colour(device)
    return f"rgba({red},{green},{blue},{opacity})"


def chip(device: int, *, size: int = 18) -> Html:
    """A device's id on its colour."""
    style = (
        f"display:inline-block;box-sizing:border-box;min-width:{size + 2}px;margin:1px;padding:0 3px;"
        f"line-height:{size}px;text-align:center;border-radius:4px;"
        f"border:1px solid {colour(device)};background-color:{colour(device, 0.35)}"
    )
    return span(str(device), class_="wb-chip", data_device=device, style=style)


def chips(devices: Sequence[int]) -> Html:
    """A chip for each device, or for the first few and the last if there are many."""
    if len(devices) <= _MAX_CHIPS:
        return joined(*map(chip, devices))
    return joined(*map(chip, devices[:3]), " ⋯ ", chip(devices[-1]))
