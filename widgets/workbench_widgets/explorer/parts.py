"""The panes of the explorer and the sections of its inspector, each made only while it is open."""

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


class Children:
    """The views inside the explorer. One lives for as long as its part asks for it with the same key."""

    def __init__(self, adopt: Callable[[View], None]) -> None:
        self._adopt = adopt
        self._views: dict[str, tuple[Hashable, View]] = {}
        self._replaced: list[View] = []

    def get(self, part: str, key: Hashable, make: Callable[[], Child]) -> Child:
        if part not in self._views or self._views[part][0] != key:
            self._drop(part)
            self._views[part] = key, (view := make())
            self._adopt(view)
        return cast(Child, self._views[part][1])

    def keep_only(self, parts: Iterable[str]) -> None:
        for part in self._views.keys() - set(parts):
            self._drop(part)
        while self._replaced:
            self._replaced.pop().close()

    def _drop(self, part: str) -> None:
        """The browser shows a view until it has the next, so the view is closed only after that is sent."""
        if part in self._views:
            self._replaced.append(self._views.pop(part)[1])
