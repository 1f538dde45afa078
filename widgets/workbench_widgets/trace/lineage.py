"""A pinned binding as lines of code, in each of a trace's modules."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.ir import Binding
from workbench.script.printer import Listing
from workbench.tracing.traces import Lineage
from workbench_widgets.code import CodeLine, Highlighter
from workbench_widgets.markup import MONOSPACE, MUTED, RULE, Html, bold, div
from workbench_widgets.static_code import static_line

_MOST_LINES = 6
_MOST_MARKED = 200


class Form(NamedTuple):
    """What the binding is in one module."""

    variables: list[tuple[str, str]]
    """Each as its function and its printed name. The one with the pinned name comes first."""
    lines: list[CodeLine]
    more: int
    is_new: bool
    """Whether it reads differently in the module before."""


def forms(lineage: Lineage, name: str, listing_at: Callable[[int], Listing]) -> list[Form]:
    found: list[Form] = []
    earlier_texts = None
    for position, bindings in enumerate(lineage.stages):
        listing, wanted = listing_at(position), set(bindings)
        lines = [line for line in listing.lines if line.binding in wanted]
        texts = [(line.function, line.text) for line in lines]
        shown = [Highlighter(listing).line(line)._replace(depth=0) for line in lines[-_MOST_LINES:]]
        variables = sorted(_variables(listing, wanted), key=lambda variable: variable[1] != name)
        found.append(Form(variables[:_MOST_MARKED], shown, len(lines) - len(shown), texts != earlier_texts))
        earlier_texts = texts
    return found


def _variables(listing: Listing, bindings: set[Binding]) -> list[tuple[str, str]]:
    return [
        (function, name)
        for function, variables in listing.variables.items()
        for name, variable in variables.items()
        if function is not None and variable.binding in bindings
    ]


def static_lineage(name: str, stage_names: Sequence[str], found: Sequence[Form]) -> Html:
    rows = (
        div(
            div(stage, style=f"width:30%;word-wrap:break-word;{MUTED}"),
            div(
                f"{form.more:,} more, then:" * bool(form.more) if form.lines else "nothing",
                *(static_line(line, annotated=False) for line in form.lines),
                style=f"width:70%;{MONOSPACE}",
            ),
            style="display:flex",
        )
        for stage, form in zip(stage_names, found, strict=True)
        if form.is_new
    )
    return div(bold(f"Following {name}"), *rows, style=f"padding:4px 10px;border-bottom:{RULE}")
