"""Layouts as PyTorch's `DeviceMesh` and DTensor placements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.ir import DeviceMesh, IRModule, Placement
from workbench.planning.code import ids_code, literal
from workbench.planning.exports.export import (
    Export,
    checked_axis_names,
    commented,
    dictionary_code,
    differences,
    mesh_definitions,
    mesh_of_name,
)
from workbench.planning.exports.parameters import ParameterLayouts
from workbench.sharding.layout import Split, groups_along

_HEADER = """\
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

device_type = "cuda" if torch.cuda.is_available() else "cpu\""""

_ORDERED_MESH = '''

def ordered_mesh(device_type, ranks, mesh_dim_names):
    """DeviceMesh sorts the ranks of its process groups, so its collectives would mix up these shards."""
    groups = []
    for axis, size in enumerate(ranks.shape):
        for row in ranks.movedim(axis, -1).reshape(-1, size).tolist():
            group = torch.distributed.new_group(row, sort_ranks=False)
            if torch.distributed.get_rank() in row:
                groups.append(group)
    if groups:  # else this rank is in another mesh
        return DeviceMesh.from_group(groups, device_type, ranks, mesh_dim_names=mesh_dim_names)

'''


@dataclass(frozen=True, repr=False)
class TorchPlacements(Export):
    """The result of `plan.to_torch()`. Its `code` defines `mesh` and `placements`."""

    placements: Mapping[str, tuple[int | None, ...]]
    """For each parameter and mesh axis: the dimension of a `Shard`, or None for `Replicate()`."""


def torch_placements(module: IRModule, function: str, axis_names: Sequence[str] | None) -> TorchPlacements:
    parameters = ParameterLayouts(module, function)
    meshes = {name: each.mesh for name, each in parameters.layouts.items()}
    axes, notes = checked_axis_names(axis_names, meshes), differences(parameters, _mismatch)
    written = {name: _placements_code(each.placement) for name, each in parameters.layouts.items()}
    lines = [
        _HEADER,
        *[_ORDERED_MESH] * (not all(map(_has_ascending_groups, set(meshes.values())))),
        *mesh_definitions(meshes, lambda mesh: _mesh_code(mesh, axes)),
        *commented(notes),
        f"placements = {dictionary_code(written)}",
        f"# For each tensor: distribute_tensor(tensor, {mesh_of_name(meshes)}, placements[name])",
    ]
    placements = {name: each.placement.dims for name, each in parameters.layouts.items()}
    return TorchPlacements(meshes, axes, notes, "\n".join(lines), placements)


def _placements_code(placement: Placement) -> str:
    return f"[{', '.join('Replicate()' if dim is None else f'Shard({dim})' for dim in placement)}]"


def _has_ascending_groups(mesh: DeviceMesh) -> bool:
    groups = (group for axis in range(len(mesh.shape)) for group in groups_along(mesh, axis))
    return all(list(group) == sorted(group) for group in groups)


def _mesh_code(mesh: DeviceMesh, axis_names: tuple[str, ...]) -> str:
    ranks = f"torch.tensor({ids_code(mesh.device_ids)}).reshape({', '.join(map(str, mesh.shape))})"
    make = "DeviceMesh" if _has_ascending_groups(mesh) else "ordered_mesh"
    return f"{make}(device_type, {ranks}, mesh_dim_names={literal(axis_names[: len(mesh.shape)])})"


def _mismatch(split: Split, mesh: DeviceMesh) -> str | None:
    """DTensor cuts a dimension once for each mesh axis, rounding up each time. The workbench cuts it once."""
    sizes = [int(split.size)]
    for count in (mesh.shape[axis] for axis in split.axes):
        sizes = [chunk for size in sizes for chunk in _chunks(size, count)]
    ours = _chunks(int(split.size), split.blocks)
    if sizes == ours:
        return None
    at = next(at for at, (theirs, own) in enumerate(zip(sizes, ours, strict=True)) if theirs != own)
    return (
        f"has a dimension of {split.size} in {split.blocks} uneven shards over several mesh axes, which "
        f"DTensor cuts at other places: shard {at} has {sizes[at]} elements, and {ours[at]} in the plan"
    )


def _chunks(size: int, count: int) -> list[int]:
    split = Split(size, (), count)
    return [int(split.span(block).size) for block in range(count)]
