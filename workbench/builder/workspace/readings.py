"""Readings of a whole module, which is plain IR and cannot note what is taken from it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from workbench.builder.workspace.log import Block, Value
from workbench.errors import Location, WorkbenchError


@dataclass(frozen=True, slots=True, eq=False)
class BlocksRead:
    """A notebook cell has had the module, and may have taken anything from it, even by running it."""

    seen: Sequence[Block]
    now: Callable[[], Sequence[Block]]
    location: Location

    def change(self, followed: Mapping[Value, Value]) -> WorkbenchError | None:
        if self.now() == self.seen:
            return None
        return WorkbenchError(
            "it read the module, which is not what the cells above it now build", self.location
        )


@dataclass(frozen=True, slots=True, eq=False)
class TypesRead:
    """A script has had the module. Nothing says what became of it, so the types of all its values count."""

    seen: Mapping[Hashable, object]
    """By the slot of each block."""
    now: Callable[[], Mapping[Hashable, object]]
    location: Location

    def change(self, followed: Mapping[Value, Value]) -> WorkbenchError | None:
        now = self.now()
        if all(now.get(slot) == types for slot, types in self.seen.items()):
            return None
        return WorkbenchError("it may have read sizes from the module, which have changed", self.location)
