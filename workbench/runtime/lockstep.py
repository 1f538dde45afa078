"""Simulating a mesh on NumPy: every device runs until it needs the others, and then they exchange."""

from collections.abc import Generator, Mapping
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import DTensorStructInfo, StructInfo, TupleStructInfo
from workbench.ir.relations import block_type
from workbench.ops.collectives import Exchange, padded
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import is_tensor, matched
from workbench.sharding.layout import Index, Layout

Device: TypeAlias = Generator[Exchange, Any, Any]


def run_together(devices: Mapping[Index, Device]) -> dict[Index, Any]:
    """Each device's result, by its position in the mesh."""
    answers: dict[Index, Any] = dict.fromkeys(devices)
    while True:
        requests: dict[Index, Exchange] = {}
        results = {}
        for position, device in devices.items():
            try:
                requests[position] = device.send(answers[position])
            except StopIteration as finished:
                results[position] = finished.value
        if not requests:
            return results
        if (
            results
            or len({(r.array.shape, r.array.dtype, tuple(r.mesh_axes)) for r in requests.values()}) > 1
        ):
            raise WorkbenchError("the devices disagree about the next collective, so real ones would hang")
        answers = _exchanged(requests)


def _exchanged(requests: Mapping[Index, Exchange]) -> dict[Index, Any]:
    axes = next(iter(requests.values())).mesh_axes
    groups: dict[Index, list[Index]] = {}
    for position in sorted(requests, key=lambda position: [position[axis] for axis in axes]):
        groups.setdefault(tuple(n for axis, n in enumerate(position) if axis not in axes), []).append(
            position
        )
    with np.errstate(all="ignore"):
        return {
            position: requests[position].combine([requests[member].array for member in group])
            for group in groups.values()
            for position in group
        }


def block_at(position: Index, struct_info: StructInfo, value: Any) -> Any:
    """What the device at `position` is given of a whole value."""
    if isinstance(struct_info, TupleStructInfo):
        return tuple(block_at(position, *pair) for pair in zip(struct_info.fields, value, strict=True))
    if not isinstance(struct_info, DTensorStructInfo):
        return value
    layout = Layout(struct_info)
    for dim, (split, index) in enumerate(zip(layout.splits, layout.block_at(position), strict=True)):
        value = np.split(padded(NumpyBackend(), value, dim, split.blocks), split.blocks, dim)[index]
    return value


def joined(struct_info: StructInfo, results: Mapping[Index, Any]) -> Any:
    """The whole value that the devices' results are blocks of."""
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
    whole = np.empty(
        [size * split.blocks for size, split in zip(first.shape, layout.splits, strict=True)], first.dtype
    )
    for block, array in blocks.items():
        whole[
            tuple(slice(at * size, (at + 1) * size) for at, size in zip(block, first.shape, strict=True))
        ] = array
    return unpadded(whole, layout)


def unpadded(array: Any, layout: Layout) -> Any:
    return array[(..., *(slice(split.size) for split in layout.splits))]
