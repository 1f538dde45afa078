"""Test-case reduction: cutting a failing module down to a few bindings and small sizes.

search                       The greedy loop, which keeps an edit if the module is simpler and still fails.
functions, bindings, sizes   The edits.
modules, traces              Shrinking under a user's test, and under the test that a pass still fails.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, overload

from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, IRModule, as_module
from workbench.tracing.shrinking.modules import smallest
from workbench.tracing.shrinking.traces import shrunk
from workbench.tracing.traces import Trace


@overload
def shrink(subject: Trace, /) -> Trace: ...
@overload
def shrink(subject: IRModule | BaseFunc, /, still_fails: Callable[[IRModule], object]) -> IRModule: ...
def shrink(subject: Any, /, still_fails: Callable[[IRModule], object] | None = None) -> Trace | IRModule:
    """Cut a failing module down to a few bindings and small sizes.

    Given a trace, it returns a trace of the pass at fault on the smallest module found that still diverges
    or raises. Given a module and a test, it returns the smallest module found for which the test is true.
    """
    if isinstance(subject, Trace) and still_fails is None:
        return shrunk(subject)
    if isinstance(subject, Trace) or not callable(still_fails):
        raise WorkbenchError("write wb.shrink(trace), or wb.shrink(module, still_fails) with a function")
    module = as_module(subject)
    if not still_fails(module):
        raise WorkbenchError("the module does not fail to begin with: `still_fails(module)` is false")

    def fails(candidate: IRModule) -> object:
        with suppress(Exception):  # the test was written for the whole module
            return still_fails(candidate)
        return False

    return smallest(module, fails)
