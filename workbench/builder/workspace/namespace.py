"""Finding a workspace's values among the user's Python variables."""

from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from workbench.builder.workspace.log import Value
from workbench.ir import Node

_MAX_DEPTH = 3
_MAX_ITEMS = 10_000


def values_held(namespace: Mapping[str, Any], variables: Iterable[str]) -> dict[str, Value]:
    """The workspace values in these variables, or in their lists, dictionaries and objects, by access path.

    A path into a list includes the list's length, as in `heads[1 of 2]`. Code that took `heads[-1]`, or all
    of them, would take something else from a longer list, and must not be replayed on it.
    """
    found: dict[str, Value] = {}
    level = [(name, namespace[name]) for name in sorted(variables) if name in namespace]
    for _ in range(_MAX_DEPTH + 1):
        found.update((path, held) for path, held in level if isinstance(held, Value))
        level = [item for path, held in level for item in _contents(path, held)]
    return found


def _contents(path: str, held: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(held, list | tuple) and len(held) <= _MAX_ITEMS:
        yield from ((f"{path}[{index} of {len(held)}]", item) for index, item in enumerate(held))
    elif isinstance(held, dict) and len(held) <= _MAX_ITEMS:
        yield from (
            (f"{path}[{key!r}]", item) for key, item in held.items() if isinstance(key, str | int | tuple)
        )
    elif not isinstance(held, ModuleType | type | Node):
        attributes = getattr(held, "__dict__", {}).items()
        yield from ((f"{path}.{name}", item) for name, item in attributes if not name.startswith("_"))
