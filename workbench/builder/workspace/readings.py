"""Readings that no block can note for itself: of a whole module, which is plain IR, and in scripts."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.builder.workspace.log import Block, Read, Reading, Value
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


class ScriptReadings:
    """What has been read outside notebook cells. Any block that is opened afterwards may build on it."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, Reading] = {}

    def append(self, reading: Reading) -> None:
        self._latest[(reading.value, reading.aspect) if isinstance(reading, Read) else None] = reading

    def of_blocks(self, earlier: Sequence[Block]) -> list[Reading]:
        """What has been read of the blocks before a new one, and is still so."""
        self._latest = {kind: each for kind, each in self._latest.items() if not each.change({})}
        slots = {block.cell.slot for block in earlier} if self._latest else set()
        found: list[Reading] = []
        for each in self._latest.values():
            if isinstance(each, TypesRead):
                found.append(replace(each, seen={slot: each.seen[slot] for slot in slots & each.seen.keys()}))
            elif isinstance(each, Read) and each.value.cell.slot in slots:
                found.append(each)
        return found
