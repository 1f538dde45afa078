"""Arithmetic that implementations share, written so that NumPy and JAX give one result.

Rounding each step to 16 bits would lose most of a long sum, and lose it differently on NumPy and JAX.
So narrow dtypes are widened on the way in and rounded once, on the way out.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import dtype_name, float_info, is_float, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.parameters import Array

State = TypeVar("State")

EXACT_EXPONENTS = (2, 3)
"""XLA makes products of these powers, which exported layer norms and GELUs spend much of their time on."""


def holds_floats(x: Array) -> bool:
    return is_float(dtype_name(x.dtype))


def is_narrow(x: Array) -> bool:
    """Whether `x` holds floats of fewer than 32 bits."""
    return x.dtype.itemsize < 4 and holds_floats(x)


def widened(x: Array) -> Array:
    """`x` in float32 if it is a narrower float, so that a sum or a formula rounds once, at its end."""
    return x.astype(np.float32) if is_narrow(x) else x


def as_real(x: Array) -> Array:
    """`x` in float32 or float64, whichever keeps its values."""
    return x if x.dtype == np.float32 else x.astype(np.float32 if x.dtype.itemsize < 4 else np.float64)


def as_factor(x: Array, dtype: np.dtype[Any]) -> Array:
    """An operand of a sum of products in `dtype`. A narrow float stays so, since float32 holds it."""
    return x if is_narrow(x) and dtype == np.float32 else x.astype(dtype)


def countable(x: Array) -> Array:
    """`x` with bools as integers, because neither library does all of its arithmetic on bools."""
    return x.astype(np.int32) if x.dtype == np.bool_ else x


def dtype_or(dtype: str | None, x: Array) -> np.dtype[Any]:
    """The dtype that an attribute names, or that of `x` if it names none."""
    return numpy_dtype(dtype) if dtype else np.dtype(x.dtype)


def limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The lowest and the highest finite value of a dtype."""
    if dtype == np.bool_:
        return False, True
    info = float_info(dtype) if is_float(dtype_name(dtype)) else np.iinfo(dtype)
    return info.min, info.max


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The identities of a maximum and of a minimum: the infinities if `dtype` has them, or its `limits`."""
    has_infinities = is_float(dtype_name(dtype)) and np.isinf(np.array(np.inf).astype(dtype))
    return (dtype.type(-np.inf), dtype.type(np.inf)) if has_infinities else limits(dtype)


def constant(xp: Backend, value: float, dtype: np.dtype[Any]) -> Array:
    """A Python number as a scalar array. Rules have checked that the dtype holds it."""
    return xp.opaque(np.asarray(value).astype(dtype))


def converted(xp: Backend, x: Array, dtype: np.dtype[Any]) -> Array:
    """`x.astype(dtype)`. A float that the integer dtype cannot hold goes as on x86; JAX would saturate."""
    if not holds_floats(x):
        return xp.opaque(x.astype(dtype))  # XLA can often work out integers, and treats bools as masks
    if dtype.kind not in "iu":
        return x.astype(dtype)
    x = widened(x)
    if dtype == np.uint32 and xp.result_type(int) == np.int32:  # the user's JAX has no int64 to go through
        low = xp.fmod(xp.where(xp.abs(x) < 2.0**63, x, 0), 2.0**32)
        return xp.where(low < 0, -(-low).astype(dtype), low.astype(dtype))
    carrier: type[np.int32 | np.int64] = np.int32 if np.can_cast(dtype, np.int32) else np.int64
    lowest = carrier(np.iinfo(carrier).min)
    result = xp.where(xp.abs(x) < -float(lowest), x.astype(carrier), lowest).astype(dtype)
    if dtype == np.uint64:
        return xp.where((x >= 2.0**63) & (x < 2.0**64), x.astype(dtype), result)
    return result


def saturated(xp: Backend, x: Array, dtype: np.dtype[Any]) -> Array:
    """Floats in `dtype`, where whatever is beyond its range becomes its lowest or highest value."""
    lowest, highest = map(float, limits(dtype))
    if dtype.kind in "iu" and dtype.itemsize >= x.dtype.itemsize:
        # As a float, the highest such integer rounds up to one that is out of range.
        return xp.where(x >= highest, np.array(limits(dtype)[1], dtype), xp.maximum(x, lowest).astype(dtype))
    return xp.clip(x, lowest, highest).astype(dtype)


def quotient(xp: Backend, x: Array, y: Array) -> Array:
    """`x / y`. Integers round toward zero, and an integer over zero is zero, as in NumPy."""
    if holds_floats(x):
        return xp.exact_divide(x, y)
    return xp.where(y == 0, 0, xp.floor_divide(x - xp.fmod(x, y), y))


def floor_quotient(xp: Backend, x: Array, y: Array) -> Array:
    """`x // y`. TVM floors the rounded quotient of floats, so 1.0 // 0.1 is 10 where NumPy has 9."""
    if holds_floats(x):
        return xp.floor(xp.exact_divide(widened(x), widened(y)))
    return xp.where(y == 0, 0, xp.floor_divide(x, y))


def remainder(xp: Backend, x: Array, y: Array) -> Array:
    """What `quotient` leaves, which has the sign of `x`."""
    return xp.fmod(x, y) if holds_floats(x) else xp.where(y == 0, 0, xp.fmod(x, y))


def floor_remainder(xp: Backend, x: Array, y: Array) -> Array:
    """What `floor_quotient` leaves, which has the sign of `y`. Rounding can flip that of `x - x // y * y`."""
    if not holds_floats(x):
        return xp.where(y == 0, 0, xp.mod(x, y))
    x, y = widened(x), widened(y)
    rest, ratio = xp.fmod(x, y), xp.exact_divide(x, y)
    rest = xp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)
    # Nothing is left of a quotient that was rounded up, unless it is too large to have any fraction.
    is_whole = (ratio == xp.floor(ratio)) & (xp.abs(ratio) < whole_from(x.dtype))
    return with_zero_sign(xp, xp.where(is_whole & (xp.abs(rest) > xp.abs(y) / 2), 0, rest), y < 0)


def whole_from(dtype: np.dtype[Any]) -> float:
    """The size from which every float of this dtype is a whole number."""
    return 1 / float(float_info(dtype).eps)


def from_zero(xp: Backend, total: Array) -> Array:
    """A sum starts from 0.0, so it is never -0.0. XLA may start from the first term instead."""
    return total + constant(xp, 0, total.dtype) if holds_floats(total) else total


def with_zero_sign(xp: Backend, x: Array, is_negative: Array) -> Array:
    """`x`, with each zero made -0.0 or 0.0. Unlike a choice of constants, this keeps the gradient."""
    return xp.where(is_negative, -from_zero(xp, -x), from_zero(xp, x))


def bounded_exp(xp: Backend, below_peak: Array) -> Array:
    """It cannot overflow, so it can do without the guard of `xp.exp`, for which XLA would copy the array."""
    return (xp.lax or xp).exp(below_peak)


def positions(xp: Backend, shape: tuple[int, ...], axis: int) -> Array:
    """0, 1, 2, ... along one axis of `shape`, ready to broadcast against the others."""
    axis %= len(shape)
    return xp.arange(shape[axis]).reshape([size if at == axis else 1 for at, size in enumerate(shape)])


def room_for(xp: Backend, x: Array) -> AbstractContextManager[object]:
    """64-bit types while integers are worked on. Floats need none, and a gradient could not pass them."""
    return nullcontext() if holds_floats(x) else xp.with_64_bits()


def as_indices(xp: Backend, x: Array) -> Array:
    """Integers as int64, or as int32 where the user's JAX has no 64-bit types. None wraps to a negative."""
    indices = x.astype(int)
    return xp.where(indices < 0, np.iinfo(indices.dtype).max, indices) if x.dtype.kind == "u" else indices


def checked_indices(xp: Backend, indices: Array, size: int) -> Array:
    """Indices into an axis of `size`, counted from the front. One that is out of range fails the run."""
    message = f"an index is out of range for an axis of size {size}"
    if size == 0 and indices.size:
        raise WorkbenchError(message)  # JAX cannot even trace such a read
    lowest = 0 if indices.dtype.kind == "u" else -size
    indices = as_indices(xp, indices)
    xp.require((indices >= lowest) & (indices < size), message)
    return xp.where(indices < 0, indices + size, indices)


def require_floats(*operands: Array) -> None:
    """For the operators that TVM gives a type to on integers too, although they have no meaning there."""
    for x in operands:
        if not holds_floats(x):
            raise WorkbenchError(f"this operator needs floats, not {x.dtype}")


def has_bits(dtype: str) -> bool:
    return not is_float(dtype)


def require_bits(x: Array) -> None:
    """TVM gives a type to a bitwise operation on floats, and only fails when it builds one."""
    if holds_floats(x):
        raise WorkbenchError(f"only integers and bools have bits to work on, and this is {x.dtype}")


def along(x: Array, axis: int, index: Any) -> Array:
    """`x[index]`, applied to `axis` instead of the first."""
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


def iterated(xp: Backend, count: Any, step: Callable[[Any, State], State], state: State) -> State:
    """`state` after `step(0, state)`, `step(1, state)` and so on. The data may decide the `count`."""
    if xp.lax is None:
        return reduce(lambda before, index: step(index, before), range(int(count)), state)
    after: State = xp.lax.fori_loop(0, count, step, state)
    return after
