"""TVMScript: the `I`, `R` and `T` namespaces, and text in and out.

from workbench.script import ir as I, relax as R, tir as T
"""

from workbench.script import ir, relax, te, tir

tirx = tir

__all__ = ["ir", "relax", "te", "tir", "tirx"]
