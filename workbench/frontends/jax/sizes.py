"""JAX's symbolic dimensions as Relax's symbolic sizes. Their text is the only public view of them."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from workbench.builder import FunctionBuilder
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import checked_cast, require_at_most, require_equal
from workbench.frontends.common.names import fresh_symbol
from workbench.frontends.common.values import dims_of, shape_of
from workbench.ir import Expr, ShapeStructInfo, TensorStructInfo, TupleStructInfo
from workbench.ir.relations import defined_symbols
from workbench.symbolic import Dim, Symbol, as_prim, combine, product, simplify, substitute, symbols_in

_OPERATORS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_FUNCTIONS = {"floordiv": "floordiv", "mod": "floormod", "max": "max", "min": "min"}


def size_of(dimension: Any) -> Dim:
    return _read(str(dimension)) if jax.export.is_symbolic_dim(dimension) else int(dimension)


def with_sizes(parameter: Any) -> Any:
    """A primitive's parameter, with sizes in place of the symbolic dimensions in it."""
    if type(parameter) in (tuple, list):
        return tuple(map(with_sizes, parameter))
    is_size = isinstance(parameter, np.integer) or jax.export.is_symbolic_dim(parameter)
    return size_of(parameter) if is_size else parameter


def _read(text: str) -> Dim:
    # The prefix lets a dimension have a name that Python reserves, such as `in`.
    source = re.sub(r"\b(?=[^\W\d]\w*\b(?!\())", "_", text.strip()).replace("^", "**")
    return simplify(_evaluated(ast.parse(source, mode="eval").body))


def _evaluated(node: ast.expr) -> Dim:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return Symbol.named(name.removeprefix("_"))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluated(operand)
        case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int(exponent))):
            return product([_evaluated(base)] * exponent)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return combine(_OPERATORS[type(op)], _evaluated(left), _evaluated(right))
        case ast.Call(func=ast.Name(id=name), args=[left, right]) if name in _FUNCTIONS:
            return combine(_FUNCTIONS[name], _evaluated(left), _evaluated(right))
    raise UnsupportedError(f"the symbolic dimension {ast.unparse(node)} is not supported")


def declared_types(types: Sequence[TensorStructInfo], names: NameSupply) -> list[TensorStructInfo]:
    """Types that parameters can have. A size such as `2 * n` gets a symbol, unless another size is `n`."""
    sizes = [size for each in types for size in each.dims or ()]
    for symbol in dict.fromkeys(symbol for size in sizes for symbol in symbols_in(size)):
        names.take(symbol.name)
    defined = set(defined_symbols(TupleStructInfo(types)))

    def declared(size: Dim) -> Dim:
        return size if defined.issuperset(symbols_in(size)) else fresh_symbol(names, "size")

    return [TensorStructInfo(list(map(declared, each.dims or ())), each.dtype) for each in types]


def with_symbols_solved(
    builder: FunctionBuilder, params: Sequence[Expr], types: Sequence[TensorStructInfo]
) -> list[Expr]:
    """The parameters cast to `types`. As in `jax.export`, a size that is linear in a symbol defines it."""
    pending = [
        (size, given)
        for param, stated in zip(params, types, strict=True)
        for size, given in zip(stated.dims or (), dims_of(param), strict=True)
    ]
    while pending := [pair for pair in pending if _unknowns(builder, pair[0])]:
        if not any(_solve(builder, *pair) for pair in pending):
            names = ", ".join(f"`{symbol}`" for symbol in _unknowns(builder, pending[0][0]))
            raise WorkbenchError(f"the shapes of the arguments do not determine {names}, of {pending[0][0]}")
    return [
        param if param.struct_info == stated else checked_cast(param, stated)
        for param, stated in zip(params, types, strict=True)
    ]


def _unknowns(builder: FunctionBuilder, size: Dim) -> list[Symbol]:
    return [symbol for symbol in dict.fromkeys(symbols_in(size)) if symbol not in builder.visible]


def _solve(builder: FunctionBuilder, size: Dim, given: Dim) -> bool:
    symbol, *others = _unknowns(builder, size)
    offset, at_one = (simplify(substitute(as_prim(size), {symbol: value})) for value in (0, 1))
    slope = simplify(at_one - offset)
    if others or simplify(size - offset - slope * symbol) != 0:
        return False
    checked_cast(shape_of([(given - offset) // slope]), ShapeStructInfo([symbol]), f"{symbol}_solved")
    return True


def require_constraints(avals: Sequence[Any]) -> None:
    """JAX has simplified sizes by the constraints of their scope, so other sizes would give wrong results."""
    scopes = {size.scope: None for aval in avals for size in aval.shape if jax.export.is_symbolic_dim(size)}
    for line in (line for scope in scopes for line in str(scope).splitlines()[1:]):
        left, relation, right = re.split(r"(>=|<=|==)", line)
        sizes = _read(left), _read(right)
        low, high = sizes[::-1] if relation == ">=" else sizes
        (require_equal if relation == "==" else require_at_most)(
            low, high, "the sizes meet their constraints"
        )
