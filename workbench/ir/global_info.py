"""What a module knows about hardware: device meshes and virtual devices."""

import json
import math
import operator
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir.attrs import Attrs
from workbench.ir.node import Node
from workbench.ir.targets import chosen_options, default_device_type, kind_of_tag


class GlobalInfo(Node):
    """An entry in a module's `global_infos`."""

    __slots__ = ()


GlobalInfos: TypeAlias = Mapping[str, tuple[GlobalInfo, ...]]


@dataclass(frozen=True, slots=True, repr=False)
class DummyGlobalInfo(GlobalInfo):
    """A global info with no content, as in TVM's own examples."""


@dataclass(frozen=True, slots=True, repr=False, init=False)
class DeviceMesh(GlobalInfo):
    """An n-dimensional grid of device ids, listed in row-major order."""

    shape: tuple[int, ...]
    device_ids: tuple[int, ...]
    device_range: range | None = field(compare=False)
    """The range that the ids were given as. It only affects printing."""
    _hash: int = field(compare=False)

    def __init__(self, shape: Iterable[int], device_ids: Iterable[int]) -> None:
        sizes = _integers(shape, "a mesh's shape")
        if not sizes or min(sizes) < 1:
            raise WorkbenchError(
                f"a mesh has one or more axes of positive size, so its shape cannot be {sizes}"
            )
        limits.RANK.check(len(sizes))
        limits.MESH_DEVICES.check(count := math.prod(sizes))
        span = device_ids if isinstance(device_ids, range) and device_ids.step == 1 else None
        ids = _integers(device_ids, "a mesh's device ids") if span is None else span
        if len(ids) != count:
            raise WorkbenchError(
                f"a mesh of shape {sizes} needs {count} device ids, but {len(ids)} are given"
            )
        if min(ids) < 0:
            raise WorkbenchError(f"a device id cannot be negative, but one is {min(ids)}")
        if len(set(ids)) != count:
            raise WorkbenchError(f"device {Counter(ids).most_common(1)[0][0]} is repeated in the mesh")
        ids = tuple(ids)
        self._fill(shape=sizes, device_ids=ids, device_range=span, _hash=hash((sizes, ids)))

    # Every DTensor's type holds its mesh, so neither of these may walk thousands of ids as a rule.
    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DeviceMesh):
            return NotImplemented
        return (self._hash, self.shape, self.device_ids) == (other._hash, other.shape, other.device_ids)

    def count_along(self, axes: Iterable[int]) -> int:
        """How many devices there are in each group that differs only along `axes`."""
        return math.prod(self.shape[axis] for axis in axes)


def _integers(values: Any, what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise WorkbenchError(f"{what} must be a sequence of integers, not {values!r}") from None


@dataclass(frozen=True, slots=True, repr=False, init=False)
class Target(Node):
    """A compilation target, from a string such as "cuda -arch=sm_80", a tag or TVM's dictionary."""

    kind: str
    options: Attrs = field(compare=False)
    """Everything that was given, for printing. A tag stays a tag, for TVM to expand."""
    _chosen: Attrs

    def __init__(self, target: "str | Mapping[str, Any] | Target") -> None:
        if isinstance(target, Target):
            target = target.options
        options = Attrs(_read_target(target) if isinstance(target, str) else target)
        kind, tag = options.get("kind"), options.get("tag")
        if kind is None and tag and isinstance(tag, str):
            kind = kind_of_tag(tag)
        if not isinstance(kind, str) or not kind.isidentifier():
            raise WorkbenchError(f'a target names its kind, such as "llvm" or "cuda"; {target!r} does not')
        if not _is_plain(options):
            raise WorkbenchError("a target's options are numbers, strings, or lists and dicts of them")
        self._fill(kind=kind, options=options, _chosen=Attrs(chosen_options(kind, options)))

    @property
    def device_type(self) -> int:
        """DLPack's number for the devices that run it."""
        stated = self.options.get("target_device_type", default_device_type(self.kind))
        if not isinstance(number := getattr(stated, "value", stated), int):
            raise WorkbenchError(f"a target's target_device_type is an integer, not {stated!r}")
        return number


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | Attrs):
        return all(map(_is_plain, value.values() if isinstance(value, Attrs) else value))
    return not isinstance(value, Node)


def _read_target(text: str) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        kind, *flags = shlex.split(text)
    except (ValueError, RecursionError):
        raise WorkbenchError(f"cannot read the target {text!r}") from None
    pairs = [flag.lstrip("-").partition("=") for flag in flags]
    return {
        "tag" if "/" in kind else "kind": kind,
        **{key: int(value) if value.isdecimal() else value or True for key, _, value in pairs},
    }


@dataclass(frozen=True, slots=True, repr=False, init=False)
class VDevice(GlobalInfo):
    """A virtual device: a target, which device of that kind, and a memory scope."""

    target: Target
    vdevice_id: int
    memory_scope: str

    def __init__(
        self,
        target: str | Mapping[str, Any] | Target = "llvm",
        vdevice_id: int = 0,
        memory_scope: str = "global",
    ) -> None:
        if not isinstance(vdevice_id, Integral) or vdevice_id < 0 or not isinstance(memory_scope, str):
            raise WorkbenchError(
                f"a vdevice takes an id from 0 and a scope, not {vdevice_id!r} and {memory_scope!r}"
            )
        self._fill(target=Target(target), vdevice_id=int(vdevice_id), memory_scope=memory_scope)


@dataclass(frozen=True, slots=True, repr=False)
class InfoRef(GlobalInfo):
    """Text such as "mesh[0]" or "cuda:1", until a builder looks it up in its module."""

    text: str

    def resolve(self, infos: GlobalInfos) -> GlobalInfo:
        key, bracket, rest = self.text.partition("[")
        if bracket:
            entries, index = infos.get(key, ()), rest.removesuffix("]")
            if index.isdecimal() and int(index) < len(entries):
                return entries[int(index)]
            raise WorkbenchError(
                f'"{self.text}" is not in the module, which has {len(entries)} global infos under "{key}". '
                f'Declare it with I.module_global_infos({{"{key}": [...]}}).'
            )
        if key != "vdevice" and key in infos:
            raise WorkbenchError(f'say which of the module\'s "{key}" is meant, as in "{key}[0]"')
        kind, index, *_ = *self.text.split(":"), "0"
        found = find_vdevice(infos, kind, int(index)) if index.isdecimal() else None
        if found is None:
            raise WorkbenchError(
                f'the vdevice "{self.text}" is not in the module. The number counts that kind in '
                'I.module_global_infos({"vdevice": [...]}).'
            )
        return found


def find_vdevice(infos: GlobalInfos, kind: str, index: int) -> VDevice | None:
    """The `index`-th vdevice of a target kind. The kind "vdevice" counts them all."""
    entries = [entry for entry in infos.get("vdevice", ()) if isinstance(entry, VDevice)]
    entries = [entry for entry in entries if kind in ("vdevice", entry.target.kind)]
    return entries[index] if 0 <= index < len(entries) else None


def listed_at(vdevice: GlobalInfo, entries: Sequence[GlobalInfo]) -> int | None:
    """Which entry a vdevice is. As in TVM, equal entries differ by identity. A copy counts as the first."""
    equal = [index for index, entry in enumerate(entries) if entry == vdevice]
    return next((index for index in equal if entries[index] is vdevice), equal[0] if equal else None)


def reference_to(info: GlobalInfo, infos: GlobalInfos) -> str | None:
    """The text that resolves to `info`, if the module lists it."""
    if isinstance(info, InfoRef):
        return info.text
    if isinstance(info, VDevice):
        kind = info.target.kind
        alike = [e for e in infos.get("vdevice", ()) if isinstance(e, VDevice) and e.target.kind == kind]
        return f"{kind}:{listed_at(info, alike)}:{info.memory_scope}" if info in alike else None
    return references_by_position(infos).get(info)


def references_by_position(infos: GlobalInfos) -> dict[GlobalInfo, str]:
    """Text such as "mesh[0]" for each entry. Equal entries get that of the first."""
    listed = [(entry, f"{key}[{at}]") for key, entries in infos.items() for at, entry in enumerate(entries)]
    return dict(reversed(listed))
