"""Staleness analysis: a workspace's log, checked against the dependency graph of its notebook."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

from workbench.builder.workspace.log import LogBlock, Observation, Value
from workbench.builder.workspace.notebook import CellNode, DependencyGraph, Notebook, upstream
from workbench.builder.workspace.observations import ModuleRead
from workbench.builder.workspace.replay import ReplayContext
from workbench.errors import WorkbenchError


def first_change(
    observations: Iterable[Observation], substitutions: Mapping[Value, Value]
) -> WorkbenchError | None:
    return next(filter(None, (observation.change(substitutions) for observation in observations)), None)


class StalenessAnalysis:
    """`identity` is the `id` of the workspace. A later one can reuse that, but never its `serial`."""

    def __init__(
        self,
        notebook: Notebook,
        dependencies: DependencyGraph,
        log: Sequence[LogBlock],
        identity: int,
        serial: int,
    ) -> None:
        self._notebook, self.dependencies = notebook, dependencies
        self.running = dependencies.nodes.get(notebook.cell_id or "")
        self._with_key: dict[Hashable, list[CellNode]] = {}
        for node in dependencies:
            for owner, slot in node.cell.run.keys if node.cell.run else ():
                if owner == serial:
                    self._with_key.setdefault(slot, []).append(node)
        built = set(filter(None, map(self.node, log)))
        built.update(node for nodes in self._with_key.values() for node in nodes)
        # While a notebook is run from the top, the cells yet to come are not missing from the module.
        end = max(each.position for each in (*built, self.running)) if self.running else math.inf
        known = dependencies if notebook.knows_order else ()
        would_build = [each for each in known if each.position <= end and each.may_build_on(identity)]
        feeding = upstream([*built, *would_build])
        self.sources = [each for each in dependencies if each in feeding]
        """The cells that build the module or would, and their transitive dependencies, in page order."""
        self.problems = {each: WorkbenchError(each.problem) for each in self.sources if each.problem}
        self.module_readers: set[str] = set()
        """The cells that read the module and set a variable that a source reads."""
        for cell in {block.cell for block in log if block.cell.run and block.cell.slot in self._with_key}:
            if (last := self._with_key[cell.slot][-1]).cell.run is not cell.run:
                problem = WorkbenchError(f"its block with the key {cell.key!r} has been replaced out of turn")
                self.problems.setdefault(last, problem)

    def node(self, block: LogBlock) -> CellNode | None:
        return self.dependencies.of(block.cell.run) if block.cell.run and not block.cell.is_removed else None

    def is_on_page(self, block: LogBlock) -> bool:
        """Whether the block is at its cell's position, and not at another's that had its key first."""
        node = self.node(block)
        return node is not None and self._with_key.get(block.cell.slot, [node])[0] is node

    def contexts(self, log: Sequence[LogBlock]) -> dict[LogBlock, ReplayContext]:
        """The context of each block. One whose cell is not on the page follows its predecessor."""
        found, position = {}, 0
        for block in log:
            node = self.node(block)
            if node is None:
                found[block] = ReplayContext(position)
                continue
            position = self._with_key.get(block.cell.slot, [node])[0].position
            # The blocks of a cell in progress have to stay, for its next block to build on.
            problem = self.problems.get(node) if block.cell.run and block.cell.run.has_ended else None
            stale_reason = (problem.message, problem.location) if problem else None
            found[block] = ReplayContext(position, node.substitutions, stale_reason)
        return found

    def check_observations(self) -> None:
        """After a replay, marks as stale the cells that pass on a size which has changed."""
        changes: dict[CellNode, WorkbenchError | None] = {}
        for node in self.sources:
            for name, (setter, snapshot) in node.inputs.items():
                if setter is None or (run := setter.cell.run) is None or snapshot is None:
                    continue
                # A cell that passes on only its own values has put what it read into its blocks.
                if not (snapshot.has_only_values and all(each.cell.run is run for each in snapshot.values)):
                    if any(isinstance(each, ModuleRead) for each in run.observations):
                        self.module_readers.add(setter.cell.cell_id)
                    if setter not in changes:
                        changes[setter] = first_change(run.observations, setter.substitutions)
                    if change := changes[setter]:
                        self.problems.setdefault(setter, change)
                if setter in self.problems:
                    problem = WorkbenchError(f"it reads `{name}` from {setter.cell.name}, which is stale")
                    self.problems.setdefault(node, problem)

    def setters_to_run(self, stale: Iterable[CellNode]) -> dict[CellNode, WorkbenchError]:
        """The cells to run before the `stale` ones, since a variable of theirs cannot be restored."""
        found: dict[CellNode, WorkbenchError] = {}
        needed = set(stale)
        for node in reversed(self.sources):
            unrestorable = node.cell.run.unrestorable if node.cell.run and node.problem else ()
            for name, (setter, snapshot) in node.inputs.items() if node in needed else ():
                if setter and (name in unrestorable or not self._notebook.can_restore(name, snapshot)):
                    reason = f"`{name}` has changed since it ran, and {node.cell.name} needs it as it was"
                    found.setdefault(setter, WorkbenchError(reason))
                    needed.add(setter)
        return found

    def with_readers(self, cell_ids: Iterable[str | None]) -> list[str]:
        """These cells and the sources that take variables from them, in the order to run them in."""
        found = set(cell_ids)
        for node in self.sources:
            if any(setter.cell.cell_id in found for setter in node.setters):
                found.add(node.cell.cell_id)
        return [cell_id for cell_id in self.dependencies.nodes if cell_id in found]
