"""A picture of a graph for a page that runs no script."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from workbench_widgets.markup import Html, joined, tag


def static_picture(picture: Mapping[str, Any]) -> Html:
    """As an image, because JupyterLab strips inline SVG from an untrusted notebook."""
    if picture["svg"] is None:
        return tag("div", picture["problem"], style="padding:6px 10px")
    source = f"data:image/svg+xml;base64,{b64encode(picture['svg'].encode()).decode()}"
    image = tag("img", src=source, alt=f"The dataflow of {picture['function']}", style="max-width:100%")
    legend = (
        tag("span", label, style=f"margin:0 4px;padding:0 6px;border:2px solid {colour};border-radius:4px")
        for label, colour in picture["legend"]
    )
    style = "padding:6px;text-align:center;max-height:60em;overflow:auto"
    return joined(
        tag("div", Html(image.removesuffix("</img>")), style=style), tag("div", *legend, style=style)
    )
