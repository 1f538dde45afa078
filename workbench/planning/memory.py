"""The memory of a plan: the live range of each tensor, and the peak on each device."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

from workbench.ir import DeviceMesh
from workbench.planning.sizes import numbers, total
from workbench.planning.steps import Computation, Site, Step
from workbench.runtime.device_spec import DeviceSpec
from workbench.symbolic import Dim

Device: TypeAlias = int | str
"""A position in the platform's list of devices, or a vdevice of another kind, such as "cuda:0"."""


@dataclass(frozen=True, slots=True)
class Lifetime:
    """A tensor or a storage, which takes up memory from the step `first` to the step `last`, inclusive."""

    name: str
    function: str
    role: str
    """One of "parameter", "constant", "value", "scratch" and "storage"."""
    bytes: Dim
    first: int
    last: int
    offset: Dim = 0
    """Within its storage."""
    tensors: tuple["Lifetime", ...] = ()
    """Those that are allocated in a storage, in order."""


@dataclass(eq=False, slots=True)
class Allocation:
    """A lifetime while the program is still being followed. Views and tuples share the one they refer to."""

    site: Site
    name: str
    role: str
    bytes: "Dim | None"
    device: DeviceSpec
    first: int
    last: int
    used_on: set[DeviceSpec] = field(default_factory=set)
    """A tensor that has no device of its own takes memory wherever it is used."""
    storage: "Allocation | None" = None
    offset: Dim = 0
    tensors: list["Allocation"] = field(default_factory=list)
    overwrites: Sequence["Allocation"] = ()
    """The operands that its step could write it over."""
    is_update: bool = False
    """Whether it is the first of those with a part changed, so that its step otherwise has to copy that."""

    def use(self, step: int) -> None:
        self.last = max(self.last, step)
        if self.storage:
            self.storage.use(step)

    def bring_to(self, spec: DeviceSpec) -> None:
        if self.device is None:
            (self.storage or self).used_on.add(spec)

    def frozen(self, steps: int) -> Lifetime:
        first, last = (min(step, max(steps - 1, 0)) for step in (self.first, self.last))
        tensors = tuple(tensor.frozen(steps) for tensor in self.tensors)
        nbytes = total([self.bytes])
        return Lifetime(self.name, self.site.function, self.role, nbytes, first, last, self.offset, tensors)


@dataclass(frozen=True, repr=False)
class DeviceGroup:
    """Devices that are in the same meshes, and so hold and compute as much as each other."""

    ids: tuple[Device, ...]
    specs: frozenset[DeviceSpec]
    tensors: tuple[Lifetime, ...]
    steps: Sequence[Step]
    """Those of the whole program, which `live_bytes` and the lifetimes count by."""

    @cached_property
    def operations(self) -> Dim:
        """On each device."""
        own = (step for step in self.steps if isinstance(step, Computation) and step.device in self.specs)
        return total(step.repeats * step.operations for step in own)

    @cached_property
    def live_bytes(self) -> tuple[Dim, ...]:
        """On each device, during each step."""
        changes: list[Dim] = [0] * (max(len(self.steps), 1) + 1)
        for tensor in self.tensors:
            changes[tensor.first] = total([changes[tensor.first], tensor.bytes])
            changes[tensor.last + 1] = total([changes[tensor.last + 1], -tensor.bytes])
        return tuple(accumulate(changes[:-1], lambda live, change: total([live, change])))

    @cached_property
    def peak_bytes(self) -> int:
        return max(numbers("the peak of memory", *self.live_bytes))

    @property
    def peak_step(self) -> int:
        return self.live_bytes.index(self.peak_bytes)

    @property
    def live_at_peak(self) -> list[Lifetime]:
        """Largest first."""
        step = self.peak_step
        live = (tensor for tensor in self.tensors if tensor.first <= step <= tensor.last)
        return sorted(live, key=lambda tensor: tensor.bytes, reverse=True)

    def __repr__(self) -> str:
        return f"<{len(self.ids)} devices from {self.ids[0]}, each with {len(self.tensors)} tensors>"


def device_groups(allocations: Iterable[Allocation], steps: Sequence[Step]) -> tuple[DeviceGroup, ...]:
    held = [
        (each.used_on or {each.device}, each.frozen(len(steps))) for each in allocations if not each.storage
    ]
    used = {step.device for step in steps if isinstance(step, Computation)}.union(*(at for at, _ in held))
    memberships: dict[Device, set[int]] = defaultdict(set)
    # By number, because hashing a mesh takes as long as it has devices.
    specs = list(used) or [None]
    for number, spec in enumerate(specs):
        for device in _devices_of(spec):
            memberships[device].add(number)
    members: dict[frozenset[int], list[Device]] = defaultdict(list)
    for device in sorted(memberships, key=lambda device: (isinstance(device, str), device)):
        members[frozenset(memberships[device])].append(device)
    groups = []
    for membership, ids in members.items():
        own = frozenset(specs[number] for number in membership)
        groups.append(DeviceGroup(tuple(ids), own, tuple(x for at, x in held if at & own), steps))
    return tuple(groups)


def _devices_of(spec: DeviceSpec) -> Sequence[Device]:
    if spec is None:
        return [0]
    if isinstance(spec, DeviceMesh):
        return spec.device_ids
    kind = spec.target.kind
    return [spec.vdevice_id if kind in ("llvm", "c") else f"{kind}:{spec.vdevice_id}"]
