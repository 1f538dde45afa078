"""`shard_map` as a per-device function, and the collectives inside it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.builder import FunctionBuilder, Header
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError
from workbench.frontends.common.checks import checked_cast
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.shapes import positions, reshaped
from workbench.frontends.common.values import dims_of, in_dtype
from workbench.frontends.jax.avals import tensor_type
from workbench.frontends.jax.converters import Equation, Result, converts
from workbench.frontends.jax.shardings import placement_of
from workbench.ir import DeviceMesh, DTensorStructInfo, Expr, GlobalVar, Tuple, TupleStructInfo
from workbench.script import relax as R


@converts("shard_map", ignores="check_vma")
def shard_map(
    *operands: Expr,
    jaxpr: Any,
    mesh: Any,
    in_specs: Sequence[Any],
    out_specs: Sequence[Any],
    newly_manual_axes: frozenset[str],
    equation: Equation,
) -> list[Expr]:
    if equation.importer.manual_mesh is not None or newly_manual_axes != set(mesh.axis_names):
        raise UnsupportedError("only one that makes all the axes of its mesh manual is supported")
    device_mesh, placed = equation.importer.meshes.device_mesh(mesh), []
    for x, spec in zip(operands, in_specs, strict=True):
        # The annotation spreads to what computes the operand. The reshard, which moves nothing, types it.
        layout = device_mesh, placement_of(mesh, spec)
        placed.append(R.dist.redistribute(equation.importer.meshes.placed(x, *layout), *layout))
    types = [tensor_type(var.aval) for var in equation.eqn.outvars]
    joined = TupleStructInfo(
        DTensorStructInfo(each, device_mesh, placement_of(mesh, spec))
        for each, spec in zip(types, out_specs, strict=True)
    )
    results = R.dist.call_per_device(_function(jaxpr, mesh, equation), placed, joined, device_mesh)
    return [checked_cast(results[at], each) for at, each in enumerate(types)]


def _function(jaxpr: Any, mesh: Any, equation: Equation) -> GlobalVar:
    module, names = equation.importer.meshes.module, NameSupply()
    builder = FunctionBuilder(module, Header(is_private=True), strict=False)
    importer = replace(equation.importer, emitter=Emitter(builder, NameSupply()), manual_mesh=mesh)
    params = [builder.add_param("shard", tensor_type(var.aval)) for var in jaxpr.invars]
    with importer.emitter.scope():
        results = importer.results_of(jaxpr, params)
    builder.set_result(Tuple(tuple(results)))
    for taken in module.functions:
        names.take(taken)
    module.add(name := names.take("shard_map"), builder.finish())
    return module.global_var(name)


def _group(equation: Equation, names: Any) -> tuple[DeviceMesh, list[int]]:
    """The mesh, and those of its axes along which the devices take part together."""
    mesh, listed = equation.importer.manual_mesh, names if isinstance(names, tuple) else (names,)
    if mesh is None or not set(listed) <= set(mesh.axis_names):
        raise UnsupportedError("a collective is supported only over the mesh axes of a `shard_map`")
    return equation.importer.meshes.device_mesh(mesh), [mesh.axis_names.index(name) for name in listed]


def _all_reduce(reduction: str, *operands: Expr, axes: Any, equation: Equation) -> list[Expr]:
    return [R.dist.all_reduce(x, reduction, *_group(equation, axes)) if axes else x for x in operands]


converts("psum", "psum_invariant")(partial(_all_reduce, "sum"))
converts("pmax")(partial(_all_reduce, "max"))
converts("pmin")(partial(_all_reduce, "min"))


@converts("pvary", ignores="axes")
def mark_as_varying(*operands: Expr) -> Sequence[Expr]:
    return operands


@converts("all_gather", "all_gather_invariant", ignores="axis_size")
def all_gather(
    x: Expr, *, all_gather_dimension: int, axis_name: Any, tiled: bool, out: Result, equation: Equation
) -> Expr:
    axis = all_gather_dimension
    block = x if tiled else R.expand_dims(x, axis)
    return R.dist.all_gather(block, out.dims[axis], axis, *_group(equation, axis_name))


@converts("reduce_scatter", ignores="axis_size")
def reduce_scatter(
    x: Expr, *, scatter_dimension: int, axis_name: Any, tiled: bool, equation: Equation
) -> Expr:
    block = R.dist.reduce_scatter(x, scatter_dimension, *_group(equation, axis_name))
    return block if tiled else R.squeeze(block, [scatter_dimension])


@converts("all_to_all", ignores="tiled")
def all_to_all(
    x: Expr, *, split_axis: int, concat_axis: int, axis_name: Any, out: Result, equation: Equation
) -> Expr:
    mesh, axes = _group(equation, axis_name)
    if split_axis != concat_axis:
        return R.dist.all_to_all(x, out.dims[concat_axis], split_axis, concat_axis, mesh, axes)
    block, count = R.expand_dims(x, split_axis), mesh.count_along(axes)
    return reshaped(R.dist.all_to_all(block, count, split_axis + 1, split_axis, mesh, axes), dims_of(x))


@converts("axis_index")
def axis_index(*, axis_name: Any, out: Result, equation: Equation) -> Expr:
    mesh, axes = _group(equation, axis_name)
    numbers = in_dtype(positions(mesh.count_along(axes)), out.dtype)
    return reshaped(R.dist.local_slice(numbers, 0, mesh, axes), [])
