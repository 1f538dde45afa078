"""`te`: kernels from index expressions, under TVM's names.

def row_sums(A):
    k = te.reduce_axis((0, A.shape[1]), "k")
    return te.compute(A.shape[:1], lambda i: te.sum(A[i, k], axis=k), "row_sums")

y = R.emit_te(row_sums, x)
"""

from workbench.builder.te_calls import call_te as call_te
from workbench.ops.te import (
    Tensor as Tensor,
    all as all,
    any as any,
    compute as compute,
    const as const,
    create_prim_func as create_prim_func,
    if_then_else as if_then_else,
    max as max,
    min as min,
    placeholder as placeholder,
    prod as prod,
    reduce_axis as reduce_axis,
    sum as sum,
)
from workbench.script.tir import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atanh as atanh,
    ceil as ceil,
    cos as cos,
    cosh as cosh,
    erf as erf,
    exp as exp,
    floor as floor,
    floordiv as floordiv,
    floormod as floormod,
    fmod as fmod,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    log as log,
    log2 as log2,
    log10 as log10,
    max_value as max_value,
    min_value as min_value,
    nearbyint as nearbyint,
    power as power,
    round as round,
    rsqrt as rsqrt,
    sigmoid as sigmoid,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    truncdiv as truncdiv,
    truncmod as truncmod,
)
from workbench.symbolic import Symbol


def var(name: str = "tindex", dtype: str = "int64") -> Symbol:
    """A new symbol, for a size or a scalar parameter."""
    return Symbol(name, dtype)


__all__ = [name for name in dir() if not name.startswith("_") and name != "Symbol"]
