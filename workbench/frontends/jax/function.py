"""From a Python function and its arguments to a module: tracing, the parameters and the results."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.errors import WorkbenchError
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.gradients import without_idle_marks
from workbench.frontends.common.names import identifier
from workbench.frontends.common.refusals import Refusals
from workbench.frontends.jax import families  # noqa: F401 (declares the converters)
from workbench.frontends.jax.avals import array_type, is_key, packed_keys, stand_in, unpacked_keys
from workbench.frontends.jax.equations import JaxprImporter
from workbench.frontends.jax.shardings import Meshes
from workbench.frontends.jax.sizes import declared_types, require_constraints, with_symbols_solved
from workbench.frontends.jax.sources import location_of_error
from workbench.ir import Binding, Expr, IRModule, MatchCast, Tuple
from workbench.ir.weight import TREE_PATHS
from workbench.ops.placement import annotate_sharding
from workbench.transform.cleanup.dead_code import Eliminator


def module_of(function: Callable[..., Any], args: Sequence[Any]) -> IRModule:
    traced = _traced(function, args)
    (names, paths), leaves = _leaf_names(function, args), jax.tree.leaves(args)
    # `jax.jit` drops the unused equations too, so what is missing there must not refuse the function.
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)

    module = ModuleBuilder(strict=False)
    builder, symbols = FunctionBuilder(module, Header("main"), strict=False), NameSupply()
    importer = JaxprImporter(Emitter(builder, symbols), Meshes(module, builder, jaxpr, leaves), Refusals())
    with importer.emitter.scope():
        params = _parameters(importer, symbols, names, traced.in_avals, leaves)
        outputs = importer.results_of(jaxpr, params, traced.consts)
        for position, aval in enumerate([] if importer.refusals else traced.out_avals):
            with importer.refusals.noting("result", f"number {position}"):
                array_type(aval)
        importer.refusals.raise_if_any("the function")
        results = [
            unpacked_keys(x) if is_key(aval) else x for x, aval in zip(outputs, traced.out_avals, strict=True)
        ]
    if renamed := {x.name: path for x, path in zip(builder.params, paths, strict=True) if x.name != path}:
        builder.update(attrs=builder.header.attrs.updated({TREE_PATHS: renamed}))
    builder.set_result(results[0] if len(results) == 1 else Tuple(tuple(results)))
    module.add("main", builder.finish())
    # Operators broadcast by themselves, which leaves most of JAX's explicit broadcasts unused.
    return without_idle_marks(Eliminator(module.finish(), _is_kept).rewrite_module())


def _is_kept(binding: Binding) -> bool:
    """A cast is a check, and an argument takes memory by its sharding even if nothing reads it."""
    return isinstance(binding, MatchCast) or getattr(binding.value, "op", None) is annotate_sharding


def _traced(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    if not callable(function):
        raise WorkbenchError(
            f"from_jax takes a function and then its arguments, not {type(function).__name__}"
        )
    for name, leaf in zip(_leaf_names(function, args)[0], jax.tree.leaves(args), strict=True):
        if isinstance(leaf, jax.core.Tracer):
            raise WorkbenchError(
                f"`{name}` is being traced by JAX. Call from_jax outside the transformation."
            )
        if not isinstance(leaf, int | float | complex) and not hasattr(leaf, "dtype"):
            raise WorkbenchError(
                f"`{name}` is a {type(leaf).__name__}, and not an array or a jax.ShapeDtypeStruct. "
                "Fix such an argument with functools.partial."
            )
    try:
        # JAX would remember an earlier trace of the function itself, although what it reads may have changed.
        return jax.jit(partial(function)).trace(*args).lojax.jaxpr
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise WorkbenchError(f"JAX cannot trace the function. {reason}", location_of_error(error)) from error


def _leaf_names(function: Callable[..., Any], args: Sequence[Any]) -> tuple[list[str], list[str]]:
    """Each leaf's name, as in `params_layers_0_weight`, and its path, as in `params['layers'][0].weight`."""
    keystr = jax.tree_util.keystr
    leaves = [
        (name, path)
        for name, argument in zip(_argument_names(function, len(args)), args, strict=True)
        for path, _ in jax.tree.leaves_with_path(argument)
    ]
    names = [identifier(f"{name}_{keystr(path, simple=True, separator='_')}") for name, path in leaves]
    return list(map(NameSupply().take, names)), [name + keystr(path) for name, path in leaves]


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        bound = inspect.signature(function).bind_partial(*range(count)).arguments
    except (TypeError, ValueError):  # tracing says what is wrong with the call, if anything is
        bound = {"args": tuple(range(count))}
    names = []
    for name, position in bound.items():
        names += [f"{name}_{at}" for at in range(len(position))] if isinstance(position, tuple) else [name]
    return names


def _parameters(
    importer: JaxprImporter,
    symbols: NameSupply,
    names: Sequence[str],
    avals: Sequence[Any],
    leaves: Sequence[Any],
) -> list[Expr]:
    builder, stated = importer.emitter.builder, {}
    for position, (name, aval) in enumerate(zip(names, avals, strict=True)):
        with importer.refusals.noting("argument", name):
            stated[position] = array_type(aval)
    params = [
        builder.add_param(names[position], declared)
        for position, declared in zip(stated, declared_types(list(stated.values()), symbols), strict=True)
    ]
    arrays = dict(zip(stated, with_symbols_solved(builder, params, list(stated.values())), strict=True))
    require_constraints(avals)

    values = []
    for position, (name, aval, leaf) in enumerate(zip(names, avals, leaves, strict=True)):
        value = arrays[position] if position in arrays else stand_in(aval)
        with importer.refusals.noting("argument", name):
            value = importer.meshes.annotated(value, getattr(leaf, "sharding", None))
        values.append(packed_keys(value) if position in arrays and is_key(aval) else value)
    return values
