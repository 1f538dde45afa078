"""Mapping the binding names in a plan to the printed names that other views use."""

from typing import TypeAlias

from workbench.ir import IRModule
from workbench.planning.memory import Lifetime
from workbench.planning.steps import Site
from workbench.script import printer

Variable: TypeAlias = tuple[str, str]
"""A function and a printed name, as in `selection`."""


class Links:
    def __init__(self, module: IRModule) -> None:
        self._printed: dict[tuple[str | None, str], str] = {}
        for function, variables in printer.listing(module).variables.items():
            for printed, variable in variables.items():
                self._printed.setdefault((function, variable.var.name), printed)

    def of(self, named: Site | Lifetime) -> Variable:
        return self.named(named.function, named.binding if isinstance(named, Site) else named.name)

    def named(self, function: str, name: str) -> Variable:
        return function, self._printed.get((function, name), name)
