"""Mapping a module's meshes and vdevices to JAX devices, and its placements to JAX shardings."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding, make_single_device_sharding

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import DeviceMesh, DTensorStructInfo, Placement, StructInfo
from workbench.ops.collectives import axis_names
from workbench.runtime import settings
from workbench.runtime.device_spec import DeviceSpec
from workbench.sharding.layout import even_placement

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


def start_jax() -> None:
    is_chosen = jax.config.values["jax_num_cpu_devices"] > 0
    if not is_chosen and "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        with suppress(RuntimeError):  # JAX is running already, and keeps what it has
            jax.config.update("jax_num_cpu_devices", DEFAULT_CPU_DEVICES)
    try:
        jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # it asserts if it has skipped every listed platform
        listed = jax.config.values["jax_platforms"]
        reason = str(error) or f"It finds no device for JAX_PLATFORMS={listed}."
        raise WorkbenchError(f"JAX cannot start. {reason}") from None


class Devices:
    """The devices of one module. A device id is a position in a platform's list of devices.

    A mesh indexes the devices of all processes. Each process computes the other tensors on its own devices.
    """

    def __init__(self, specs: Collection[DeviceSpec], platform: str | None, default: Any = None) -> None:
        """`default` is the user's `jax.default_device`: a device, or the name of a platform."""
        if platform not in (None, *PLATFORMS):
            raise WorkbenchError(f"the platform is one of {', '.join(PLATFORMS)}; not {platform!r}")
        start_jax()
        self.meshes = [spec for spec in specs if isinstance(spec, DeviceMesh)]
        self.device_lists = {tuple(mesh.device_ids) for mesh in self.meshes}
        """The distinct device lists of the meshes. One XLA program can use only one."""
        needed = max((max(ids) + 1 for ids in self.device_lists), default=1)
        preferred = getattr(default, "platform", default) or jax.default_backend()
        if platform is None:
            platform = preferred if len(_require(preferred, 1, "JAX's default device")) >= needed else "cpu"
        self.platform: str = platform
        self._default = default if getattr(default, "platform", None) == platform else None
        self._all = _require(self.platform, needed, "this module")
        self._resolved = {spec: self._look_up(spec) for spec in {None, *specs}}
        self._shardings: dict[tuple[DeviceSpec, tuple[int | None, ...]], Sharding] = {}

    def _look_up(self, spec: DeviceSpec) -> Any:
        if spec is None:
            return self._default or jax.local_devices(backend=self.platform)[0]
        if isinstance(spec, DeviceMesh):
            grid = np.array([self._all[device] for device in spec.device_ids]).reshape(spec.shape)
            return Mesh(grid, axis_names(range(grid.ndim)), axis_types=(AxisType.Auto,) * grid.ndim)
        if spec.target.kind not in _PLATFORM_OF_TARGET:
            raise UnsupportedError(f'JAX cannot run on the target "{spec.target.kind}". {_RETARGET}')
        platform = _PLATFORM_OF_TARGET[spec.target.kind]
        found = _require(platform, spec.vdevice_id + 1, f"the vdevice {spec}", _RETARGET, is_local=True)
        return found[spec.vdevice_id]

    def resolve(self, spec: DeviceSpec) -> Any:
        """The JAX mesh or device for `spec`. A lowered program may name one that no struct info has."""
        if spec not in self._resolved:
            self._resolved[spec] = self._look_up(spec)
        return self._resolved[spec]

    @contextmanager
    def computing_on(self, spec: DeviceSpec) -> Iterator[None]:
        """For tracing a program that runs only on `spec`, even if its operands do not say where it runs."""
        is_mesh = isinstance(target := self.resolve(spec), Mesh)
        first = target.devices.flat[0] if is_mesh else target
        chosen = jax.set_mesh(target) if is_mesh and jax.process_count() > 1 else jax.default_device(first)
        with chosen, settings.precision_on(first.platform):
            yield

    def sharding(self, spec: DeviceSpec, placement: Placement | None = None) -> Sharding:
        key = spec, placement.dims if placement else ()
        if key not in self._shardings:
            target = self.resolve(spec)
            self._shardings[key] = (
                NamedSharding(target, partition_spec(placement))
                if isinstance(target, Mesh)
                else make_single_device_sharding(target)
            )
        return self._shardings[key]

    def sharding_for(self, leaf: StructInfo, shape: Sequence[int], spec: DeviceSpec) -> Sharding:
        """The sharding of a tensor of type `leaf` on `spec`. It is replicated on a mesh of another shape."""
        if isinstance(leaf, DTensorStructInfo) and getattr(spec, "shape", None) == leaf.mesh.shape:
            return self.sharding(spec, even_placement(leaf, shape))
        return self.sharding(spec)


def _require(
    platform: str,
    count: int,
    user: str,
    remedy: str = 'Pass platform="cpu", or leave it out.',
    is_local: bool = False,
) -> list[Any]:
    try:
        found = list(jax.local_devices(backend=platform) if is_local else jax.devices(platform))
    except RuntimeError as error:
        raise WorkbenchError(
            f"{user} needs a {platform.upper()}, and JAX finds none. "
            f"Install JAX's build for it if there is one. {remedy}\nJAX says: {_reason(platform, error)}"
        ) from None
    if len(found) < count and jax.process_count() > 1:
        holder = "each process has" if is_local else f"the {jax.process_count()} processes have"
        raise WorkbenchError(f"{user} needs {count} {platform} devices, and {holder} {len(found)}")
    if len(found) < count:
        more = f"Restart the kernel, and call wb.set_cpu_devices({count}) before anything runs."
        raise WorkbenchError(
            f"{user} needs {count} {platform} devices, and JAX has {len(found)}. "
            + (more if platform == "cpu" else remedy)
        )
    return found


def _reason(platform: str, error: RuntimeError) -> str:
    """JAX tells why a GPU failed to start only when it is asked for that vendor's platform."""
    for vendor in ("cuda", "rocm") if platform == "gpu" else ():
        try:
            jax.devices(vendor)
        except RuntimeError as failure:
            if "failed to initialize" in str(failure):
                return str(failure)
    return str(error)


def partition_spec(placement: Placement | None) -> PartitionSpec:
    if placement is None:
        return PartitionSpec()
    rank = max((dim + 1 for dim in placement if dim is not None), default=0)
    return PartitionSpec(*(axis_names(placement.axes_splitting(dim)) or None for dim in range(rank)))
