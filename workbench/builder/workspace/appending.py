"""Adding a block right after the last one, at a cost that does not depend on the length of the log.

Placing a block in general takes a walk over the log, and so does finding what it has made stale. But a loop
over layers only appends: the draft is already where the next block starts, and nothing before it changes.
"""

from collections.abc import Hashable, Iterator

from workbench.builder.workspace.log import LogBlock
from workbench.builder.workspace.notebook import DependencyGraph
from workbench.builder.workspace.ordering import callees_of, in_effect_order
from workbench.builder.workspace.recording import LogPosition
from workbench.builder.workspace.replay import Replay


class InsertionPoint:
    """The log as a gap buffer, split after `block`. The lists of `place` are its own from now on."""

    def __init__(self, block: LogBlock, place: LogPosition, dependencies: DependencyGraph | None) -> None:
        place.earlier.append(block)
        self.place, self.dependencies = place, dependencies
        self._start, self._function = len(place.earlier), block.function
        self._callees = callees_of(place.earlier)
        self._has_calls = any(each.calls for each in (*place.earlier, *place.later))
        self.shows_final_types = not self._has_calls or all(
            each.only_settings or each.function == block.function for each in place.later
        )
        """Whether the later blocks leave the draft's variables as they are, since they extend no callee."""
        runs = filter(None, (node.cell.run for node in dependencies or ()))
        self._slots: set[Hashable] = {slot for run in runs for _, slot in run.keys}
        self._slots.update(each.cell.slot for each in (*place.earlier, *place.later))
        self._slots.update(*(each.builds_on for each in place.earlier))

    @classmethod
    def after(
        cls, block: LogBlock, place: LogPosition, dependencies: DependencyGraph | None, replay: Replay
    ) -> "InsertionPoint | None":
        """None unless the next block of the script or the cell would come just after `block`."""
        run = block.cell.run
        if dependencies is None:
            is_last = not place.later
        else:
            is_last = place.is_on_page and not any(each.cell.run is run for each in place.later)
        if not is_last or block.only_settings:
            return None
        order = in_effect_order([*place.earlier, block, *place.later_settings()])
        is_reached = order[-1] is block and order == [done.block for done in replay.applied]
        return cls(block, place, dependencies) if is_reached else None

    @property
    def last(self) -> LogBlock:
        return self.place.earlier[-1]

    def takes(self, function: str | None, key: str | None) -> bool:
        """Whether such a block replaces none. On the page, one with a key may be moved past one without."""
        if key is not None:
            return (function, key) not in self._slots
        return self.last.cell.run is None or self.last.cell.key is None

    def append(self, block: LogBlock) -> bool:
        """False, and the block is not added, if it would take effect before another."""
        called, calls = self._callees[self._function], block.calls - {block.function}
        # Callees come before their callers, so one more that calls nothing moves no function.
        is_as_deep = all(name in called or (called and not self._callees.get(name)) for name in calls)
        is_last = block.function == self._function or not self._has_calls
        if block.only_settings or not (is_last and is_as_deep):
            return False
        called |= calls
        self._slots.add(block.cell.slot)
        self.place.earlier.append(block)
        return True

    def versions(self, most: int) -> Iterator[list[LogBlock]]:
        """The log after each of the last `most` blocks that were appended."""
        earlier, later = self.place.earlier, self.place.later
        for end in range(max(self._start, len(earlier) - most), len(earlier)):
            yield earlier[: end + 1] + later
