"""A workspace's log held against its notebook: where each block stands, and which cells have to be run."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from workbench.builder.workspace.log import Block, Reading, Value
from workbench.builder.workspace.notebook import Dependencies, Notebook, Standing, upstream
from workbench.builder.workspace.readings import BlocksRead
from workbench.builder.workspace.replay import Terms
from workbench.errors import WorkbenchError


def first_change(readings: Iterable[Reading], followed: Mapping[Value, Value]) -> WorkbenchError | None:
    return next(filter(None, (reading.change(followed) for reading in readings)), None)


class Review:
    """`identity` is the `id` of the workspace. A later one can have the same, but not the same `serial`."""

    def __init__(
        self, notebook: Notebook, dependencies: Dependencies, log: Sequence[Block], identity: int, serial: int
    ) -> None:
        self._notebook, self.dependencies = notebook, dependencies
        self.running = dependencies.standings.get(notebook.cell_id or "")
        self._with_key: dict[Hashable, list[Standing]] = {}
        for standing in dependencies:
            for owner, slot in standing.cell.run.keys if standing.cell.run else ():
                if owner == serial:
                    self._with_key.setdefault(slot, []).append(standing)
        built = set(filter(None, map(self.standing, log)))
        built.update(standing for standings in self._with_key.values() for standing in standings)
        # While a notebook is run from the top, the cells yet to come are not missing from the module.
        end = (
            max(each.position for each in (*built, self.running))
            if self.running
            else len(dependencies.standings)
        )
        would_build = [
            each
            for each in dependencies
            if notebook.knows_order and each.position <= end and each.may_build_on(identity)
        ]
        feeding = upstream([*built, *would_build])
        self.sources = [each for each in dependencies if each in feeding]
        """The cells that build, or would, and those that they take variables from."""
        self.problems = {each: WorkbenchError(each.problem) for each in self.sources if each.problem}
        self.module_readers: set[str] = set()
        """The cells that pass on to a source something that they may have taken from the module."""
        for cell in {block.cell for block in log if block.cell.run and block.cell.slot in self._with_key}:
            if (last := self._with_key[cell.slot][-1]).cell.run is not cell.run:
                problem = WorkbenchError(f"its block with the key {cell.key!r} has been replaced out of turn")
                self.problems.setdefault(last, problem)

    def standing(self, block: Block) -> Standing | None:
        return self.dependencies.of(block.cell.run) if block.cell.run and not block.cell.is_removed else None

    def is_on_page(self, block: Block) -> bool:
        """Whether the block stands where its cell does, and not where another cell had its key."""
        standing = self.standing(block)
        return standing is not None and self._with_key.get(block.cell.slot, [standing])[0] is standing

    def terms(self, log: Sequence[Block]) -> dict[Block, Terms]:
        """A block whose cell is not on the page stays after the one that it follows in the log."""
        found, position = {}, 0
        for block in log:
            standing = self.standing(block)
            if standing is None:
                found[block] = Terms(position)
                continue
            position = self._with_key.get(block.cell.slot, [standing])[0].position
            # The blocks of a cell in progress have to stay, for its next block to build on.
            problem = self.problems.get(standing) if block.cell.run and block.cell.run.has_ended else None
            objection = (problem.message, problem.location) if problem else None
            found[block] = Terms(position, standing.followed, objection)
        return found

    def check_readings(self) -> None:
        """Once the log has been replayed: find the cells that pass on a size which has changed."""
        changes: dict[Standing, WorkbenchError | None] = {}
        for standing in self.sources:
            for name, (setter, snapshot) in standing.inputs.items():
                if setter is None or (run := setter.cell.run) is None or snapshot is None:
                    continue
                # A cell that passes on only its own values has put what it read into its blocks.
                if not (snapshot.has_only_values and all(each.cell.run is run for each in snapshot.values)):
                    if any(isinstance(each, BlocksRead) for each in run.readings):
                        self.module_readers.add(setter.cell.cell_id)
                    if setter not in changes:
                        changes[setter] = first_change(run.readings, setter.followed)
                    if change := changes[setter]:
                        self.problems.setdefault(setter, change)
                if setter in self.problems:
                    problem = WorkbenchError(f"it reads `{name}` from {setter.cell.name}, which is stale")
                    self.problems.setdefault(standing, problem)

    def setters_to_run(self, stale: Iterable[Standing]) -> dict[Standing, WorkbenchError]:
        """The cells to run before the `stale` ones, because a variable of theirs cannot be put back."""
        found: dict[Standing, WorkbenchError] = {}
        needed = set(stale)
        for standing in reversed(self.sources):
            unrestored = standing.cell.run.unrestored if standing.cell.run and standing.problem else ()
            for name, (setter, snapshot) in standing.inputs.items() if standing in needed else ():
                if setter and (name in unrestored or not self._notebook.can_lend(name, snapshot)):
                    reason = f"`{name}` has changed since it ran, and {standing.cell.name} needs it as it was"
                    found.setdefault(setter, WorkbenchError(reason))
                    needed.add(setter)
        return found

    def with_readers(self, cell_ids: Iterable[str | None]) -> list[str]:
        """These cells and the sources that take variables from them, in the order to run them in."""
        found = set(cell_ids)
        for standing in self.sources:
            if any(setter.cell.cell_id in found for setter in standing.setters):
                found.add(standing.cell.cell_id)
        return [cell_id for cell_id in self.dependencies.standings if cell_id in found]
