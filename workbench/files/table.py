"""A module or a trace as a flat table, in which each entry refers only to earlier ones.

    ["Dims", [2, 3]]
    ["TensorStructInfo", {"at": 0}, "float32", null, 2]
    ["Var", "x", {"at": 1}]

An object is one entry however many hold it. Variables, origins and whole functions are therefore shared
after loading just as they were before, which is what diffs rest on. The last entry is the root.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench import limits
from workbench.errors import Location, UnsupportedError
from workbench.files.container import Array, FileContents
from workbench.files.kinds import KINDS, Kind
from workbench.ir import Attrs, Constant, Dims, StructInfo, tensor_of
from workbench.ir.dtypes import dtype_name
from workbench.symbolic import Imm

_NESTING = {
    *("Attrs", "Tuple", "TupleGetItem", "Call", "If", "SeqExpr"),
    *("For", "While", "IfThenElse", "Block"),
}
"""The kinds that can hold their like, other than scalars and struct info, which limit themselves."""

_BY_NAME = {kind.name: kind for kind in KINDS}
_BY_CLASS = {kind.cls: kind for kind in KINDS}
_WITHOUT_IDENTITY = (Attrs, Dims, Imm, Location, StructInfo)
"""These are written once however many equal ones there are."""


def write_table(root: Any) -> FileContents:
    writer = _TableWriter()
    writer.add(root)
    return writer.contents


def _kind_of(value: Any) -> Kind:
    for base in type(value).__mro__:
        if base in _BY_CLASS:
            return _BY_CLASS[base]
    raise UnsupportedError(f"a file cannot hold a {type(value).__name__}")


def _is_entry(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return not (value is None or type(value) is tuple or isinstance(value, str | int | np.ndarray))


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _entries_in(parts: Sequence[Any]) -> Iterator[Any]:
    for part in parts:
        if type(part) is tuple:
            yield from _entries_in(part)
        elif _is_entry(part):
            yield part


class _TableWriter:
    def __init__(self) -> None:
        self.contents = FileContents([], [])
        self._references: dict[int, dict[str, int]] = {}
        """By the `id` of what is written already."""
        self._alive: list[Any] = []
        """Keeps those ids from being used again."""
        self._equal: dict[object, dict[str, int]] = {}

    def add(self, root: Any) -> None:
        """Origins form chains of any length, so this keeps its own stack."""
        pending: list[tuple[Any, Sequence[Any] | None]] = [(root, None)]
        while pending:
            value, parts = pending.pop()
            if id(value) in self._references:
                continue
            kind = _kind_of(value)
            if parts is None:
                parts = [_plain(part) for part in kind.take_apart(value)]
                pending.append((value, parts))
                pending += [(entry, None) for entry in _entries_in(parts)][::-1]
            else:
                entry = [kind.name, *map(self._field, parts)]
                key = repr(entry) if isinstance(value, _WITHOUT_IDENTITY) else id(value)
                self._append(value, key, entry, self.contents.entries, "at")

    def _field(self, value: Any) -> Any:
        if type(value) is tuple:
            return list(map(self._field, value))
        if isinstance(value, np.ndarray):
            if id(value) not in self._references:
                array = Array.of(value)
                key = dtype_name(value.dtype), value.shape, array.sha256
                self._append(value, key, array, self.contents.arrays, "array")
            return self._references[id(value)]
        return self._references[id(value)] if _is_entry(value) else value

    def _append(self, value: Any, key: object, written: Any, table: list[Any], label: str) -> None:
        if key not in self._equal:
            self._equal[key] = {label: len(table)}
            table.append(written)
        self._references[id(value)] = self._equal[key]
        self._alive.append(value)


def read_table(contents: FileContents) -> Any:
    """The root. Only the kinds that are listed can be built, and each field must have its type."""
    reader = _TableReader(contents.arrays)
    for name, *fields in contents.entries:
        if name not in _BY_NAME:
            raise ValueError(f"it has an entry of the unknown kind {name!r}")
        reader.add(_BY_NAME[name], fields)
    return reader.values[-1]


class _TableReader:
    def __init__(self, arrays: list[Array]) -> None:
        self.values: list[Any] = []
        self._arrays = arrays
        self._extents: list[tuple[int, int]] = []
        """The size and the depth of each value, unfolded. A few entries could describe 2**100 nodes."""
        self._size = self._depth = 0

    def add(self, kind: Kind, fields: list[Any]) -> None:
        self._size, self._depth = 1, 0
        parts = list(map(self._field, fields))
        # No walk of a module unfolds its origins, and each module of a trace counts by itself.
        size = 1 if kind.name in ("Origin", "Step") else self._size
        limits.SAVED_NODES.check(size)
        limits.SAVED_DEPTH.check(depth := self._depth + (kind.name in _NESTING))
        value = kind.put_together(parts)
        if isinstance(value, Constant):
            _check_constant(value)
        self.values.append(value)
        self._extents.append((size, depth))

    def _field(self, field: Any) -> Any:
        self._size += 1
        if isinstance(field, list):
            return tuple(map(self._field, field))
        if not isinstance(field, dict):
            return field
        ((label, position),) = field.items()
        if label == "array" and 0 <= position < len(self._arrays):
            return self._arrays[position].data
        if label != "at" or not 0 <= position < len(self.values):
            raise ValueError(f"entry {len(self.values)} refers to nothing")
        size, depth = self._extents[position]
        self._size, self._depth = self._size + size, max(self._depth, depth)
        return self.values[position]


def _check_constant(constant: Constant) -> None:
    stated, data = tensor_of(constant.struct_info), constant.data
    if stated is None or stated.dtype != dtype_name(data.dtype) or stated.ndim != data.ndim:
        raise ValueError(f"a constant's struct info does not fit its {data.dtype} data of shape {data.shape}")
