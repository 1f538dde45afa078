"""Mapping the binding names in a plan to the printed names that other views use."""

from typing import TypeAlias

from workbench.analysis import typed_values
from workbench.ir import IRModule, Var
from workbench.ir.relations import defined_symbols
from workbench.planning.memory import Lifetime
from workbench.planning.steps import Site
from workbench.script import printer
from workbench.script.printer.names import Identifiers

Variable: TypeAlias = tuple[str, str]
"""A function and a printed name, as in `selection`."""


class Links:
    def __init__(self, module: IRModule) -> None:
        self._printed: dict[tuple[str | None, str], str] = {}
        if _prints_names_as_they_are(
            module
        ):  # printing a large module takes longer than the rest of the view
            return
        for function, variables in printer.listing(module).variables.items():
            for printed, variable in variables.items():
                self._printed.setdefault((function, variable.var.name), printed)

    def of(self, named: Site | Lifetime) -> Variable:
        return self.named(named.function, named.binding if isinstance(named, Site) else named.name)

    def named(self, function: str, name: str) -> Variable:
        return function, self._printed.get((function, name), name)


def _prints_names_as_they_are(module: IRModule) -> bool:
    """Symbols compete with variables for names, even across functions, so only the printer can tell then."""
    for function in module.relax_functions().values():
        names, variables = Identifiers(), {x for x in typed_values(function) if isinstance(x, Var)}
        if any(names.of(var, var.name) != var.name for var in variables):
            return False
        if any(set(defined_symbols(each)) for each in {var.struct_info for var in variables}):
            return False
    return True
