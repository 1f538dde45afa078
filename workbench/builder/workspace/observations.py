"""Observations of the entire module, and the observations that a script makes outside any block."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.builder.workspace.log import LogBlock, Observation, TypeRead, Value
from workbench.errors import Location, WorkbenchError

if TYPE_CHECKING:
    from workbench.builder.workspace.history import History


@dataclass(frozen=True, slots=True, eq=False)
class ModuleRead:
    """A notebook cell read the module. It may have run it, so it depends on every block above the cell."""

    history: "History"
    cell_id: str | None
    seen: Sequence[LogBlock]
    location: Location

    def change(self, substitutions: Mapping[Value, Value]) -> WorkbenchError | None:
        above = self.history.catch_up().blocks_above(self.cell_id)
        if self.seen == [block for block in above if block.steps]:
            return None
        message = "it read the module, which is not what the cells above it now build"
        return WorkbenchError(message, self.location)


@dataclass(frozen=True, slots=True, eq=False)
class ModuleTypesRead:
    """A script read the module. Its variables are not tracked, so it depends on the type of every value."""

    history: "History"
    seen: Mapping[Hashable, object]
    location: Location

    def change(self, substitutions: Mapping[Value, Value]) -> WorkbenchError | None:
        self.history.catch_up()
        now = self.history.replay.types_by_slot()
        if all(now.get(slot) == types for slot, types in self.seen.items()):
            return None
        return WorkbenchError("it may have read sizes from the module, which have changed", self.location)


class ScriptObservations:
    """What has been read outside notebook cells. Any block that opens later may depend on it."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, Observation] = {}
        self._since_last_block: dict[Hashable, Observation] = {}
        self.other_slots: set[Hashable] = set()
        """The slots that were observed, but that `of_blocks` last found no earlier block of."""

    def append(self, observation: Observation) -> None:
        key = (observation.value, observation.aspect) if isinstance(observation, TypeRead) else None
        self._latest[key] = self._since_last_block[key] = observation

    def take_new(self) -> list[Observation]:
        """Those that were made since the last block began."""
        new, self._since_last_block = self._since_last_block, {}
        return list(new.values())

    def of_blocks(self, earlier: Sequence[LogBlock]) -> list[Observation]:
        """The observations of the `earlier` blocks that still hold."""
        self._since_last_block = {}
        self._latest = {kind: each for kind, each in self._latest.items() if not each.change({})}
        slots = {block.cell.slot for block in earlier} if self._latest else set()
        found: list[Observation] = []
        observed: set[Hashable] = set()
        for each in self._latest.values():
            if isinstance(each, ModuleTypesRead):
                found.append(replace(each, seen={slot: each.seen[slot] for slot in slots & each.seen.keys()}))
                observed.update(each.seen)
            elif isinstance(each, TypeRead):
                found += [each] * (each.value.cell.slot in slots)
                observed.add(each.value.cell.slot)
        self.other_slots = observed - slots
        return found
