"""A sharded function's arguments and results, inside the user's `jit`, `grad` or `vmap`."""

from collections import defaultdict
from typing import Any

import jax
from jax.sharding import PartitionSpec, Sharding

from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, DTensorStructInfo, StructInfo
from workbench.ops.per_device import send
from workbench.runtime.devices import Devices
from workbench.runtime.places import place_of
from workbench.runtime.tracer import Tracer, constrained
from workbench.runtime.values import map_tensors, map_typed


class ComposedTracer(Tracer):
    """It has no driver to move tensors between meshes."""

    def laid_out(self, binding: Binding, value: Any) -> Any:
        if (
            isinstance(binding.value, Call)
            and binding.value.op is send
            and len(self._devices.device_lists) > 1
        ):
            # Whole, because `vmap` does not add its dimension to the layout of a `device_put`.
            return jax.device_put(value, self._devices.sharding(place_of(binding.var.struct_info)))
        return super().laid_out(binding, value)


def put_arguments(devices: Devices, params: StructInfo, args: tuple[Any, ...]) -> Any:
    """XLA's partitioner aborts on some moves between two splits. An array that needs one is made whole."""
    layouts: dict[int, list[Sharding]] = defaultdict(list)

    def note(leaf: StructInfo, array: Any) -> None:
        if not isinstance(leaf, DTensorStructInfo):
            return
        layouts[id(array)].append(devices.storage(leaf, array.shape, leaf.mesh))
        # Under a bare `grad` the array exists already. Under `jit`, how it lies is not known yet.
        held = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array
        if isinstance(held, jax.Array):
            layouts[id(array)].append(held.sharding)

    def put(leaf: StructInfo, array: Any) -> Any:
        splits = [each for each in layouts[id(array)] if not each.is_fully_replicated]
        if all(each.is_equivalent_to(splits[0], len(array.shape)) for each in splits):
            return array
        return (
            constrained(array, devices.sharding(leaf.mesh)) if isinstance(leaf, DTensorStructInfo) else array
        )

    map_typed(params, args, note)
    return map_typed(params, args, put)


def require_same_device_count(name: str, devices: Devices) -> None:
    theirs = jax.sharding.get_abstract_mesh()
    if counts := {len(ids) for ids in devices.device_lists if not theirs.empty} - {theirs.size}:
        raise WorkbenchError(
            f"`{name}` has a mesh of {min(counts)} devices, so JAX cannot transform it under a "
            f"`jax.set_mesh` of {theirs.size}. Do that under `jax.set_mesh(None)`."
        )


def on_own_mesh(devices: Devices, params: StructInfo, args: tuple[Any, ...]) -> Any:
    """For whole arrays whose types name the user's mesh."""
    return map_typed(
        params,
        args,
        lambda leaf, array: (
            jax.device_put(array, devices.sharding(leaf.mesh))
            if isinstance(leaf, DTensorStructInfo)
            else array
        ),
    )


def on_users_mesh(value: Any) -> Any:
    """Whole, on the mesh of the user's `jax.set_mesh`."""
    return map_tensors(value, lambda array: jax.sharding.reshard(array, PartitionSpec()))
