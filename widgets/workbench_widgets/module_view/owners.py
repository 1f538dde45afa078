"""Which cell of a workspace each row belongs to."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from workbench.builder.workspace import WorkspaceCell
from workbench.script.printer import Line, Listing
from workbench_widgets.module_view.outline import parameter_name

_BODY_DEPTH = 2
"""The indentation level of the statements of a module's function."""


def owners(rows: Sequence[Line], listing: Listing, cells: Sequence[WorkspaceCell]) -> Iterator[str]:
    """A label for each row. It is empty for what the cells share, such as the line that opens a function."""
    labelled = [(_label(cell), cell) for cell in cells]
    of_variable = {var: label for label, cell in labelled for var in cell.variables}
    of_function = {name: label for label, cell in labelled for name in cell.functions}
    of_result = {name: label for label, cell in labelled for name in cell.returns}
    of_setting = {
        f"I.module_{setting}": ", ".join(label for label, cell in labelled if setting in cell.settings)
        for setting in ("attrs", "global_infos")
    }

    def own_label(line: Line) -> str | None:
        if line.function is None:
            return of_setting.get(line.text.partition("(")[0], "")
        if line.function in of_function:
            return of_function[line.function]
        if line.binding is not None:
            return of_variable.get(line.binding.var)
        if line.parameters:
            return of_variable.get(listing.variables[line.function][parameter_name(line.parameters[0])].var)
        if line.depth == _BODY_DEPTH and line.text.startswith("return "):
            return of_result.get(line.function, "")
        return None

    labels = list(map(own_label, rows))
    previous = ""
    for index, (line, label) in enumerate(zip(rows, labels, strict=True)):
        if label is None:
            if line.text.startswith(("@", "with ")) and line.depth >= _BODY_DEPTH:
                label = labels[index + 1]  # a decorator or a dataflow block goes with what it introduces
            if label is None:
                label = previous if _is_continuation(line) else ""
        yield (previous := label)


def _is_continuation(line: Line) -> bool:
    """Whether the line is in a statement that an earlier line of a function's body began."""
    return line.depth > _BODY_DEPTH or (line.depth == _BODY_DEPTH and line.text.startswith(("else:", ")")))


def _label(cell: WorkspaceCell) -> str:
    location = cell.location
    if cell.key is not None and cell.key != location.cell_id:
        return cell.key
    source = location.source.removeprefix("Cell ")
    return source if location.cell_id else f"{PurePath(source).name}:{location.line}"
