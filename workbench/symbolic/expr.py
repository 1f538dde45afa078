"""Scalar expressions as they were written: symbols, literals, and operations on them.

    n = Symbol.named("n")
    (n + 1) // 2        # Apply("floordiv", (Apply("add", (n, 1)), 2))

A static size is a plain `int`, so code that handles sizes takes a `Dim` and uses Python's operators.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from types import FrameType
from typing import Any, ClassVar, Self, TypeAlias
from weakref import WeakValueDictionary

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.symbolic.branching import KERNEL_REMEDY, asking_user, in_kernel, refusal
from workbench.symbolic.fitting import fits, require_number_fits

Scalar: TypeAlias = bool | int | float
Dim: TypeAlias = "int | PrimExpr"

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
_BRANCHED_ON = "Python cannot branch on it"
_LOOKED_UP = "Python cannot look it up in a set or a dictionary"


class ConstantOverflow(WorkbenchError):
    """A user's arithmetic on constants alone has a result that its dtype cannot hold."""


def _overflow(expr: "PrimExpr", user: FrameType) -> ConstantOverflow:
    message = f"`{expr}` does not fit in {expr.dtype}. Give one of the constants a wider dtype."
    return ConstantOverflow(message, refusal(message, user).location)


def _operator(name: str, *, reflected: bool = False) -> Callable[["PrimExpr", Any], "PrimExpr"]:
    def method(self: "PrimExpr", other: Any) -> "PrimExpr":
        if not isinstance(other, PrimExpr | Real):
            if not hasattr(other, "__array__"):
                return NotImplemented  # type: ignore[no-any-return]
            if getattr(other, "ndim", None) != 0:  # Python's fallback would make `==` False
                raise WorkbenchError(f"the scalar `{self}` cannot be combined with an array")
            other = other.item()
        result = combine(name, other, self) if reflected else combine(name, self, other)
        # The workbench's own arithmetic on sizes is exact, and is simplified before a kernel holds it.
        if overflows(result) and (user := asking_user()):
            raise _overflow(result, user)
        return result

    return method


class PrimExpr:
    """A scalar expression. `a == b` builds a comparison, whose truth value is "written alike".

    A user who is writing a kernel means the values instead, and gets the true answer or an error.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the methods below
    dtype: str
    only_in_formulas: ClassVar[bool] = False
    """Whether it is a piece of a tensor expression, which no finished IR holds."""

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", reflected=True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", reflected=True)

    def __invert__(self) -> "PrimExpr":
        return Apply("bitwise_not", (self,), self.dtype)

    def astype(self, dtype: str) -> "PrimExpr":
        return self if dtype == self.dtype else cast(dtype, self)

    def __neg__(self) -> "PrimExpr":
        if overflows(result := self * -1) and (user := asking_user()):
            raise _overflow(result, user)
        return result

    def __eq__(self, other: object) -> Any:
        return _operator("eq")(self, other)

    def __ne__(self, other: object) -> Any:
        return _operator("ne")(self, other)

    def __hash__(self) -> int:
        if in_kernel.get() and (user := asking_user()):
            raise _unknown(self, _LOOKED_UP, user)
        return hash(self.written_form())

    def __bool__(self) -> bool:
        raise _unknown(self, _BRANCHED_ON, asking_user())

    def __index__(self) -> int:
        raise _unknown(self, "it is not a Python number", asking_user())

    def __repr__(self) -> str:
        from workbench.symbolic.text import spell  # `text` builds on this module

        return spell(self)

    @property
    def operands(self) -> tuple["PrimExpr", ...]:
        return ()

    def with_operands(self, operands: tuple["PrimExpr", ...]) -> "PrimExpr":
        return self

    def written_form(self) -> object:
        """A hashable value that two expressions share exactly when they are written alike."""
        return id(self)


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Symbol(PrimExpr):
    """A scalar variable. Symbols are told apart by identity; the name is only a hint."""

    name: str
    dtype: str = "int64"

    def __hash__(self) -> int:
        if in_kernel.get() and (user := asking_user()):
            raise _unknown(self, _LOOKED_UP, user)
        return object.__hash__(self)

    @classmethod
    def named(cls, name: str, dtype: str = "int64") -> "Symbol":
        """The symbol that the text `name` stands for, so that "n" means the same size in every cell."""
        known = _NAMED.get((name, dtype))
        return _NAMED.setdefault((name, dtype), cls(name, dtype)) if known is None else known

    def __deepcopy__(self, memo: object) -> Self:
        return self


_NAMED: WeakValueDictionary[tuple[str, str], Symbol] = WeakValueDictionary()


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Imm(PrimExpr):
    """A literal with its dtype."""

    value: Scalar
    dtype: str = "int64"

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)  # type: ignore[arg-type]

    def __float__(self) -> float:
        return float(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def written_form(self) -> object:
        return repr(self.value), self.dtype  # `repr` makes NaN equal to itself and tells 0.0 from -0.0


class _Markable(limits.Measured):
    """`is_atom` is set by the algebra on what it has put in normal form. It is no part of the program."""

    __slots__ = ("is_atom",)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Apply(PrimExpr, _Markable):
    """An operation on scalars."""

    op: str
    args: tuple[PrimExpr, ...]
    dtype: str
    is_unfolded: bool = field(default=False, compare=False)
    """Whether it was written as `T.Add(0, n)`, which TVM keeps, and not as `0 + n`, which TVM makes `n`."""

    def __post_init__(self) -> None:
        self._measure(self.args, limits.SCALAR_PARTS, limits.SCALAR_DEPTH)

    def __bool__(self) -> bool:
        if self.op not in ("eq", "ne"):
            raise _unknown(self, _BRANCHED_ON, asking_user())
        left, right = self.args
        if (user := asking_user()) and (in_kernel.get() or _is_formula(self)):
            if (is_equal := equal_values(left, right)) is None:
                raise _unknown(self, _BRANCHED_ON, user)
        else:
            is_equal = left.written_form() == right.written_form()
        return is_equal == (self.op == "eq")

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.args

    def with_operands(self, operands: tuple[PrimExpr, ...]) -> PrimExpr:
        return Apply(self.op, operands, self.dtype, self.is_unfolded)

    def written_form(self) -> object:
        return self.op, self.dtype, *(arg.written_form() for arg in self.args)


def _unknown(expr: PrimExpr, consequence: str, user: FrameType | None) -> WorkbenchError:
    remedy = f" {KERNEL_REMEDY}" if in_kernel.get() or _is_formula(expr) else ""
    return refusal(f"`{expr}` is only known when the program runs, so {consequence}.{remedy}", user)


def _is_formula(expr: PrimExpr) -> bool:
    return expr.only_in_formulas or any(map(_is_formula, expr.operands))


def equal_values(left: PrimExpr, right: PrimExpr) -> bool | None:
    """Whether two scalars are always equal (True), never equal (False), or it depends (None)."""
    from workbench.symbolic.algebra import same_size  # `algebra` builds on this module

    if isinstance(left, Imm) and isinstance(right, Imm):
        return left.value == right.value
    if {left.dtype, right.dtype} <= {"int32", "int64"}:
        return same_size(left, right)
    is_alike = left.written_form() == right.written_form()
    return True if is_alike and "float" not in left.dtype else None  # a NaN is unequal to itself


def literal(value: Any, dtype: str | None = None) -> Imm:
    """A Python or NumPy number as a literal: by default a bool, an int64 or a float64."""
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, Real):
        raise WorkbenchError(f"expected a number, not {value!r}")
    if dtype is None:
        dtype = "bool" if isinstance(value, bool) else "int64" if isinstance(value, Integral) else "float64"
    require_number_fits(value, dtype)
    return Imm(convert(value, dtype), dtype)


def convert(value: Any, dtype: str) -> Scalar:
    return bool(value) if dtype == "bool" else float(value) if "float" in dtype else int(value)


def as_prim(value: Any, like: Any = None, *, narrow: bool = False) -> PrimExpr:
    """`value` as an expression. A Python number takes the dtype of `like` if it is of that kind.

    As in TVM it is at least 32 bits wide, so that `byte * 2` does not wrap, unless it may be `narrow`.
    """
    if isinstance(value, PrimExpr):
        return value
    dtype = _lane(like.dtype) if isinstance(like, PrimExpr) else "bool"
    if "int" in dtype and isinstance(value, float):
        return literal(value, "float32")  # as in TVM, `i * 0.5` is a float32
    is_alike = dtype != "bool" and (isinstance(value, Integral) or "float" in dtype)
    if is_alike and not narrow and _bits(dtype) < 32 and ("float" in dtype) != isinstance(value, Integral):
        dtype = "float32" if "float" in dtype else "int32"
    if is_alike and not narrow and dtype == "int32" and not fits(value, dtype):
        dtype = "int64"
    return literal(value, dtype if is_alike else None)


def _lane(dtype: str) -> str:
    """The scalar in a kernel's vector dtype, such as "float32x4". No scalar's name has an x."""
    return dtype.partition("x")[0]


def _bits(dtype: str) -> int:
    return int("".join(filter(str.isdigit, dtype.partition("_")[0])) or 1)


def _wider(first: str, second: str) -> str:
    def rank(dtype: str) -> tuple[bool, int, bool]:
        return "float" in dtype, _bits(dtype), dtype.startswith("u")

    if first == second:
        return first
    lanes = first.removeprefix(_lane(first)) or second.removeprefix(_lane(second))
    return max(_lane(first), _lane(second), key=rank) + lanes


def combine(op: str, left: Any, right: Any) -> PrimExpr:
    """A binary operation, kept as written."""
    narrow = op.startswith(("bitwise", "shift"))
    first, second = as_prim(left, right, narrow=narrow), as_prim(right, left, narrow=narrow)
    return Apply(op, (first, second), "bool" if op in COMPARISONS else _wider(first.dtype, second.dtype))


def select(condition: Any, if_true: Any, if_false: Any) -> PrimExpr:
    first, second = as_prim(if_true, if_false), as_prim(if_false, if_true)
    return Apply("select", (as_prim(condition), first, second), _wider(first.dtype, second.dtype))


def cast(dtype: str, value: Any) -> PrimExpr:
    return Apply("cast", (as_prim(value),), dtype)


def minimum(left: Dim, right: Dim) -> Dim:
    return (
        min(left, right) if isinstance(left, int) and isinstance(right, int) else combine("min", left, right)
    )


def maximum(left: Dim, right: Dim) -> Dim:
    return (
        max(left, right) if isinstance(left, int) and isinstance(right, int) else combine("max", left, right)
    )


def symbols_in(expr: Dim) -> Iterator[Symbol]:
    """Each occurrence of a symbol, left to right."""
    if isinstance(expr, Symbol):
        yield expr
    elif isinstance(expr, PrimExpr):
        for operand in expr.operands:
            yield from symbols_in(operand)


def substitute(expr: PrimExpr, values: Mapping[Symbol, Any]) -> PrimExpr:
    """Replace symbols, all at once."""
    if isinstance(expr, Symbol):
        return as_prim(values.get(expr, expr), expr, narrow=True)
    return expr.with_operands(tuple(substitute(operand, values) for operand in expr.operands))


def _truncated_quotient(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return left // right if (left < 0) == (right < 0) else -(-left // right)


SCALAR_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", *COMPARISONS)},
    "floormod": operator.mod,
    "div": _truncated_quotient,
    "mod": lambda left, right: left - right * math.trunc(_truncated_quotient(left, right)),
    "min": min,
    "max": max,
    "and": lambda left, right: left and right,
    "or": lambda left, right: left or right,
    "not": operator.not_,
    **dict.fromkeys(("cast", "likely", "tvm_thread_invariant"), lambda value: value),
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc")},
    **{f"bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    "shift_right": operator.rshift,
}


_EXACT_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    **SCALAR_OPERATIONS,
    "shift_left": lambda value, count: value << min(count, 64),  # no integer dtype is wider
}


def overflows(expr: PrimExpr) -> bool:
    """Whether `expr` is an operation on constants alone, with a result that its dtype cannot hold."""
    operands = _constant_operands(expr)
    if operands is None or (result := _exact_result(expr, operands)) is None:
        return False
    # Python's floats overflow to infinity themselves.
    return not fits(result, expr.dtype) or (abs(result) == math.inf and all(map(math.isfinite, operands)))


def _constant_operands(expr: PrimExpr) -> list[Scalar] | None:
    values = []
    for operand in reversed(expr.operands):  # a long sum is deep on its left
        if isinstance(operand, Imm):
            value: Scalar | None = operand.value
        else:
            inner = _constant_operands(operand)
            value = None if inner is None else _exact_result(operand, inner)
        if value is None or not fits(value, operand.dtype):
            return None
        values.append(convert(value, operand.dtype))
    return values[::-1]


def _exact_result(expr: PrimExpr, operands: list[Scalar]) -> Scalar | None:
    if not isinstance(expr, Apply) or expr.op not in _EXACT_OPERATIONS:
        return None
    try:
        result: Scalar = _EXACT_OPERATIONS[expr.op](*operands)
    except (ArithmeticError, TypeError, ValueError):  # such as a division by zero, which is no overflow
        return None
    return result


def evaluate(expr: "Dim | Scalar", values: Mapping[Symbol, Any]) -> Any:
    """The Python number that `expr` comes to."""
    if isinstance(expr, Symbol):
        if expr not in values:
            raise WorkbenchError(f"nothing gives `{expr}` a value")
        return values[expr]
    if isinstance(expr, Imm):
        return expr.value
    if not isinstance(expr, Apply):
        return expr
    if expr.op in ("select", "if_then_else"):
        return evaluate(expr.args[1 if evaluate(expr.args[0], values) else 2], values)
    if expr.op not in SCALAR_OPERATIONS:
        raise WorkbenchError(f"`{expr}` can only be computed inside a kernel")
    try:
        result = SCALAR_OPERATIONS[expr.op](*(evaluate(arg, values) for arg in expr.args))
    except ZeroDivisionError:
        raise WorkbenchError(f"`{expr}` divides by zero") from None
    if expr.op == "cast" and "int" in expr.dtype:  # a kernel would wrap it, and Python's integers do not
        require_number_fits(math.trunc(result) if math.isfinite(result) else result, expr.dtype)
    return convert(result, expr.dtype)
