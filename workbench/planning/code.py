"""Writing the Python that a user pastes."""

import json
from collections.abc import Iterable, Sequence
from textwrap import indent


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def literal(value: str | tuple[str, ...] | None) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(quoted, value))}{',' * (len(value) == 1)})"
    return "None" if value is None else quoted(value)


def displayed(brackets: str, items: Iterable[str]) -> str:
    """The items between two brackets, each on a line of its own."""
    lines = "".join(f"{item},\n" for item in items)
    return f"{brackets[0]}\n{indent(lines, '    ')}{brackets[1]}" if lines else brackets


def ids_code(ids: Sequence[int]) -> str:
    first, stop = ids[0], ids[0] + len(ids)
    if tuple(ids) != tuple(range(first, stop)):
        return str(list(ids))
    return f"range({first}, {stop})" if first else f"range({stop})"
