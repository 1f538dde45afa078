"""SPMD simulation on NumPy: each device runs until its next collective, and then the devices exchange."""

from collections import defaultdict
from collections.abc import Generator, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import DTensorStructInfo, StructInfo, TupleStructInfo
from workbench.ir.relations import block_type
from workbench.ops.collectives import Exchange, block_of
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import is_tensor, matched
from workbench.sharding.layout import Index, Layout

DeviceRun: TypeAlias = Generator[Exchange, Any, Any]


def run_together(devices: Mapping[Index, DeviceRun]) -> dict[Index, Any]:
    """Each device's result, by its position in the mesh."""
    replies: dict[Index, Any] = dict.fromkeys(devices)
    while True:
        requests: dict[Index, Exchange] = {}
        results = {}
        for position, device in devices.items():
            try:
                requests[position] = device.send(replies[position])
            except StopIteration as finished:
                results[position] = finished.value
        if not requests:
            return results
        kinds = {(each.array.shape, each.array.dtype, tuple(each.mesh_axes)) for each in requests.values()}
        if results or len(kinds) > 1:
            raise WorkbenchError("the devices disagree about the next collective, so real ones would hang")
        replies = _exchanged(requests)


def _exchanged(requests: Mapping[Index, Exchange]) -> dict[Index, Any]:
    axes = next(iter(requests.values())).mesh_axes
    groups: dict[Index, list[Index]] = defaultdict(list)
    for position in sorted(requests, key=lambda position: [position[axis] for axis in axes]):
        groups[tuple(n for axis, n in enumerate(position) if axis not in axes)].append(position)
    replies = {}
    with np.errstate(all="ignore"):
        for group in groups.values():
            arrays, combined = [requests[member].array for member in group], dict[Hashable, Any]()
            for position in group:
                request = requests[position]
                if (key := (request.combine, request.options)) not in combined:
                    combined[key] = request.combine(NumpyBackend(), arrays, *request.options)
                replies[position] = request.finish(combined[key])
    return replies


def block_at(position: Index, struct_info: StructInfo, value: Any) -> Any:
    """The shard of a global value that the device at `position` holds."""
    if isinstance(struct_info, TupleStructInfo):
        return tuple(block_at(position, *pair) for pair in zip(struct_info.fields, value, strict=True))
    if not isinstance(struct_info, DTensorStructInfo):
        return value
    layout = Layout(struct_info)
    for dim, (split, index) in enumerate(zip(layout.splits, layout.block_at(position), strict=True)):
        value = block_of(value, dim, -(-value.shape[dim] // split.blocks), index)
    return value


def joined(struct_info: StructInfo, results: Mapping[Index, Any]) -> Any:
    """The global value of which the devices' results are the shards."""
    first = next(iter(results.values()))
    matched(block_type(struct_info), first, "a device's result", {})
    if isinstance(struct_info, TupleStructInfo):
        return tuple(
            joined(field, {position: result[index] for position, result in results.items()})
            for index, field in enumerate(struct_info.fields)
        )
    if not isinstance(struct_info, DTensorStructInfo) or not is_tensor(first):
        return first
    layout = Layout(struct_info)
    blocks: dict[Index, Any] = {}
    for position, result in results.items():
        if blocks.setdefault(layout.block_at(position), result).tobytes() != result.tobytes():
            raise WorkbenchError(
                f'a result is typed "{layout.placement}", but devices that should hold copies of it differ. '
                "Is an all-reduce missing?"
            )
    padded_shape = [size * split.blocks for size, split in zip(first.shape, layout.splits, strict=True)]
    padded_result: Any = np.empty(padded_shape, first.dtype)
    for block, array in blocks.items():
        region = (slice(at * size, (at + 1) * size) for at, size in zip(block, first.shape, strict=True))
        padded_result[tuple(region)] = array
    return padded_result[(..., *(slice(split.size) for split in layout.splits))]
