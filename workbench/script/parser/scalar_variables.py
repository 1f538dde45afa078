"""Scalars in a Relax function, as TVM 0.27 writes them.

There, any scalar variable can stand in sizes and in arithmetic, and an integer is printed without its width.
"""

import ast
from dataclasses import replace

from workbench.ir import (
    Call,
    Expr,
    FuncStructInfo,
    Op,
    PrimStructInfo,
    PrimValue,
    StructInfo,
    Tuple,
    TupleStructInfo,
)
from workbench.ir.dtypes import is_float
from workbench.script.outline import walk
from workbench.script.parser.reader import called_name
from workbench.symbolic import Imm, literal

_ARITHMETIC = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.UnaryOp)
_TAKE_SIZES = ("DTensor", "Shape", "Tensor", "shape")


def names_used_as_symbols(function: ast.FunctionDef) -> set[str]:
    """The names that occur inside arithmetic, a size or a call of `T`."""
    takers = filter(_takes_symbols, walk(function, stop_at=_takes_symbols))
    return {part.id for node in takers for part in ast.walk(node) if isinstance(part, ast.Name)}


def _takes_symbols(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="T"))):
            return True
        case ast.Call():
            return called_name(node) in _TAKE_SIZES
    return isinstance(node, _ARITHMETIC)


def with_stated_dtypes(value: Expr, stated: StructInfo | None) -> Expr:
    """`value`, whose bare numbers have the dtypes that `stated`, or its callee's parameters, give them."""
    if isinstance(value, Call) and isinstance(value.op, Op):
        return value
    match value, stated:
        case PrimValue(value=Imm(dtype="int64" | "float64") as number), PrimStructInfo(dtype=dtype):
            if is_float(dtype) == is_float(number.dtype):
                return PrimValue(literal(number.value, dtype))
        case Tuple(fields=fields), TupleStructInfo(fields=types) if len(fields) == len(types):
            return Tuple(tuple(map(with_stated_dtypes, fields, types)))
        case Call(op=Expr(struct_info=FuncStructInfo(params=tuple(params)))) as call, _:
            if len(call.args) == len(params):
                return replace(call, args=tuple(map(with_stated_dtypes, call.args, params)))
    return value
