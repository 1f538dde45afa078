"""How a device looks. Its colour depends only on its id, and never appears without the id."""

import colorsys

from workbench_widgets.markup import Html, tag

_FIRST_COLOURS = (
    (59, 130, 246),
    (245, 140, 20),
    (34, 170, 90),
    (232, 72, 85),
    (155, 100, 235),
    (20, 184, 196),
    (236, 100, 190),
    (190, 180, 20),
)
_GOLDEN_TURN = 0.381966  # steps of this much of the colour wheel keep neighbouring ids far apart


def colour(device: int, opacity: float = 1) -> str:
    if device < len(_FIRST_COLOURS):
        red, green, blue = _FIRST_COLOURS[device]
    else:
        channels = colorsys.hls_to_rgb(device * _GOLDEN_TURN % 1, 0.5, 0.55)
        red, green, blue = (round(255 * channel) for channel in channels)
    return f"rgba({red},{green},{blue},{opacity})"


def chip(device: int, *, size: int = 18) -> Html:
    """A device's id on its colour."""
    style = (
        f"display:inline-block;box-sizing:border-box;min-width:{size + 2}px;margin:1px;padding:0 3px;"
        f"line-height:{size}px;text-align:center;border-radius:4px;"
        f"border:1px solid {colour(device)};background-color:{colour(device, 0.35)}"
    )
    return tag("span", str(device), class_="wb-chip", data_device=device, style=style)
