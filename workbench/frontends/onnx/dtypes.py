"""ONNX's element types."""

import onnx

from workbench.errors import UnsupportedError
from workbench.ir.dtypes import DTYPES


def dtype_named(code: int) -> str:
    """The dtype for one of ONNX's element types."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise UnsupportedError(f"there is no element type {code}")
    if (name := onnx.helper.tensor_dtype_to_np_dtype(code).name) not in DTYPES:
        raise UnsupportedError(f"the element type {onnx.TensorProto.DataType.Name(code)} is not supported")
    return name
