"""Relax values as the operands of a tensor expression, and the `R.call_tir` that computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import (
    Call,
    Expr,
    GlobalVar,
    PrimFunc,
    PrimStructInfo,
    PrimValue,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    TupleStructInfo,
    tensor_of,
)
from workbench.ops.kernel_calls import call_tir
from workbench.ops.te.lowering import kernel_of
from workbench.ops.te.tensors import Tensor, placeholder
from workbench.ops.vm import fields_of
from workbench.symbolic import Symbol, as_prim


def is_concrete(struct_info: StructInfo) -> bool:
    """Whether a kernel can stand for it: it is made of tensors, shapes and scalars, and lists every size."""
    if isinstance(struct_info, TupleStructInfo):
        return all(map(is_concrete, struct_info.fields))
    if (tensor := tensor_of(struct_info)) is not None:
        return tensor.dims is not None and tensor.dtype is not None
    if isinstance(struct_info, ShapeStructInfo):
        return struct_info.values is not None
    return isinstance(struct_info, PrimStructInfo)


def placeholder_for(struct_info: StructInfo, name: str) -> Tensor:
    tensor = tensor_of(struct_info)
    assert tensor is not None
    return placeholder(tensor.dims, tensor.dtype, name)


@dataclass(frozen=True, slots=True)
class PendingKernelCall:
    """A kernel that no module holds yet, and its arguments."""

    kernel: PrimFunc
    args: tuple[Expr, ...]

    def through(self, name: GlobalVar, out_ty: StructInfo) -> Call:
        return call_tir.call(name, Tuple(self.args), out_ty)


@dataclass(slots=True)
class KernelOperands:
    """Reads the operands of one call, and remembers which value each placeholder stands for."""

    tensors: dict[Tensor, Expr] = field(default_factory=dict)
    _scalars: dict[Symbol, Expr] = field(default_factory=dict)

    def read(self, expr: Expr, name: str) -> Any:
        if isinstance(expr, PrimValue):
            return expr.value
        match struct_info := expr.struct_info:
            case TupleStructInfo():
                return tuple(self.read(item, f"{name}_{index}") for index, item in enumerate(fields_of(expr)))
            case _ if not is_concrete(struct_info):
                raise WorkbenchError(
                    f"a kernel needs the dtype and each size of its operands, and one is {struct_info}. "
                    "State them with R.match_cast."
                )
            case ShapeStructInfo():
                return struct_info.values
            case PrimStructInfo(value=None):
                self._scalars[symbol := Symbol(name, struct_info.dtype)] = expr
                return symbol
            case PrimStructInfo():
                return as_prim(struct_info.value)
        self.tensors[tensor := placeholder_for(struct_info, name)] = expr
        return tensor

    def kernel_call(self, results: Sequence[Tensor]) -> PendingKernelCall:
        kernel, symbols = kernel_of(list(self.tensors), results)
        scalars = (self._scalars[s] if s in self._scalars else PrimValue(s) for s in symbols)
        return PendingKernelCall(kernel, (*self.tensors.values(), *scalars))


def as_results(made: Any, maker: str) -> list[Tensor]:
    """What a user's function has returned, as a list of tensors."""
    results = list(made) if isinstance(made, tuple | list) else [made]
    if not results or not all(isinstance(result, Tensor) for result in results):
        raise WorkbenchError(f"{maker} must return a tensor from te.compute, or several; not {made!r}")
    return results
