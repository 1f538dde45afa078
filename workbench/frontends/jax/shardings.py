"""JAX's meshes and shardings as Relax's meshes and annotations. What those cannot express is refused."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from workbench.builder import FunctionBuilder, ModuleBuilder
from workbench.errors import UnsupportedError
from workbench.ir import Constant, DeviceMesh, Expr, Placement, Var
from workbench.ir.module import as_global_infos
from workbench.script import relax as R


class Meshes:
    def __init__(
        self, module: ModuleBuilder, builder: FunctionBuilder, jaxpr: Any, arguments: Sequence[Any]
    ) -> None:
        self.module, self._builder = module, builder
        self._converted: dict[Any, DeviceMesh] = {}
        self._annotations: dict[Expr, tuple[DeviceMesh, Placement]] = {}
        # Types and some constraints hold only an abstract mesh, which stands for the real one of its shape.
        stated = [getattr(each, "sharding", None) for each in arguments]
        found = [jax.sharding.get_mesh(), *_meshes_in(stated), *_meshes_of(jaxpr)]
        self._concrete = {mesh.shape_tuple: mesh for mesh in reversed(found) if isinstance(mesh, Mesh)}

    def device_mesh(self, mesh: Any) -> DeviceMesh:
        """It joins the module's global infos."""
        mesh = mesh if isinstance(mesh, Mesh) else self._concrete.get(mesh.shape_tuple, mesh)
        if mesh not in self._converted:
            self._converted[mesh] = DeviceMesh(mesh.axis_sizes, _device_ids(mesh))
            self.module.global_infos = as_global_infos(
                {"mesh": list(dict.fromkeys(self._converted.values()))}
            )
        return self._converted[mesh]

    def annotated(self, x: Expr, sharding: Any) -> Expr:
        """`x` with this sharding. None, a single device and `jit`'s mark for no sharding ask for nothing."""
        if not isinstance(sharding, Sharding):
            return x
        if sharding.memory_kind not in (None, "device"):
            raise UnsupportedError(f'the memory kind "{sharding.memory_kind}" is not supported')
        if not isinstance(sharding, NamedSharding):
            if sharding.num_devices > 1:
                raise UnsupportedError(f"a {type(sharding).__name__} is not supported. Use a NamedSharding.")
            return x
        mesh, spec = sharding.mesh, sharding.spec
        if mesh.empty or mesh.are_all_axes_manual or (spec and all(map(_is_unconstrained, spec))):
            return x
        return self.placed(x, self.device_mesh(mesh), placement_of(mesh, spec))

    def placed(self, x: Expr, mesh: DeviceMesh, placement: Placement) -> Expr:
        if self._annotations.get(x) == (mesh, placement):
            return x
        annotated = R.dist.annotate_sharding(x, mesh, placement)
        self._annotations[annotated] = mesh, placement
        if isinstance(x, Var) and x.name and isinstance(annotated, Var):
            self._builder.rename(annotated, f"{x.name}_annotated")
        return annotated

    def as_typed(self, x: Expr, aval: Any) -> Expr:
        """With explicit axes, every value has its sharding in its type, and none is left to propagate."""
        is_explicit = AxisType.Explicit in aval.sharding.mesh.axis_types
        return self.annotated(x, aval.sharding) if is_explicit and not isinstance(x, Constant) else x


def placement_of(mesh: Any, spec: Any) -> Placement:
    kinds = {kind for kind, size in zip(mesh.axis_types, mesh.axis_sizes, strict=True) if size > 1}
    if len(kinds) > 1:
        listed = " and ".join(sorted(kind.name for kind in kinds))
        raise UnsupportedError(
            f"a mesh with both {listed} axes is not supported: a placement fixes every axis"
        )
    if spec.unreduced:
        raise UnsupportedError(f"{spec} is not supported: a placement cannot hold a pending sum")
    splits: dict[str, int] = {}
    for dim, entry in enumerate(spec):
        names = (
            ()
            if entry is None or _is_unconstrained(entry)
            else entry
            if isinstance(entry, tuple)
            else (entry,)
        )
        order = [mesh.axis_names.index(name) for name in names if mesh.shape[name] > 1]
        if order != sorted(order):
            raise UnsupportedError(
                f"{spec} is not supported: the axes that split one dimension must be in the order of the "
                f"mesh, {mesh.axis_names}"
            )
        splits |= dict.fromkeys(names, dim)
    is_open = any(size > 1 and name not in splits for name, size in mesh.shape_tuple)
    if is_open and any(map(_is_unconstrained, spec)):
        raise UnsupportedError(f"{spec} is not supported: a placement cannot leave a mesh axis open")
    return Placement(splits.get(name) for name in mesh.axis_names)


def _is_unconstrained(entry: Any) -> bool:
    return entry is PartitionSpec.UNCONSTRAINED


def _device_ids(mesh: Any) -> Sequence[int]:
    """Relax's ids are positions in the platform's list of devices."""
    if not isinstance(mesh, Mesh):
        return range(mesh.size)
    positions = {device: at for at, device in enumerate(jax.devices(mesh.devices.flat[0].platform))}
    ids = [positions[device] for device in mesh.devices.flat]
    span = range(ids[0], ids[0] + len(ids))
    return span if ids == list(span) else ids


def _meshes_in(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for each in value:
            yield from _meshes_in(each)
    elif isinstance(value, Mesh | NamedSharding):
        yield value if isinstance(value, Mesh) else value.mesh


def _meshes_of(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        yield from _meshes_in(list(eqn.params.values()))
        for inner in jaxprs_in_params(eqn.params):
            yield from _meshes_of(inner)
