"""The hardware model: a description of the devices, and the time of one call and of one collective."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, Self

from workbench.errors import WorkbenchError
from workbench.sharding.resharding import sent_share
from workbench.symbolic import Dim, simplify

_LINK_FIELDS = ("link_bandwidth", "link_latency")


@dataclass(frozen=True, slots=True, kw_only=True)
class Hardware:
    """Devices that are all alike. The defaults are round numbers that describe no real product."""

    compute_rate: float = 1e14
    """Arithmetic operations a second on one device, whatever their dtype."""
    memory: float = 32 * 2**30
    """Bytes on one device."""
    memory_bandwidth: float = 1e12
    """Bytes a second between a device and its own memory."""
    link_bandwidth: float | Sequence[float] = 1e11
    """Bytes a second that a device can send: one number, or one for each mesh axis."""
    link_latency: float | Sequence[float] = 1e-6
    """Seconds for a message to reach a neighbour: one number, or one for each mesh axis."""

    def __post_init__(self) -> None:
        for name in (field.name for field in dataclasses.fields(self)):
            given = getattr(self, name)
            if is_per_axis := name in _LINK_FIELDS and isinstance(given, tuple | list) and len(given) > 0:
                object.__setattr__(self, name, tuple(given))
            for number in given if is_per_axis else [given]:
                if not isinstance(number, Real) or not (
                    float(number) > 0 or (number == 0 and name == "link_latency")
                ):
                    each = ", or one for each mesh axis" * (name in _LINK_FIELDS)
                    raise WorkbenchError(f"`{name}` must be a positive number{each}; not {given!r}")

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the numbers changed."""
        return dataclasses.replace(self, **changes)


def checked_hardware(given: Hardware | None) -> Hardware:
    if not isinstance(given, Hardware | None):
        raise WorkbenchError(f"`hardware` must be a wb.Hardware, not {type(given).__name__}")
    return given or Hardware()


def call_seconds(hardware: Hardware, operations: int, touched_bytes: int) -> float:
    """A call takes as long as its arithmetic or its memory traffic, whichever is slower."""
    return max(operations / hardware.compute_rate, touched_bytes / hardware.memory_bandwidth)


def bytes_sent(kind: str, operand_bytes: Dim, devices: int) -> Dim:
    """The bytes that one device sends in a collective on a ring of `devices`."""
    share = Fraction(sent_share(kind, devices)).limit_denominator(devices)
    return simplify(operand_bytes * share.numerator // share.denominator)


def collective_seconds(
    hardware: Hardware, kind: str, operand_bytes: int, mesh_shape: Sequence[int], mesh_axes: Sequence[int]
) -> float:
    """The latency of a ring along each axis in turn, and then all the bytes over the slowest link."""
    axes = [axis for axis in mesh_axes if mesh_shape[axis] > 1]
    if not axes:
        return 0.0
    latencies = _along(hardware, "link_latency", axes)
    around = sum((mesh_shape[axis] - 1) * latency for axis, latency in zip(axes, latencies, strict=True))
    latency = {"permute": max(latencies), "all_reduce": 2 * around}.get(kind, around)
    sent = operand_bytes * sent_share(kind, math.prod(mesh_shape[axis] for axis in axes))
    return latency + sent / min(_along(hardware, "link_bandwidth", axes))


def send_seconds(hardware: Hardware, operand_bytes: int) -> float:
    """One message between two meshes, over the slowest link that the hardware has."""
    return max(_along(hardware, "link_latency")) + operand_bytes / min(_along(hardware, "link_bandwidth"))


def _along(hardware: Hardware, name: str, axes: Sequence[int] | None = None) -> Sequence[float]:
    given = getattr(hardware, name)
    if not isinstance(given, tuple):
        return [given] * len(axes or [0])
    if axes and max(axes) >= len(given):
        raise WorkbenchError(
            f"the hardware's `{name}` is {given}, which has nothing for mesh axis {max(axes)}"
        )
    return given if axes is None else [given[axis] for axis in axes]
