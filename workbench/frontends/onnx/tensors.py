"""Reading the tensors of an ONNX model, which may be in other files, as those of any model above 2 GiB do.

Such data goes straight into arrays and never into the model, which protobuf could then no longer serialise.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from workbench.errors import WorkbenchError
from workbench.file_formats import check_not_pointer
from workbench.filesystem import companion, opened
from workbench.frontends.common.values import Array
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.frontends.onnx.model_file import RawData
from workbench.frontends.onnx.narrow import NARROW_BITS, Packed, byte_dims
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.array_files import byte_count, read_array


def stored_as(tensor: onnx.TensorProto) -> tuple[list[Any], str]:
    """The shape and the dtype of the array that holds it."""
    if tensor.data_type in NARROW_BITS:
        return byte_dims(list(tensor.dims), tensor.data_type), "uint8"
    return list(tensor.dims), dtype_named(tensor.data_type)


def held_in(data: Expr, tensor: onnx.TensorProto) -> Expr | Packed:
    return Packed(data, list(tensor.dims), tensor.data_type) if tensor.data_type in NARROW_BITS else data


class TensorReader(NamedTuple):
    path: Path | None
    """Of the model, if it came from a file."""
    raw_data: RawData

    def constant(self, tensor: onnx.TensorProto, weight_name: str | None = None) -> Expr | Packed:
        constant = Constant.of(self.array(tensor))
        return held_in(constant.named(weight_name) if weight_name else constant, tensor)

    def array(self, tensor: onnx.TensorProto) -> Array:
        """The elements, or the bytes if they have a narrow type."""
        dims, dtype = stored_as(tensor)
        if onnx.external_data_helper.uses_external_data(tensor):
            data, offset = self.locate(tensor)
            with opened(data) as file:
                file.seek(offset)
                return read_array(file, numpy_dtype(dtype), dims)
        try:
            if id(tensor) in self.raw_data and not tensor.HasField("raw_data"):
                return self.raw_data[id(tensor)][1].view(numpy_dtype(dtype)).reshape(dims)
            if tensor.data_type not in NARROW_BITS:
                return np.require(onnx.numpy_helper.to_array(tensor), requirements="C")
            if tensor.HasField("raw_data"):
                return np.frombuffer(tensor.raw_data, np.uint8).reshape(dims)
            return np.array(tensor.int32_data).astype(np.uint8).reshape(dims)
        except (TypeError, ValueError) as error:
            raise WorkbenchError(f"the tensor `{tensor.name}` is damaged: {error}") from None

    def locate(self, tensor: onnx.TensorProto) -> tuple[Path, int]:
        """The file that has the tensor's data and the offset in it, once the data is known to be there."""
        if self.path is None:
            raise WorkbenchError(
                "the model's weights are in other files. Pass its path, so that they can be found."
            )
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = str(entries.get("location", ""))
        refusal = f"cannot read `{tensor.name}` from {self.path.parent / name}"
        with opened(data := companion(self.path, name)) as file:
            check_not_pointer(self.path.parent / name, file)
            status = data.stat()
        if status.st_nlink > 1:  # ONNX's own loader has this guard too
            raise WorkbenchError(f"{refusal}: it is a hard link, which may lead out of the folder. Copy it.")
        try:
            dims, dtype = stored_as(tensor)
            needed = byte_count(numpy_dtype(dtype), dims)
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", 0)) or status.st_size - offset
        except ValueError as error:
            raise WorkbenchError(f"{refusal}: {error}") from None
        if not 0 <= offset <= status.st_size - needed:
            raise WorkbenchError(
                f"{refusal}: it takes {needed} bytes from offset {offset}, and the file has {status.st_size}"
            )
        if needed and length != needed and (int(entries.get("length", 0)) or "offset" not in entries):
            raise WorkbenchError(f"{refusal}: its shape takes {needed} bytes, and it is given {length}")
        return data, offset
