"""Calls, which are inlined, and the marks that steer JAX's transformations and its partitioner."""

from collections.abc import Sequence
from typing import Any

import jax

from workbench.errors import UnsupportedError
from workbench.frontends.common.gradients import without_gradient
from workbench.frontends.jax.converters import Equation, converts
from workbench.ir import Expr


@converts(
    "jit",
    ignores="compiler_options_kvs ctx_mesh donated_invars in_layouts inline keep_unused name out_layouts",
)
def jit(
    *operands: Expr, jaxpr: Any, in_shardings: Sequence[Any], out_shardings: Sequence[Any], equation: Equation
) -> list[Expr]:
    annotated = equation.importer.meshes.annotated
    results = equation.importer.called(jaxpr, list(map(annotated, operands, in_shardings)))
    return list(map(annotated, results, out_shardings))


@converts("custom_jvp_call", ignores="jvp_jaxpr_fun num_consts symbolic_zeros")
@converts("custom_vjp_call", ignores="bwd fwd_jaxpr_thunk num_consts out_trees symbolic_zeros")
@converts("closed_call", "call", "eval_jaxpr", ignores="name")
def call(*operands: Expr, call_jaxpr: Any, equation: Equation) -> list[Expr]:
    return equation.importer.called(call_jaxpr, operands)


@converts("remat2", ignores="differentiated policy prevent_cse")
@converts("composite", ignores="attributes name version")
def checkpoint(*operands: Expr, jaxpr: Any, equation: Equation) -> list[Expr]:
    return equation.importer.results_of(jaxpr, operands)


@converts("custom_vmap_call", ignores="in_tree out_tree rule")
def custom_vmap(*operands: Expr, call: Any, equation: Equation) -> list[Expr]:
    return equation.importer.results_of(call, operands)


@converts("stop_gradient")
def stop_gradient(x: Expr) -> Expr:
    return without_gradient(x)


@converts("copy", "optimization_barrier", "random_clone", "stage")
@converts("name", ignores="name")
@converts("reshard", ignores="concrete_mesh dst_sharding")  # the result's type has the sharding
@converts("layout_constraint", ignores="layout")
def identity(*operands: Expr) -> Sequence[Expr]:
    return operands


@converts("sharding_constraint", ignores="context_mesh layout unconstrained_dims")
def constrain(x: Expr, *, sharding: Any, equation: Equation) -> Expr:
    return equation.importer.meshes.annotated(x, sharding)


@converts("device_put", ignores="copy_semantics srcs")
def device_put(*operands: Expr, devices: Sequence[Any], equation: Equation) -> list[Expr]:
    """As under `jax.jit`, a single device as the target has no effect."""
    if jax.memory.Space.Host in devices:
        raise UnsupportedError("a move to the host's memory is not supported")
    return list(map(equation.importer.meshes.annotated, operands, devices))
