"""What a plan is made of: the steps that the devices take, and what it had to leave out."""

from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.errors import Location
from workbench.ir import DeviceMesh
from workbench.ops.collectives import group_size
from workbench.planning.arithmetic import Arithmetic
from workbench.planning.hardware import (
    Hardware,
    Transfer,
    bytes_sent,
    call_seconds,
    collective_transfer,
    send_transfer,
)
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
    arithmetic: Arithmetic = field(default=Arithmetic(), repr=False)
    is_fused: bool = field(default=False, repr=False)
    """Whether it runs within the kernel of another step, and so needs no launch."""
    useful_on: int = field(default=1, repr=False)
    """For a product: on how many devices it does work that no other does. None of it, if it is recomputed."""

    @property
    def seconds(self) -> float:
        operations, touched, repeats = numbers(
            f"the time of `{self.binding}`", self.operations, self.touched_bytes, self.repeats
        )
        return repeats * call_seconds(
            self.hardware, operations, touched, self.arithmetic, is_fused=self.is_fused
        )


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
    replicated_along: tuple[int, ...] = field(default=(), repr=False)
    """For a send: the axes of both meshes along which the devices have the same bytes."""

    @property
    def bytes_sent(self) -> Dim:
        """By one device."""
        if self.target_mesh or not self.mesh:
            return self.repeats * self.bytes
        return self.repeats * bytes_sent(self.kind, self.bytes, group_size(self.mesh, self.mesh_axes))

    @property
    def seconds(self) -> float:
        (repeats,) = numbers(f"the time of `{self.binding}`", self.repeats)
        return repeats * self.transfer.seconds

    @property
    def transfer(self) -> Transfer:
        """The time of one run, and the links that it occupies."""
        (nbytes,) = numbers(f"the time of `{self.binding}`", self.bytes)
        if self.target_mesh or not self.mesh:
            return send_transfer(self.hardware, nbytes, self.mesh, self.target_mesh, self.replicated_along)
        return collective_transfer(self.hardware, self.kind, nbytes, self.mesh, self.mesh_axes)


Step: TypeAlias = Computation | Collective
