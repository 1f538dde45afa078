"""Calls of the builtins of TVM's virtual machine, for the rules that `LowerRuntimeBuiltin` applies."""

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
