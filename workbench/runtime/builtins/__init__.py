"""The packed functions that TVM's runtime gives to programs, one family a file.

declaration, callbacks        How a builtin is declared and called, and how a user's function is.
tensors, closures             Views, allocation and tuples; closures, CUDA graphs and calls of Python.
shape_heap, checks            What `VMShapeLower` emits.
sampling, sorting, disco      Choosing a token; the library sorts; the collectives.
state, kv_cache, rnn_state    The objects that keep a model's state from one call to the next.
workers                       Each worker's own copy of such an object.
paged/                        The paged attention cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr
from workbench.ops.calls import call_dps_packed, packed_callee
from workbench.ops.externs import is_registered, registered
from workbench.runtime.builtins import checks, closures, disco, sampling, shape_heap, sorting, tensors
from workbench.runtime.builtins.declaration import BUILTINS, Builtin
from workbench.runtime.builtins.kv_cache import KVCache
from workbench.runtime.builtins.paged import PagedKVCache
from workbench.runtime.builtins.rnn_state import RNNState
from workbench.runtime.builtins.state import SequenceState, State, states_in

__all__ = [
    "BUILTINS",
    "Builtin",
    "KVCache",
    "PagedKVCache",
    "RNNState",
    "SequenceState",
    "State",
    "builtin_called",
    "checks",
    "closures",
    "disco",
    "get_global_func",
    "packed_function",
    "sampling",
    "shape_heap",
    "sorting",
    "states_in",
    "tensors",
    "writes_to_operands",
]


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function that you registered as `name`, or else the builtin of TVM's runtime with that name.

    A builtin takes and returns NumPy arrays, and writes into the arrays that are its destinations. With
    `allow_missing`, a name that is neither gives None.
    """
    if not isinstance(name, str):
        raise WorkbenchError(f"get_global_func takes a name, not {name!r}")
    if is_registered(name):
        return registered(name)
    return BUILTINS.get(name) or (None if allow_missing else registered(name))


def packed_function(name: str) -> Callable[..., Any]:
    """As `get_global_func`, but a missing function fails only when it is called: it may be just passed on."""
    return get_global_func(name, allow_missing=True) or partial(_call_registered, name)


def _call_registered(name: str, *args: Any) -> Any:
    return registered(name)(*args)


def builtin_called(expr: Expr) -> Builtin | None:
    """The builtin that `expr` calls, under any spelling of a packed call."""
    name = packed_callee(expr)
    return None if name is None or is_registered(name) else BUILTINS.get(name)


def writes_to_operands(expr: Expr) -> bool:
    """Whether `expr` has a builtin write to tensors that the program has names for."""
    if not isinstance(expr, Call) or expr.op is call_dps_packed:
        return False
    return (called := builtin_called(expr)) is not None and called.has_destinations
