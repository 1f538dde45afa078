"""A function's arguments, results and checks, inside the user's `jit`, `grad` or `vmap`."""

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


class ComposedTracer(Tracer):
    """It has no driver to move tensors between meshes."""

    def laid_out(self, binding: Binding, value: Any) -> Any:
        if (
            isinstance(binding.value, Call)
            and binding.value.op is send
            and len(self._devices.device_lists) > 1
        ):
            # Whole, because `vmap` does not add its dimension to the layout of a `device_put`.
            return jax.device_put(value, self._devices.sharding(device_of(binding.var.struct_info)))
        return super().laid_out(binding, value)

    def checked(self, struct_info: StructInfo, result: Any) -> Any:
        """The function's result. Its checks raise from a callback, since no driver comes after it."""
        if not self.xp.requirements:
            return result
        errors = [
            (message, binding.origin.location)
            for (_, message), binding in zip(self.xp.requirements, self.blame, strict=True)
        ]
        held = jnp.stack([holds for holds, _ in self.xp.requirements])
        require: Callable[..., Any] = partial(_require, errors)
        meshes = self._devices.meshes
        if len(self._devices.device_lists) != 1:
            jax.debug.callback(require, held)
            return result
        # A device that fails leaves the others stuck in their next collective, and XLA then aborts. So all
        # fail together: after what the results need, and before what needs them or their gradients.
        arrays: list[Any] = []
        specs: list[PartitionSpec] = []

        def note(leaf: StructInfo, array: Any) -> None:
            arrays.append(jax.lax.stop_gradient(array))
            specs.append(cast(NamedSharding, self._devices.storage(leaf, array.shape, meshes[0])).spec)

        def on_device(held: Any, blocks: list[Any]) -> Any:
            fail = partial(
                jax.pure_callback, require, jax.ShapeDtypeStruct((), bool), vmap_method="sequential"
            )
            samples = [block.ravel()[:1] for block in blocks]
            return jax.lax.cond(held.all(), lambda: jnp.array(True), lambda: fail(held, samples))

        map_typed(struct_info, result, note)
        passed = jax.shard_map(
            on_device,
            mesh=self._devices.located(meshes[0]),
            in_specs=(PartitionSpec(), specs),
            out_specs=PartitionSpec(),
            check_vma=False,
        )(held, arrays)
        return map_tensors(result, lambda array: jnp.where(passed, array, jnp.zeros_like(array)))


def _require(errors: Sequence[tuple[str, Location | None]], held: Any, *_: Any) -> np.bool_:
    for error, holds in zip(errors, np.asarray(held), strict=True):
        if not holds:
            raise WorkbenchError(*error)
    return np.True_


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
