"""Test-case reduction: cutting a failing module down to a few bindings and small sizes.

search                       The greedy loop, which keeps an edit if the module is simpler and still fails.
functions, bindings, sizes   The edits.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import IRModule, as_module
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


def shrink(subject: Any, still_fails: Callable[[IRModule], object] | None = None) -> Any:
    module = as_module(subject)
    if not still_fails(module):
        raise WorkbenchError("the module does not fail to begin with: `still_fails(module)` is false")

    def fails(candidate: IRModule) -> object:
        with suppress(Exception):  # the test was written for the whole module
            return still_fails(candidate)

    return minimized(module, _REDUCTIONS, fails)
