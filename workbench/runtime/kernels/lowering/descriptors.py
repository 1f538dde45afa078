"""Reading the fields of a `DLTensor` through a handle, as the kernels of `R.inspect` do.

The kernel gains a last parameter for each such handle: an array of the fields, the sizes and the strides.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ir.buffers import row_major_strides
from workbench.ir.dtypes import BITS, dlpack_code, dtype_name
from workbench.ir.kernel import Buffer, PrimFunc
from workbench.ir.kernel_exprs import Intrinsic
from workbench.ops.parameters import Array
from workbench.runtime.kernels.lowering.forms import calls_in
from workbench.symbolic import Imm, PrimExpr, Symbol
from workbench.tir.visitors import PyStmtExprMutator

_DATA, _SHAPE, _STRIDES, _RANK, _CODE, _BITS, _LANES, _BYTE_OFFSET = range(1, 9)
"""TVM's numbers for the fields."""
_FIELDS = _BYTE_OFFSET + 1


def descriptor(tensor: Any) -> Array:
    fields, dtype = np.zeros(_FIELDS, np.int64), dtype_name(tensor.dtype)
    fields[[_RANK, _CODE, _BITS, _LANES]] = len(tensor.shape), dlpack_code(dtype), BITS[dtype], 1
    return np.array([*fields, *tensor.shape, *row_major_strides(tensor.shape)], np.int64)


def with_descriptors(kernel: PrimFunc) -> tuple[PrimFunc, tuple[int, ...]]:
    """The kernel, and the positions of the handles that its new parameters describe."""
    if "tvm_struct_get" not in calls_in(kernel):
        return kernel, ()
    body = (reader := _FieldReader(kernel)).rewrite(kernel.body)
    params = (*kernel.params, *reader.descriptors.values())
    return replace(kernel, params=params, body=body), tuple(reader.descriptors)


class _FieldReader(PyStmtExprMutator):
    def __init__(self, kernel: PrimFunc) -> None:
        self._positions = {param: position for position, param in enumerate(kernel.params)}
        self.descriptors: dict[int, Buffer] = {}

    def visit_intrinsic(self, node: Intrinsic) -> PrimExpr | None:
        match node.name, node.args:
            case "tvm_struct_get", (Symbol() as handle, Imm(value=0), Imm(value=field), _) if (
                handle in self._positions and _DATA <= field < _FIELDS
            ):
                return handle if field == _DATA else self._field(handle, int(field), node.dtype)
        return None

    def _field(self, handle: Symbol, field: int, dtype: str) -> PrimExpr:
        new = Buffer(handle.name, (Symbol("length"),), "int64")
        fields = self.descriptors.setdefault(self._positions[handle], new)
        if field not in (_SHAPE, _STRIDES):
            return fields[field].astype(dtype)
        start = _FIELDS if field == _SHAPE else fields[_RANK] + _FIELDS
        return Intrinsic("address_of", (fields[start],), "handle")
