"""Which cells are lent which variables, and what they are told of it."""

from collections.abc import Iterable, Mapping

from workbench.builder.workspace.notebook.code import RANDOM_STATE
from workbench.builder.workspace.notebook.dependencies import Dependencies, Standing, upstream
from workbench.builder.workspace.notebook.page import GuessedPage
from workbench.builder.workspace.notebook.reach import sharing_with
from workbench.builder.workspace.notebook.runs import Run
from workbench.builder.workspace.notebook.variables import Variables


def feeds_a_module(standing: Standing, dependencies: Dependencies, workspaces: Iterable[object]) -> bool:
    identities = list(map(id, workspaces))
    builders = [
        each
        for each in dependencies
        if (each.cell.run and each.cell.run.has_built) or any(map(each.may_build_on, identities))
    ]
    return standing in upstream(builders)


def lend_all(variables: Variables, run: Run, standing: Standing, dependencies: Dependencies) -> list[str]:
    """Lend a cell all that it reaches. Returns the variables that had been set outside the page."""
    above = dependencies.above(standing)
    sharing = sharing_with(map(above.get, standing.inputs), above)
    overruled = []
    for name in dict.fromkeys([*standing.inputs, *sharing, *run.left]):
        wanted, present = above.get(name), variables.state.get(name)
        is_read = name in standing.inputs
        if (wanted or not dependencies.is_guessed) and (is_read or name not in run.code.sets):
            was_different = variables.differs(name, wanted)
            variables.lend(name, wanted)
            if is_read and variables.differs(name, wanted):
                run.unrestored.add(name)
            elif is_read and was_different and wanted and present and not present.cell_id:
                overruled += [name] * (name != RANDOM_STATE)
    return overruled


def lend_values(variables: Variables, standing: Standing) -> None:
    """Any other cell is plain Python, but for a workspace's values, and for what a cell below has deleted."""
    for name, (_, wanted) in standing.inputs.items():
        if wanted and (wanted.has_only_values or not variables.state.get(name)):
            variables.lend(name, wanted)


def guess_behind(
    standing: Standing, variables: Variables, runs: Mapping[str, Run], page: GuessedPage
) -> str | None:
    """What had to be guessed of the order of the cells, to know what this one reads."""
    own = standing.cell.cell_id
    for name, (setter, wanted) in standing.inputs.items():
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
