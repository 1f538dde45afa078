"""Restoring a cell's variables to what the cells above it left, for as long as the cell runs."""

from collections.abc import Iterable, Mapping

from workbench.builder.workspace.notebook.code import RANDOM_STATE
from workbench.builder.workspace.notebook.dependencies import CellNode, DependencyGraph, upstream
from workbench.builder.workspace.notebook.effects import aliases_of
from workbench.builder.workspace.notebook.page import GuessedPage
from workbench.builder.workspace.notebook.runs import CellRun
from workbench.builder.workspace.notebook.variables import VariableTracker


def feeds_a_module(node: CellNode, dependencies: DependencyGraph, workspaces: Iterable[object]) -> bool:
    identities = list(map(id, workspaces))
    built = (each for each in dependencies if each.cell.run and each.cell.run.has_built)
    would_build = (each for each in dependencies if any(map(each.may_build_on, identities)))
    return node in upstream([*built, *would_build])


def restore_inputs(
    variables: VariableTracker, run: CellRun, node: CellNode, dependencies: DependencyGraph
) -> None:
    """For a cell that feeds a module: restores all that it may read, and their aliases."""
    above = dependencies.above(node)
    sharing = aliases_of(map(above.get, node.inputs), above)
    for name in dict.fromkeys([*node.inputs, *sharing, *run.outputs]):
        wanted, present, is_read = above.get(name), variables.state.get(name), name in node.inputs
        if (not wanted and dependencies.is_guessed) or (not is_read and name in run.code.sets):
            continue
        is_overruled = wanted and present and not present.cell_id and variables.differs(name, wanted)
        variables.restore(name, wanted)
        if is_read and variables.differs(name, wanted):
            run.unrestorable.add(name)
        elif is_read and is_overruled and name != RANDOM_STATE:
            run.warn(f"`{name}` was changed outside the page. This cell has it as the cells above left it.")


def restore_values(variables: VariableTracker, node: CellNode) -> None:
    """For any other cell: restores only workspace values, and variables that a cell below deleted."""
    for name, (_, wanted) in node.inputs.items():
        if wanted and (wanted.has_only_values or not variables.state.get(name)):
            variables.restore(name, wanted)


def order_guess(
    node: CellNode, variables: VariableTracker, runs: Mapping[str, CellRun], page: GuessedPage
) -> str | None:
    """What had to be guessed about the order of the cells to resolve this cell's inputs, if anything."""
    own = node.cell.cell_id
    for name, (setter, wanted) in node.inputs.items():
        present = variables.state.get(name)
        if not (setter and present and (last := runs.get(present.cell_id or ""))) or name == RANDOM_STATE:
            continue
        if variables.differs(name, wanted) and last.cell_id not in (own, setter.cell.cell_id):
            return (
                f"`{name}` is taken from {setter.cell.name}. {last.name} has set it since, "
                "but is taken to be below this cell."
            )
        if last.has_built and page.first_ran_later(setter.cell.cell_id, own):
            return f"{last.name} is taken to be just above this cell, which uses `{name}`."
    return None
