"""Calls of the builtins of TVM's virtual machine: which have effects, and how to make one."""

from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.ir import (
    NO_ATTRS,
    Attrs,
    Call,
    Expr,
    ExternFunc,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    as_expr,
)

CREATE_PAGED_CACHE = "vm.builtin.paged_attention_kv_cache_create"
_PLAIN_CACHE, _DISTRIBUTED_CACHE = (
    "vm.builtin.attention_kv_cache_",
    "vm.builtin.distributed.attention_kv_cache_",
)
ON_A_MESH = {
    _PLAIN_CACHE + name: _DISTRIBUTED_CACHE + name
    for name in ("append", "update", "window_override", "window_override_with_sinks", "view")
}
"""The builtins that take or give rows of a cache, and the names under which they take or give DTensors."""
_STATEFUL = (
    _PLAIN_CACHE,
    _DISTRIBUTED_CACHE,
    "vm.builtin.paged_attention_kv_cache_",
    "vm.builtin.kv_state_",
    "vm.builtin.kv_cache_",
    "vm.builtin.rnn_state_",
)
_OVERWRITING = ("vm.builtin.apply_", "vm.builtin.match_", "vm.builtin.alloc_")


def has_state(name: str) -> bool:
    """Whether a builtin makes, reads or changes a cache. TVM's frontends call these as if they were pure."""
    return name.startswith(_STATEFUL)


def changes_memory(name: str) -> bool:
    """Whether what a builtin is given, or what it gives, may change after it is bound."""
    return name.startswith(_STATEFUL + _OVERWRITING)


def builtin_call(name: str, *args: object, returns: StructInfo, attrs: Attrs = NO_ATTRS) -> Call:
    return Call(ExternFunc(f"vm.builtin.{name}"), tuple(map(as_expr, args)), attrs, (returns,))


def builtin_named(name: str) -> Callable[[Call], Expr]:
    """The rule of an operator whose builtin takes the same operands and gives the same result."""
    return lambda call: builtin_call(name, *call.args, returns=call.struct_info)


def fields_of(value: Expr) -> tuple[Expr, ...]:
    """The fields of a tuple, whether it is written out or is in a variable."""
    if isinstance(value, Tuple):
        return value.fields
    if not isinstance(struct_info := value.struct_info, TupleStructInfo):
        raise WorkbenchError(f"the arguments must be a tuple, and they are {struct_info}")
    return tuple(TupleGetItem(value, index) for index in range(len(struct_info.fields)))
