"""The panes of the explorer and the sections of its inspector, each made only while it is open."""

import math
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

from workbench.errors import WorkbenchError
from workbench_widgets.explorer.sections import problem
from workbench_widgets.figures import note
from workbench_widgets.markup import Html
from workbench_widgets.view import View

PANES = ("listing", "graph", "inspector", "kernel", "diff", "plan", "values")
SECTIONS = {
    "struct_info": "Struct info",
    "origin": "Origin",
    "layout": "Layout",
    "cost": "Cost",
    "value": "Value",
    "history": "Through the passes",
}
_LOADING_SECONDS = 10
Child = TypeVar("Child", bound=View)


class Part(NamedTuple):
    """The page shows the controls that `drawData` makes of `data`, then `markup`, then the live `view`."""

    markup: Html = Html()
    view: View | None = None
    data: Any = None

    @classmethod
    def attempt(cls, make: Callable[[], "Part"]) -> "Part":
        try:
            return make()
        except KeyboardInterrupt:
            return cls(problem(WorkbenchError("This was interrupted. Close it and open it to try again.")))
        except Exception as error:  # it is said in this part, and the others carry on
            return cls(problem(error))


NO_INPUTS = Part(note("Give wb.explore inputs to see values."), data={"offersRun": True})


class _Made(NamedTuple):
    key: Hashable
    view: View
    time: float


class Children:
    """The views inside the explorer. One is in use for as long as its part asks for it with the same key."""

    def __init__(self, adopt: Callable[[View], None]) -> None:
        self._adopt = adopt
        self._in_use: dict[str, _Made] = {}
        self._replaced: list[_Made] = []

    def get(self, part: str, key: Hashable, make: Callable[[], Child]) -> Child:
        if part not in self._in_use or self._in_use[part].key != key:
            self._drop(part)
            self._adopt(view := make())
            self._in_use[part] = _Made(key, view, time.monotonic())
        return cast(Child, self._in_use[part].view)

    def keep_only(self, parts: Iterable[str]) -> None:
        """A new view is closed at a later call: anywidget raises if one closes while it is loading."""
        for part in self._in_use.keys() - set(parts):
            self._drop(part)
        self._close_made_before(time.monotonic() - _LOADING_SECONDS)

    def close(self) -> None:
        self.keep_only(())
        self._close_made_before(math.inf)

    def _drop(self, part: str) -> None:
        if part in self._in_use:
            self._replaced.append(self._in_use.pop(part))

    def _close_made_before(self, limit: float) -> None:
        for each in self._replaced:
            if each.time < limit:
                each.view.close()
        self._replaced = [each for each in self._replaced if each.time >= limit]
