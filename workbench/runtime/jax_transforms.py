"""Calling a compiled function inside the user's `jax.jit`, `jax.grad` or `jax.vmap`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from workbench.errors import Location, WorkbenchError
from workbench.ir import Binding, Call, DTensorStructInfo, StructInfo
from workbench.ops.per_device import send
from workbench.runtime.device_spec import device_of
from workbench.runtime.devices import Devices
from workbench.runtime.tracer import Tracer, constrained
from workbench.runtime.values import map_tensors, map_typed


class InlineTracer(Tracer):
    """Traces a function into the user's program, where no driver moves tensors or raises errors."""

    def laid_out(self, binding: Binding, value: Any) -> Any:
        is_send = isinstance(binding.value, Call) and binding.value.op is send
        if is_send and len(self._devices.device_lists) > 1:
            # Replicated, because `vmap` does not add its dimension to the sharding of a `device_put`.
            return jax.device_put(value, self._devices.sharding(device_of(binding.var.struct_info)))
        return super().laid_out(binding, value)

    def checked(self, struct_info: StructInfo, result: Any) -> Any:
        """`result`, made to depend on a host callback that raises if a run-time check has failed."""
        if not self.xp.requirements:
            return result
        errors = [
            (message, binding.origin.location)
            for (_, message), binding in zip(self.xp.requirements, self.blame, strict=True)
        ]
        conditions = jnp.stack([holds for holds, _ in self.xp.requirements])
        require: Callable[..., Any] = partial(_require, errors)
        meshes = self._devices.meshes
        if len(self._devices.device_lists) != 1:
            jax.debug.callback(require, conditions)
            return result
        # A device that fails leaves the others stuck in their next collective, and XLA then aborts. So all
        # fail together: after what the results need, and before what needs them or their gradients.
        arrays: list[Any] = []
        specs: list[PartitionSpec] = []

        def note(leaf: StructInfo, array: Any) -> None:
            arrays.append(jax.lax.stop_gradient(array))
            specs.append(cast(NamedSharding, self._devices.sharding_for(leaf, array.shape, meshes[0])).spec)

        def on_device(conditions: Any, blocks: list[Any]) -> Any:
            fail = partial(
                jax.pure_callback, require, jax.ShapeDtypeStruct((), bool), vmap_method="sequential"
            )
            samples = [block.ravel()[:1] for block in blocks]
            return jax.lax.cond(conditions.all(), lambda: jnp.array(True), lambda: fail(conditions, samples))

        map_typed(struct_info, result, note)
        passed = jax.shard_map(
            on_device,
            mesh=self._devices.resolve(meshes[0]),
            in_specs=(PartitionSpec(), specs),
            out_specs=PartitionSpec(),
            check_vma=False,
        )(conditions, arrays)
        return map_tensors(result, lambda array: jnp.where(passed, array, jnp.zeros_like(array)))


def _require(errors: Sequence[tuple[str, Location | None]], conditions: Any, *_: Any) -> np.bool_:
    for error, holds in zip(errors, np.asarray(conditions), strict=True):
        if not holds:
            raise WorkbenchError(*error)
    return np.True_


def put_arguments(devices: Devices, params: StructInfo, args: tuple[Any, ...]) -> Any:
    """Replicates each argument that is needed in two shardings. XLA aborts on some such reshards."""
    shardings: dict[int, list[Sharding]] = defaultdict(list)

    def note(leaf: StructInfo, array: Any) -> None:
        if not isinstance(leaf, DTensorStructInfo):
            return
        shardings[id(array)].append(devices.sharding_for(leaf, array.shape, leaf.mesh))
        # Under a bare `grad` the array exists already. Under `jit`, its sharding is not known yet.
        concrete = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array
        if isinstance(concrete, jax.Array):
            shardings[id(array)].append(concrete.sharding)

    def put(leaf: StructInfo, array: Any) -> Any:
        splits = [each for each in shardings[id(array)] if not each.is_fully_replicated]
        agree = all(each.is_equivalent_to(splits[0], len(array.shape)) for each in splits)
        if agree or not isinstance(leaf, DTensorStructInfo):
            return array
        return constrained(array, devices.sharding(leaf.mesh))

    map_typed(params, args, note)
    return map_typed(params, args, put)


def require_same_device_count(name: str, devices: Devices) -> None:
    theirs = jax.sharding.get_abstract_mesh()
    if counts := {len(ids) for ids in devices.device_lists if not theirs.empty} - {theirs.size}:
        raise WorkbenchError(
            f"`{name}` has a mesh of {min(counts)} devices, so JAX cannot transform it under a "
            f"`jax.set_mesh` of {theirs.size}. Do that under `jax.set_mesh(None)`."
        )


def to_module_mesh(devices: Devices, params: StructInfo, args: tuple[Any, ...]) -> Any:
    """Moves replicated arguments from the mesh of the user's `jax.set_mesh` to the module's own meshes."""

    def put(leaf: StructInfo, array: Any) -> Any:
        is_dtensor = isinstance(leaf, DTensorStructInfo)
        return jax.device_put(array, devices.sharding(device_of(leaf))) if is_dtensor else array

    return map_typed(params, args, put)


def to_ambient_mesh(value: Any) -> Any:
    """`value`, replicated on the mesh of the user's `jax.set_mesh`."""
    return map_tensors(value, lambda array: jax.sharding.reshard(array, PartitionSpec()))
