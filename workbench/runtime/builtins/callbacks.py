"""Calling a user's Python function as a packed function, which may write to the tensors that it is given."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView
from workbench.runtime.values import contents, is_tensor, map_tensors


def call_python(
    function: Callable[..., Any], args: Sequence[Any], arrays: Sequence[Any], overwritten: Collection[int]
) -> Any:
    """Call a registered function on `arrays`, the contents of `args`. It may write to allocated tensors."""
    if not callable(function):
        raise WorkbenchError(f"expected a function or a closure, not {type(function).__name__}")
    destinations = [
        position
        for position, arg in enumerate(args)
        if (position in overwritten and is_tensor(arg)) or (isinstance(arg, StorageView) and arg.is_allocated)
    ]
    given = [np.array(array) if position in destinations else array for position, array in enumerate(arrays)]
    result = function(*given)
    for position in destinations:
        if (
            isinstance(view := args[position], StorageView)
            and given[position].tobytes() != arrays[position].tobytes()
        ):
            view.write(given[position].copy())
    # The function may keep the array that it returned, and write to it later.
    return map_tensors(result, np.array)


def call_in_place(xp: Backend, function: Any, *args: Any) -> None:
    """Calls a kernel that a builtin was given, or a Python stand-in. The outputs are allocated views."""
    if hasattr(function, "run_in_place"):
        function.run_in_place(xp, args)
    else:
        call_python(function, args, contents(xp, args), ())
