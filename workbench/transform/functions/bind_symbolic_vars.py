"""Binding the symbols in shapes to sizes."""

from collections.abc import Mapping
from typing import Any

from workbench.analysis import uses
from workbench.builder import Rewriter
from workbench.builder.substitution import substituted
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function, IRModule, PrimStructInfo, PrimValue, Var
from workbench.ir.relations import defined_symbols
from workbench.symbolic import Dim, Imm, PrimExpr, Symbol, as_dim, as_prim, literal
from workbench.transform.functions.arguments import caller_of, relax_function
from workbench.transform.passes import Pass, PassContext


def BindSymbolicVars(binding_map: Mapping[str | Symbol, Any], func_name: str | None = None) -> Pass:
    """Replace symbols, given by name or as themselves, with sizes, in one function or in all."""
    if not isinstance(binding_map, Mapping):
        raise WorkbenchError(
            f"BindSymbolicVars takes a dictionary from symbols to sizes, not {binding_map!r}"
        )
    given = dict(binding_map)

    def bind(module: IRModule, context: PassContext) -> IRModule:
        names = module.relax_functions() if func_name is None else [func_name]
        functions = [relax_function(module, name) for name in names]
        symbols = {f: list({use: None for use in uses(f) if isinstance(use, Symbol)}) for f in functions}
        everywhere = [symbol for found in symbols.values() for symbol in found]
        for key in given:
            if not _meant_by(key, everywhere):
                listed = ", ".join(sorted({symbol.name for symbol in everywhere})) or "none"
                owner = "the module" if func_name is None else f"`{func_name}`"
                raise WorkbenchError(f"{owner} has no symbol `{key}`; it has {listed}")
        return _Binder(module, {f: _sizes(given, f, found) for f, found in symbols.items()}).rewrite_module()

    return Pass("BindSymbolicVars", bind, opt_level=1)


def _meant_by(key: str | Symbol, symbols: list[Symbol]) -> list[Symbol]:
    return [symbol for symbol in symbols if (symbol.name == key if isinstance(key, str) else symbol is key)]


def _sizes(given: Mapping[str | Symbol, Any], function: Function, symbols: list[Symbol]) -> dict[Symbol, Dim]:
    """A name means the signature's symbol, even if a local function or an inlined body has another."""
    in_signature = list(
        {symbol for param in function.params for symbol in defined_symbols(param.struct_info)}
    )
    sizes: dict[Symbol, Dim] = {}
    for key, value in given.items():
        meant = _meant_by(key, in_signature) or _meant_by(key, symbols)
        if len(meant) > 1:
            raise WorkbenchError(
                f"{len(meant)} symbols of one function are named `{key}`. Give the symbol itself."
            )
        for symbol in meant:
            if symbol in sizes:
                raise WorkbenchError(f"`{symbol}` is given twice, by name and as a symbol")
            size = value.value if isinstance(value, Imm) else value
            size = as_dim(size) if isinstance(size, str | PrimExpr) else size
            try:
                sizes[symbol] = size if isinstance(size, PrimExpr) else literal(size, symbol.dtype)
            except WorkbenchError as error:
                raise WorkbenchError(f"the value for `{symbol}`: {error.message}") from None
    return sizes


class _Binder(Rewriter):
    """The other functions are rewritten too, because what their calls return may now be known better."""

    def __init__(self, module: IRModule, sizes: Mapping[Function, Mapping[Symbol, Dim]]) -> None:
        super().__init__(module)
        self._sizes = sizes

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None and (sizes := self._sizes.get(function)):
            return substituted(self.module, function, {**sizes, **self._fixed_scalars(function, sizes)})
        return super().rewrite_function(function, bound_to)

    def _fixed_scalars(self, function: Function, sizes: Mapping[Symbol, Dim]) -> dict[Var, Expr]:
        """A parameter such as `k: T.int64` is its symbol and goes with it, unless a caller passes it."""
        scalars: dict[Var, Expr] = {
            param: PrimValue(as_prim(sizes[symbol]))
            for param in function.params
            if isinstance(param.struct_info, PrimStructInfo)
            for symbol in defined_symbols(param.struct_info)
            if symbol.name == param.name and symbol in sizes and isinstance(sizes[symbol], int | Imm)
        }
        return {} if scalars and caller_of(self.original, self.function_name) else scalars
