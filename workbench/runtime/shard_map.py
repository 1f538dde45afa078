"""Running a per-device function under `jax.shard_map`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec

from workbench.ir import OBJECT, DTensorStructInfo, StructInfo, TupleStructInfo, leaves
from workbench.ir.relations import block_type
from workbench.ops.backend import Backend
from workbench.ops.collectives import padded
from workbench.ops.per_device import Launch
from workbench.runtime.devices import partition_spec
from workbench.runtime.lockstep import unpadded
from workbench.runtime.packing import pack, unpack
from workbench.runtime.values import is_tensor, matched
from workbench.sharding.layout import Layout


def shard_map(
    xp: Backend,
    launch: Launch,
    mesh: Mesh,
    body: Callable[[Sequence[Any], Sequence[Any]], tuple[Any, list[Any]]],
    constants: list[Any],
) -> tuple[Any, list[Any]]:
    """The whole result, and each of the conditions that `body` also returns, for every device.

    `body` gets its blocks and the `constants`. JAX cannot index an array that the body only closes over.
    """
    everywhere = PartitionSpec(mesh.axis_names)

    def spec(leaf: StructInfo, otherwise: PartitionSpec) -> PartitionSpec:
        return partition_spec(leaf.placement) if isinstance(leaf, DTensorStructInfo) else otherwise

    def to_blocks(leaf: StructInfo, array: Any) -> Any:
        for dim, split in enumerate(Layout(leaf).splits if isinstance(leaf, DTensorStructInfo) else ()):
            array = padded(xp, array, dim, split.blocks)
        return array

    def on_device(packed: Any, copies: list[Any]) -> tuple[list[Any], list[Any], Any]:
        result, conditions = body(unpack(packed), copies)
        result = matched(block_type(launch.result_type), result, "a device's result", {})
        split: list[Any] = []

        def set_aside(leaf: StructInfo, array: Any) -> Any:
            if not isinstance(leaf, DTensorStructInfo):
                return xp.asarray(array)[None]
            split.append(xp.asarray(array))
            return None

        rest = pack(_each(launch.result_type, result, set_aside))
        return split, [holds[None] for holds in conditions], rest

    def to_whole(leaf: StructInfo, stacked: Any) -> Any:
        if not isinstance(leaf, DTensorStructInfo):
            return stacked[0]
        return unpadded(next(remaining), Layout(leaf))

    in_specs = _each(
        launch.arg_types, launch.args, lambda leaf, _: spec(leaf, PartitionSpec()), lambda _: None
    )
    out_specs = [partition_spec(leaf.placement) for leaf in _dtensors(launch.result_type)]
    # The check would refuse the loops of kernels. The interpreter does check that replicas agree.
    mapped = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(in_specs, PartitionSpec()),
        out_specs=(out_specs, everywhere, everywhere),
        check_vma=False,
    )
    split, conditions, rest = mapped(pack(_each(launch.arg_types, launch.args, to_blocks)), constants)
    remaining = iter(split)
    return _each(launch.result_type, unpack(rest), to_whole), conditions


def _each(
    struct_info: StructInfo,
    value: Any,
    of_tensor: Callable[[StructInfo, Any], Any],
    of_other: Callable[[Any], Any] = lambda value: value,
) -> Any:
    if type(value) is tuple:
        fields = struct_info.fields if isinstance(struct_info, TupleStructInfo) else [OBJECT] * len(value)
        return tuple(_each(*pair, of_tensor, of_other) for pair in zip(fields, value, strict=True))
    is_wanted = is_tensor(value) or isinstance(struct_info, DTensorStructInfo)
    return of_tensor(struct_info, value) if is_wanted else of_other(value)


def _dtensors(struct_info: StructInfo) -> Iterator[DTensorStructInfo]:
    return (leaf for leaf in leaves(struct_info) if isinstance(leaf, DTensorStructInfo))
