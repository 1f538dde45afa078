"""Hashable stand-ins for pieces of one function, equal when the pieces are the same but for names."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from workbench.analysis import children, structural_hash
from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Constant,
    DTensorStructInfo,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    MatchCast,
    Op,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ir.contents import Contents
from workbench.ir.relations import defined_symbols
from workbench.symbolic import Apply, Dim, Imm, Symbol, simplify, substitute, symbols_in


class Fingerprints:
    """Reads each variable, symbol and function name as the one that it is identified with, if any."""

    def __init__(self, function_names: Mapping[str, str] | None = None) -> None:
        self.variables: dict[Var, Var] = {}
        self.symbols: dict[Symbol, Symbol] = {}
        self._partners: set[Symbol] = set()
        self._function_names = function_names or {}
        self._struct_infos: dict[StructInfo, Hashable] = {}

    def identify(self, var: Var, other: Var, *, defines_symbols: bool = False) -> None:
        self.variables[var] = other
        if not defines_symbols:
            return
        for mine, theirs in zip(*map(defined_symbols, (var.struct_info, other.struct_info)), strict=False):
            if mine not in self.symbols and theirs not in self._partners:
                self.symbols[mine] = theirs
                self._partners.add(theirs)
                self._struct_infos.clear()

    def value(self, expr: Expr) -> Hashable:
        """What `expr` computes from its operands. The bindings nested in it take no part."""
        match expr:
            case Var():
                return self.variables.get(expr, expr)
            case Call():
                callee = expr.op.name if isinstance(expr.op, Op) else self.value(expr.op)
                types = tuple(map(self.struct_info, expr.sinfo_args))
                return callee, tuple(map(self.value, expr.args)), attribute(expr.attrs), types
            case Tuple():
                return Tuple, tuple(map(self.value, expr.fields))
            case TupleGetItem():
                return TupleGetItem, self.value(expr.tuple_value), expr.index
            case GlobalVar():
                return GlobalVar, self._function_names.get(expr.name, expr.name)
            case Constant():
                return Contents(expr), self.struct_info(expr.struct_info)
            case ShapeExpr():
                return ShapeExpr, tuple(map(self._size, expr.values))
            case PrimValue():
                return PrimValue, expr.value.dtype, self._size(expr.value)
            case If():
                return If, self.value(expr.cond)
            case Function():
                return Function, len(expr.params), expr.is_pure, attribute(expr.attrs)
        return structural_hash(expr)

    def binding(self, binding: Binding) -> Hashable:
        """All that a binding's own lines say."""
        results = [self.value(scope.body) for scope in scopes_of(binding.value)]
        is_cast = isinstance(binding, MatchCast)
        return is_cast, self.value(binding.value), self.struct_info(binding.var.struct_info), *results

    def struct_info(self, struct_info: StructInfo) -> Hashable:
        if (found := self._struct_infos.get(struct_info)) is None:
            found = self._struct_infos[struct_info] = self._read(struct_info)
        return found

    def _read(self, info: StructInfo) -> Hashable:
        match info:
            case TensorStructInfo():
                shape = self.value(info.shape) if isinstance(info.shape, Var) else self._sizes(info.dims)
                return shape, info.dtype, info.vdevice, info.ndim
            case DTensorStructInfo():
                return self._read(info.tensor_sinfo), info.device_mesh, info.placement
            case ShapeStructInfo():
                return ShapeStructInfo, self._sizes(info.values), info.ndim
            case PrimStructInfo(value=value) if value is not None:
                return PrimStructInfo, info.dtype, self._size(value)
            case TupleStructInfo():
                return TupleStructInfo, tuple(map(self._read, info.fields))
            case FuncStructInfo():
                return structural_hash(info, map_free_vars=True)
        return info

    def _sizes(self, sizes: tuple[Dim, ...] | None) -> Hashable:
        return None if sizes is None else tuple(map(self._size, sizes))

    def _size(self, size: Dim) -> Hashable:
        if isinstance(size, int):
            return size
        size = substitute(size, {symbol: self._symbol(symbol) for symbol in symbols_in(size)})
        normal = simplify(size) if isinstance(size, Apply | Imm) else size
        return normal if isinstance(normal, int) else repr(normal)

    def _symbol(self, symbol: Symbol) -> Symbol:
        # Two symbols may share a name, and one that has no partner must not pass for another's.
        is_taken = symbol not in self.symbols and symbol in self._partners
        return Symbol.named(f"#{id(self.symbols.get(symbol, symbol))}{'_' * is_taken}", symbol.dtype)


def attribute(value: Any) -> Hashable:
    if isinstance(value, Attrs):
        return frozenset((key, attribute(item)) for key, item in value.items()) if value else ()
    if isinstance(value, tuple):
        return tuple(map(attribute, value))
    if isinstance(value, str | int | float | None):
        return repr(value)
    return structural_hash(value, map_free_vars=True)


def operator_of(binding: Binding) -> object:
    value = binding.value
    return value.op if isinstance(value, Call) and isinstance(value.op, Op) else type(value)


def operands_of(expr: Expr) -> Iterator[Var]:
    """The variables that `expr` reads itself, rather than through a nested scope."""
    if isinstance(expr, Var):
        yield expr
    elif not isinstance(expr, SeqExpr):
        for child in children(expr):
            yield from operands_of(child)


def scopes_of(expr: Expr) -> tuple[SeqExpr, ...]:
    if isinstance(expr, If):
        return expr.true_branch, expr.false_branch
    return (expr.body,) if isinstance(expr, Function) else ()
