"""Operators, one declaration each, grouped by family. Importing a family registers it."""

from workbench.ops import linear_algebra, nn
from workbench.ops.declaration import Operator, composite, operator

__all__ = ["Operator", "composite", "linear_algebra", "nn", "operator"]
