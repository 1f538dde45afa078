"""Views of a tensor's bytes, and the explicit allocation of lowered programs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import (
    OBJECT,
    VOID,
    Call,
    DataTypeImm,
    Expr,
    ExternFunc,
    ObjectStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    as_expr,
)
from workbench.ir.dtypes import as_dtype, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.calls import Invocation
from workbench.ops.declaration import operator
from workbench.ops.flops import free, opaque
from workbench.ops.gradients import self_adjoint
from workbench.ops.operands import Operands, TensorArg, tensor
from workbench.ops.parameters import Array, Operand, Prim, ResultTypes, ShapeValue, Tensor, Value, as_shape
from workbench.ops.rules import like_input
from workbench.ops.storage import Storage, StorageView, reinterpret
from workbench.ops.vm import builtin_call, builtin_named, fields_of
from workbench.symbolic import Dim, at_most, product

_declare = partial(operator, flops=free)

_UNSET: Any = ()
"""How TVM writes an argument of `view` that is left as it was. For the dtype it also writes `null_value`."""


def _as_dtype(value: Any) -> Expr:
    return value if isinstance(value, Expr) else DataTypeImm(as_dtype(value))


def _read_dtype(operands: Operands, expr: Expr, name: str) -> str | None:
    if isinstance(expr, DataTypeImm):
        return expr.value
    if not isinstance(expr.struct_info, ObjectStructInfo):
        raise WorkbenchError(f"{name} must be a dtype")
    return None


def _or_unset(kind: Operand) -> Operand:
    def convert(value: Any) -> Expr:
        return Tuple(()) if value is None or value is _UNSET else kind.convert(value)

    def read(operands: Operands, expr: Expr, name: str) -> Any:
        return _UNSET if expr.struct_info == VOID else kind.read(operands, expr, name)

    return Operand(f"{kind.describes}, or None", read, convert)


_DTYPE = Operand("a dtype", _read_dtype, _as_dtype)
DTypeValue: TypeAlias = Annotated[str, _DTYPE]
Unread: TypeAlias = Annotated[Any, Operand("any value", lambda *_: None)]
"""Unlike a `Value`, it is hidden from the rules, so what they infer can be cached."""


def _view_result(data: TensorArg, shape: Sequence[Dim] | None, dtype: str | None, offset: Dim) -> StructInfo:
    dims = data.dims if shape is _UNSET else shape
    dtype = data.dtype if dtype is _UNSET or dtype is None else dtype
    offset = 0 if offset is _UNSET else offset
    if isinstance(offset, int) and offset < 0:
        raise WorkbenchError(f"the offset cannot be negative, but is {offset}")
    if dims is not None and data.dims is not None and dtype and data.dtype:
        end = offset + product(dims) * numpy_dtype(dtype).itemsize
        size = product(data.dims) * numpy_dtype(data.dtype).itemsize
        if at_most(end, size) is False:
            raise WorkbenchError(f"the view ends at byte {end}, but {data.name} has only {size}")
    return tensor(dims, dtype)


@_declare("memory.view", infer=_view_result, memory="view")
def view(
    xp: Backend,
    data: Tensor,
    shape: Annotated[Any, _or_unset(Operand("a shape", Operands.shape, as_shape))] = _UNSET,
    dtype: Annotated[Any, _or_unset(_DTYPE)] = _UNSET,
    relative_byte_offset: Annotated[Any, _or_unset(Operand("an integer", Operands.scalar))] = _UNSET,
) -> Array:
    """Some of a tensor's bytes, read with another shape or dtype."""
    # A shape of rank 0 is an empty tuple too, but of a subclass.
    shape = data.shape if type(shape) is tuple and not shape else shape
    element, start = numpy_dtype(dtype) if dtype else data.dtype, relative_byte_offset or 0
    if isinstance(data, StorageView):
        return replace(
            StorageView.within(data.storage, data.start + start, shape, element),
            is_allocated=data.is_allocated,
        )
    return reinterpret(xp, data, shape, element, start)


@view.as_builtin
def _view_builtin(call: Call) -> Expr:
    data, shape, dtype, offset = call.args
    result = call.struct_info
    assert isinstance(result, TensorStructInfo)
    if shape.struct_info == VOID:
        unchanged = builtin_call("shape_of", data, returns=ShapeStructInfo(ndim=result.ndim))
        shape = unchanged if result.dims is None else ShapeExpr(result.dims)
    if result.dtype is not None:
        dtype = DataTypeImm(result.dtype)
    args = data, shape, dtype, as_expr(0) if offset.struct_info == VOID else offset
    return Call(ExternFunc("runtime.TVMTensorCreateView"), args)


@_declare("memory.ensure_zero_offset", infer=like_input, memory="view")
def ensure_zero_offset(xp: Backend, data: Tensor) -> Array:
    """The same tensor. Kernels here take one that starts anywhere in its storage."""
    return data


ensure_zero_offset.as_builtin(builtin_named("ensure_zero_offset"))
ensure_zero_offset.differentiated_by(self_adjoint)
view.not_differentiable("it reads bytes, and not elements. R.reshape and R.strided_slice have gradients.")


def _storage(*_: object) -> StructInfo:
    return OBJECT


def _nothing(*_: object) -> StructInfo:
    return VOID


def _in_storage(
    storage: None, offset: Dim, shape: Sequence[Dim] | None, dtype: str | None, *_: object
) -> StructInfo:
    return tensor(shape, dtype)


def _without_types(call: Call) -> Call:
    """TVM prints the result's struct info, which the operands already give, and cannot read it back."""
    return replace(call, sinfo_args=()) if call.sinfo_args else call


@_declare(
    "builtin.alloc_tensor",
    infer=lambda shape, dtype, *_: tensor(shape, dtype),
    settle=_without_types,
    memory="allocates",
)
def builtin_alloc_tensor(
    xp: Backend,
    shape: ShapeValue,
    dtype: DTypeValue,
    runtime_device_index: Prim,
    storage_scope: Value = "global",
    *,
    ty_args: ResultTypes = (),
) -> StorageView:
    """A tensor with storage of its own."""
    return StorageView.allocated(shape, numpy_dtype(dtype))


@builtin_alloc_tensor.as_builtin
def _refuse_unplaced_tensor(call: Call) -> Expr:
    raise WorkbenchError("R.builtin.alloc_tensor has no builtin. Run LowerAllocTensor first.")


@_declare("memory.alloc_storage", infer=_storage, memory="allocates")
def alloc_storage(
    xp: Backend, size: ShapeValue, virtual_device_index: Prim, storage_scope: Unread, dtype: DTypeValue
) -> Storage:
    """Storage of `size` bytes, which a memory plan shares among tensors. The dtype is only a hint."""
    return Storage(math.prod(size))


@alloc_storage.as_builtin
def _alloc_storage_builtin(call: Call) -> Expr:
    nbytes, device_index, scope, _ = call.args
    return vm_alloc_storage.call(nbytes, device_index, "uint8", scope)


@_declare("vm.alloc_storage", infer=_storage, memory="allocates")
def vm_alloc_storage(
    xp: Backend,
    shape: ShapeValue,
    runtime_device_index: Prim,
    dtype: DTypeValue,
    storage_scope: Unread = "global",
) -> Storage:
    """Storage for elements of this shape and dtype, as the virtual machine allocates it."""
    return Storage(math.prod(shape) * numpy_dtype(dtype).itemsize)


def _alloc_tensor(
    xp: Backend,
    storage: Unread,
    offset: Prim,
    shape: ShapeValue,
    dtype: DTypeValue,
    runtime_device_ind: Prim = 0,
) -> StorageView:
    """A tensor inside a storage."""
    return StorageView.within(storage, offset, shape, numpy_dtype(dtype))


alloc_tensor = _declare("memory.alloc_tensor", infer=_in_storage, memory="allocates")(_alloc_tensor)
vm_alloc_tensor = _declare("vm.alloc_tensor", infer=_in_storage, memory="allocates")(_alloc_tensor)
alloc_tensor.as_builtin(lambda call: Call(vm_alloc_tensor, call.args))


@_declare("memory.kill_storage", infer=_nothing, pure=False, memory="kills")
def kill_storage(xp: Backend, storage: Unread) -> tuple[()]:
    """End the variable of a storage. The tensors inside it live on."""
    return ()


@_declare("memory.kill_tensor", infer=_nothing, pure=False, memory="kills")
def kill_tensor(xp: Backend, tensor: Unread) -> tuple[()]:
    """End the variable of a tensor. Its views live on."""
    return ()


@_declare("vm.kill_object", infer=_nothing, pure=False, memory="kills")
def kill_object(xp: Backend, obj: Unread) -> tuple[()]:
    """End any variable."""
    return ()


for _kill in (kill_storage, kill_tensor):
    _kill.as_builtin(lambda call: Call(kill_object, call.args))


@operator("vm.call_tir_dyn", infer=_nothing, flops=opaque, pure=False, memory="writes")
def call_tir_dyn(xp: Backend, func: Value, args: Value) -> Invocation:
    """Call a kernel on allocated tensors, with its scalar arguments last, as a shape."""
    *tensors, sizes = args
    if not isinstance(sizes, tuple):
        raise WorkbenchError("the last argument of call_tir_dyn must be a shape of the kernel's scalars")
    return Invocation(func, (*tensors, *sizes))


@call_tir_dyn.as_builtin
def _call_tir_dyn_builtin(call: Call) -> Expr:
    kernel, args = call.args
    return builtin_call("call_tir_dyn", kernel, *fields_of(args), returns=VOID)
