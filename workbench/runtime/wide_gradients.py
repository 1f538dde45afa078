"""Gradients in float32 for an SPMD program that has floats of fewer than 32 bits.

In the backward pass, a device holds a partial cotangent of a replicated or gathered value, and a part can
overflow where the sum of the parts does not. JAX gives a cotangent the dtype of its value. So the program is
linearized as it is, and the linear map, which JAX transposes, is retyped to float32.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun, subjaxprs

from workbench.ops.numerics import is_narrow

_WIDE = np.dtype("float32")


def call_with_wide_gradient(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, which is traced only once."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    run = jaxpr_as_fun(program)
    if any(_is_narrow(x.aval) for each in _equations(program.jaxpr) for x in (*each.invars, *each.outvars)):
        run = _with_wide_tangents(run)
    return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(args)))


def _with_wide_tangents(run: Callable[..., Any]) -> Any:
    def with_tangents(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        moved = {at: x for at, x in enumerate(tangents) if not isinstance(x, SymbolicZero)}
        results, linear = jax.linearize(
            lambda varied: run(*(varied.get(at, x) for at, x in enumerate(primals))),
            {at: primals[at] for at in moved},
        )
        narrow = jax.make_jaxpr(linear)(moved)
        # A `while` has no transpose, and recomputes values beside their tangents, which must round as before.
        if any(each.primitive.name == "while" for each in _equations(narrow.jaxpr)):
            return results, linear(moved)
        wide = jaxpr_as_fun(_retyped(narrow))(*map(_widened, moved.values()))
        return results, [
            x.astype(like.dtype) if _is_narrow(like) else x
            for x, like in zip(wide, narrow.out_avals, strict=True)
        ]

    differentiable = jax.custom_jvp(lambda *args: run(*args))
    differentiable.defjvp(with_tangents, symbolic_zeros=True)
    return differentiable


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from _equations(inner)


def _is_narrow(x: Any) -> bool:
    """Accepts an array or an aval. JAX also has avals without a dtype, and dtypes that Relax lacks."""
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating) and is_narrow(x)


def _widened(x: Any) -> Any:
    return x.astype(_WIDE) if _is_narrow(x) else x


def _retyped(part: Any) -> Any:
    """A jaxpr, or a parameter of one of its equations, with float32 for each narrow float."""
    if isinstance(part, ClosedJaxpr):
        return ClosedJaxpr(_retyped_jaxpr(part.jaxpr), [_widened(x) for x in part.consts])
    if isinstance(part, Jaxpr):
        return _retyped_jaxpr(part)
    if type(part) is tuple:  # the branches of a `cond`
        return tuple(map(_retyped, part))
    return _WIDE if isinstance(part, np.dtype) and _is_narrow(np.empty(0, part)) else part


def _retyped_jaxpr(jaxpr: Jaxpr) -> Any:
    @cache
    def variable(old: Any) -> Any:
        return type(old)(old.aval.update(dtype=_WIDE))

    def atom(old: Any) -> Any:
        if not _is_narrow(old.aval):
            return old
        if isinstance(old, Literal):
            return Literal(np.asarray(old.val, _WIDE), old.aval.update(dtype=_WIDE, weak_type=False))
        return variable(old)

    def atoms(old: Sequence[Any]) -> list[Any]:
        return list(map(atom, old))

    equations = [
        each.replace(
            invars=atoms(each.invars),
            outvars=atoms(each.outvars),
            params={name: _retyped(value) for name, value in each.params.items()},
        )
        for each in jaxpr.eqns
    ]
    return jaxpr.replace(
        constvars=atoms(jaxpr.constvars),
        invars=atoms(jaxpr.invars),
        outvars=atoms(jaxpr.outvars),
        eqns=equations,
    )
