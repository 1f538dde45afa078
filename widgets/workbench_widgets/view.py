"""The base of all views: a live widget that serves its script's requests, and a static HTML form."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import UnionType
from typing import Any, ClassVar, TypeAlias, TypeVar

import anywidget
import traitlets

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.filesystem import save_text
from workbench.redaction import without_folders
from workbench_widgets import standalone
from workbench_widgets.markup import Html, div
from workbench_widgets.static_output import StaticOutput, bundle_of, publish

PLAIN_TEXT_LIMIT = 20_000
_MORE = "\n... and more, which repr() gives"

Request: TypeAlias = tuple[Any, ...]
"""The name of one of a view's `@rpc` methods, then its arguments."""
Method = TypeVar("Method", bound=Callable[..., Any])


def rpc(method: Method) -> Method:
    """Let the view's script call a method, by its name without the underscore. See `kernel.js`."""
    method.is_rpc = True  # type: ignore[attr-defined]
    return method


_is_unconnected = ContextVar("is_unconnected", default=False)


@contextmanager
def unconnected() -> Iterator[None]:
    """The notebook's page is not told of the views that are made within it, which are only to be saved."""
    token = _is_unconnected.set(True)
    try:
        yield
    finally:
        _is_unconnected.reset(token)


class View(anywidget.AnyWidget):
    """A picture of `subject` as it was when the view was made."""

    _depends_on: ClassVar[tuple[str, ...]] = ()
    """The traits that Python draws from. Until it has, the page fades the old drawing."""

    # One string, because ipywidgets would walk nested lists in Python, element by element, to find buffers.
    _content = traitlets.Unicode().tag(sync=True)
    _ready_answers = traitlets.Unicode().tag(sync=True)
    _id = traitlets.Unicode().tag(sync=True)
    _drawn_from = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _static_output: StaticOutput | None = None
    """None until the view is displayed."""

    def __init__(self, subject: object, content: Mapping[str, Any], **traits: Any) -> None:
        self._plain_text = plain_text(subject)
        self._id, self._drawn_from = uuid.uuid4().hex, list(self._depends_on)
        super().__init__(model_id=self._id, _content=compact(content), **traits)
        self.on_msg(self._reply)

    def open(self) -> None:
        """ipywidgets calls this once the traits are set, so the first answers go with the first state."""
        if not _is_unconnected.get():
            self._ready_answers = self._answered(self._initial_requests())
            super().open()

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()  # a widget of its own, which ipywidgets would keep
        super().close()

    def _initial_requests(self) -> Iterable[Request]:
        """The requests of the first paint. Their answers are sent ahead, since a busy kernel cannot reply."""
        return ()

    def _reply(self, _: object, message: Mapping[str, Any], buffers: object) -> None:
        self._serve(message.get("id"), lambda: self._answer(*message["question"]))

    def set_state(self, sync_data: Mapping[str, Any]) -> None:
        """ipywidgets calls this with the traits that the page has changed, which then waits for a reply."""
        self._serve(sync_data.get("_request"), lambda: self._change_or_restore(sync_data))

    def _change_or_restore(self, changes: Mapping[str, Any]) -> None:
        before = {name: getattr(self, name) for name in changes if name in self.keys}
        try:
            super().set_state(changes)
        except Exception:
            super().set_state(before)
            self.send_state(before)
            raise

    def _serve(self, request_id: str | None, work: Callable[[], Any]) -> None:
        try:
            reply = {"answer": compact(work())}
        except Exception as error:  # nothing that is raised here would reach a cell
            reply = {"error": str(error) if isinstance(error, WorkbenchError) else repr(error)}
        self.send({"id": request_id, **reply})

    @bulk_work()
    def _answer(self, name: str, *args: Any) -> Any:
        method = getattr(type(self), f"_{name}", None)
        if method is None or not hasattr(method, "is_rpc"):
            raise WorkbenchError(f"a {type(self).__name__} has no answer to {name!r}")
        return method(self, *args)

    def _answered(self, requests: Iterable[Request]) -> str:
        return compact({compact(request): self._answer(*request) for request in requests})

    def _page_traits(self) -> dict[str, Any]:
        """The traits that the view's script has on a saved page."""
        own = set(self.keys) - set(anywidget.AnyWidget.class_trait_names()) - {"_esm", "_css"}
        return {name: getattr(self, name) for name in sorted(own)}

    @bulk_work()
    def static_html(self) -> str:
        """The view without its interactions, as HTML that needs no script, stylesheet or kernel."""
        return div(self._static_form(), class_="wb-static")

    def _static_form(self) -> Html:
        raise NotImplementedError

    def _as_text(self) -> str:
        """What a front end with no HTML shows."""
        return self._plain_text

    def _static_bundle(self) -> dict[str, str]:
        return bundle_of(self._id, Html(self.static_html()), self._as_text())

    def notify_change(self, change: Any) -> None:
        super().notify_change(change)
        if change["name"] != "comm":  # closing a view changes nothing that it shows
            self._static_form_changed()

    def _static_form_changed(self) -> None:
        """A change of any trait calls this. A view must call it when it changes in another way."""
        if self._static_output:
            self._static_output.invalidate()

    def _ipython_display_(self) -> None:
        # Given one bundle with both forms, JupyterLab picks the widget even when its kernel is gone, and
        # shows only an error. So the static form is an output of its own, which the live widget hides.
        self._static_output = self._static_output or StaticOutput(self._id, self._static_bundle)
        self._static_output.show()
        if widget := super()._repr_mimebundle_():
            publish({**widget[0], "text/plain": ""}, widget[1])

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Every form in one bundle, for callers that take a single output."""
        widget, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        return {**widget, "text/html": self.static_html(), "text/plain": self._as_text()}, metadata


class SavableView(View):
    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the view as one interactive page, which needs no kernel and no network."""
        title = type(self).__name__.removesuffix("View")
        text = standalone.page(
            title, str(self._esm), str(self._css), self._page_traits(), self._static_form()
        )
        save_text(path, text)

    def _page_traits(self) -> dict[str, Any]:
        return super()._page_traits() | {"_ready_answers": self._answered(self._all_requests())}

    def _all_requests(self) -> Iterable[Request]:
        """Every request that the script may make on a saved page."""
        raise NotImplementedError


class SelectsVariable(traitlets.HasTraits):
    """For a view in which a variable can be selected. `selection.js` is the other end.

    Any pair of names is accepted, because a linked view may hold a variable that this one does not.
    """

    selection = traitlets.Tuple(
        traitlets.Unicode(),
        traitlets.Unicode(),
        default_value=None,
        allow_none=True,
        help="The selected variable, as its function and its printed name.",
    ).tag(sync=True)


def require_type(subject: object, kind: type | UnionType, expected: str) -> None:
    if not isinstance(subject, kind):
        raise WorkbenchError(f"{expected}, not {type(subject).__name__}")


def compact(value: Any) -> str:
    """As JavaScript's `JSON.stringify` writes it."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def plain_text(subject: object) -> str:
    text = repr(subject)
    kept, left_out = without_folders(text[:PLAIN_TEXT_LIMIT]), len(text) - PLAIN_TEXT_LIMIT
    return kept if left_out <= 0 else f"{kept}\n... and {left_out:,} more characters"


def opening_text(text: str) -> str:
    """The plain text of an object that is too large to print in full, and that begins with `text`."""
    return f"{text[: PLAIN_TEXT_LIMIT - len(_MORE)]}{_MORE}"
