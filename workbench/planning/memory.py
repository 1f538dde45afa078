"""The memory of a plan: the live range of each tensor, and the peak on each device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain
from typing import TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh
from workbench.planning.sizes import numbers, total
from workbench.planning.steps import Computation, Site, Step
from workbench.runtime.device_spec import DeviceSpec
from workbench.symbolic import Dim

Device: TypeAlias = int | str
"""A position in the platform's list of devices, or a vdevice of another kind, such as "cuda:0"."""

WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS = "weights", "gradients", "optimizer state", "activations"
PARAMETERS = "parameters"
"""The kind of the parameters of a function that does not say which of them are weights."""
KINDS = (PARAMETERS, WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS)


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
    kind: str = ACTIVATIONS
    """One of "weights", "gradients", "optimizer state", "activations" and "parameters"."""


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
    kind: str | None = None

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
        named = self.name, self.site.function, self.role
        kind = self.kind or (WEIGHTS if self.role == "constant" else ACTIVATIONS)
        return Lifetime(*named, total([self.bytes]), first, last, self.offset, tensors, kind)


@dataclass(frozen=True, repr=False)
class DeviceGroup:
    """Devices that are in the same meshes, and so hold and compute as much as each other."""

    ids: tuple[Device, ...]
    specs: frozenset[DeviceSpec]
    tensors: tuple[Lifetime, ...]
    steps: Sequence[Step]
    """Those of the whole program, which `live_bytes` and the lifetimes count by."""
    operations: Dim
    """On each device."""

    @cached_property
    def live_bytes(self) -> tuple[Dim, ...]:
        """On each device, during each step."""
        ends = [*list(self._live_from)[1:], max(len(self.steps), 1)]
        runs = zip(self._live_from.items(), ends, strict=True)
        return tuple(chain.from_iterable([live] * (end - start) for (start, live), end in runs))

    @cached_property
    def _live_from(self) -> dict[int, Dim]:
        return _live_from(self.tensors)

    @cached_property
    def peak_bytes(self) -> int:
        return max(numbers("the peak of memory", *self._live_from.values()))

    @cached_property
    def peak_step(self) -> int:
        return next(step for step, live in self._live_from.items() if live == self.peak_bytes)

    @property
    def bytes_by_kind(self) -> dict[str, int]:
        """What makes up the peak: "weights", "gradients", "optimizer state" and "activations"."""
        held: Counter[str] = Counter()
        for tensor in self.live_at_peak:
            held[tensor.kind] += numbers("the peak of memory", tensor.bytes)[0]
        return {kind: held[kind] for kind in KINDS if held[kind] or kind != PARAMETERS}

    def most_bytes(self, *kinds: str) -> int:
        """The most that tensors of these kinds take together at any time, which need not be at the peak."""
        if unknown := set(kinds).difference(KINDS):
            raise WorkbenchError(f"the kinds of tensor are {', '.join(KINDS)}; not {unknown.pop()!r}")
        live = _live_from(tensor for tensor in self.tensors if tensor.kind in kinds)
        return max(numbers("the memory", *live.values()))

    @property
    def live_at_peak(self) -> list[Lifetime]:
        """Largest first."""
        step = self.peak_step
        live = (tensor for tensor in self.tensors if tensor.first <= step <= tensor.last)
        return sorted(live, key=lambda tensor: tensor.bytes, reverse=True)

    def __repr__(self) -> str:
        return f"<{len(self.ids)} devices from {self.ids[0]}, each with {len(self.tensors)} tensors>"


def _live_from(tensors: Iterable[Lifetime]) -> dict[int, Dim]:
    """The live bytes from each step at which they change. A stage sees few of a pipeline's steps."""
    changes: dict[int, list[Dim]] = defaultdict(list, {0: []})
    for tensor in tensors:
        changes[tensor.first].append(tensor.bytes)
        changes[tensor.last + 1].append(-tensor.bytes)
    steps = sorted(changes)
    live = accumulate((total(changes[step]) for step in steps), lambda *both: total(both))
    return dict(zip(steps, live, strict=True))


def device_groups(allocations: Iterable[Allocation], steps: Sequence[Step]) -> tuple[DeviceGroup, ...]:
    held: dict[DeviceSpec, dict[int, Lifetime]] = defaultdict(dict)
    for position, each in enumerate(allocations):
        if not each.storage:
            lifetime = each.frozen(len(steps))
            for spec in each.used_on or {each.device}:
                held[spec][position] = lifetime
    operations: dict[DeviceSpec, list[Dim]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Computation):
            operations[step.device].append(step.repeats * step.operations)
    memberships: dict[Device, set[int]] = defaultdict(set)
    # By number, because hashing a mesh takes as long as it has devices.
    specs = list({*operations, *held}) or [None]
    for number, spec in enumerate(specs):
        for device in devices_of(spec):
            memberships[device].add(number)
    members: dict[frozenset[int], list[Device]] = defaultdict(list)
    for device in sorted(memberships, key=lambda device: (isinstance(device, str), device)):
        members[frozenset(memberships[device])].append(device)
    groups = []
    for membership, ids in members.items():
        own = frozenset(specs[number] for number in membership)
        tensors = {position: each for spec in own for position, each in held[spec].items()}
        in_order = tuple(tensors[position] for position in sorted(tensors))
        work = total(count for spec in own for count in operations[spec])
        groups.append(DeviceGroup(tuple(ids), own, in_order, steps, work))
    return tuple(groups)


def devices_of(spec: DeviceSpec) -> Sequence[Device]:
    if spec is None:
        return [0]
    if isinstance(spec, DeviceMesh):
        return spec.device_ids
    kind = spec.target.kind
    return [spec.vdevice_id if kind in ("llvm", "c") else f"{kind}:{spec.vdevice_id}"]
