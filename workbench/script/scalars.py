"""How scalars are written: `T.int64(4)`, `n = T.int64()`, `T.min(n, 4)`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from workbench.builder.frames import Frames
from workbench.builder.site import assigned_name, user_frame
from workbench.errors import WorkbenchError
from workbench.ir import PrimStructInfo
from workbench.ir.dtypes import element_dtype, is_float, kernel_dtype, lanes, numpy_dtype
from workbench.ir.kernel_exprs import Pointer
from workbench.ir.scalars import kernel_scalar
from workbench.ops.numerics import limits
from workbench.ops.parameters import known_dtype
from workbench.script.namespace import documented
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, as_prim, cast as _cast, combine, literal, select
from workbench.symbolic.text import read_number

_AS_IN_C = "The function of the same name in C's math library."
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class ScalarType:
    """A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        if lanes(dtype) == 1:  # Relax has no vectors
            self.bare_struct_info = PrimStructInfo(dtype)

    def __call__(self, value: Any = None, *, is_size_var: bool = False) -> PrimExpr:
        if value is None:
            return self._symbol()
        if isinstance(value, PrimExpr) and not isinstance(value, Imm):
            return value if value.dtype == self.dtype else _cast(self.dtype, value)
        number = read_number(value) if isinstance(value, str) else getattr(value, "value", value)
        if self.dtype == "bfloat16" and isinstance(number, float) and abs(number) == _FLOAT32_MAX:
            # TVM prints these as the limits of bfloat16, though they are past them.
            return max_value(self.dtype) if number > 0 else min_value(self.dtype)
        return kernel_scalar(literal(number, element_dtype(self.dtype)), self.dtype)

    def _symbol(self) -> Symbol:
        """At the top level of a cell, `n = T.int64()` is the size "n". A helper makes a new one each time."""
        caller = user_frame()
        name = assigned_name(caller)
        is_top_level = caller.f_code.co_name == "<module>"
        return Symbol.named(name, self.dtype) if name and is_top_level else Symbol(name or "v", self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


class HandleType(ScalarType):
    """A pointer. `T.handle` points to anything, and `T.handle("float32", "shared")` says to what."""

    def __call__(self, dtype: Any = None, storage_scope: str = "global") -> PrimExpr:  # type: ignore[override]
        if dtype is None and storage_scope == "global":
            return self._symbol()
        if not isinstance(storage_scope, str):
            raise WorkbenchError(f'a pointer\'s scope is a string such as "shared", not {storage_scope!r}')
        element = "void" if dtype in (None, "", "void") else kernel_dtype(dtype)
        return Pointer("v", element=element, scope=storage_scope)


def var(dtype: str) -> PrimExpr:
    """Declare a symbol. `T.var("int32")` is the older spelling of `T.int32()`."""
    return ScalarType(_known(dtype))()


def _known(dtype: Any) -> str:
    return known_dtype(getattr(dtype, "dtype", dtype))


def _operands(*values: Any) -> list[PrimExpr]:
    """A number takes the dtype of the expression beside it. With none, it is 32 bits wide in a kernel."""
    like = next((value for value in values if isinstance(value, PrimExpr)), None)
    frames = Frames.active()
    if like is None and frames and frames.draft.open_kernel:
        return [kernel_scalar(value) for value in values]
    return [as_prim(value, like) for value in values]


def binary(op: str, doc: str = "") -> Callable[[Any, Any], PrimExpr]:
    def apply(a: Any, b: Any) -> PrimExpr:
        has_dtype = isinstance(a, PrimExpr) or isinstance(b, PrimExpr)
        return combine(op, a, b) if has_dtype else combine(op, *_operands(a, b))

    return documented(apply, op, doc or _AS_IN_C)


def unary(op: str, doc: str = "", result_dtype: str | None = None) -> Callable[..., PrimExpr]:
    def apply(x: Any, *, dtype: str | None = None) -> PrimExpr:  # older text states the dtype
        (operand,) = _operands(x)
        return Apply(op, (operand,), result_dtype or operand.dtype)

    return documented(apply, op, doc or _AS_IN_C)


def unfolded(operation: Callable[..., PrimExpr]) -> Callable[..., PrimExpr]:
    """The spelling `T.Add(0, n)` of an operation, with which TVM keeps a constant operand."""

    @wraps(operation)
    def apply(*operands: Any) -> PrimExpr:
        return replace(operation(*operands), is_unfolded=True)  # type: ignore[type-var]

    return apply


def ceildiv(a: Any, b: Any) -> PrimExpr:
    """`a / b` of integers, rounded up."""
    dividend, divisor = _operands(a, b)
    return (dividend + divisor - 1) // divisor


def Select(condition: Any, if_true: Any, if_false: Any) -> PrimExpr:
    """One of two scalars, chosen by a condition. Both may be computed."""
    return select(condition, *_operands(if_true, if_false))


def if_then_else(condition: Any, if_true: Any, if_false: Any, dtype: str | None = None) -> PrimExpr:
    """One of two scalars. Unlike `T.Select`, it computes only the side that the condition chooses."""
    chosen = Select(condition, if_true, if_false)
    return Apply("if_then_else", chosen.operands, chosen.dtype)


def Cast(dtype: str, value: Any) -> PrimExpr:
    """`value` converted to `dtype`."""
    return _cast(kernel_dtype(dtype), *_operands(value))


def cast(value: Any, dtype: str) -> PrimExpr:
    """`value` converted to `dtype`."""
    return Cast(dtype, value)


def absolute(value: Any) -> PrimExpr:
    """The absolute value of an integer or a float."""
    (x,) = _operands(value)
    zero = literal(0, element_dtype(x.dtype))
    return unary("fabs")(x) if is_float(x.dtype) else select(x >= zero, x, zero - x)


def isinf(value: Any) -> PrimExpr:
    """Whether a scalar is infinite."""
    (x,) = _operands(value)
    return combine("eq", absolute(x), math.inf) if is_float(x.dtype) else literal(False)


def isfinite(value: Any) -> PrimExpr:
    """Whether a scalar is neither infinite nor NaN."""
    (x,) = _operands(value)
    return absolute(x) < math.inf if is_float(x.dtype) else literal(True)


def constant(dtype: str, value: Any) -> PrimExpr:
    """A literal of this dtype."""
    return literal(value, _known(dtype))


def min_value(dtype: str) -> PrimExpr:
    """The lowest finite value of a dtype."""
    return constant(dtype, np.asarray(limits(numpy_dtype(_known(dtype)))[0]))


def max_value(dtype: str) -> PrimExpr:
    """The highest finite value of a dtype."""
    return constant(dtype, np.asarray(limits(numpy_dtype(_known(dtype)))[1]))


def infinity(dtype: str) -> PrimExpr:
    """Positive infinity, in a floating-point dtype."""
    return constant(dtype, math.inf)
