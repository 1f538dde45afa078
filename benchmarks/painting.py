"""Showing an object as a notebook does, up to the JSON that the browser is sent."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output
from traitlets.config import Config


@contextmanager
def notebook_shell() -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as profile:
        config = Config({"HistoryManager": {"enabled": False}})
        yield InteractiveShell.instance(ipython_dir=profile, config=config)


def first_paint(subject: object) -> str:
    """Makes the view, its plain text, its first rows and its static HTML, which is the result."""
    with capture_output() as captured:
        display(subject)  # type: ignore[no-untyped-call]
    static, _ = captured.outputs
    return str(static.data["text/html"])
