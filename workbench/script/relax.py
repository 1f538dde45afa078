"""`R`: Relax's frames, struct info and values, and every declared operator, under TVM's names.

Editors and type checkers read `relax.pyi` instead, which `tools/stubs.py` writes from this module.
"""

import builtins
import typing
from functools import partial

from workbench.ir import DeviceMesh, ExternFunc, ShapeExpr
from workbench.ops.placement import device, stop_lift_params
from workbench.script import values
from workbench.script.function_frames import (
    Else,
    If,
    Then,
    arg,
    dataflow,
    emit,
    emit_te,
    func_attr,
    func_name,
    func_ret_struct_info,
    func_ret_value,
    function,
    match_cast,
    output,
)
from workbench.script.ir import Range
from workbench.script.namespace import Namespace, documented, operators as _operators
from workbench.script.struct_info import DTensor, Function as Callable, Object, Prim, Shape, Tensor, Tuple
from workbench.script.values import (
    call_by_name as emit_with_ty,
    const,
    data_type as dtype,
    make_tuple as tuple,
    prim_value,
    string as str,
    tuple_item as TupleGetItem,
)

__all__ = [
    "Any",
    "Callable",
    "DTensor",
    "Else",
    "ExternFunc",
    "If",
    "Object",
    "Prim",
    "Range",
    "Shape",
    "ShapeExpr",
    "Tensor",
    "Then",
    "Tuple",
    "TupleGetItem",
    "arg",
    "const",
    "cpu",
    "cuda",
    "dataflow",
    "device",
    "device_mesh",
    "dist",
    "distributed",
    "dtype",
    "emit",
    "emit_match_cast",
    "emit_te",
    "emit_with_ty",
    "emit_with_type",
    "func_attr",
    "func_name",
    "func_ret_struct_info",
    "func_ret_ty",
    "func_ret_type",
    "func_ret_value",
    "function",
    "match_cast",
    "metal",
    "opencl",
    "output",
    "prim_value",
    "rocm",
    "shape",
    "stop_lift_params",
    "str",
    "tuple",
    "vulkan",
    "webgpu",
]

Any = Object
shape = ShapeExpr
device_mesh = DeviceMesh
emit_match_cast = match_cast
emit_with_type = emit_with_ty
func_ret_ty = func_ret_type = func_ret_struct_info
cpu, cuda, metal, opencl, rocm, vulkan, webgpu = (
    documented(partial(device, kind), kind, f'Short for `R.device("{kind}", index)`.')
    for kind in ("cpu", "cuda", "metal", "opencl", "rocm", "vulkan", "webgpu")
)
dist = distributed = Namespace(
    "dist.", {"DTensor": DTensor, "const": values.distributed_const, "device_mesh": device_mesh}
)


def __getattr__(name: builtins.str) -> typing.Any:
    found = getattr(_operators, name)
    if name in vars(_operators):  # Python builds an exception before each call of this function
        globals()[name] = found
    return found


def __dir__() -> list[builtins.str]:
    return [*__all__, *dir(_operators)]
