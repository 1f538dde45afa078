"""Layouts as JAX's `Mesh` and `PartitionSpec`s."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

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
from workbench.sharding.layout import Split

Spec: TypeAlias = tuple[str | tuple[str, ...] | None, ...]

_HEADER = """\
import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

devices = np.array(jax.devices())
assert len(devices) >= {count}, "too few devices; on a CPU, start Python with JAX_NUM_CPU_DEVICES={count}"
"""


@dataclass(frozen=True, repr=False)
class JaxShardings(Export):
    """The result of `plan.to_jax()`. Its `code` defines `mesh`, `specs` and `shardings`."""

    specs: Mapping[str, Spec]
    """The arguments of each parameter's `PartitionSpec`."""


def jax_shardings(module: IRModule, function: str, axis_names: Sequence[str] | None) -> JaxShardings:
    parameters = ParameterLayouts(module, function)
    meshes = {name: each.mesh for name, each in parameters.layouts.items()}
    axes, notes = checked_axis_names(axis_names, meshes), differences(parameters, _mismatch)
    specs = {name: _spec(each.placement, axes) for name, each in parameters.layouts.items()}
    written = {name: f"P({', '.join(map(literal, spec))})" for name, spec in specs.items()}
    lines = [
        _HEADER.format(count=1 + max(max(mesh.device_ids) for mesh in meshes.values())).rstrip(),
        *mesh_definitions(meshes, lambda mesh: _mesh_code(mesh, axes)),
        *commented(notes),
        f"specs = {dictionary_code(written)}",
        f"shardings = {{name: NamedSharding({mesh_of_name(meshes)}, spec) for name, spec in specs.items()}}",
    ]
    return JaxShardings(meshes, axes, notes, "\n".join(lines), specs)


def _spec(placement: Placement, axis_names: Sequence[str]) -> Spec:
    """It ends at the last split dimension. As in a placement, the earlier of two axes is the major one."""
    rank = max((dim + 1 for dim in placement if dim is not None), default=0)
    by_dim = (tuple(axis_names[axis] for axis in placement.axes_splitting(dim)) for dim in range(rank))
    return tuple(names[0] if len(names) == 1 else names or None for names in by_dim)


def _mesh_code(mesh: DeviceMesh, axis_names: tuple[str, ...]) -> str:
    """The axis types are stated because JAX's default has changed between versions."""
    count = len(mesh.shape)
    devices = f"devices[{ids_code(mesh.device_ids)}].reshape({', '.join(map(str, mesh.shape))})"
    return f"Mesh({devices}, {literal(axis_names[:count])}, axis_types=(AxisType.Auto,) * {count})"


def _mismatch(split: Split, _: DeviceMesh) -> str | None:
    if split.is_even:
        return None
    return (
        f"has a dimension of {split.size} in {split.blocks} shards, which JAX refuses as uneven. "
        f"Pad it at the end to {split.block_size * split.blocks}, as the plan does"
    )
