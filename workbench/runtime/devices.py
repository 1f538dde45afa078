"""From meshes and vdevices to JAX's devices."""

import os
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding, make_single_device_sharding

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import DeviceMesh, DTensorStructInfo, Placement, StructInfo
from workbench.ops.collectives import axis_names
from workbench.runtime.places import Place

DEFAULT_CPU_DEVICES = 8
PLATFORMS = ("cpu", "gpu", "tpu")
_PLATFORM_OF_TARGET = {"llvm": "cpu", "c": "cpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}
_RETARGET = 'wb.transform.UpdateVDevice(wb.VDevice("llvm", 0), index) retargets a vdevice to the CPU.'


def set_cpu_devices(count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise WorkbenchError(f"the number of CPU devices must be a positive integer, not {count!r}")
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        if (have := len(jax.devices("cpu"))) != count:
            raise WorkbenchError(
                f"JAX has already started with {have} CPU devices. "
                f"Restart the kernel, and call wb.set_cpu_devices({count}) before anything runs."
            ) from None


def _devices(platform: str, is_local: bool) -> list[Any]:
    try:
        return list(jax.local_devices(backend=platform) if is_local else jax.devices(platform))
    except RuntimeError:
        return []


def _start_jax() -> None:
    is_chosen = jax.config.values["jax_num_cpu_devices"] > 0
    if not is_chosen and "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        with suppress(RuntimeError):  # JAX is running already, and keeps what it has
            jax.config.update("jax_num_cpu_devices", DEFAULT_CPU_DEVICES)


class Devices:
    """The devices of one module. A device id is a position in a platform's list of devices.

    A mesh counts the devices of all processes. What is on no mesh, each process computes on its own devices.
    """

    def __init__(self, places: Collection[Place], platform: str | None) -> None:
        if platform not in (None, *PLATFORMS):
            raise WorkbenchError(f"the platform is one of {', '.join(PLATFORMS)}; not {platform!r}")
        _start_jax()
        needed = max(
            (max(place.device_ids) + 1 for place in places if isinstance(place, DeviceMesh)), default=1
        )
        self.has_meshes = any(isinstance(place, DeviceMesh) for place in places)
        self.platform: str = platform or (jax.default_backend() if jax.device_count() >= needed else "cpu")
        self._all = _require(self.platform, needed, "this module")
        self._located = {place: self._locate(place) for place in {None, *places}}
        self._shardings: dict[tuple[Place, tuple[int | None, ...]], Sharding] = {}

    def _locate(self, place: Place) -> Any:
        if place is None:
            return _devices(self.platform, is_local=True)[0]
        if isinstance(place, DeviceMesh):
            grid = np.array([self._all[device] for device in place.device_ids]).reshape(place.shape)
            return Mesh(grid, axis_names(range(grid.ndim)), axis_types=(AxisType.Auto,) * grid.ndim)
        if place.target.kind not in _PLATFORM_OF_TARGET:
            raise UnsupportedError(f'JAX cannot run on the target "{place.target.kind}". {_RETARGET}')
        platform = _PLATFORM_OF_TARGET[place.target.kind]
        found = _require(platform, place.vdevice_id + 1, f"the vdevice {place}", _RETARGET, is_local=True)
        return found[place.vdevice_id]

    def located(self, place: Place) -> Any:
        """A JAX mesh or device. A lowered program may name a device that no struct info has."""
        if place not in self._located:
            self._located[place] = self._locate(place)
        return self._located[place]

    def computing_on(self, place: Place) -> Any:
        """A context that says where a program runs if its operands do not."""
        located = self.located(place)
        if not isinstance(located, Mesh):
            return jax.default_device(located)
        return (
            jax.set_mesh(located) if jax.process_count() > 1 else jax.default_device(located.devices.flat[0])
        )

    def sharding(self, place: Place, placement: Placement | None = None) -> Sharding:
        key = place, placement.dims if placement else ()
        if key not in self._shardings:
            located = self.located(place)
            self._shardings[key] = (
                NamedSharding(located, partition_spec(placement))
                if isinstance(located, Mesh)
                else make_single_device_sharding(located)
            )
        return self._shardings[key]

    def storage(self, leaf: StructInfo, shape: Sequence[int], place: Place) -> Sharding:
        """How to hold a tensor of struct info `leaf` on `place`, which may not be its own."""
        fits = (
            isinstance(leaf, DTensorStructInfo)
            and isinstance(place, DeviceMesh)
            and leaf.mesh.shape == place.shape
        )
        return self.sharding(
            place, _evenly(leaf, shape) if fits and isinstance(leaf, DTensorStructInfo) else None
        )


def _require(
    platform: str,
    count: int,
    user: str,
    way_out: str = 'Pass platform="cpu", or leave it out.',
    is_local: bool = False,
) -> list[Any]:
    found = _devices(platform, is_local)
    if not found:
        raise WorkbenchError(
            f"{user} needs a {platform.upper()}, and JAX finds none. "
            f"Install JAX's build for it if there is one. {way_out}"
        )
    if len(found) < count and jax.process_count() > 1:
        holder = "each process has" if is_local else f"the {jax.process_count()} processes have"
        raise WorkbenchError(f"{user} needs {count} {platform} devices, and {holder} {len(found)}")
    if len(found) < count:
        more = f"Restart the kernel, and call wb.set_cpu_devices({count}) before anything runs."
        raise WorkbenchError(
            f"{user} needs {count} {platform} devices, and JAX has {len(found)}. "
            + (more if platform == "cpu" else way_out)
        )
    return found


def partition_spec(placement: Placement | None) -> PartitionSpec:
    if placement is None:
        return PartitionSpec()
    rank = max((dim + 1 for dim in placement if dim is not None), default=0)
    return PartitionSpec(*(axis_names(placement.axes_splitting(dim)) or None for dim in range(rank)))


def _evenly(leaf: DTensorStructInfo, shape: Sequence[int]) -> Placement:
    """The placement without its uneven splits, which a JAX array cannot have."""
    placement = leaf.placement
    for dim in set(placement) - {None}:
        assert dim is not None
        parts = leaf.mesh.count_along(placement.axes_splitting(dim))
        if shape[dim] % parts:
            warnings.warn(
                f"dimension {dim} of a tensor of shape {tuple(shape)} does not split evenly {parts} ways, "
                "so as an argument or a result each device holds that dimension whole",
                stacklevel=1,
            )
            placement = Placement(None if split == dim else split for split in placement)
    return placement
