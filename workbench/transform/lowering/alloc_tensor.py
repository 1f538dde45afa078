"""Giving a storage of its own to each tensor that the memory plan left alone."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Expr, MatchCast, ShapeExpr, StructInfo, TensorStructInfo
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.memory import alloc_storage, alloc_tensor, builtin_alloc_tensor
from workbench.symbolic import Dim
from workbench.transform.lowering.lowerer import Lowerer
from workbench.transform.passes import Pass


def LowerAllocTensor() -> Pass:
    """Turn each `R.builtin.alloc_tensor` into a storage of just its size, and a tensor in that."""
    return Pass("LowerAllocTensor", lambda module, _: _OwnStorage(module).rewrite_module())


class TensorRequest(NamedTuple):
    """What an `R.builtin.alloc_tensor` asks for."""

    shape: Expr
    dims: tuple[Dim, ...]
    dtype: str
    device_index: Expr
    scope: Expr

    @classmethod
    def of(cls, binding: Binding) -> Self | None:
        """None for any other binding."""
        if not isinstance(call := binding.value, Call) or call.op is not builtin_alloc_tensor:
            return None
        tensor = call.struct_info
        assert isinstance(tensor, TensorStructInfo)
        shape, _, device_index, scope = call.args
        dims = tensor.dims if tensor.dims is not None else getattr(shape.struct_info, "values", None)
        if dims is None or tensor.dtype is None:
            raise WorkbenchError(
                f"the size of `{binding.var.name}` is unknown: it is {tensor}. "
                "State its dtype, and name its sizes with R.match_cast."
            )
        return cls(shape, dims, tensor.dtype, device_index, scope)

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize

    def storage(self, nbytes: Dim, dtype: str) -> Call:
        return alloc_storage.call(ShapeExpr([nbytes]), self.device_index, self.scope, dtype)  # type: ignore[arg-type]

    def within(self, storage: Expr) -> Call:
        return alloc_tensor.call(storage, 0, self.shape, self.dtype, self.device_index)


def multiplied(factors: Iterable[Dim]) -> Dim:
    """A product as written, from left to right, which is how TVM spells a storage's size."""
    first, *others = [factor for factor in factors if not (isinstance(factor, int) and factor == 1)] or [1]
    return math.prod(others, start=first)


class _OwnStorage(Lowerer):
    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        # From here on it is the device index, and not a vdevice, that says where the tensor is.
        is_placed = TensorRequest.of(binding) and not isinstance(binding, MatchCast)
        return None if is_placed else super().rewrite_annotation(binding, value)

    def rewrite_binding(self, binding: Binding) -> Expr:
        if (wanted := TensorRequest.of(binding)) is None:
            return binding.value
        storage = wanted.storage(multiplied([wanted.itemsize, *wanted.dims]), "uint8")
        return wanted.within(self.builder.emit(storage, "storage"))
