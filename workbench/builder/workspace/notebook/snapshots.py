"""Snapshots of Python variables: enough to detect a change, and for small objects enough to undo it.

Objects are inspected and never asked to serialise themselves, which could be slow or fetch from a device.
"""

import argparse
import dataclasses
import pickle
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from workbench.builder.frames import Frame
from workbench.builder.workspace.log import Value
from workbench.builder.workspace.notebook.code import Globals, globals_of
from workbench.builder.workspace.notebook.contents import GENERATORS, contents_of
from workbench.ir import Constant, GlobalInfo, GlobalVar, Node, Op, Placement, StructInfo, Tuple
from workbench.symbolic import PrimExpr

NOT_KEPT = object()

_MOST_OBJECTS = 20_000
_FEW_OBJECTS = 1_000
_MOST_BYTES_KEPT = 1 << 20
_MOST_BYTES_READ = 1 << 30
_SAMPLES = 1024
"""How many elements are read of each array once `_MOST_BYTES_READ` is used up."""

_PLAIN = (NoneType, Number, np.generic, np.dtype, np.ufunc, range, slice, PurePath, MemberDescriptorType)
_WRITTEN_OUT = (StructInfo, PrimExpr, GlobalInfo, Placement, Op)
_SETTINGS = (str, int, float, bool)
_COLLECTIONS = (list, tuple, set, frozenset, deque, dict)
_WRAPPERS: dict[type, Iterable[str]] = {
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


class Snapshot:
    """A snapshot `is_exact` if it covers the entire object. An inexact one equals only itself."""

    def __init__(self, held: object, namespace: Mapping[str, Any], cell_id: str | None = None) -> None:
        walk = _ObjectWalk(held, namespace)
        self.identity, self.cell_id = id(held), cell_id
        """The object, and the cell that left the variable so."""
        self.values = walk.values
        """The workspace values in it. They are compared separately, since a replay can substitute them."""
        self.globals = walk.globals
        """What the notebook's functions in it do."""
        self.mutable, self.opaque = walk.mutable, walk.opaque
        """The identities of the objects in it that can change, and of those that cannot be seen into."""
        self.is_exact = walk.is_exact
        self.has_only_values = bool(walk.values) and not walk.has_data and walk.is_exact
        self.is_consumed_by_use = walk.has_iterator
        self.is_light = walk.is_exact and walk.bytes <= _MOST_BYTES_KEPT and not walk.has_slots
        self.is_quick = walk.bytes <= _MOST_BYTES_KEPT and len(walk.tokens) <= _FEW_OBJECTS
        # What may be large must go when its variable does.
        self.held, self.contents = (held, walk.contents) if self.is_light else (NOT_KEPT, [])
        self._tokens = walk.tokens

    def equals_up_to_values(self, other: "Snapshot") -> bool:
        """Whether the two are equal, except for which values of a workspace they hold."""
        return self is other or (self.is_exact and other.is_exact and self._tokens == other._tokens)

    def shows_no_change_from(self, other: "Snapshot") -> bool:
        return self._tokens == other._tokens and list(map(id, self.values)) == list(map(id, other.values))


class _ObjectWalk:
    """Flattens an object graph into tokens, breadth first, within a budget of objects and bytes."""

    def __init__(self, root: object, namespace: Mapping[str, Any]) -> None:
        self.tokens: list[object] = []
        self.values: list[Value] = []
        self.globals = Globals()
        self.mutable: set[int] = set()
        self.opaque: set[int] = set()
        self.contents: list[tuple[object, object]] = []
        self.bytes, self.is_exact = 0, True
        self.has_data = self.has_iterator = self.has_slots = False
        self._namespace = namespace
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
            self.bytes += len(held)
            token: object = held if self.bytes <= _MOST_BYTES_KEPT else hash(held)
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

    def _is_the_notebooks(self, kind: type) -> bool:
        return bool(kind.__module__ == self._namespace.get("__name__"))

    def _parts(self, held: Any, room: int) -> list[Any]:
        kind = type(held)
        if room <= 0:
            return self._opaque(held)
        if issubclass(kind, _COLLECTIONS):
            return self._items(held, room)
        for wrapper, names in _WRAPPERS.items():
            if issubclass(kind, wrapper):
                return [getattr(held, name) for name in names]
        if issubclass(kind, Node):
            return self._opaque(held)
        if issubclass(kind, np.ndarray) and not held.dtype.hasobject:
            return self._elements(held)
        if kind in GENERATORS:
            self._keep(held)
            seeds = getattr(getattr(held, "bit_generator", None), "seed_seq", None)
            return [hash(pickle.dumps(contents_of(held))), getattr(seeds, "n_children_spawned", 0)]
        if kind is FunctionType:
            return self._function(held)
        if kind.__name__ == "builtin_function_or_method":
            return [held.__name__, held.__self__]
        if kind.__name__ == "_tuplegetter":  # a field of a named tuple, whose class lists them in order
            return []
        if issubclass(kind, type):
            self.mutable.add(id(held))
            own = [(name, each) for name, each in vars(held).items() if name[:2] != "__" or callable(each)]
            return [held.__bases__, *(each for each in own if each[0] != "_abc_impl")]
        return self._attributes(held)

    def _keep(self, held: object) -> None:
        self.mutable.add(id(held))
        self.contents.append((held, contents_of(held)))

    def _items(self, held: Any, room: int) -> list[Any]:
        if 2 * len(held) > room:
            self.mutable.add(id(held))
            return [*self._opaque(held), len(held)]
        if not isinstance(held, tuple | frozenset):
            self._keep(held)
        parts = [part for item in held.items() for part in item] if isinstance(held, dict) else list(held)
        if type(held) not in _COLLECTIONS:
            parts += [type(held), _dictionary(held), isinstance(held, defaultdict) and held.default_factory]
        return parts

    def _elements(self, array: np.ndarray) -> list[Any]:
        self.bytes += array.nbytes
        self.mutable.add(id(array.base if isinstance(array.base, np.ndarray) else array))
        if self.bytes <= _MOST_BYTES_KEPT and array.flags.writeable:
            self._keep(array)
        read = array
        if self.bytes > _MOST_BYTES_READ or isinstance(array, np.memmap):
            self.is_exact, read = False, array.flat[:: array.size // _SAMPLES | 1]
        checksum = zlib.crc32(np.ascontiguousarray(read).reshape(-1).view(np.uint8).data)
        return [array.dtype, *array.shape, checksum]

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        if function.__globals__ is not self._namespace:
            # A library's decorator may hold one of the notebook's functions.
            held = [*_captured(function), vars(function).get("__wrapped__")]
            return [code, *(each for each in held if type(each) is FunctionType)]
        self.globals |= globals_of(code)
        without_lines = code.replace(co_firstlineno=1, co_linetable=b"")
        defaults = function.__defaults__, function.__kwdefaults__
        return [without_lines, *defaults, *vars(function).items(), *_captured(function)]

    def _attributes(self, held: Any) -> list[Any]:
        kind = type(held)
        if issubclass(kind, Iterator):
            self.has_iterator = True
            self.mutable.add(id(held))
        if kind is GeneratorType and held.gi_frame and held.gi_frame.f_globals is self._namespace:
            self.globals |= globals_of(held.gi_code)
        is_users = all(map(self._is_the_notebooks, kind.__mro__[:-1] or [kind]))
        if is_users or kind in (SimpleNamespace, argparse.Namespace):
            members = (each for base in kind.__mro__ for each in vars(base).values())
            slots = [each for each in members if type(each) is MemberDescriptorType]
            self.mutable.add(id(held))
            self.has_slots |= any(each.__name__ != "__dict__" for each in slots)
            return [kind, _dictionary(held), *(getattr(held, each.__name__, None) for each in slots)]
        attributes = dict(_dictionary(held) or {})
        if dataclasses.is_dataclass(kind):
            attributes = {each.name: getattr(held, each.name, None) for each in dataclasses.fields(kind)}
        # A library's private attributes are mostly caches, which change without meaning anything.
        public = [item for item in attributes.items() if item[0][:1] != "_" or item[0] == "__wrapped__"]
        self.mutable.update([id(held)] * bool(public))
        return [*self._opaque(held), kind, *public]

    def _opaque(self, held: object) -> list[Any]:
        self.is_exact = False
        self.opaque.add(id(held))
        return [id(held)]


def _dictionary(held: object) -> Any:
    return object.__getattribute__(held, "__dict__") if type(held).__dictoffset__ else None


def _captured(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # the enclosing function never set it
            continue
