"""A function's arguments from a `.npz` file, which holds only arrays."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from workbench.errors import WorkbenchError
from workbench.filesystem import opened
from workbench.ir import Function, PrimStructInfo, ShapeStructInfo, StructInfo, TupleStructInfo, tensor_of
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime import Shape
from workbench.tracing import Trace
from workbench.tracing.workloads.request import Request, default_function


def with_inputs(trace: Trace, path: Path) -> Trace:
    """The same steps, to be compared on the arrays in the file."""
    name = trace.request.function or default_function(trace.original)
    function, arrays = trace.original[name], _arrays(path)
    names = [param.name for param in function.params]
    by_position = {f"arr_{at}": each for at, each in enumerate(names)}  # as `np.savez(file, x, w)` calls them
    arrays = {by_position.get(key, key): array for key, array in arrays.items()}
    if unknown := [key for key in arrays if key.partition(".")[0] not in names]:
        raise WorkbenchError(f"{path} has `{unknown[0]}`, but `{name}` takes {', '.join(names) or 'nothing'}")
    if isinstance(function, Function):
        given = {key.partition(".")[0] for key in arrays}
        arrays = {
            p.name: _argument(p.struct_info, p.name, arrays) for p in function.params if p.name in given
        }
    request = Request.of(trace.original, arrays, name)
    return Trace(trace.original, trace.steps, request, trace.tolerance, trace.error, None, trace.starts_after)


def _arrays(path: Path) -> dict[str, Any]:
    with opened(path) as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                return dict(archive)
        except (ValueError, BadZipFile, EOFError) as error:
            raise WorkbenchError(f"cannot read {path} as a .npz file of arrays: {error}") from None


def _argument(struct_info: StructInfo, key: str, arrays: Mapping[str, Any]) -> Any:
    """The fields of a tuple `params` are under `params.0`, `params.1` and so on."""
    if isinstance(struct_info, TupleStructInfo):
        return tuple(_argument(field, f"{key}.{at}", arrays) for at, field in enumerate(struct_info.fields))
    if key not in arrays:
        raise WorkbenchError(f"the inputs have no array `{key}`")
    array, tensor = arrays[key], tensor_of(struct_info)
    if isinstance(struct_info, ShapeStructInfo):
        return Shape(np.ravel(array))
    if isinstance(struct_info, PrimStructInfo) and array.size == 1:
        return array.item()
    # NumPy saves the dtypes that it does not define, such as bfloat16, as raw bytes.
    if tensor and tensor.dtype and array.dtype == np.dtype(("V", numpy_dtype(tensor.dtype).itemsize)):
        return array.view(numpy_dtype(tensor.dtype))
    return array
