"""Calls of kernels. The call allocates the outputs, so it is pure although the kernel is not."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Protocol, TypeAlias, TypeGuard

from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Expr,
    FuncStructInfo,
    GlobalVar,
    PrimStructInfo,
    PrimValue,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    TupleStructInfo,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import call_result, contradiction
from workbench.ops.backend import Backend
from workbench.ops.calls import Outputs, allocatable, check_inplace_indices
from workbench.ops.declaration import composite, operator
from workbench.ops.flops import opaque
from workbench.ops.parameters import Array, Attribute, Ints, Operand, Text, as_shape, as_tuple, itself


class RunnableKernel(Protocol):
    """What the executor hands over for a kernel."""

    def run(self, xp: Backend, args: Sequence[Any], outputs: Collection[int]) -> Sequence[Array]:
        """The arguments as they are once the kernel has run. It may only write to those at `outputs`."""


def _as_kernel(value: Any) -> Expr:
    if isinstance(value, str):  # as the oldest tutorials write it
        return GlobalVar(value)
    if not isinstance(value, GlobalVar):
        raise WorkbenchError("expected a kernel of the module, such as `cls.matmul`")
    return value


Kernel: TypeAlias = Annotated[RunnableKernel, Operand("a kernel", itself, _as_kernel)]
Inputs: TypeAlias = Annotated[tuple[Any, ...], Operand("a tuple of values", itself, as_tuple)]
Sizes: TypeAlias = Annotated[tuple[int, ...] | None, Operand("a shape", itself, as_shape)]
Options: TypeAlias = Annotated[Mapping[str, Any] | None, Attribute("a dictionary", Attrs)]


def _input_types(args: Expr) -> list[StructInfo]:
    if isinstance(args, Tuple):
        return [
            PrimStructInfo(arg.value.dtype, arg.value) if isinstance(arg, PrimValue) else arg.struct_info
            for arg in args.fields
        ]
    if not isinstance(args.struct_info, TupleStructInfo):
        raise WorkbenchError(f"the arguments must be a tuple, not {args.struct_info}")
    return list(args.struct_info.fields)


def _check_signature(func: GlobalVar, given: Sequence[StructInfo], tir_vars: Expr | None) -> None:
    sizes = ShapeStructInfo(()) if tir_vars is None else tir_vars.struct_info
    if not isinstance(sizes, ShapeStructInfo) or sizes.ndim < 0:
        raise WorkbenchError(f"tir_vars must be a shape of known length, not {sizes}")
    signature = func.struct_info
    if not isinstance(signature, FuncStructInfo) or signature.params is None:
        return
    given = [*given, *[PrimStructInfo("int64")] * sizes.ndim]
    if len(given) != len(signature.params):
        raise WorkbenchError(
            f"`{func.name}` has {len(signature.params)} parameters, but the arguments, "
            f"outputs and tir_vars of this call come to {len(given)}"
        )
    # An integer is passed by value, whatever its width.
    given = [
        PrimStructInfo(param.dtype) if _is_integer(param) and _is_integer(arg) else arg
        for param, arg in zip(signature.params, given, strict=True)
    ]
    call_result(f"`{func.name}`", signature, given)


def _is_integer(struct_info: StructInfo) -> TypeGuard[PrimStructInfo]:
    return isinstance(struct_info, PrimStructInfo) and "int" in struct_info.dtype


def _result(
    func: GlobalVar, args: Expr, tir_vars: Expr | None = None, *, out_ty: Sequence[StructInfo]
) -> StructInfo:
    result = allocatable(out_ty=out_ty)
    _check_signature(func, [*_input_types(args), *leaves(result)], tir_vars)
    return result


def _inplace_result(
    func: GlobalVar,
    args: Expr,
    tir_vars: Expr | None = None,
    *,
    inplace_indices: Sequence[int],
    out_ty: Sequence[StructInfo],
) -> StructInfo:
    result, inputs = allocatable(out_ty=out_ty), _input_types(args)
    outputs = list(leaves(result))
    if len(inplace_indices) != len(outputs):
        raise WorkbenchError(f"there are {len(outputs)} outputs, but {len(inplace_indices)} inplace_indices")
    check_inplace_indices(inplace_indices, len(inputs))
    pairs = list(zip(inplace_indices, outputs, strict=True))
    for index, output in pairs:
        if index != -1 and (reason := contradiction(output, inputs[index])):
            raise WorkbenchError(f"argument {index} cannot hold its output: {reason}")
    _check_signature(func, [*inputs, *(output for index, output in pairs if index == -1)], tir_vars)
    return result


def _run(
    xp: Backend,
    func: RunnableKernel,
    args: Sequence[Any],
    result: StructInfo,
    tir_vars: Sequence[int] | None,
    inplace_indices: Sequence[int] = (),
) -> Any:
    if not hasattr(func, "run"):
        raise WorkbenchError("R.call_tir calls a kernel (@T.prim_func), and this is a Relax function")
    given, outputs = list(args), []
    tensors: list[Any] = [tensor_of(leaf) for leaf in leaves(result)]
    for tensor, index in zip(tensors, inplace_indices or [-1] * len(tensors), strict=True):
        outputs.append(len(given) if index == -1 else index)
        if index == -1:
            given.append(xp.uninitialized(tensor.dims, numpy_dtype(tensor.dtype)))
    after = func.run(xp, [*given, *(tir_vars or ())], outputs)
    return (
        tuple(after[index] for index in outputs) if isinstance(result, TupleStructInfo) else after[outputs[0]]
    )


@operator("call_tir", infer=_result, flops=opaque)
def call_tir(xp: Backend, func: Kernel, args: Inputs, out_ty: Outputs, tir_vars: Sizes = None) -> Any:
    """Run a kernel on the arguments, then new outputs, then the integers of `tir_vars`."""
    return _run(xp, func, args, out_ty[0], tir_vars)


@operator("call_tir_inplace", infer=_inplace_result, flops=opaque)
def call_tir_inplace(
    xp: Backend, func: Kernel, args: Inputs, inplace_indices: Ints, out_ty: Outputs, tir_vars: Sizes = None
) -> Any:
    """Run a kernel whose outputs overwrite the arguments at `inplace_indices`; -1 asks for a new output.

    The kernel is given copies, so the arguments keep their values.
    """
    return _run(xp, func, args, out_ty[0], tir_vars, inplace_indices)


@operator("call_tir_with_grad", infer=_result, flops=opaque)
def call_tir_with_grad(
    xp: Backend,
    func: Kernel,
    args: Inputs,
    out_ty: Outputs,
    te_grad_name: Text,
    te_grad_kwargs: Options = None,
    tir_vars: Sizes = None,
) -> Any:
    """`R.call_tir`, with the name under which TVM looks up the kernel's gradient."""
    return _run(xp, func, args, out_ty[0], tir_vars)


@composite("dist.call_tir")
def distributed_call_tir(*args: Any, **keywords: Any) -> Expr:
    """`R.call_tir` whose outputs are DTensors. The kernel is written for the global shapes."""
    return call_tir(*args, **keywords)


for _call in (call_tir, call_tir_inplace, call_tir_with_grad):
    _call.not_differentiable("it calls a kernel. Take the gradient before LegalizeOps.")
