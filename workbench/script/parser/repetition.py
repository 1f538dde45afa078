"""What a text repeats by naming it. Thirty lines of `a = (a, a)` stand for a billion items."""

from collections.abc import Collection, Mapping
from typing import Any

from workbench import limits
from workbench.ir import Call, Tuple, TupleGetItem

_COMPOUND = (tuple, list, Mapping, slice, Tuple, Call, TupleGetItem)


class Repetition:
    """Counts the items in each use of a name, over one text."""

    def __init__(self) -> None:
        self._items = 0

    def count(self, value: Any) -> None:
        if isinstance(value, _COMPOUND):
            self._items += _items_in(value, 1, {})
            limits.REPEATED_ITEMS.check(self._items)


def _items_in(value: Any, depth: int, known: dict[int, int]) -> int:
    if id(value) not in known:
        limits.TUPLE_DEPTH.check(depth)
        parts = _parts(value)
        inner = (_items_in(part, depth + 1, known) for part in parts if isinstance(part, _COMPOUND))
        known[id(value)] = len(parts) + sum(inner)
    return known[id(value)]


def _parts(value: Any) -> Collection[Any]:
    match value:
        case tuple() | list():
            return value
        case Mapping():
            return [*value, *value.values()]
        case slice():
            return value.start, value.stop, value.step
        case Tuple():
            return value.fields
        case Call():
            return value.op, value.attrs, *value.args
    return (value.tuple_value,)
