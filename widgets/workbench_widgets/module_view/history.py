"""What a click on a variable shows: the passes that made it, down to the lines of the user's code."""

from typing import NamedTuple

from workbench.errors import Location
from workbench.ir import Origin
from workbench.redaction import redacted, without_folders
from workbench_widgets.markup import counted

_MOST_LINES = 6
_MOST_REASONS = 3
_CONTEXT = 100
"""How many characters of a line are kept on each side of an expression, and of the expression."""


class HistoryEntry(NamedTuple):
    label: str
    remark: str = ""
    code: tuple[str, str, str] | None = None
    """A line of the user's, as the text before the expression, the expression, and the text after."""


def history(origin: Origin) -> list[HistoryEntry]:
    """The latest pass comes first. Fusion and merging give a binding several lines."""
    passes: dict[str, list[Origin]] = {}
    lines: dict[str, Location] = {}
    for ancestor in origin.lineage():
        if ancestor.pass_name:
            passes.setdefault(ancestor.pass_name, []).append(ancestor)
        if ancestor.location:
            location = redacted(ancestor.location)
            lines.setdefault(str(location), location)
    steps = [HistoryEntry(name, _remark(origins)) for name, origins in passes.items()]
    steps += [
        HistoryEntry(label, code=_code(location)) for label, location in list(lines.items())[:_MOST_LINES]
    ]
    if len(lines) > _MOST_LINES:
        steps.append(HistoryEntry(f"and {counted(len(lines) - _MOST_LINES, 'more line')}"))
    return steps or [HistoryEntry("Its origin was not recorded")]


def _remark(origins: list[Origin]) -> str:
    if reasons := list(dict.fromkeys(origin.reason for origin in origins if origin.reason)):
        return without_folders("; ".join(reasons[:_MOST_REASONS] + ["…"] * (len(reasons) > _MOST_REASONS)))
    latest = origins[0]
    if len(latest.parents) > 1:
        return (
            "merged bindings of one value" if len(latest.continues) > 1 else "made it from several bindings"
        )
    return "rewrote it" if latest.continues else "added it"


def _code(location: Location) -> tuple[str, str, str]:
    text = location.text
    start, stop = location.columns or (len(text), len(text))
    before, expression, after = text[:start].lstrip(), text[start:stop], text[stop:]
    if len(expression) > _CONTEXT:
        expression, after = f"{expression[:_CONTEXT]}…", ""
    return (
        "…" * (len(before) > _CONTEXT) + before[-_CONTEXT:],
        expression,
        after[:_CONTEXT] + "…" * (len(after) > _CONTEXT),
    )
