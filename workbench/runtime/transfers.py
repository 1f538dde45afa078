"""Moving and resharding arrays between hosts and devices, in a job of one process or of several.

Every process runs the entire program, and has its own copy of a value on the host or on a single device. A
value on a mesh exists once, and a process with no device in that mesh holds an array without shards. So all
processes ask for the same transfers, in the same order.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from workbench.runtime.sources import LazyTensor

_LEAST_TAKEN_BYTES = 2**18
"""Below this, a copy costs less."""


def moved(array: Any, sharding: Sharding) -> Any:
    """`array` on the devices of `sharding`, sharded as it says."""
    if isinstance(array, LazyTensor):
        return _from_host(array, sharding)
    if isinstance(array, jax.Array) and array.sharding == sharding:
        return array
    if jax.process_count() == 1 or not (_is_global(array) or isinstance(sharding, NamedSharding)):
        return jax.device_put(array, sharding)
    if _is_global(array) and _mesh_devices(array.sharding) == _mesh_devices(sharding):
        return _resharded(array, sharding)
    return _from_host(np.asarray(fetched(array)), sharding)


def fetched(array: Any) -> Any:
    """`array` in a form whose every element NumPy can read, on every process."""
    if not _is_global(array):
        return array
    if not array.size:
        return np.zeros(array.shape, array.dtype)
    mesh = array.sharding.mesh
    shards = _resharded(array, NamedSharding(mesh, PartitionSpec())).addressable_shards
    replica = np.asarray(shards[0].data) if shards else np.zeros(array.shape, array.dtype)
    owners = {device.process_index for device in mesh.devices.flat}
    if len(owners) == jax.process_count():
        return replica
    received = _sum_of_bytes(replica if jax.process_index() == min(owners) else np.zeros_like(replica))
    return replica if shards else received


def taken_over(array: Any) -> np.ndarray[Any, Any]:
    """A writable NumPy array in the host memory of `array`, which nothing else may use from now on."""
    view = np.asarray(array)
    if view.nbytes < _LEAST_TAKEN_BYTES or not view.flags.c_contiguous:
        return view.copy()
    interface = {"version": 3, "shape": (view.nbytes,), "typestr": "|u1", "data": (view.ctypes.data, False)}
    memory = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    return memory.view(view.dtype).reshape(view.shape)


def stand_in(like: Any, sharding: Sharding) -> Any:
    """An array of which this process holds no element: it is empty, or on other processes' devices."""
    return _from_host(np.broadcast_to(np.zeros((), like.dtype), like.shape), sharding)


def computed_on_devices(compute: Callable[[Any, Sequence[Any]], Any], arrays: Sequence[Any]) -> Any:
    """`compute(jax.numpy, arrays)` where the arrays are. A process that holds none gets a stand-in."""
    program, sharding = _jitted(compute), arrays[0].sharding
    if sharding.addressable_devices:
        return jax.block_until_ready(program(arrays))
    like = jax.eval_shape(program, arrays)
    added = [None] * (like.ndim - arrays[0].ndim)
    return stand_in(like, NamedSharding(sharding.mesh, PartitionSpec(*added, *sharding.spec)))


@cache
def _jitted(compute: Callable[[Any, Sequence[Any]], Any]) -> Any:
    return jax.jit(partial(compute, jax.numpy))


def _is_global(array: Any) -> bool:
    """Whether `array` is on a mesh in a job of several processes."""
    # Not `is_fully_addressable`: the processes would disagree about a mesh within one of them.
    return (
        isinstance(array, jax.Array) and isinstance(array.sharding, NamedSharding) and jax.process_count() > 1
    )


def _mesh_devices(sharding: Sharding) -> list[Any]:
    return list(np.ravel(sharding.mesh.devices)) if isinstance(sharding, NamedSharding) else []


def _from_host(array: Any, sharding: Sharding) -> Any:
    """Reads only the shards of this process's devices, and each of them once."""
    holders: dict[tuple[tuple[int, int], ...], list[Any]] = {}
    for device, index in sharding.addressable_devices_indices_map(array.shape).items():
        bounds = tuple(each.indices(size)[:2] for each, size in zip(index or (), array.shape, strict=True))
        holders.setdefault(bounds, []).append(device)
    shards = []
    for bounds, devices in holders.items():
        block = array[tuple(slice(*ends) for ends in bounds)]
        shards += [jax.device_put(block, device) for device in devices]
    return jax.make_array_from_single_device_arrays(array.shape, sharding, shards, dtype=array.dtype)


def _resharded(array: Any, sharding: Sharding) -> Any:
    """`array` in another sharding on the same devices."""
    if array.sharding == sharding:
        return array
    if not array.size or not sharding.addressable_devices:
        return stand_in(array, sharding)
    if not (array.sharding.is_fully_replicated or sharding.is_fully_replicated):
        # XLA's partitioner aborts on some reshards between two sharded layouts.
        array = _resharded(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return jax.block_until_ready(jax.jit(_unchanged, out_shardings=sharding)(array))


def _unchanged(array: Any) -> Any:
    return array


def _sum_of_bytes(own: Any) -> Any:
    """Sums `own` over all processes. If all but one give zeros, this is an exact broadcast."""
    mesh, raw = _one_device_a_process(), np.ravel(own).view(np.uint8)
    rows = _from_host(
        np.broadcast_to(raw, (mesh.size, raw.size)), NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
    )
    total = jax.jit(_sum_of_rows, out_shardings=NamedSharding(mesh, PartitionSpec()))(rows)
    return np.asarray(jax.block_until_ready(total)).view(own.dtype).reshape(own.shape)


def _sum_of_rows(rows: Any) -> Any:
    return rows.sum(0, dtype=rows.dtype)


@cache
def _one_device_a_process() -> Mesh:
    devices = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    return Mesh(np.array(devices), ("processes",), axis_types=(AxisType.Auto,))
