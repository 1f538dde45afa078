"""What a plan is made of: the steps that the devices take, and what it had to leave out."""

from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.errors import Location
from workbench.ir import DeviceMesh
from workbench.ops.collectives import group_size
from workbench.planning.hardware import Hardware, bytes_sent, call_seconds, collective_seconds, send_seconds
from workbench.planning.sizes import numbers
from workbench.runtime.device_spec import DeviceSpec
from workbench.symbolic import Dim


@dataclass(frozen=True, slots=True)
class Site:
    """A binding of the module that was planned, and the user's line that made it."""

    function: str
    binding: str
    location: Location | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class Gap(Site):
    """Something that types do not tell, and how the plan treats it."""

    reason: str


@dataclass(frozen=True, slots=True)
class Computation(Site):
    """A call of an operator or a kernel, as it runs on `device`, or on each device of a mesh."""

    name: str
    device: DeviceSpec = field(repr=False)
    operations: Dim
    touched_bytes: Dim
    """Read from memory and written to it."""
    hardware: Hardware = field(repr=False)
    repeats: Dim = field(default=1, repr=False)
    """How often it runs, in a loop that is too long to list each step of. `seconds` is for all the runs."""

    @property
    def seconds(self) -> float:
        *counts, repeats = numbers(
            f"the time of `{self.binding}`", self.operations, self.touched_bytes, self.repeats
        )
        return repeats * call_seconds(self.hardware, *counts)


@dataclass(frozen=True, slots=True)
class Collective(Site):
    """A step in which devices communicate: a collective within a mesh, or a send between two meshes."""

    kind: str
    """Such as "all_reduce", "all_gather", "reduce_scatter", "all_to_all" or "permute"."""
    mesh: DeviceMesh | None = field(repr=False)
    """None only in a program of workers that never says how many there are."""
    mesh_axes: tuple[int, ...]
    """The devices that differ only along these take part together. Empty between two meshes."""
    bytes: Dim
    """One device's operand."""
    cause: str
    """Why the program communicates here, in words."""
    hardware: Hardware = field(repr=False)
    target_mesh: DeviceMesh | None = field(default=None, repr=False)
    """Where the tensor goes, if it leaves its mesh."""
    repeats: Dim = field(default=1, repr=False)
    """As for a computation. `bytes_sent` and `seconds` are for all the runs."""

    @property
    def bytes_sent(self) -> Dim:
        """By one device."""
        if self.target_mesh or not self.mesh:
            return self.repeats * self.bytes
        return self.repeats * bytes_sent(self.kind, self.bytes, group_size(self.mesh, self.mesh_axes))

    @property
    def seconds(self) -> float:
        nbytes, repeats = numbers(f"the time of `{self.binding}`", self.bytes, self.repeats)
        if self.target_mesh or not self.mesh:
            return repeats * send_seconds(self.hardware, nbytes)
        return repeats * collective_seconds(self.hardware, self.kind, nbytes, self.mesh.shape, self.mesh_axes)


Step: TypeAlias = Computation | Collective
