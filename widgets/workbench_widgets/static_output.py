"""The output that holds a view's static form. It is replaced when the view changes, so that a saved notebook
shows what its author last saw.
"""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from IPython.display import display as display_in_ipython

from workbench.builder.workspace.notebook import Notebook
from workbench.errors import ipython_shell
from workbench_widgets.markup import Html, div, tag

METADATA_KEY = "relax-workbench"
"""A reloaded page has forgotten the display ids of its outputs, so the extension finds them by this."""


class StaticOutput:
    """Changes are gathered until the kernel's request ends, so a loop over a trait draws the form once."""

    _outdated: ClassVar["weakref.WeakSet[StaticOutput]"] = weakref.WeakSet()

    def __init__(self, display_id: str, bundle: Callable[[], Mapping[str, str]]) -> None:
        self._display_id, self._bundle = display_id, bundle
        self._published: int | None = None
        """A hash of what the notebook holds."""

    def show(self) -> None:
        if shell := ipython_shell():
            Notebook.current()  # workspaces report their changes in its callbacks, which so come before these
            for event in "post_execute", "post_run_cell":  # the first follows a widget's message too
                shell.events.register(event, _refresh_all)
        self._outdated.discard(self)
        self._publish(self._bundle(), update=False)

    def invalidate(self) -> None:
        self._outdated.add(self)

    def refresh(self) -> None:
        if self in self._outdated:
            self._outdated.discard(self)
            if _digest(bundle := self._bundle()) != self._published:
                self._publish(bundle, update=True)

    def _publish(self, bundle: Mapping[str, str], *, update: bool) -> None:
        self._published = _digest(bundle)
        publish(bundle, {METADATA_KEY: self._display_id}, display_id=self._display_id, update=update)


def bundle_of(display_id: str, form: Html, text: str) -> dict[str, str]:
    """nbconvert's own sanitiser keeps classes, but no style and no picture, which leaves the form unreadable.
    Without their styles, the form is hidden by a class of JupyterLab's, and the text is seen in its place.
    """
    styled = div(form, class_="jp-FileSize-hidden", style="display:block")
    plain = tag("pre", tag("code", text), style="display:none")
    return {
        "text/html": div(styled, plain, class_=f"wb-static-output wb-static-{display_id}"),
        "text/plain": text,
    }


def _refresh_all(_: object = None) -> None:
    for output in list(StaticOutput._outdated):
        output.refresh()


def _digest(bundle: Mapping[str, str]) -> int:
    return hash(tuple(bundle.values()))


def publish(bundle: Mapping[str, Any], metadata: Mapping[str, Any] | None = None, **options: Any) -> None:
    display_in_ipython(bundle, metadata=metadata, raw=True, **options)  # type: ignore[no-untyped-call]
