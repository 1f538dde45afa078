"""What `LowerRuntimeBuiltin` makes of each operator that TVM's virtual machine has a builtin for."""

from workbench.errors import WorkbenchError
from workbench.ir import (
    NO_ATTRS,
    OBJECT,
    VOID,
    Attrs,
    Call,
    DataTypeImm,
    Expr,
    ExternFunc,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    as_expr,
)
from workbench.ops import calls, memory, placement, reshaping, shapes
from workbench.transform.lowering.lowerer import fields_of


def _builtin(name: str, *args: object, returns: StructInfo, attrs: Attrs = NO_ATTRS) -> Call:
    return Call(ExternFunc(f"vm.builtin.{name}"), tuple(map(as_expr, args)), attrs, (returns,))


@memory.call_tir_dyn.as_builtin
def _call_tir_dyn(call: Call) -> Expr:
    kernel, args = call.args
    return _builtin("call_tir_dyn", kernel, *fields_of(args), returns=VOID)


@reshaping.reshape.as_builtin
def _reshape(call: Call) -> Expr:
    if not isinstance(shape := call.args[1].struct_info, ShapeStructInfo):
        raise WorkbenchError(f"the second argument of R.reshape must be a shape, and it is {shape}")
    return _builtin("reshape", *call.args, returns=call.struct_info)


@shapes.shape_of.as_builtin
def _shape_of(call: Call) -> Expr:
    return _builtin("shape_of", *call.args, returns=call.struct_info)


@shapes.tensor_to_shape.as_builtin
def _tensor_to_shape(call: Call) -> Expr:
    return _builtin("tensor_to_shape", *call.args, returns=call.struct_info)


@calls.call_py_func.as_builtin
def _call_py_func(call: Call) -> Expr:
    name, *args = call.args
    return _builtin("call_py_func", (name, args), returns=call.struct_info)


@placement.to_vdevice.as_builtin
def _to_device(call: Call) -> Expr:
    vdevice = call.attrs["dst_vdevice"]
    where = vdevice.target.device_type, vdevice.vdevice_id, vdevice.memory_scope
    attrs = Attrs({"attrs_type_key": "relax.attrs.ToVDeviceAttrs", **call.attrs})
    return _builtin("to_device", *call.args, *where, returns=call.struct_info, attrs=attrs)


@calls.make_closure.as_builtin
def _make_closure(call: Call) -> Expr:
    function, captured = call.args
    return _builtin("make_closure", function, *fields_of(captured), returns=OBJECT)


@calls.invoke_closure.as_builtin
@calls.invoke_pure_closure.as_builtin
def _invoke_closure(call: Call) -> Expr:
    closure, args = call.args
    return calls.call_builtin_with_ctx.call(
        "vm.builtin.invoke_closure", (closure, *fields_of(args)), ty_args=OBJECT
    )


@memory.builtin_alloc_tensor.as_builtin
def _refuse_unplaced_tensor(call: Call) -> Expr:
    raise WorkbenchError("R.builtin.alloc_tensor has no builtin. Run LowerAllocTensor first.")


@memory.alloc_storage.as_builtin
def _alloc_storage(call: Call) -> Expr:
    nbytes, device_index, scope, _ = call.args
    return memory.vm_alloc_storage.call(nbytes, device_index, "uint8", scope)


@memory.alloc_tensor.as_builtin
def _alloc_tensor(call: Call) -> Expr:
    return Call(memory.vm_alloc_tensor, call.args)


@memory.kill_tensor.as_builtin
@memory.kill_storage.as_builtin
def _kill(call: Call) -> Expr:
    return Call(memory.kill_object, call.args)


@memory.view.as_builtin
def _view(call: Call) -> Expr:
    data, shape, dtype, offset = call.args
    result = call.struct_info
    assert isinstance(result, TensorStructInfo)
    if shape.struct_info == VOID:
        whole = _builtin("shape_of", data, returns=ShapeStructInfo(ndim=result.ndim))
        shape = whole if result.dims is None else ShapeExpr(result.dims)
    if result.dtype is not None:
        dtype = DataTypeImm(result.dtype)
    args = data, shape, dtype, as_expr(0) if offset.struct_info == VOID else offset
    return Call(ExternFunc("runtime.TVMTensorCreateView"), args)


@memory.ensure_zero_offset.as_builtin
def _ensure_zero_offset(call: Call) -> Expr:
    return _builtin("ensure_zero_offset", *call.args, returns=call.struct_info)
