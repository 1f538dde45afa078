"""What a Python variable holds at one moment: enough to tell that it has changed, and often to put it back.

Objects are looked into and never asked to serialise themselves, which could take long or fetch from a device.
"""

import dataclasses
import dis
import random
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from numbers import Number
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, TypeAlias

import numpy as np

from workbench.builder.frames import Frame
from workbench.builder.workspace.log import Value
from workbench.ir import Constant, GlobalInfo, GlobalVar, Node, Op, Placement, StructInfo, Tuple
from workbench.symbolic import PrimExpr

_MOST_OBJECTS = 20_000
_MOST_BYTES = 1 << 20
_SAMPLES = 1024
"""Of an array that is too large to read whole after every cell."""

_PLAIN = (NoneType, Number, np.generic, np.dtype, np.ufunc, range, slice, PurePath)
_SETTINGS = (str, int, float, bool)
_WRITTEN_OUT = (StructInfo, PrimExpr, GlobalInfo, Placement, Op)

_Undo: TypeAlias = Callable[[], object]


class Snapshot:
    """It is exact if it saw all of the object. Otherwise it stands for one assignment, and equals none."""

    def __init__(self, held: object, namespace: Mapping[str, Any], cell_id: str | None = None) -> None:
        walk = _Walk(held, namespace)
        self.cell_id = cell_id
        """The cell that left the variable so."""
        self.values = walk.values
        """The values of workspaces in it. They are apart from its shape, since a replay can follow them."""
        self.globals = walk.globals
        """What the notebook's functions in it read."""
        self.is_exact = walk.is_exact
        self.is_mutable = bool(walk.contents) or walk.has_arrays or walk.has_iterator
        self.has_only_values = bool(walk.values) and not walk.has_data and walk.is_exact
        self.is_consumed_by_use = walk.has_iterator
        self._tokens, self._opaque = walk.tokens, walk.opaque
        # What is not exact may be large, and must go when its variable does.
        self._held, self._contents = (held, walk.contents) if walk.is_exact else (None, [])

    def holds(self, identity: int) -> bool:
        return identity in self._opaque

    def has_shape_of(self, other: "Snapshot") -> bool:
        """Whether a cell does the same with both, but for which of a workspace's values it takes."""
        return self is other or (self.is_exact and other.is_exact and self._tokens == other._tokens)

    def shows_no_change_from(self, other: "Snapshot") -> bool:
        return self._tokens == other._tokens and list(map(id, self.values)) == list(map(id, other.values))

    def restore(self) -> tuple[object, list[_Undo]]:
        """The object of an exact snapshot, filled again as it was then, and how to take that back."""
        undo: list[_Undo] = [partial(_fill, each, _contents_of(each)) for each, _ in self._contents]
        for each, contents in self._contents:
            _fill(each, contents)
        return self._held, undo


def _contents_of(held: Any) -> Any:
    match held:
        case np.random.Generator():
            return held.bit_generator.state
        case np.random.RandomState():
            return held.get_state(legacy=False)
        case random.Random():
            return held.getstate()
    return (
        held.copy() if isinstance(held, np.ndarray) else dict(held) if isinstance(held, dict) else list(held)
    )


def _fill(held: Any, contents: Any) -> None:
    match held:
        case np.random.Generator():
            held.bit_generator.state = contents
        case np.random.RandomState():
            held.set_state(contents)
        case random.Random():
            held.setstate(contents)
        case np.ndarray():
            held[...] = contents
        case _:
            held.clear()
            (held.extend if isinstance(held, list | deque) else held.update)(contents)


@lru_cache(maxsize=1024)
def globals_read_by(code: CodeType) -> frozenset[str]:
    own = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return frozenset(own).union(*(globals_read_by(each) for each in code.co_consts if type(each) is CodeType))


class _Walk:
    def __init__(self, root: object, namespace: Mapping[str, Any]) -> None:
        self.tokens: list[object] = []
        self.values: list[Value] = []
        self.globals: set[str] = set()
        self.opaque: set[int] = set()
        self.contents: list[tuple[object, object]] = []
        self.is_exact = True
        self.has_data = self.has_arrays = self.has_iterator = False
        self._namespace, self._spare_bytes = namespace, _MOST_BYTES
        waiting, seen = deque([root]), dict[int, tuple[int, object]]()
        while waiting:
            held = waiting.popleft()
            if id(held) in seen:
                self.tokens.append(seen[id(held)][0])
                continue
            try:
                if self._take_leaf(held):
                    continue
                parts = self._parts(held, room=_MOST_OBJECTS - len(self.tokens) - len(waiting))
            except Exception:  # an object of any library can be here, and none may break the user's cell
                parts = self._opaque(held)
            seen[id(held)] = len(self.tokens), held
            self.tokens.append((type(held).__qualname__, len(parts)))
            waiting.extend(parts)

    def _take_leaf(self, held: Any) -> bool:
        kind = type(held)  # `isinstance` would ask a proxy for its class
        if kind is Value:
            self.values.append(held)
            self.tokens.append(Value)
            return True
        if issubclass(kind, str | bytes):
            self._spend(len(held))
            token: object = held if self.is_exact else hash(held)
        elif issubclass(kind, int):
            token = kind, held
        elif issubclass(kind, _PLAIN + _WRITTEN_OUT):
            token = kind, repr(held)  # which tells -0.0 from 0.0, and finds NaN equal to itself
        elif issubclass(kind, ModuleType):
            public = [item for item in list(vars(held).items()) if item[0][:1] != "_"]
            token = held, repr([item for item in public if type(item[1]) in _SETTINGS])
        elif kind is CodeType or (issubclass(kind, type) and not self._is_the_notebooks(held)):
            token = held
        else:
            return False
        self.tokens.append(token)
        self.has_data = True
        return True

    def _spend(self, count: int) -> None:
        self._spare_bytes -= count
        self.is_exact &= self._spare_bytes >= 0

    def _is_the_notebooks(self, kind: type) -> bool:
        return bool(kind.__module__ == self._namespace.get("__name__"))

    def _parts(self, held: Any, room: int) -> list[Any]:
        kind = type(held)
        if issubclass(kind, list | tuple | set | frozenset | deque | dict):
            return self._items(held, room)
        for wrapper, names in _WRAPPED.items():
            if room > 0 and issubclass(kind, wrapper):
                return [getattr(held, name) for name in names]
        if room <= 0 or issubclass(kind, Node):
            return self._opaque(held)
        if issubclass(kind, np.ndarray) and not held.dtype.hasobject:
            return self._elements(held)
        if kind in (np.random.Generator, np.random.RandomState, random.Random):
            self.contents.append((held, state := _contents_of(held)))
            return [state]
        if kind is FunctionType:
            return self._function(held)
        if kind is BuiltinFunctionType and type(held.__self__) is ModuleType:
            return [held.__module__, held.__name__]
        if issubclass(kind, type):
            own = [(name, each) for name, each in vars(held).items() if name[:2] != "__" or callable(each)]
            return [held.__bases__, *(each for each in own if each[0] != "_abc_impl")]
        return self._attributes(held)

    def _items(self, held: Any, room: int) -> list[Any]:
        if 2 * len(held) > room:
            return [*self._opaque(held), len(held)]
        if not isinstance(held, tuple | frozenset):
            self.contents.append((held, _contents_of(held)))
        return [part for item in held.items() for part in item] if isinstance(held, dict) else list(held)

    def _elements(self, array: np.ndarray) -> list[Any]:
        self._spend(array.nbytes)
        self.has_arrays = True
        if self.is_exact and array.flags.writeable:
            self.contents.append((array, array.copy()))
        read = array if self.is_exact else array.flat[:: array.size // _SAMPLES | 1]
        return [array.dtype, *array.shape, zlib.crc32(read.tobytes())]

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        if function.__globals__ is not self._namespace:
            # A library's decorator may hold one of the notebook's functions.
            return [code, *(each for each in _captured(function) if type(each) is FunctionType)]
        self.globals |= globals_read_by(code)
        without_lines = code.replace(co_firstlineno=1, co_linetable=b"")
        return [without_lines, function.__defaults__, function.__kwdefaults__, *_captured(function)]

    def _attributes(self, held: Any) -> list[Any]:
        kind = type(held)
        self.has_iterator |= issubclass(kind, Iterator)
        has_dict = kind.__dictoffset__ != 0
        if has_dict and (kind is SimpleNamespace or all(map(self._is_the_notebooks, kind.__mro__[:-1]))):
            return [kind, object.__getattribute__(held, "__dict__")]
        attributes = dict(object.__getattribute__(held, "__dict__")) if has_dict else {}
        if dataclasses.is_dataclass(kind):
            attributes = {each.name: getattr(held, each.name, None) for each in dataclasses.fields(kind)}
        # A library's private attributes are mostly caches, which change without meaning anything.
        public = [item for item in attributes.items() if item[0][:1] != "_" or item[0] == "__wrapped__"]
        return [*self._opaque(held), kind, *public]

    def _opaque(self, held: object) -> list[Any]:
        self.is_exact = False
        self.opaque.add(id(held))
        return [id(held)]


_WRAPPED: dict[type, Iterable[str]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    Frame: ("var", "output_vars"),
    Constant: ("data", "struct_info"),
    GlobalVar: ("name",),
    Tuple: ("fields",),
}


def _captured(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the enclosing function never set it
            continue
