"""The hardware model: a description of the devices, and the time of one call and of one collective."""

import dataclasses
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, DeviceMesh
from workbench.ir.attrs import NO_ATTRS
from workbench.ir.dtypes import BITS
from workbench.planning.arithmetic import Arithmetic, Tiling
from workbench.planning.datasheets import ALIASES, DATASHEETS
from workbench.planning.network import Level, Network, Torus, route_between, seconds_in_tiers, tiers_along
from workbench.sharding.resharding import sent_share
from workbench.symbolic import Dim, simplify

_LINK_FIELDS = ("link_bandwidth", "link_latency")
_ANY_ARITHMETIC = Arithmetic()


@dataclass(frozen=True, slots=True)
class Efficiency:
    """How far real programs stay below a data sheet. The defaults reach every peak."""

    arithmetic: float = 1.0
    """The share of the peak rate that a large product reaches."""
    memory: float = 1.0
    """The share of the memory's bandwidth that a long kernel reaches."""
    link: float = 1.0
    """The share of a link's bandwidth that a large collective reaches."""
    launch_seconds: float = 0.0
    """What a kernel or a collective costs however small it is."""

    def __post_init__(self) -> None:
        for name in ("arithmetic", "memory", "link"):
            if not _is_positive(share := getattr(self, name)) or share > 1:
                raise WorkbenchError(f"the efficiency `{name}` is a share above 0 and up to 1, not {share!r}")
        _require_positive("launch_seconds", self.launch_seconds, or_zero=True)


def _is_positive(number: object, *, or_zero: bool = False) -> bool:
    return isinstance(number, Real) and (float(number) > 0 or (or_zero and number == 0))


def _require_positive(name: str, number: object, *, or_zero: bool = False) -> None:
    if not _is_positive(number, or_zero=or_zero):
        each = ", or one for each mesh axis" * (name in _LINK_FIELDS)
        raise WorkbenchError(f"`{name}` must be a positive number{each}; not {number!r}")


FITTED = Efficiency(arithmetic=0.77, memory=0.82, link=0.71, launch_seconds=5.2e-6)
"""Of every named device. The model's only fitted constants, which `python -m benchmarks.fitting` finds."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Hardware:
    """Devices that are all alike. The defaults are round numbers that describe no real product."""

    compute_rate: float = 1e14
    """Arithmetic operations a second on one device, unless one of the four fields below says otherwise."""
    product_rates: Mapping[str, float] = NO_ATTRS
    """By dtype, for matrix products. A dtype of more than 16 bits that is left out runs as vectors do."""
    vector_rate: float | None = None
    """For all that is not a matrix product."""
    vector_rates: Mapping[str, float] = NO_ATTRS
    """By dtype, where it differs from `vector_rate`."""
    tiling: Tiling | None = None
    """How products are cut into tiles. Without it, a product of any shape reaches the full rate."""
    memory: float = 32 * 2**30
    """Bytes on one device."""
    memory_bandwidth: float = 1e12
    """Bytes a second between a device and its own memory."""
    link_bandwidth: float | Sequence[float] = 1e11
    """Bytes a second that a device can send: one number, or one for each mesh axis. With `levels` it is
    for within a node, and on a torus for one link."""
    link_latency: float | Sequence[float] = 1e-6
    """Seconds for a message to reach a neighbour: one number, or one for each mesh axis."""
    levels: Sequence[Level] = ()
    """The slower links between groups of consecutive device ids, each as (devices, bandwidth, latency)."""
    torus: Torus | None = None
    """The grid that the devices lie on, if no switch joins them."""
    overlap: bool = False
    """Whether a device can compute while it sends."""
    overlap_between_nodes: bool = True
    """False if, even so, it waits for whatever crosses one of the `levels`."""
    is_virtual: bool = False
    """Whether the devices are one processor, whose rates and memory bandwidth those of a program share."""
    efficiency: Efficiency = Efficiency()
    """The shares of the peaks above that programs reach, and the cost of a launch."""
    name: str | None = field(default=None, compare=False)
    sources: Mapping[str, str] = field(default=NO_ATTRS, compare=False)
    """Where each field's figure comes from."""

    def __post_init__(self) -> None:
        for name in ("compute_rate", "memory", "memory_bandwidth"):
            _require_positive(name, getattr(self, name))
        if self.vector_rate is not None:
            _require_positive("vector_rate", self.vector_rate)
        kinds = {"tiling": Tiling, "torus": Torus, "efficiency": Efficiency}
        for name, kind in (
            kinds | dict.fromkeys(("overlap", "overlap_between_nodes", "is_virtual"), bool)
        ).items():
            given = getattr(self, name)
            if not isinstance(given, kind) and not (given is None and kind in (Tiling, Torus)):
                raise WorkbenchError(f"`{name}` must be a {kind.__name__}, not {given!r}")
        frozen = {
            **{name: _checked_rates(name, getattr(self, name)) for name in ("product_rates", "vector_rates")},
            **{name: self._checked_links(name) for name in _LINK_FIELDS},
            "levels": _checked_levels(self.levels),
            "sources": Attrs(self.sources),
        }
        for name, value in frozen.items():
            object.__setattr__(self, name, value)

    def _checked_links(self, name: str) -> float | tuple[float, ...]:
        given = getattr(self, name)
        is_per_axis = isinstance(given, tuple | list) and len(given) > 0
        for number in given if is_per_axis else [given]:
            _require_positive(name, number, or_zero=name == "link_latency")
        if is_per_axis and (self.levels or self.torus):
            raise WorkbenchError(
                f"`{name}` is one number on this hardware, where the device ids decide which links a mesh "
                "axis uses. To give a number for each axis, also pass levels=() and torus=None."
            )
        return tuple(given) if is_per_axis else given

    @classmethod
    def named(cls, name: str, *, topology: Sequence[int] | None = None) -> Self:
        """A real device with its links, such as "a100-80gb", "h100", "h200" or "tpu-v5p".

        `topology` is the shape of a TPU slice. The default is the squarest that holds a program's devices.
        """
        spelled = re.sub(r"^tpu(?=v)|[ _]", lambda found: found[0].strip(" _") + "-", str(name).lower())
        if (known := ALIASES.get(spelled, spelled)) not in DATASHEETS:
            raise WorkbenchError(f"there is no hardware named {name!r}; there are {', '.join(DATASHEETS)}")
        figures = {key: figure.value for key, figure in DATASHEETS[known].items()}
        if topology is not None:
            figures["torus"] = _sliced(known, figures.get("torus"), topology)
            figures["levels"] = [figures["levels"][0]._replace(devices=math.prod(topology))]
        sources = {key: figure.source for key, figure in DATASHEETS[known].items()}
        return cls(**figures, overlap=True, efficiency=FITTED, name=known, sources=sources)

    @staticmethod
    def measured() -> "Hardware":
        """JAX's devices on this machine, as a few seconds of timing find their products, memory and links."""
        from workbench.planning.measuring import measure

        return measure()

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the numbers changed."""
        if unknown := changes.keys() - (names := [each.name for each in dataclasses.fields(self)]):
            raise WorkbenchError(f"hardware has no `{min(unknown)}`; it has {', '.join(names)}")
        sources = {name: source for name, source in self.sources.items() if name not in changes}
        return dataclasses.replace(self, **{"sources": sources, **changes})

    def __repr__(self) -> str:
        plain = Hardware()
        always = ("compute_rate", "memory", "memory_bandwidth", *_LINK_FIELDS)
        values = ((each.name, getattr(self, each.name)) for each in dataclasses.fields(self))
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in values
            if name in always or (name != "sources" and value != getattr(plain, name))
        )
        return f"Hardware({', '.join(shown)})"


def _checked_rates(name: str, given: Mapping[str, float]) -> Attrs:
    if not isinstance(given, Mapping) or not all(x in BITS and _is_positive(given[x]) for x in given):
        raise WorkbenchError(f'`{name}` has a positive rate by dtype, as in {{"int8": 6e14}}; not {given!r}')
    return Attrs(given)


def _checked_levels(given: Sequence[Level]) -> tuple[Level, ...]:
    try:
        levels = tuple(Level(*each) for each in given)
    except TypeError:
        raise WorkbenchError(f"`levels` is a list of (devices, bandwidth, latency), not {given!r}") from None
    for inner, level in zip((1, *(each.devices for each in levels)), levels, strict=False):
        if (
            not isinstance(level.devices, Integral)
            or not _is_positive(level.devices)
            or level.devices % inner
        ):
            raise WorkbenchError(
                f"each of `levels` groups a whole number of the groups before it, unlike {level.devices!r}"
            )
        _require_positive("bandwidth", level.bandwidth)
        _require_positive("latency", level.latency, or_zero=True)
    return levels


def _sliced(name: str, torus: Torus | None, shape: Sequence[int]) -> Torus:
    if torus is None:
        raise WorkbenchError(f"`topology` is the shape of a TPU slice, and {name} has nodes of eight")
    if not (
        isinstance(shape, tuple | list)
        and len(shape) == len(torus.pod)
        and all(isinstance(size, Integral) and _is_positive(size) for size in shape)
        and math.prod(shape) <= math.prod(torus.pod)
    ):
        raise WorkbenchError(f"a slice of {name} is part of a pod of shape {torus.pod}, unlike {shape!r}")
    return dataclasses.replace(torus, shape=tuple(shape))


def checked_hardware(given: Hardware | None) -> Hardware:
    if not isinstance(given, Hardware | None):
        advice = f". Try wb.Hardware.named({given!r})." * isinstance(given, str)
        raise WorkbenchError(f"`hardware` must be a wb.Hardware, not {type(given).__name__}{advice}")
    return given or Hardware()


def for_devices(hardware: Hardware, devices: int) -> Hardware:
    """The hardware of a program on this many devices, which settles a torus and a virtual device's share."""
    if hardware.is_virtual:
        hardware = hardware.replace(
            compute_rate=hardware.compute_rate / devices,
            product_rates={dtype: rate / devices for dtype, rate in hardware.product_rates.items()},
            vector_rate=hardware.vector_rate and hardware.vector_rate / devices,
            vector_rates={dtype: rate / devices for dtype, rate in hardware.vector_rates.items()},
            memory_bandwidth=hardware.memory_bandwidth / devices,
            is_virtual=False,
        )
    return hardware.replace(torus=hardware.torus.holding(devices)) if hardware.torus else hardware


def peak_rate(hardware: Hardware, dtype: str | None, *, in_products: bool) -> float:
    """The operations a second that the data sheet gives."""
    dtype = dtype or "unknown"
    if in_products and (dtype in hardware.product_rates or BITS.get(dtype, 0) <= 16):
        return hardware.product_rates.get(dtype, hardware.compute_rate)
    return hardware.vector_rates.get(dtype, hardware.vector_rate or hardware.compute_rate)


def call_seconds(
    hardware: Hardware,
    operations: int,
    touched_bytes: int,
    arithmetic: Arithmetic = _ANY_ARITHMETIC,
    *,
    is_fused: bool = False,
) -> float:
    """A launch, unless the call is fused into another, and then its arithmetic or its memory traffic."""
    if not operations and not touched_bytes:
        return 0.0
    (dtype, product), tiling, efficiency = arithmetic, hardware.tiling, hardware.efficiency
    rate = peak_rate(hardware, dtype, in_products=product is not None)
    if product and tiling:
        as_vectors = peak_rate(hardware, dtype, in_products=False) if tiling.is_thin(product) else 0
        rate = max(rate * tiling.occupancy(product), as_vectors)
    computing = operations / (rate * efficiency.arithmetic)
    moving = touched_bytes / (hardware.memory_bandwidth * efficiency.memory)
    return max(computing, moving) + (0.0 if is_fused else efficiency.launch_seconds)


def bytes_sent(kind: str, operand_bytes: Dim, devices: int) -> Dim:
    """The bytes that one device sends in a collective on a ring of `devices`."""
    share = Fraction(sent_share(kind, devices)).limit_denominator(devices)
    return simplify(operand_bytes * share.numerator // share.denominator)


COMPUTE = "compute"
"""Among the links of a transfer, it means that the device computes nothing meanwhile."""


class Transfer(NamedTuple):
    seconds: float
    links: tuple[Hashable, ...]
    """What it occupies on each of its devices meanwhile."""


def collective_seconds(
    hardware: Hardware, kind: str, operand_bytes: int, mesh: DeviceMesh, mesh_axes: Sequence[int]
) -> float:
    return collective_transfer(hardware, kind, operand_bytes, mesh, mesh_axes).seconds


def collective_transfer(
    hardware: Hardware, kind: str, operand_bytes: int, mesh: DeviceMesh, mesh_axes: Sequence[int]
) -> Transfer:
    """All groups of devices communicate at once, so the slowest of them decides."""
    axes = tuple(axis for axis in mesh_axes if mesh.shape[axis] > 1)
    if not axes:
        return Transfer(0.0, ())
    devices = mesh.count_along(axes)
    if network := _network(hardware, mesh):
        times = (
            (_seconds(hardware, *seconds_in_tiers(kind, operand_bytes, devices, tiers)), tiers[-1].links)
            for tiers in tiers_along(network, mesh, axes)
        )
        return _over(hardware, *max(times, key=lambda each: each[0]))
    # The latency of a ring along each axis in turn, and then all the bytes over the slowest link.
    latencies = _along(hardware, "link_latency", axes)
    around = sum((mesh.shape[axis] - 1) * latency for axis, latency in zip(axes, latencies, strict=True))
    latency = {"permute": max(latencies), "all_reduce": 2 * around}.get(kind, around)
    sending = operand_bytes * sent_share(kind, devices) / min(_along(hardware, "link_bandwidth", axes))
    return Transfer(_seconds(hardware, latency, sending), axes)


def send_transfer(
    hardware: Hardware,
    operand_bytes: int,
    source: DeviceMesh | None,
    target: DeviceMesh | None,
    replicated_along: Sequence[int] = (),
) -> Transfer:
    """One message between two meshes. Where ids decide nothing, it takes the slowest link that there is.

    Devices that hold the same copy may each send a part of it, which the receivers then all-gather.
    """
    if source and target and (network := _network(hardware, source, target)):
        if (route := route_between(network, source, target)) is None:
            return Transfer(0.0, ())

        def in_parts(axes: tuple[int, ...]) -> float:
            part = operand_bytes // target.count_along(axes)
            gathering = collective_seconds(hardware, "all_gather", part, target, axes)
            return _seconds(hardware, route.latency, part / route.bandwidth) + gathering

        choices = [(), *((axis,) for axis in replicated_along)]
        return _over(hardware, min(map(in_parts, choices)), route.links)
    latency = max([*_along(hardware, "link_latency"), *(level.latency for level in hardware.levels)])
    bandwidth = min([*_along(hardware, "link_bandwidth"), *(level.bandwidth for level in hardware.levels)])
    return Transfer(_seconds(hardware, latency, operand_bytes / bandwidth), ("between meshes",))


def _over(hardware: Hardware, seconds: float, links: tuple[Hashable, ...]) -> Transfer:
    """The links between nodes are named by their level, from 1."""
    waits = not hardware.overlap_between_nodes and any(isinstance(link, int) and link for link in links)
    return Transfer(seconds, (*links, COMPUTE) if waits else links)


def _seconds(hardware: Hardware, latency: float, at_peak: float) -> float:
    return hardware.efficiency.launch_seconds + latency + at_peak / hardware.efficiency.link


def _network(hardware: Hardware, *meshes: DeviceMesh) -> Network | None:
    if not hardware.levels and not hardware.torus:
        return None
    (bandwidth,), (latency,) = (_along(hardware, name) for name in _LINK_FIELDS)
    torus = hardware.torus and _torus_under(hardware.torus, meshes)
    return Network(bandwidth, latency, tuple(hardware.levels), torus)


@lru_cache(maxsize=256)
def _torus_under(torus: Torus, meshes: tuple[DeviceMesh, ...]) -> Torus:
    return torus.holding(1 + max(max(mesh.device_ids) for mesh in meshes))


def _along(hardware: Hardware, name: str, axes: Sequence[int] | None = None) -> Sequence[float]:
    given = getattr(hardware, name)
    if not isinstance(given, tuple):
        return [given] * len(axes or [0])
    if axes and max(axes) >= len(given):
        raise WorkbenchError(
            f"the hardware's `{name}` is {given}, which has nothing for mesh axis {max(axes)}"
        )
    return given if axes is None else [given[axis] for axis in axes]
