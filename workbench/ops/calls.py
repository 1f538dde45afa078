"""Calls out of the program, and closures.

When a program runs, every function value is a Python callable.
"""

import builtins
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import (
    OBJECT,
    VOID,
    Attrs,
    Call,
    Expr,
    ExternFunc,
    StringImm,
    StructInfo,
    Tuple,
    TupleStructInfo,
    as_expr,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.expr import written
from workbench.ops.backend import Backend
from workbench.ops.declaration import composite, operator
from workbench.ops.externs import registered
from workbench.ops.flops import free, opaque
from workbench.ops.gradients import zero_gradient
from workbench.ops.operands import TensorArg
from workbench.ops.parameters import Array, Ints, Operand, ResultTypes, TensorOrPrim, Types, Value, itself
from workbench.ops.rules import require_dtype
from workbench.ops.storage import StorageView
from workbench.ops.vm import builtin_call, fields_of

_opaque_call = partial(operator, flops=opaque)


@dataclass(frozen=True, slots=True)
class Invocation:
    """A call that an operator leaves to the executor, whose stack is deeper than Python's."""

    function: Any
    args: Sequence[Any]
    overwritten: Collection[int] = ()
    """The arguments of which a Python function gets copies that it may write."""
    outputs: Any = None
    """The destinations among the arguments, if they are the call's result."""


@dataclass(frozen=True, slots=True)
class BoundFunction:
    """A function whose last parameters are fixed."""

    function: Callable[..., Any]
    last: Sequence[Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*args, *self.last)


def _as_extern(value: Any) -> Expr:
    return ExternFunc(value) if isinstance(value, str) else as_expr(value)


def _as_tuple(value: Any) -> Expr:
    expr = as_expr(value)
    return expr if isinstance(expr, Tuple) else Tuple((expr,))


class OutputTypes(Types):
    """`out_ty`: several outputs are stored as one tuple."""

    @staticmethod
    def convert(value: Any) -> tuple[StructInfo, ...]:
        types = Types.convert(value)
        return types if len(types) == 1 else (TupleStructInfo(types),)


EXTERN = Operand("the name of a registered function", itself, _as_extern)
Extern: TypeAlias = Annotated[Callable[..., Any], EXTERN]
Arguments: TypeAlias = Annotated[tuple[Any, ...], Operand("a tuple of values", itself, _as_tuple)]
Outputs: TypeAlias = Annotated[tuple[StructInfo, ...], OutputTypes()]


def _stated(*_: Expr, ty_args: Sequence[StructInfo] = (), out_ty: Sequence[StructInfo] = ()) -> StructInfo:
    types = ty_args or out_ty
    return OBJECT if not types else types[0] if len(types) == 1 else TupleStructInfo(types)


def allocatable(*_: Expr, out_ty: Sequence[StructInfo]) -> StructInfo:
    """The rule of a call that passes its destinations, which must be allocated before it runs."""
    for leaf in leaves(out_ty[0]):
        tensor = tensor_of(leaf)
        if tensor is None or tensor.dims is None or tensor.dtype is None:
            raise WorkbenchError(f"each output needs a dtype and a shape expression, and one is {leaf}")
    return out_ty[0]


def _shaped(*_: Expr, out_ty: Sequence[StructInfo]) -> StructInfo:
    """TVM lets the output of a packed call have no dtype, although it cannot then allocate it."""
    for leaf in leaves(out_ty[0]):
        if (tensor := tensor_of(leaf)) is None or tensor.dims is None:
            raise WorkbenchError(f"each output needs a shape expression, and one is {leaf}")
    return out_ty[0]


@composite("call_packed")
def call_packed(func: str, *args: Any, **keywords: Any) -> Expr:
    """Call a registered function that may have side effects. `ty_args` says what it returns."""
    stated = [keywords.pop(spelling) for spelling in Types.spellings if spelling in keywords]
    types = Types.convert(stated[0]) if stated and stated[0] is not None else ()
    return written(Call(_as_extern(func), tuple(map(as_expr, args)), Attrs(keywords), types))


@_opaque_call("call_pure_packed", infer=_stated, on_host=True)
def call_pure_packed(xp: Backend, func: Extern, *args: Value, ty_args: ResultTypes = ()) -> Any:
    """Call a registered function that has no side effects."""
    return Invocation(func, args)


@_opaque_call("call_dps_packed", infer=_shaped, on_host=True)
def call_dps_packed(xp: Backend, func: Extern, args: Arguments, out_ty: Outputs) -> Any:
    """Call a registered function that writes its results into its last arguments."""
    tensors: list[Any] = [tensor_of(leaf) for leaf in leaves(out_ty[0])]
    if any(tensor.dtype is None for tensor in tensors):
        raise WorkbenchError("an output has no dtype, so it cannot be allocated. State one in out_ty.")
    outputs = tuple(StorageView.allocated(tensor.dims, numpy_dtype(tensor.dtype)) for tensor in tensors)
    inputs = (arg.read(xp) if isinstance(arg, StorageView) else arg for arg in args)
    is_tuple = isinstance(out_ty[0], TupleStructInfo)
    return Invocation(func, (*inputs, *outputs), outputs=outputs if is_tuple else outputs[0])


def check_inplace_indices(inplace_indices: Sequence[int], count: int) -> None:
    """An in-place call must write to some of its `count` arguments. An index of -1 asks for a new output."""
    found = [index for index in inplace_indices if index != -1]
    if not found or len(set(found)) != len(found) or not set(found) <= set(range(count)):
        raise WorkbenchError(
            f"inplace_indices must name distinct arguments, at least one; not {list(inplace_indices)}"
        )


def _inplace_result(
    func: Expr, *args: Expr, inplace_indices: Sequence[int], ty_args: Sequence[StructInfo]
) -> StructInfo:
    check_inplace_indices(inplace_indices, len(args))
    return _stated(ty_args=ty_args)


@_opaque_call("call_inplace_packed", infer=_inplace_result, on_host=True)
def call_inplace_packed(
    xp: Backend, func: Extern, *args: Value, inplace_indices: Ints, ty_args: ResultTypes
) -> Any:
    """Call a registered function that overwrites some arguments and returns them. It is given copies."""
    return Invocation(func, args, overwritten=inplace_indices)


@_opaque_call(
    "call_builtin_with_ctx", infer=lambda *_, ty_args: _stated(ty_args=ty_args or [VOID]), pure=False
)
def call_builtin_with_ctx(xp: Backend, func: Extern, args: Arguments, *, ty_args: ResultTypes = ()) -> Any:
    """Call a function of the runtime."""
    return Invocation(func, args)


def packed_callee(expr: Expr) -> str | None:
    """The name of the packed function that `expr` calls, under any spelling."""
    match expr:
        case Call(op=ExternFunc(global_symbol=name)):
            return name
        case Call(op=op, args=(ExternFunc(global_symbol=name), *_)) if op in _PACKED_CALLS:
            return name
    return None


_PACKED_CALLS = (call_pure_packed, call_dps_packed, call_inplace_packed, call_builtin_with_ctx)


def _unpack_arguments(call: Call) -> Call:
    """TVM prints the arguments as one tuple, but reads them one by one."""
    name, *args = call.args
    return (
        replace(call, args=(name, *args[0].fields)) if len(args) == 1 and isinstance(args[0], Tuple) else call
    )


@_opaque_call("call_py_func", infer=_stated, settle=_unpack_arguments, pure=False)
def call_py_func(xp: Backend, py_func_name: Value, *args: Value, out_ty: Outputs) -> Any:
    """Call a registered Python function."""
    return registered(py_func_name)(*args)


@call_py_func.as_builtin
def _call_py_func_builtin(call: Call) -> Expr:
    name, *args = call.args
    return builtin_call("call_py_func", (name, args), returns=call.struct_info)


@operator("make_closure", infer=lambda func, args: OBJECT, flops=free, on_host=True)
def make_closure(xp: Backend, func: Value, args: Arguments) -> Callable[..., Any]:
    """A function whose last parameters are fixed to `args`."""
    return BoundFunction(func, args)


@make_closure.as_builtin
def _make_closure_builtin(call: Call) -> Expr:
    function, captured = call.args
    return builtin_call("make_closure", function, *fields_of(captured), returns=OBJECT)


def _invoke(xp: Backend, closure: Value, args: Arguments, ty_args: ResultTypes = ()) -> Any:
    """Call a closure."""
    return Invocation(closure, args)


invoke_closure = _opaque_call("invoke_closure", infer=_stated, pure=False)(_invoke)
invoke_pure_closure = _opaque_call("invoke_pure_closure", infer=_stated, on_host=True)(_invoke)


FORWARDING = (call_pure_packed, call_dps_packed, call_builtin_with_ctx, invoke_closure, invoke_pure_closure)
"""The operators that only pass their operands on. The callee decides whether it needs them on the host."""


@invoke_closure.as_builtin
@invoke_pure_closure.as_builtin
def _invoke_builtin(call: Call) -> Expr:
    closure, args = call.args
    return call_builtin_with_ctx.call(
        "vm.builtin.invoke_closure", (closure, *fields_of(args)), ty_args=OBJECT
    )


@operator("null_value", infer=lambda: OBJECT, flops=free)
def null_value(xp: Backend) -> None:
    """No value: None when the program runs."""


def _formatted(format: str, values: Sequence[Any]) -> str:
    if not format:
        return ", ".join(map(str, values))
    # Not `str.format`, which would let pasted text walk the attributes of the values.
    pieces = format.split("{}")
    return pieces[0] + "".join(f"{value}{piece}" for value, piece in zip(values, pieces[1:], strict=False))


@operator("print", infer=lambda *_: VOID, flops=free, pure=False)
def print(xp: Backend, *values: Value, format: Value = "") -> tuple[()]:
    """Print the values, each in the place of a `{}` if there is a format."""
    builtins.print(_formatted(format, values))
    return ()


def _assertion_result(condition: TensorArg, *_: Expr) -> StructInfo:
    require_dtype(condition, lambda dtype: dtype == "bool", "a bool")
    condition.of_rank(0)
    return VOID


def _spread_format_args(call: Call) -> Call:
    """Hand-written calls give the values as a list, and may give the format by position."""
    condition, *values, format = call.args
    if len(values) == 2 and isinstance(values[1], StringImm) and getattr(format, "value", None) == "":
        format = values.pop()
    if len(values) == 1 and isinstance(values[0], Tuple):
        values = list(values[0].fields)
    args = (condition, *values, format)
    return call if args == call.args else replace(call, args=args)


@operator("assert_op", infer=_assertion_result, flops=free, settle=_spread_format_args, pure=False)
def assert_op(xp: Backend, condition: TensorOrPrim, *format_args: Value, format: Value = "") -> Array:
    """Stop the program with a message unless the condition holds."""
    if not condition:
        raise WorkbenchError(f"assertion failed: {_formatted(format, format_args)}".removesuffix(": "))
    return ()


null_value.differentiated_by(zero_gradient)
for _call in (call_pure_packed, call_dps_packed, call_inplace_packed):
    _call.not_differentiable("it calls an external function. Declare that as an operator with a rule.")
for _call in (make_closure, invoke_pure_closure):
    _call.not_differentiable("a closure hides its function. Take the gradient before LambdaLift.")
