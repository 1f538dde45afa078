"""Scalar expressions to and from text, in TVMScript's spelling."""

import ast
import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial, reduce
from numbers import Integral
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.symbolic.expr import (
    COMPARISONS,
    Apply,
    Dim,
    Imm,
    PrimExpr,
    Symbol,
    cast,
    combine,
    overflows,
    select,
)

_INFIX = {
    "or": ("or", 1),
    "and": ("and", 2),
    **{
        op: (sign, 4)
        for op, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
    },
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "floordiv": ("//", 6),
    "floormod": ("%", 6),
    "div": ("/", 6),
}
_NOT, _COMPARISON = 3, 4
_CALLED = {**{op: op.title() for op in ("select", "cast", "add", "sub", "mul", "div")}, "mod": "truncmod"}
NODE_NAMES = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "mod", "min", "max", "and", "or", "not")},
    **{op: op.upper() for op in COMPARISONS},
    **{f"bitwise_{op}": f"Bitwise{op.title()}" for op in ("and", "or", "xor", "not")},
    "floordiv": "FloorDiv",
    "floormod": "FloorMod",
    "shift_left": "LShift",
    "shift_right": "RShift",
}
"""The spellings with which TVM makes an operation's node, whatever the operands are."""
_SIZE_OPERATORS: Mapping[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "floordiv",
    ast.Mod: "floormod",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_SIZE_CALLS = {"min": "min", "max": "max", "Div": "div", "truncdiv": "div", "truncmod": "mod"}


class ScalarSpelling:
    """Writes scalar expressions. A printer overrides what depends on where the text will stand."""

    bare_integer = "int64"
    """The dtype that an integer has when it is written without one."""

    def symbol(self, symbol: Symbol) -> str:
        return symbol.name

    def literal(self, literal: Imm) -> str:
        if literal.dtype in (self.bare_integer, "bool"):
            return repr(literal.value)
        finite = isinstance(literal.value, int) or math.isfinite(literal.value)
        return f"T.{literal.dtype}({literal.value!r})" if finite else f'T.{literal.dtype}("{literal.value}")'

    def listed(self, exprs: Iterable[Dim]) -> str:
        return ", ".join(map(self.scalar, exprs))

    def scalar(self, expr: Dim, tighter_than: int = 0) -> str:
        if isinstance(expr, Symbol):
            return self.symbol(expr)
        if not isinstance(expr, Apply | Imm | Integral):
            return repr(expr)  # a leaf from a higher layer, such as a load
        if not isinstance(expr, Apply):
            return self.literal(expr if isinstance(expr, Imm) else Imm(expr.__index__()))
        if expr.is_unfolded and expr.op in NODE_NAMES and any(isinstance(arg, Imm) for arg in expr.args):
            return f"T.{NODE_NAMES[expr.op]}({self.listed(expr.args)})"
        if expr.op == "not":
            text, precedence = f"not {self.scalar(expr.args[0], _NOT)}", _NOT
        elif expr.op in _INFIX and not (expr.op == "div" and "int" in expr.dtype) and not overflows(expr):
            sign, precedence = _INFIX[expr.op]
            # Python would read `a < b == c` as a chain.
            left = self.scalar(expr.args[0], precedence if precedence == _COMPARISON else precedence - 1)
            text = f"{left} {sign} {self.scalar(expr.args[1], precedence)}"
        else:
            arguments = self.listed(expr.args)
            if expr.op in ("cast", "reinterpret"):
                arguments = f'"{expr.dtype}", {arguments}'
            return f"T.{_CALLED.get(expr.op, expr.op)}({arguments})"
        return text if precedence > tighter_than else f"({text})"


spell: Callable[[Dim], str] = ScalarSpelling().scalar


def read_number(text: str) -> int | float:
    """A quoted number. TVM quotes "inf" and "nan", for which Python has no literal."""
    try:
        number = int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise WorkbenchError(f"cannot read {text!r} as a number") from None
    if abs(number) == math.inf and "inf" not in text.lower():
        raise WorkbenchError(f"{text} does not fit in any dtype")
    return number


def as_dim(value: Any) -> Dim:
    """A size as users write it: an integer, a symbolic expression, or text such as "n * 2"."""
    if type(value) is int:
        return value
    if isinstance(value, TypeVar):  # TVM 0.27 declares a symbol as `n = TypeVar("n")`
        return Symbol.named(value.__name__)
    if isinstance(value, str):
        try:
            return as_dim(_read_size(_syntax_of(value)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise WorkbenchError(f'cannot read {value!r} as a size: write one such as "n * 2 + 1"') from None
    if isinstance(value, PrimExpr) and "int" in value.dtype:
        return int(value.value) if isinstance(value, Imm) else value
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    raise WorkbenchError(f"a size is an integer or a symbol, not {value!r}")


@lru_cache(maxsize=256)
def _syntax_of(size: str) -> ast.expr:
    return ast.parse(size.strip(), mode="eval").body


def _read_size(node: ast.expr) -> Dim:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return Symbol.named(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read_size(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _SIZE_OPERATORS:
            return combine(_SIZE_OPERATORS[type(op)], _read_size(left), _read_size(right))
        case ast.Call(func=ast.Attribute(attr="int64" | "int32"), args=[operand]):
            return _read_size(operand)
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), args=[left, right]) if (
            name in _SIZE_CALLS
        ):
            return combine(_SIZE_CALLS[name], _read_size(left), _read_size(right))
        case ast.Call(func=ast.Attribute(attr="Select" | "if_then_else" as name), args=[_, _, _]):
            chosen = select(*map(_read_size, node.args))
            return chosen if name == "Select" else Apply(name, chosen.operands, chosen.dtype)
        case ast.Call(func=ast.Attribute(attr="Cast"), args=[ast.Constant(value=str(dtype)), operand]):
            return cast(dtype, _read_size(operand))
        case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in _SIZE_OPERATORS:
            return combine(_SIZE_OPERATORS[type(test)], _read_size(left), _read_size(right))
        case ast.BoolOp(op=connective, values=values):
            return reduce(
                partial(combine, "and" if isinstance(connective, ast.And) else "or"), map(_read_size, values)
            )
    raise ValueError(node)
