"""The function attribute `reduce_dtype`, which asks for partial sums to be sent in a narrower float."""

from collections import defaultdict

from workbench.analysis import reachable
from workbench.analysis.usage import callees
from workbench.errors import WorkbenchError
from workbench.ir import Function, IRModule
from workbench.ops.collectives import REDUCE_DTYPES

REDUCE_DTYPE = "reduce_dtype"


def reduce_dtypes(module: IRModule) -> dict[str, str | None]:
    """For each Relax function: its own attribute, or else the one on which all of its callers agree."""
    functions = module.relax_functions()
    if not any(REDUCE_DTYPE in function.attrs for function in functions.values()):
        return dict.fromkeys(functions)
    found: dict[str, str | None] = {}
    asked = defaultdict[str, set[str | None]](set)
    for name in reversed(reachable(module, functions)):  # callers first
        if isinstance(function := module[name], Function):
            inherited = next(iter(asked[name])) if len(asked[name]) == 1 else None
            found[name] = function.attrs.get(REDUCE_DTYPE, inherited)
            if found[name] not in (None, *REDUCE_DTYPES):
                raise WorkbenchError(
                    f"`{name}` has the {REDUCE_DTYPE} {found[name]!r}. It must be one of {REDUCE_DTYPES}."
                )
            for callee in callees(function):
                asked[callee].add(found[name])
    return found
