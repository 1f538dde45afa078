"""PyTorch's symbolic numbers, which are SymPy expressions, as Relax's sizes.

Export has worked out every size in terms of the inputs' sizes and of numbers that are read from tensors. So
arithmetic on sizes needs no converters: the importer translates the expression that a node comes to.
"""

import operator
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy
import torch

from workbench.builder import FunctionBuilder
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_equal
from workbench.frontends.common.names import fresh_symbol
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import in_dtype, scalar, shape_of, size_tensor, sizes_in
from workbench.frontends.torch.converters import dtype_named
from workbench.ir import Constant, Expr, TensorStructInfo
from workbench.script import relax as R
from workbench.symbolic import (
    Apply,
    Dim,
    PrimExpr,
    cast,
    combine,
    maximum,
    minimum,
    select,
    simplify,
    symbols_in,
)

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def _folding(step: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(step, operands)


def _rounded(how: str) -> Callable[[PrimExpr], PrimExpr]:
    return lambda x: cast("int64", Apply(how, (x,), x.dtype))


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int) or exponent < 1:
        raise UnsupportedError(f"a size cannot be raised to the power {exponent}")
    return reduce(operator.mul, [base] * exponent)


_RELATIONS = {
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
}
_ON_SIZES: Mapping[str, Callable[..., Any]] = {
    **{name: partial(combine, op) for name, op in _RELATIONS.items()},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(maximum),
    "Min": _folding(minimum),
    "And": _folding(partial(combine, "and")),
    "Or": _folding(partial(combine, "or")),
    "Not": lambda x: Apply("not", (x,), "bool"),
    "Abs": lambda x: maximum(x, -x),
    "Where": select,
    "Piecewise": lambda *cases: reduce(
        lambda rest, case: select(case[1], case[0], rest), cases[-2::-1], cases[-1][0]
    ),
    "ExprCondPair": lambda value, condition: (value, condition),
    "Identity": lambda x: x,
    "ToFloat": partial(cast, "float64"),
    "IntTrueDiv": lambda x, y: cast("float64", x) / cast("float64", y),
    "FloatTrueDiv": operator.truediv,
    "TruncToInt": partial(cast, "int64"),
    "FloorToInt": _rounded("floor"),
    "CeilToInt": _rounded("ceil"),
}
_ON_REALS: Mapping[str, Callable[..., Expr]] = {
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), R.divide),
    **dict.fromkeys(("Pow", "FloatPow"), R.power),
    **dict.fromkeys(("ToFloat", "Identity"), lambda x: x),
    **{
        f"OpaqueUnaryFn_{name}": getattr(R, name)
        for name in (
            "sqrt",
            "exp",
            "log",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
            "asin",
            "acos",
            "atan",
        )
    },
    "OpaqueUnaryFn_log2": lambda x: R.log(x) / scalar(np.log(2), x),
    "Add": _folding(R.add),
    "Mul": _folding(R.multiply),
    "Max": _folding(R.maximum),
    "Min": _folding(R.minimum),
    "Abs": R.abs,
    "TruncToFloat": R.trunc,
}
_TO_WHOLE: Mapping[str, Callable[[Expr], Expr]] = {
    "TruncToInt": R.trunc,
    "FloorToInt": R.floor,
    "CeilToInt": R.ceil,
    "RoundToInt": R.round,
}
_REAL_RELATIONS: Mapping[str, Callable[..., Expr]] = dict(
    zip(_RELATIONS, (R.equal, R.not_equal, R.less, R.less_equal, R.greater, R.greater_equal), strict=True)
)
_WORDS = {
    "==": "is",
    "!=": "is not",
    "<=": "is at most",
    ">=": "is at least",
    "<": "is less than",
    ">": "is more than",
    "+": "plus",
    "-": "minus",
    "*": "times",
    "//": "div",
    "/": "over",
    "%": "mod",
}


class SizeTable:
    """What each of PyTorch's symbols stands for."""

    def __init__(self, builder: FunctionBuilder, names: NameSupply) -> None:
        self._builder, self._names = builder, names
        self.sizes: dict[sympy.Basic, Dim] = {}
        self._reals: dict[sympy.Basic, Expr] = {}

    def type_of(self, tensor: torch.Tensor) -> TensorStructInfo:
        """A size that depends on data gets its symbol here, and a `match_cast` must then define it."""
        return TensorStructInfo([self.value(size) for size in tensor.shape], dtype_named(tensor.dtype))

    def value(self, number: Any) -> Any:
        """A size or a condition on sizes. No shape can hold a symbolic float, so that is a tensor."""
        if not isinstance(number, SYMBOLIC):
            return number
        expr = number.node.expr
        if isinstance(number, torch.SymFloat):
            return float(expr) if expr.is_number else self._real(expr)
        return self.size(expr) if isinstance(number, torch.SymBool) else simplify(self.size(expr))

    def size(self, expr: sympy.Basic) -> Any:
        kind = type(expr).__name__
        if expr in self.sizes and (expr.is_Symbol or self._is_defined(expr)):
            return self.sizes[expr]
        if expr in self._reals:
            raise UnsupportedError("a float that is read from a tensor can only be used in arithmetic")
        if expr.is_Symbol:
            return self.sizes.setdefault(expr, fresh_symbol(self._names, "size"))
        if expr.is_Atom:
            return int(expr) if expr.is_Integer else float(expr) if expr.is_number else bool(expr)
        if kind in _TO_WHOLE and not self._is_arithmetic(expr):
            self.sizes[expr] = _read(_TO_WHOLE[kind](self._real(expr.args[0])), is_natural=False)
            return self.sizes[expr]
        if kind in _RELATIONS and not all(x.is_integer or self._is_arithmetic(x) for x in expr.args):
            truth = _REAL_RELATIONS[kind](*map(self._real, expr.args))
            return combine("eq", _read(truth, is_natural=True), 1)
        if kind not in _ON_SIZES:
            raise UnsupportedError(f"the operation {kind} on sizes is not supported")
        return _ON_SIZES[kind](*map(self.size, expr.args))

    def _is_arithmetic(self, expr: sympy.Basic) -> bool:
        """Whether a size can express it."""
        if expr.is_Atom:
            return expr not in self._reals
        return type(expr).__name__ in _ON_SIZES and all(map(self._is_arithmetic, expr.args))

    def _real(self, expr: sympy.Basic) -> Expr:
        if expr in self._reals:
            return self._reals[expr]
        if expr.is_number:
            return Constant.of(np.array(float(expr)))
        if expr.is_integer:
            return in_dtype(size_tensor(self.size(expr)), "float64")
        if (kind := type(expr).__name__) not in _ON_REALS:
            raise UnsupportedError(f"the operation {kind} on floats is not supported")
        return _ON_REALS[kind](*map(self._real, expr.args))

    def read(self, number: Any, tensor: Expr) -> Any:
        """Gives a symbolic number the value of the one element of `tensor`, as `item()` does."""
        tensor = reshaped(tensor, [])
        if not isinstance(number, SYMBOLIC):
            return number
        expr = number.node.expr
        if isinstance(number, torch.SymFloat):
            real = in_dtype(tensor, "float64")
            if expr.is_Symbol:
                self._reals[expr] = real
            return real
        is_bool = isinstance(number, torch.SymBool)  # which PyTorch writes as `u0 == 1`
        symbol = expr.lhs if is_bool and expr.is_Equality else expr
        found = _read(tensor, is_natural=is_bool or number.node.shape_env.bound_sympy(expr).lower >= 0)
        if symbol.is_Symbol and not self._is_defined(symbol):
            self.sizes[symbol] = found
        else:  # the model has stated what it equals
            stated = cast("int64", self.size(expr)) if is_bool else self.size(expr)
            require(combine("eq", found, stated), "a number that is read from a tensor is as stated")
        return self.value(number)

    def _is_defined(self, expr: sympy.Basic) -> bool:
        """What was read in another branch, or in an earlier trace of a loop's body, is out of scope."""
        return expr in self.sizes and all(x in self._builder.visible for x in symbols_in(self.sizes[expr]))


def _read(tensor: Expr, *, is_natural: bool) -> Dim:
    """A symbol is never negative, so a number that may be is the difference of two."""
    number = in_dtype(tensor, "int64")
    if is_natural:
        return sizes_in(number)[0]
    zero = scalar(0, number)
    above, below = sizes_in(R.stack([R.maximum(number, zero), R.maximum(-number, zero)]))
    return above - below


def as_tensor(value: Any) -> Expr:
    """A number, symbolic or not, as a tensor of rank 0."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, PrimExpr) and value.dtype == "bool":
        return in_dtype(reshaped(R.shape_to_tensor(shape_of([cast("int64", value)])), []), "bool")
    if isinstance(value, PrimExpr):
        return size_tensor(value)
    if not isinstance(value, bool | int | float):
        raise UnsupportedError(f"only tensors and numbers are supported, and not {value!r}")
    return Constant.of(np.array(value))


def in_words(condition: Any) -> str:
    """A check is known by the name of its binding, which can hold no operators."""
    text = re.sub(r'T\.\w*(?:int|float|Cast)\w*\(("\w+", )?|T\.', "", str(condition))
    text = re.sub("|".join(map(re.escape, _WORDS)), lambda found: f" {_WORDS[found[0]]} ", text)
    return " ".join(re.findall(r"\w+", text))


def require(condition: Any, rule: str) -> None:
    """A bound on a size is checked as such, so that one that always holds leaves nothing in the program."""
    match condition:
        case Apply(op="le" | "ge" as op, args=(left, right)) if left.dtype == right.dtype == "int64":
            low, high = (left, right) if op == "le" else (right, left)
            require_at_most(simplify(low), simplify(high), rule)
        case PrimExpr():
            require_equal(cast("int64", condition), 1, rule)
        case False:
            raise WorkbenchError(f"it is valid only if {rule}")
