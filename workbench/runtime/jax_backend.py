"""The array namespace (`xp`) of operators under JAX: `jax.numpy`, guarded against inexact XLA rewrites."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from workbench.ir import DeviceMesh
from workbench.ops.collectives import axis_names
from workbench.ops.numerics import holds_floats, is_narrow, widened
from workbench.ops.parameters import Array
from workbench.runtime.rearranged import Rearranger

_COMBINERS = {"update": "set", "add": "add", "mul": "multiply", "min": "min", "max": "max"}
_FILLING = frozenset(("zeros", "ones", "full", "zeros_like", "ones_like", "full_like"))
_REWRITTEN = frozenset(("abs", "fabs", "sqrt", "power", "log", "log2", "log10"))
"""XLA merges these with their neighbours, as in `sqrt(x * x)`, `log(exp(x))` and `abs(x) >= 0`."""


class JaxBackend(Rearranger):
    lax: Any = jax.lax

    def __init__(self, mesh: DeviceMesh | None = None) -> None:
        super().__init__()
        self.mesh = mesh
        self.requirements: list[tuple[Array, str]] = []
        """Traced code cannot raise, so it returns these conditions and the driver checks them."""

    def index_along(self, mesh_axes: Sequence[int]) -> Array:
        return jax.lax.axis_index(axis_names(mesh_axes))

    def extreme_across(self, x: Array, op_type: str, names: Sequence[str]) -> Array:
        """The "min" or "max" over the devices along these mesh axes."""
        if holds_floats(x):
            return _float_extreme(x, op_type, names)
        counted = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
        return getattr(jax.lax, f"p{op_type}")(counted, names).astype(x.dtype)

    def __getattr__(self, name: str) -> Any:
        function = getattr(jnp, name)
        if name in _FILLING:
            return lambda *args, **keywords: self.opaque(function(*args, **keywords))
        if name in ("exp", "exp2"):
            # These end in a product, which stays finite if it is fused with a sum. A select separates them.
            return lambda x: self.opaque(jnp.where(jnp.isnan(x), x, function(x)))
        if name in _REWRITTEN:
            return lambda x, *others: self.opaque(function(self.opaque(x), *others))
        if name in ("maximum", "minimum", "clip"):  # fused into a reduction on the CPU, they would drop NaN
            return lambda *args: self.opaque(function(*args))
        return function

    def opaque(self, x: Array) -> Array:
        x = jnp.asarray(x)
        return _opaque(x) if holds_floats(x) else x

    def unshared(self, x: Array, beside: Array) -> Array:
        return _unshared(x, beside) if beside.size else x

    def checkpoint(self, function: Callable[..., Any]) -> Callable[..., Any]:
        recomputed: Callable[..., Any] = jax.checkpoint(function)
        return recomputed

    def with_tangent_of(self, x: Array, other: Array) -> Array:
        return _with_tangent_of(x, other)

    def with_64_bits(self) -> AbstractContextManager[object]:
        scope: AbstractContextManager[object] = jax.enable_x64(True)
        return scope

    def atan2(self, y: Array, x: Array) -> Array:
        # Where LLVM can tell that both are zero, it folds the call to NaN.
        at_origin = (x == 0) & (y == 0)
        return jnp.atan2(y, jnp.where(at_origin, jnp.copysign(jnp.ones_like(x), x), x))

    def extreme(self, x: Array, op_type: str, axes: tuple[int, ...]) -> Array:
        return self.extreme_by(partial(getattr(jnp, op_type), axis=axes, keepdims=True), x, op_type)

    def extreme_by(self, reduce: Callable[[Array], Array], x: Array, op_type: str) -> Array:
        """`reduce(x)`, for a reduction by "min" or "max" that takes integers too, with no NaN lost."""
        return _local_extreme(x, op_type, reduce) if holds_floats(x) else reduce(x)

    def contract(
        self, product: Callable[..., Array], operands: Sequence[Array], dtype: np.dtype[Any]
    ) -> Array:
        if product is jnp.matmul:
            product, operands = self.matmul_as_stored(*operands)
        if all(is_narrow(x) and x.dtype == operands[0].dtype for x in operands):
            return _narrow_product(product, dtype, *operands)
        return product(*map(widened, operands)).astype(dtype)

    def require(self, condition: Array, message: str) -> None:
        self.requirements.append((jnp.all(condition), message))

    def uninitialized(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        return self.zeros(shape, dtype)

    def erf(self, x: Array) -> Array:
        return self.opaque(jax.scipy.special.erf(x))  # fused into a reduction, it would not reach 1

    def exact_divide(self, x: Array, y: Array) -> Array:
        return _exact_quotient(x, y)

    def scatter(
        self, data: Array, index: Sequence[Array], updates: Array, reduction: str, where: Array | None = None
    ) -> Array:
        data, combiner = jnp.asarray(data), _COMBINERS[reduction]
        if where is None:
            return getattr(data.at[tuple(index)], combiner)(updates)
        if where.size > 1 or not data.size:
            past_the_end = (jnp.where(where, *each) for each in zip(index, data.shape, strict=False))
            return getattr(data.at[tuple(past_the_end)], combiner)(updates, mode="drop")
        # XLA drops a lone update by writing the old values back. In JAX 0.10 it reads the wrong ones, if the
        # data is a dynamic slice and the index is out of its bounds.
        place = tuple(jnp.where(where, each, 0) for each in index)
        old = data[place]
        new = getattr(old.at[...], combiner)(updates)
        return data.at[place].set(jnp.where(jnp.any(where), new, old))


def _hidden(x: Array, never: Array) -> Array:
    """`x`, through a select that XLA cannot fold. A barrier around `x` itself would also stop fusion."""
    return jax.lax.select(jax.lax.optimization_barrier(np.True_), x, never)


# A program has hundreds of calls of these, and `jax.jit` traces and lowers one for each shape.


@jax.jit
def _opaque(x: Array) -> Array:
    return _hidden(x, jax.lax.full(x.shape, -1, x.dtype))


@jax.jit
def _unshared(x: Array, beside: Array) -> Array:
    element = jax.lax.stop_gradient(beside)[(0,) * beside.ndim]
    return _hidden(x, jnp.broadcast_to(element.astype(x.dtype), x.shape))


@jax.jit
def _exact_quotient(x: Array, y: Array) -> Array:
    x, y = jnp.broadcast_arrays(x, y)
    # XLA would multiply by the reciprocal of a broadcast divisor. Selecting against `x` hides that form.
    return _opaque(x / _hidden(y, x))


@jax.custom_jvp
def _with_tangent_of(x: Array, other: Array) -> Array:
    return x


@_with_tangent_of.defjvp
def _borrowed_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _with_tangent_of(*primals), tangents[1].astype(primals[0].dtype)


def _as_integers(x: Array, op_type: str, reduce: Callable[[Array], Array]) -> Array:
    """XLA's collectives and its CPU reductions can drop a NaN, so floats go as integers that sort alike."""
    integer = np.iinfo(f"int{x.dtype.itemsize * 8}")

    def ordered(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ integer.max, bits)

    keys = jnp.where(jnp.isnan(x), getattr(integer, op_type), ordered(x.view(integer.dtype)))
    return ordered(reduce(keys.astype(integer.dtype))).view(x.dtype)


_local_extreme = jax.custom_jvp(_as_integers, nondiff_argnums=(1, 2))


@_local_extreme.defjvp
def _local_extreme_tangent(
    op_type: str, reduce: Callable[[Array], Array], primals: Any, tangents: Any
) -> tuple[Array, Array]:
    return _local_extreme(*primals, op_type, reduce), jax.jvp(reduce, primals, tangents)[1]


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _float_extreme(x: Array, op_type: str, names: Sequence[str]) -> Array:
    return _as_integers(x, op_type, lambda keys: getattr(jax.lax, f"p{op_type}")(keys, names))


@_float_extreme.defjvp
def _float_extreme_tangent(
    op_type: str, names: Sequence[str], primals: Any, tangents: Any
) -> tuple[Array, Array]:
    extreme = _float_extreme(*primals, op_type, names)
    wins = (primals[0] == extreme).astype(extreme.dtype)
    return extreme, jax.lax.psum(tangents[0] * (wins / jax.lax.psum(wins, names)), names)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _narrow_product(product: Callable[..., Array], dtype: np.dtype[Any], *operands: Array) -> Array:
    return product(*operands, preferred_element_type=np.float32).astype(dtype)


@_narrow_product.defjvp
def _narrow_product_tangent(
    product: Callable[..., Array], dtype: np.dtype[Any], primals: Any, tangents: Any
) -> tuple[Array, Array]:
    """Computes in the result's dtype: JAX cannot transpose a convolution whose result is wider."""
    terms = (
        product(*(x.astype(dtype) for x in (*primals[:at], tangent, *primals[at + 1 :])))
        for at, tangent in enumerate(tangents)
    )
    return _narrow_product(product, dtype, *primals), sum(terms, next(terms))
