"""The type checks that `VMShapeLower` puts at a function's parameters, casts and result, in TVM's words.

The last argument of each says where in the program the check is from.
"""

from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import dtype_name, is_float
from workbench.runtime.builtins.declaration import builtin, require
from workbench.runtime.values import Shape, is_tensor

_TYPE_KEYS: dict[type, str] = {Shape: "ffi.Shape", tuple: "ffi.Array", str: "ffi.String", type(None): "None"}


def _type_key(value: Any) -> str:
    """What TVM calls the value's type."""
    if is_tensor(value):
        return "ffi.Tensor"
    return "ffi.Function" if callable(value) else _TYPE_KEYS.get(type(value), type(value).__name__)


def _expect(holds: bool, context: str | None, expected: str, found: object) -> None:
    if not holds:
        raise WorkbenchError(f"{context or ''} expect {expected} but get {found}".lstrip())


@builtin("vm.builtin.check_tensor_info", is_traceable=True)
def _check_tensor_info(value: Any, rank: int, *dtype_and_context: Any) -> None:
    require(len(dtype_and_context) in (1, 2), "it takes (value, rank, dtype, context), or that without dtype")
    dtype, context = (None, *dtype_and_context)[-2:]
    _expect(is_tensor(value), context, "a Tensor", _type_key(value))
    _expect(rank in (-1, len(value.shape)), context, f"Tensor with ndim {rank}", len(value.shape))
    found = dtype_name(value.dtype)
    _expect(dtype in (None, "", "void", found), context, f"Tensor with dtype {dtype}", found)


@builtin("vm.builtin.check_shape_info", is_traceable=True)
def _check_shape_info(value: Any, rank: int, context: str | None = None) -> None:
    _expect(isinstance(value, Shape), context, "a Shape", _type_key(value))
    _expect(rank in (-1, len(value)), context, f"Shape with ndim {rank}", len(value))


@builtin("vm.builtin.check_tuple_info", is_traceable=True)
def _check_tuple_info(value: Any, size: int, context: str | None = None) -> None:
    _expect(type(value) in (tuple, list), context, "a Tuple", _type_key(value))
    expected = f"a Tuple with {size} elements, "
    _expect(len(value) == size, context, expected, f"a Tuple with {len(value)} elements.")


@builtin("vm.builtin.check_prim_value_info", is_traceable=True)
def _check_prim_value_info(value: Any, dtype: str, context: str | None = None) -> None:
    holds = isinstance(value, int | float if is_float(dtype) else int)
    require(holds, f"{context or ''}, expected dtype {dtype}, but received {_type_key(value)}".lstrip(", "))


@builtin("vm.builtin.check_string_info", is_traceable=True)
def _check_string_info(value: Any, context: str | None = None) -> None:
    _expect(isinstance(value, str), context, "a string", _type_key(value))


@builtin("vm.builtin.check_func_info")
def _check_func_info(value: Any, context: str | None = None) -> None:
    _expect(callable(value), context, "a Function", _type_key(value))
