"""How scalars are written: `T.int64(4)`, `n = T.int64()`, `T.min(n, 4)`."""

from collections.abc import Callable
from typing import Any

from workbench.builder.site import assigned_name, user_frame
from workbench.ir import PrimStructInfo
from workbench.ir.dtypes import as_dtype
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, as_prim, cast as _cast, combine, literal, select


class ScalarType:
    """`T.int64` is a type; `T.int64(4)` is a literal; `T.int64()` declares a symbol."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.bare_struct_info = PrimStructInfo(dtype)

    def __call__(self, value: Any = None, *, is_size_var: bool = False) -> PrimExpr:
        if value is None:
            return self._symbol()
        if isinstance(value, PrimExpr) and not isinstance(value, Imm):
            return value if value.dtype == self.dtype else _cast(self.dtype, value)
        return literal(float(value) if isinstance(value, str) else getattr(value, "value", value), self.dtype)

    def _symbol(self) -> Symbol:
        """At the top level of a cell, `n = T.int64()` is the size "n". A helper makes a new one each time."""
        caller = user_frame()
        name = assigned_name(caller)
        is_top_level = caller.f_code.co_name == "<module>"
        return Symbol.named(name, self.dtype) if name and is_top_level else Symbol(name or "v", self.dtype)

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


def _binary(op: str) -> Callable[[Any, Any], PrimExpr]:
    return lambda a, b: combine(op, a, b)


minimum, maximum, floordiv, floormod = map(_binary, ("min", "max", "floordiv", "floormod"))
Div = truncdiv = _binary("div")
truncmod = _binary("mod")
Select = select


def ceildiv(a: Any, b: Any) -> PrimExpr:
    return floordiv(as_prim(a, b) + b - 1, b)


def if_then_else(condition: Any, if_true: Any, if_false: Any) -> PrimExpr:
    """Unlike `T.Select`, it computes only the side that it takes."""
    chosen = select(condition, if_true, if_false)
    return Apply("if_then_else", chosen.operands, chosen.dtype)


def Cast(dtype: str, value: Any) -> PrimExpr:
    return _cast(as_dtype(dtype) or dtype, value)


def cast(value: Any, dtype: str) -> PrimExpr:
    return Cast(dtype, value)
