"""The sizes of the inputs: their symbols, and what the export assumed of them, which `main` checks."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from workbench.builder import FunctionBuilder
from workbench.builder.names import NameSupply
from workbench.errors import Location, UnsupportedError
from workbench.frontends.common.checks import require_at_most, require_equal
from workbench.frontends.common.names import fresh_symbol, identifier
from workbench.frontends.torch.assumptions import Assumptions
from workbench.frontends.torch.converters import dtype_named
from workbench.frontends.torch.sizes import SizeTable, in_words, require
from workbench.ir import Origin, PrimStructInfo, StructInfo, TensorStructInfo
from workbench.symbolic import Dim, Symbol, as_prim

ASSUMED_MINIMUM = 2
"""PyTorch traces as if each size were at least this, and lets the exported program run on 0 and 1 as well."""


class InputSizes:
    def __init__(self, exported: ExportedProgram, table: SizeTable, names: NameSupply) -> None:
        self._exported, self._table, self._names = exported, table, names
        examples = [node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")]
        numbers = [size for each in examples for size in _sizes_of(each) if isinstance(size, torch.SymInt)]
        self._environment: Any = numbers[0].node.shape_env if numbers else None
        self._alone = {size.node.expr for size in numbers if size.node.expr.is_Symbol}
        self._derived: dict[sympy.Expr, Symbol] = {}
        """Sizes such as `2 * n` where no input has `n` itself, so that a signature could not define it."""

    def type_of(self, name: str, example: Any) -> StructInfo:
        if isinstance(example, torch.SymInt):
            return PrimStructInfo("int64", as_prim(self._dim(example, name)))
        dims = [self._dim(size, f"{name}_{axis}") for axis, size in enumerate(example.shape)]
        return TensorStructInfo(dims, dtype_named(example.dtype))

    def _dim(self, size: int | torch.SymInt, hint: str) -> Dim:
        if isinstance(size, int):
            return size
        if not (expr := size.node.expr).free_symbols <= self._alone:
            if expr not in self._derived:
                self._derived[expr] = fresh_symbol(self._names, hint)
            return self._derived[expr]
        for symbol in expr.free_symbols - self._table.sizes.keys():
            self._table.sizes[symbol] = fresh_symbol(self._names, self._given_name(symbol) or hint)
        dim: Dim = self._table.value(size)
        return dim

    def _given_name(self, symbol: sympy.Symbol) -> str | None:
        """The name of the user's `Dim`. A saved program has lost it."""
        sources = self._environment.var_to_sources.get(symbol, ())
        names = (self._environment.source_name_to_debug_name.get(source.name, "") for source in sources)
        return next(filter(str.isidentifier, names), None)

    def check(self, builder: FunctionBuilder, assumptions: Assumptions) -> dict[str, Any]:
        """Emits the checks, and gives the ranges as the attributes that memory planning reads."""
        if self._environment is None:
            return {}
        for expr, symbol in self._derived.items():
            self._solve(expr, symbol)
        lower: dict[str, int] = {}
        upper: dict[str, int] = {}
        for expr, bounds in self._exported.range_constraints.items():
            if not expr.is_Symbol or expr not in self._table.sizes:
                continue
            size = self._table.sizes[expr]
            name = identifier(str(size))
            if bounds.lower > 0 and (bounds.lower != ASSUMED_MINIMUM or self._given_name(expr)):
                require_at_most(low := int(bounds.lower), size, f"{name} is at least {low}")
                lower |= {size.name: low} if isinstance(size, Symbol) else {}
            if bounds.upper.is_Integer:
                require_at_most(size, high := int(bounds.upper), f"{name} is at most {high}")
                upper |= {size.name: high} if isinstance(size, Symbol) else {}
        outer = builder.origin
        for guard, location in self._guards(assumptions):
            builder.origin, condition = Origin(location), self._table.size(guard)
            require(condition, f"the export assumed that {in_words(condition)}")
        builder.origin = outer
        bounds = {"tir_var_lower_bound": lower, "tir_var_upper_bound": upper}
        return {key: value for key, value in bounds.items() if value}

    def _solve(self, expr: sympy.Expr, size: Symbol) -> None:
        if unknown := expr.free_symbols - self._table.sizes.keys():
            root, *others = unknown
            offset, scale = expr.subs(root, 0), expr.coeff(root)
            if others or not scale.is_Integer or scale * root + offset != expr:
                raise UnsupportedError(f"an input has the size {expr}, which does not determine its symbols")
            self._table.sizes[root] = (size - self._table.size(offset)) // int(scale)
        require_equal(size, self._table.size(expr), f"{size} fits its Dim")

    def _guards(self, assumptions: Assumptions) -> Iterator[tuple[sympy.Basic, Location | None]]:
        """The model's own tests come first, as they have a line to show."""
        environment = self._environment
        # The graph asserts only those deferred guards that PyTorch can write as nodes. It also asks whether
        # each new size is 1, to choose strides, which a module does not have.
        deferred = environment.deferred_runtime_asserts.get(None, ())
        guards = [*environment.guards, *(each for each in deferred if not _excludes_one(each.expr))]
        for guard, location in [*assumptions.items(), *((each.expr, None) for each in guards)]:
            if guard.is_Relational:  # evaluating it would again take each size to be positive
                expr = guard.func(*map(environment.replace, guard.args), evaluate=False)
            else:
                expr = environment.replace(guard)
            if expr.free_symbols and expr.free_symbols <= self._table.sizes.keys():
                yield expr, location


def _excludes_one(guard: sympy.Basic) -> bool:
    return isinstance(guard, sympy.Ne) and 1 in guard.args


def _sizes_of(example: Any) -> tuple[Any, ...]:
    return tuple(example.shape) if isinstance(example, torch.Tensor) else (example,)
