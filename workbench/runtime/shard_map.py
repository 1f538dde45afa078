"""Running an SPMD (per-device) function under `jax.shard_map`.

A JAX array cannot be sharded unevenly, so an uneven dimension is replicated outside the function. The devices
slice and gather it themselves, which leaves XLA's partitioner nothing to decide.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
from jax.sharding import Mesh, PartitionSpec

from workbench.ir import DTensorStructInfo, StructInfo, leaves
from workbench.ir.relations import block_type
from workbench.ops.backend import Backend
from workbench.ops.collectives import all_gather, local_slice
from workbench.ops.per_device import Launch
from workbench.runtime.devices import partition_spec
from workbench.runtime.packing import pack, unpack
from workbench.runtime.values import map_typed, matched
from workbench.runtime.wide_gradients import call_with_wide_gradient
from workbench.sharding.layout import even_placement, uneven_dims

PaddedBlocks: TypeAlias = dict[tuple[int, PartitionSpec], tuple[Any, Any]]
"""Maps the `id` and the sharding of each uneven result to that result and its padded shards. A later function
that takes the shards skips the gather, which XLA then drops."""


def shard_map(
    xp: Backend,
    launch: Launch,
    mesh: Mesh,
    body: Callable[[Sequence[Any], Sequence[Any]], tuple[Any, list[Any]]],
    constants: list[Any],
    padded: PaddedBlocks,
) -> tuple[Any, list[Any]]:
    """Returns the global result, and each run-time check of `body` with one element for every device.

    `xp` is a device's backend. `body` is passed its shards and `constants`, as JAX cannot index an array that
    the body only closes over.
    """
    everywhere = PartitionSpec(mesh.axis_names)
    arguments: list[tuple[Any, PartitionSpec, dict[int, tuple[int, ...]]]] = []

    def take(leaf: StructInfo, array: Any) -> None:
        if not isinstance(leaf, DTensorStructInfo):
            arguments.append((array, PartitionSpec(), {}))
        elif known := padded.get((id(array), spec := partition_spec(leaf.placement))):
            arguments.append((known[1], spec, {}))
        else:
            spec = partition_spec(even_placement(leaf, array.shape))
            arguments.append((array, spec, uneven_dims(leaf, array.shape)))

    def on_device(arrays: list[Any], copies: list[Any]) -> tuple[list[Any], list[Any], list[Any], Any]:
        given = (
            _sliced(xp, launch, array, uneven) for array, (*_, uneven) in zip(arrays, arguments, strict=True)
        )
        result, conditions = body(map_typed(launch.arg_types, launch.args, lambda *_: next(given)), copies)
        result = matched(block_type(launch.result_type), result, "a device's result", {})
        blocks: list[Any] = []

        def set_aside(leaf: StructInfo, array: Any) -> Any:
            if not isinstance(leaf, DTensorStructInfo):
                return xp.asarray(array)[None]
            blocks.append(xp.asarray(array))
            return None

        rest = pack(map_typed(launch.result_type, result, set_aside))
        joined = [_gathered(xp, leaf, block) for leaf, block in zip(results, blocks, strict=True)]
        return blocks, joined, [holds[None] for holds in conditions], rest

    map_typed(launch.arg_types, launch.args, take)
    results = [leaf for leaf in leaves(launch.result_type) if isinstance(leaf, DTensorStructInfo)]
    block_specs = [partition_spec(leaf.placement) for leaf in results]
    joined_specs = [partition_spec(even_placement(leaf, _shape(leaf))) for leaf in results]
    # The check would refuse the loops of kernels. The interpreter does check that replicas agree.
    mapped = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=([spec for _, spec, _ in arguments], PartitionSpec()),
        out_specs=(block_specs, joined_specs, everywhere, everywhere),
        check_vma=False,
    )
    # Outside `jit`, as under a bare `grad`, JAX would run it op by op.
    blocks, joined, conditions, rest = call_with_wide_gradient(
        jax.jit(mapped), [array for array, *_ in arguments], constants
    )
    remaining = zip(blocks, joined, block_specs, strict=True)

    def to_global(leaf: StructInfo, stacked: Any) -> Any:
        if not isinstance(leaf, DTensorStructInfo):
            return stacked[0]
        split, gathered, spec = next(remaining)
        if gathered is None:
            return split
        padded[id(gathered), spec] = gathered, split
        return gathered

    return map_typed(launch.result_type, unpack(rest), to_global), conditions


def _sliced(xp: Backend, launch: Launch, array: Any, uneven: dict[int, tuple[int, ...]]) -> Any:
    for dim, axes in uneven.items():
        array = local_slice.run(xp, array, dim, launch.mesh, axes)
    return array


def _gathered(xp: Backend, leaf: DTensorStructInfo, block: Any) -> Any:
    """The shard, all-gathered along its uneven dimensions, or None if it has none."""
    shape = _shape(leaf)
    uneven = uneven_dims(leaf, shape)
    for dim, axes in uneven.items():
        block = all_gather.run(xp, block, shape[dim], dim, leaf.mesh, axes)
    return block if uneven else None


def _shape(leaf: DTensorStructInfo) -> list[int]:
    return list(map(int, leaf.tensor_sinfo.dims or ()))
