"""Building HTML. Every string is escaped unless it is an `Html`.

JupyterLab strips stylesheets and `var(...)` colours from the outputs of an untrusted notebook. So what is
built here has inline styles, inherited text colour, and translucent backgrounds that suit any theme.
"""

import re
from base64 import b64encode
from functools import partial
from html import escape

from workbench.errors import Location
from workbench.redaction import without_folders

MONOSPACE = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12px"
RULE = "1px solid rgba(128,128,128,0.35)"
SHADE = "background-color:rgba(128,128,128,0.1)"
MUTED = "opacity:0.75"
TIMES = "\N{MULTIPLICATION SIGN}"
_CELL = re.compile(r"(Cell In\[\d+\], line \d+)")


class Html(str):
    """Markup that is safe to place in a page."""

    __slots__ = ()


def joined(*parts: str) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts))


def tag(name: str, *children: str, **attributes: object) -> Html:
    """An element. `class_` is written `class`, `data_device` is `data-device`, and None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{joined(*children)}</{name}>")


div, span, bold = partial(tag, "div"), partial(tag, "span"), partial(tag, "b")
muted = partial(span, style=MUTED)


def svg_image(svg: str, **attributes: object) -> Html:
    """An `<img>`, because JupyterLab strips inline SVG from an untrusted notebook."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    return Html(tag("img", src=source, **attributes).removesuffix("</img>"))


def origin(location: Location) -> Html:
    """A location that the JupyterLab extension makes a link, if it is in a cell. See `origin.js`."""
    return tag("wb-origin", str(location), data_code=location.text.strip())


def prose(text: str) -> Html:
    """A reason, in which backticks enclose names and cells may be named."""
    parts: list[str] = []
    for index, piece in enumerate(without_folders(text).split("`")):
        if index % 2:
            parts.append(span(piece, style=MONOSPACE))
        else:
            parts += (
                tag("wb-origin", each) if at % 2 else each for at, each in enumerate(_CELL.split(piece))
            )
    return joined(*parts)


def panel(title: str, summary: str, *body: Html) -> Html:
    """The frame of a static form."""
    heading = bold(title), " ", muted(summary)
    bar = div(*heading, style=f"padding:4px 10px;border-bottom:{RULE};{SHADE}")
    # Without the classes, MathJax would typeset whatever lies between two dollar signs in the user's text.
    return div(bar, *body, class_="tex2jax_ignore mathjax_ignore", style=f"border:{RULE};border-radius:4px")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
