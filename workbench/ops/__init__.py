"""Operators, grouped by family. Each is declared once, with all of its rules: see `declaration`."""

from importlib import import_module
from pkgutil import walk_packages

from workbench.ops.declaration import Operator, composite, operator

__all__ = ["Operator", "composite", "operator"]

# Importing a family registers its operators, so a new file needs no entry in a list.
for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
