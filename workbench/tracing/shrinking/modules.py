"""Shrinking a module under any test."""

from collections.abc import Callable

from workbench.ir import IRModule
from workbench.tracing.shrinking import bindings, functions, sizes
from workbench.tracing.shrinking.search import Reduction, minimized

_REDUCTIONS: list[Reduction] = [
    functions.fewer_functions,
    bindings.fewer_results,
    bindings.fewer_bindings,
    bindings.simpler_bindings,
    functions.callees_alone,
    bindings.simpler_parameters,
    functions.fewer_attributes,
    sizes.smaller_sizes,
    sizes.smaller_parameters,
]


def smallest(module: IRModule, still_fails: Callable[[IRModule], object]) -> IRModule:
    return minimized(module, _REDUCTIONS, still_fails)
