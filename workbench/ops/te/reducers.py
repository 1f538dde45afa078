"""Sums, products, maxima and minima over axes that the result does not have."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.scalars import kernel_scalar
from workbench.ops.numerics import extremes
from workbench.ops.te.scalars import if_then_else, intrinsic
from workbench.symbolic import Dim, PrimExpr, Symbol, as_dim, literal, simplify


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ReduceAxis(Symbol):
    """A variable that a reduction runs over."""

    start: Dim = 0
    stop: Dim = 0
    only_in_formulas = True


def reduce_axis(dom: tuple[Any, Any], name: str = "rv") -> ReduceAxis:
    """An axis over `range(*dom)`."""
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise WorkbenchError(f"the range of `{name}` is a pair, such as (0, n); not {dom!r}")
    start, stop = (simplify(as_dim(end)) for end in dom)
    return ReduceAxis(name, "int64", start, stop)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ReduceExpr(PrimExpr):
    """`init`, combined by `op` with `term` at each point of `axes`."""

    op: str
    axes: tuple[ReduceAxis, ...]
    init: PrimExpr
    term: PrimExpr
    only_in_formulas = True

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.term.dtype

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.init, self.term

    def __repr__(self) -> str:
        return f"reduce({self.op}, {self.term}, axis={list(self.axes)})"


@dataclass(frozen=True, slots=True)
class Reducer:
    """`te.sum(A[i, k], axis=k)` is a reduction, and `te.max(a, b)` combines two scalars.

    A reduction takes only the terms for which `where` holds. It starts from `init`, or from its identity.
    """

    op: str

    def __call__(self, expr: Any, axis: Any, where: Any = None, init: Any = None) -> PrimExpr:
        axes = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
        if self.op in ("max", "min") and not isinstance(axis, ReduceAxis | tuple | list):
            return intrinsic(self.op, expr, axis)
        if not all(isinstance(each, ReduceAxis) for each in axes) or len(set(axes)) < len(axes):
            raise WorkbenchError(f"a reduction runs over distinct axes from te.reduce_axis, not {list(axes)}")
        term = kernel_scalar(expr)
        if where is not None:
            term = if_then_else(where, term, self.identity(term.dtype))
        first = self.identity(term.dtype) if init is None else kernel_scalar(init, term.dtype)
        return ReduceExpr(self.op, axes, first, term)

    def identity(self, dtype: str) -> PrimExpr:
        if self.op in ("add", "mul"):
            return literal(int(self.op == "mul"), dtype)
        return literal(np.asarray(extremes(numpy_dtype(dtype))[self.op == "min"]), dtype)


sum, prod, max, min = map(Reducer, ("add", "mul", "max", "min"))
