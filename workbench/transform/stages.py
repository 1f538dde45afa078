"""What a trace records of each pass that it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from workbench.errors import UnsupportedError, WorkbenchError

if TYPE_CHECKING:
    from workbench.transform.passes import Pass

ANONYMOUS = "sequential"
"""The name of a `Sequential` that was given none, here and in TVM."""

IndexMap: TypeAlias = Callable[[Sequence[int]], tuple[int, ...] | None]
"""Where a change of layout is meant to put the element at an index. It gives None if it cannot say."""


class ConversionError(UnsupportedError):
    """A module could not cross between the workbench and TVM. That is no fault of a pass."""


@dataclass(frozen=True, slots=True)
class Stage:
    """The outcome of one pass: a module, a module that cannot be read, or an error."""

    name: str
    result: Any = None
    """The module. If it is `unread`, this is TVM's own, which TVM's next pass can still take, or None."""
    seconds: float | None = None
    parents: tuple[str, ...] = ()
    made_by: "Pass | None" = None
    unread: str | None = None
    error: WorkbenchError | None = None
    index_map: IndexMap | None = None

    def inside(self, parent: str) -> "Stage":
        """The same stage, as a part of the pass `parent`."""
        return self if parent == ANONYMOUS else replace(self, parents=(parent, *self.parents))
