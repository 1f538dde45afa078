"""JAX's abstract values as Relax's tensor types.

A random key is one uint64, made of its two words, so that slicing and stacking need no rules for keys. Only
at the function's boundary is it what `jax.random.key_data` gives.
"""

from typing import Any

import jax
import numpy as np

from workbench.errors import UnsupportedError
from workbench.frontends.common.values import dims_of, in_dtype, scalar, shape_of
from workbench.frontends.jax.sizes import size_of
from workbench.ir import Expr, TensorStructInfo
from workbench.ir.dtypes import DTYPES, as_dtype
from workbench.script import relax as R

_THREEFRY_KEY = "key<fry>"


def is_key(aval: Any) -> bool:
    return str(getattr(aval, "dtype", None)) == _THREEFRY_KEY


def is_supported(aval: Any) -> bool:
    return isinstance(aval, jax.core.ShapedArray) and (is_key(aval) or str(aval.dtype) in DTYPES)


def tensor_type(aval: Any) -> TensorStructInfo:
    if not isinstance(aval, jax.core.ShapedArray):
        raise UnsupportedError("only arrays are supported, and not references or tokens")
    if not is_supported(aval):
        raise UnsupportedError(f"the dtype {aval.dtype} is not supported")
    dtype = "uint64" if is_key(aval) else as_dtype(str(aval.dtype))
    return TensorStructInfo(list(map(size_of, aval.shape)), dtype)


def array_type(aval: Any) -> TensorStructInfo:
    """The type of the array that a caller passes for such a value."""
    inner = tensor_type(aval)
    return TensorStructInfo([*(inner.dims or ()), 2], "uint32") if is_key(aval) else inner


def stand_in(aval: Any) -> Expr:
    """A value for the result of what was refused, so that the rest of the function can be checked."""
    if not is_supported(aval):
        return R.const(0)
    stated = tensor_type(aval)
    return R.zeros(shape_of(stated.dims or ()), str(stated.dtype))


def packed_keys(words: Expr) -> Expr:
    wide, last = in_dtype(words, "uint64"), len(dims_of(words)) - 1
    high, low = (R.take(wide, R.const(at, "int64"), last) for at in (0, 1))
    return R.bitwise_or(R.left_shift(high, scalar(32, high)), low)


def unpacked_keys(keys: Expr) -> Expr:
    shifts = R.const(np.array([32, 0], "uint64"), "uint64")
    return in_dtype(R.right_shift(R.expand_dims(keys, -1), shifts), "uint32")
