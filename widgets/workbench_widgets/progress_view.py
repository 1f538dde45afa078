"""The display of `workbench.progress`: a card in a corner of the page."""

from collections.abc import Sequence

import anywidget
import traitlets

from workbench.progress import Progress
from workbench_widgets import assets
from workbench_widgets.view import compact


class ProgressView(anywidget.AnyWidget):
    """Draws itself without being displayed, since a cell's output can be emptied but not removed."""

    _esm = assets.script("progress.js")
    _css = assets.styles("progress.css")

    _status = traitlets.Unicode().tag(sync=True)

    def show(self, running: Sequence[Progress], seconds: float) -> None:
        self._status = compact(
            [seconds, [(each.title, each.step, each.done, each.total) for each in running]]
        )
