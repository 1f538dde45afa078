"""A Jupyter Server extension that keeps a sanitised HTML export readable.

Sanitising protects the reader of an export from a notebook that would run a script or reach the network.
nbconvert's sanitiser also removes styles, and turns pictures, headings and paragraphs into their source text.
Here, markup that can do neither is written out again from an allowlist. All other markup goes to nbconvert's
sanitiser. Nothing is trusted for looking like a view, since any notebook can imitate one.

The server imports this module, so it is not with the views, which import the whole workbench.
"""

import re
from html import escape
from html.parser import HTMLParser
from typing import Any

_EMPTY_TAGS = {"br", "hr", "img"}
_TAGS = _EMPTY_TAGS | {
    *("div", "span", "p", "pre", "code", "blockquote", "details", "summary", "a", "b", "i", "em", "strong"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "li", "table", "thead", "tbody", "tr", "th", "td"),
    *("del", "kbd", "sub", "sup"),
    "wb-origin",  # a link to a cell in JupyterLab, and plain text anywhere else
}
_CSS_FUNCTIONS = "rgba?|hsla?|oklch|color-mix|var|calc|min|max|minmax|repeat|(?:repeating-)?linear-gradient"
_ANYTHING = re.compile(".*", re.DOTALL)
_ATTRIBUTES = {
    **dict.fromkeys(["class", "id", "title", "alt", "width", "height", "colspan", "rowspan"], _ANYTHING),
    # CSS can fetch only through a function, and can disguise one only with a backslash.
    "style": re.compile(rf"(?:(?<![\w-])(?:{_CSS_FUNCTIONS})\(|[\w\s#%.,:;'\"+*/)-])*", re.ASCII),
    "href": re.compile(r"(?:https?://|mailto:|[\w./%-]*#).*|[\w./%-]*", re.ASCII),
    # A browser runs no script and fetches nothing for the SVG of an `<img>`.
    "src": re.compile(r"data:image/(?:png|jpeg|gif|svg\+xml);base64,[\w+/=]*", re.ASCII),
}


class _NotInertError(Exception):
    pass


class _InertMarkup(HTMLParser):
    """Writes what it parses afresh, so a browser cannot read the result in another way than it did."""

    def __init__(self) -> None:
        super().__init__()
        self._written: list[str] = []
        self._open: list[str] = []

    def rewrite(self, markup: str) -> str:
        self.feed(markup)
        self.close()
        if self._open:
            raise _NotInertError
        return "".join(self._written)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        kept = {name: value or "" for name, value in attrs if name in _ATTRIBUTES}
        if tag not in _TAGS or not all(_ATTRIBUTES[name].fullmatch(value) for name, value in kept.items()):
            raise _NotInertError
        written = "".join(f' {name}="{escape(value)}"' for name, value in kept.items())
        self._written.append(f"<{tag}{written}>")
        if tag not in _EMPTY_TAGS:
            self._open.append(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag not in _EMPTY_TAGS:
            if not self._open or self._open.pop() != tag:
                raise _NotInertError
            self._written.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        self._written.append(escape(data, quote=False))


def clean_html(markup: str | bytes) -> str:
    """Takes the place of nbconvert's filter of this name."""
    from nbconvert.filters import clean_html as strictly

    try:
        return _InertMarkup().rewrite(markup.decode() if isinstance(markup, bytes) else str(markup))
    except (_NotInertError, AssertionError):  # the second is how `html.parser` refuses a bad declaration
        return str(strictly(markup))  # type: ignore[no-untyped-call]


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    """A server whose owner has chosen filters keeps them."""
    exporters = server.config.HTMLExporter, server.config.TemplateExporter
    if not any("filters" in each for each in exporters):
        server.config.HTMLExporter.filters = {"clean_html": clean_html}
