"""Giving each size of an imported tensor a name, with as few new symbols as can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from workbench.builder import FunctionBuilder
from workbench.frontends.common.values import dims_of, dtype_of
from workbench.ir import Call, Expr, ShapeStructInfo, TensorStructInfo, Var
from workbench.ops import Operator
from workbench.ops.factors import pointwise
from workbench.symbolic import Apply, Dim, Symbol, evaluate, simplify, symbols_in


@dataclass
class SizeNames:
    builder: FunctionBuilder
    fresh_symbol: Callable[[str], Symbol]
    _broadcasts: dict[frozenset[Dim], Symbol] = field(default_factory=dict)
    _parts: dict[Dim, frozenset[Dim]] = field(default_factory=dict)
    """The sizes that each of `_broadcasts` stands for, so that to meet one of them again adds no symbol."""

    def bind(self, value: Expr) -> Var:
        """A variable for `value`, through a `match_cast` if inference cannot tell its sizes."""
        if isinstance(value, Call) and _is_undecided_broadcast(value):
            value = self._without_limits(value)
        var = self.builder.emit(value)
        match var.struct_info:
            case TensorStructInfo(dims=None, ndim=rank, dtype=dtype) if rank >= 0:
                if isinstance(value, Call) and _is_undecided_broadcast(value):
                    dims = [self._broadcast(sizes) for sizes in _columns(value.args)]
                else:
                    dims = self._fresh(rank)
                return self.builder.match_cast(var, TensorStructInfo(dims, dtype))
            case ShapeStructInfo(values=None, ndim=rank) if rank >= 0:
                return self.builder.match_cast(var, ShapeStructInfo(self._fresh(rank)))
        return var

    def _fresh(self, count: int) -> list[Dim]:
        return [self.fresh_symbol("size") for _ in range(count)]

    def _without_limits(self, call: Call) -> Expr:
        columns, operands = _columns(call.args), []
        for operand in call.args:
            dims = list(dims_of(operand))
            named = list(map(unlimited, dims, columns[len(columns) - len(dims) :]))
            stated = TensorStructInfo(named, dtype_of(operand))
            operands.append(operand if named == dims else self.builder.match_cast(operand, stated))
        return self.builder.normalize(replace(call, args=tuple(operands)))

    def _broadcast(self, sizes: Sequence[Dim]) -> Dim:
        wide = {size for size in sizes if size != 1}
        if (fixed := next((size for size in wide if isinstance(size, int)), None)) is not None:
            return fixed
        if len(wide) < 2:
            return next(iter(wide), 1)
        parts = frozenset(part for size in wide for part in self._parts.get(size, [size]))
        if parts not in self._broadcasts:
            self._broadcasts[parts] = symbol = self.fresh_symbol("size")
            self._parts[symbol] = parts
        return self._broadcasts[parts]


def _is_undecided_broadcast(call: Call) -> bool:
    def lists_sizes(expr: Expr) -> bool:
        return isinstance(expr.struct_info, TensorStructInfo) and expr.struct_info.dims is not None

    is_pointwise = isinstance(call.op, Operator) and call.op.factor_rule is pointwise
    return is_pointwise and not lists_sizes(call) and all(map(lists_sizes, call.args))


def _columns(operands: Sequence[Expr]) -> list[tuple[Dim, ...]]:
    """The sizes that meet on each axis of a broadcast."""
    return list(zip_longest(*(map(simplify, dims_of(x)[::-1]) for x in operands), fillvalue=1))[::-1]


def unlimited(size: Dim, others: Sequence[Dim]) -> Dim:
    """A slice of a table of positions has a length like `min(n, 512)`. To broadcast with `n`, it must fit."""
    if evaluate(size, dict.fromkeys(symbols_in(size), 2**31)) == 1:  # a single row is there to be broadcast
        return size
    return fitted if (fitted := simplify(_as_if_it_fits(size))) in others else size


def _as_if_it_fits(size: Dim) -> Dim:
    if not isinstance(size, Apply) or size.op not in ("add", "sub", "min"):
        return size
    left, right = (_as_if_it_fits(simplify(arg)) for arg in size.args)
    if size.op != "min":
        return left + right if size.op == "add" else left - right
    inner, limit = (right, left) if isinstance(left, int) else (left, right)
    return inner if isinstance(limit, int) and limit > 1 else size
