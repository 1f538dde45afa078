"""Substituting arguments for parameters, with the symbols and checks that a call would have made."""

from collections.abc import Iterable, Mapping

from workbench.analysis.kernel_calls import operand_type
from workbench.analysis.usage import callees
from workbench.builder.substitution import Copier
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Function, IRModule, StructInfo, Tuple, TupleStructInfo, Var
from workbench.ir.relations import defined_symbols, implies, mentioned, symbol_values
from workbench.symbolic import Dim, Symbol


def sizes_given_by(params: Iterable[Var], args: Iterable[Expr]) -> dict[Symbol, Dim]:
    """The value of each symbol that stands alone in a parameter whose argument has a known size there."""
    return symbol_values((param.struct_info for param in params), map(operand_type, args))


def pass_arguments(copier: Copier, arguments: Mapping[Var, Expr]) -> None:
    """Have `copier` replace each parameter by its argument, through a cast unless it is known to fit."""
    builder = copier.builder
    copier.values.update(arguments)
    for param, argument in arguments.items():
        wanted = copier.struct_info(param.struct_info)
        if any(name not in builder.visible for name in {*mentioned(wanted)} - {*defined_symbols(wanted)}):
            # It has a size such as `n * 2`, and only a later argument says what `n` is.
            signature = TupleStructInfo(copier.struct_info(each.struct_info) for each in arguments)
            builder.match_cast(Tuple(tuple(arguments.values())), signature, "arguments")
        copier.values[param] = checked(copier, argument, param.struct_info, param.name)


def checked(copier: Copier, value: Expr, stated: StructInfo, name: str) -> Expr:
    """`value`, cast to the copy of `stated` if only running can tell whether it has that struct info."""
    wanted = copier.struct_info(stated)
    return value if implies(operand_type(value), wanted) else copier.builder.match_cast(value, wanted, name)


def relax_function(module: IRModule, name: str) -> Function:
    if not isinstance(function := module[name], Function):
        raise WorkbenchError(f"`{name}` is a kernel, not a Relax function")
    return function


def caller_of(module: IRModule, name: str) -> str | None:
    """A function that refers to `name`, and so relies on its parameters."""
    return next((caller for caller, each in module.relax_functions().items() if name in callees(each)), None)
