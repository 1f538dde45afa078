"""What all views share: a live widget, and a static form for when there is no kernel to serve it."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import anywidget
import traitlets
from IPython.display import display as display_in_ipython

from workbench_widgets.markup import Html, tag

PLAIN_TEXT_LIMIT = 20_000


class View(anywidget.AnyWidget):
    """A picture of `subject` as it was when the view was made."""

    # One string, because ipywidgets would walk nested lists in Python, element by element, to find buffers.
    _content = traitlets.Unicode().tag(sync=True)
    _static_class = traitlets.Unicode().tag(sync=True)

    def __init__(self, subject: object, content: Mapping[str, Any], **traits: Any) -> None:
        self._plain_text = plain_text(subject)
        super().__init__(
            _content=json.dumps(content, separators=(",", ":")),
            _static_class=f"wb-static-{uuid.uuid4().hex}",
            **traits,
        )

    def static_html(self) -> str:
        """The view without its interactions, as HTML that needs no script, stylesheet or kernel."""
        return tag("div", self._static_form(), class_="wb-static")

    def _static_form(self) -> Html:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        # Given one bundle with both forms, JupyterLab picks the widget even when its kernel is gone, and
        # shows only an error. So the static form is an output of its own, which the live widget hides.
        static = tag("div", Html(self.static_html()), class_=self._static_class)
        publish({"text/html": static, "text/plain": self._plain_text})
        if widget := super()._repr_mimebundle_():
            publish({**widget[0], "text/plain": ""}, widget[1])

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Every form in one bundle, for callers that take a single output."""
        widget, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        return {**widget, "text/html": self.static_html(), "text/plain": self._plain_text}, metadata


def plain_text(subject: object) -> str:
    text = repr(subject)
    left_out = len(text) - PLAIN_TEXT_LIMIT
    return text if left_out <= 0 else f"{text[:PLAIN_TEXT_LIMIT]}\n... and {left_out:,} more characters"


def publish(bundle: Mapping[str, Any], metadata: Mapping[str, Any] | None = None) -> None:
    display_in_ipython(bundle, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]
