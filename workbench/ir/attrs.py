"""The attributes of calls, functions and modules."""

from collections.abc import ItemsView, Iterator, Mapping
from types import NoneType
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.node import Node
from workbench.ir.placement import Placement
from workbench.symbolic import Imm, PrimExpr


class Attrs(Mapping[str, Any]):
    """An immutable mapping, whose entries can also be read as `attrs.axis`."""

    __slots__ = ("_entries",)

    def __init__(self, entries: Mapping[str, Any] | None = None) -> None:
        if not isinstance(entries, (dict, NoneType, Mapping)):
            raise _not_attributes(entries)
        frozen: dict[str, Any] = {}
        for key, value in entries.items() if entries else ():
            if not isinstance(key, str):
                raise _not_attributes(entries)
            frozen[key] = value if type(value) in _PLAIN else _frozen(value)
        self._entries = frozen

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._entries:
            raise AttributeError(key)
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    # `Mapping` would supply these three, at several times the cost.

    def items(self) -> ItemsView[str, Any]:
        return self._entries.items()

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __eq__(self, other: object) -> bool:
        return self._entries == other._entries if isinstance(other, Attrs) else super().__eq__(other)

    def __hash__(self) -> int:
        return hash(frozenset(self._entries.items()))

    def __repr__(self) -> str:
        return repr(self._entries)

    def updated(self, entries: Mapping[str, Any]) -> "Attrs":
        return Attrs({**self._entries, **Attrs(entries)})

    def without(self, key: str) -> "Attrs":
        return Attrs({name: value for name, value in self._entries.items() if name != key})


def _not_attributes(entries: object) -> WorkbenchError:
    return WorkbenchError(f"attributes are a dictionary with string keys, not {entries!r}")


_PLAIN = frozenset({NoneType, str, bool, int, float})
_IMMUTABLE = (NoneType, str, int, float, PrimExpr, Node, Placement, Attrs)


def _frozen(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(value if _PLAIN.issuperset(map(type, value)) else map(_frozen, value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Imm) and value.dtype in ("bool", "int32"):
        return value.value  # TVMScript writes these bare, so the two spellings are one attribute
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, Mapping):
        return Attrs(value)
    raise WorkbenchError(
        f"an attribute holds numbers, strings, IR, or lists and dicts of them, not {type(value).__name__}"
    )


NO_ATTRS = Attrs()
