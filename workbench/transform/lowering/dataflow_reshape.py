"""Turning kernels that only reshape back into `R.reshape`, which copies nothing."""

from functools import cache

from workbench.builder import Rewriter
from workbench.ir import (
    Binding,
    Call,
    DataflowBlock,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    PrimFunc,
    ShapeExpr,
    TensorStructInfo,
    Tuple,
    Var,
)
from workbench.ops.kernel_calls import call_tir
from workbench.ops.reshaping import reshape
from workbench.symbolic import product, same_size
from workbench.transform.lowering.lowerer import scopes
from workbench.transform.lowering.reshape_kernels import reshaped_buffers
from workbench.transform.passes import Pass


def RewriteDataflowReshape() -> Pass:
    """Replace the call of a kernel that only reshapes by `R.reshape`, unless it leaves its dataflow block."""
    return Pass("RewriteDataflowReshape", lambda module, _: _ReshapeFinder(module).rewrite_module())


class _ReshapeFinder(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._reshaped_buffers = cache(reshaped_buffers)
        self._interior = {var for f in module.relax_functions().values() for var in _dataflow_locals(f)}

    def rewrite_binding(self, binding: Binding) -> Expr:
        match binding.value:
            case Call(args=(GlobalVar(name=name), Tuple(fields=args), *_)) as call if (
                call.op is call_tir and binding.var in self._interior
            ):
                return self._as_reshape(call, self.original[name], args) or call
        return binding.value

    def _as_reshape(self, call: Call, kernel: Expr, args: tuple[Expr, ...]) -> Call | None:
        if not isinstance(kernel, PrimFunc) or not (buffers := self._reshaped_buffers(kernel)):
            return None
        source, target = buffers
        data = next((arg for arg, param in zip(args, kernel.params, strict=False) if param is source), None)
        if data is None or kernel.params[len(args)] is not target:
            return None
        before, after = data.struct_info, call.struct_info
        if not isinstance(before, TensorStructInfo) or not isinstance(after, TensorStructInfo):
            return None
        if (
            before.dims is None
            or after.dims is None
            or not same_size(product(before.dims), product(after.dims))
        ):
            return None
        is_alike = (before.dtype, before.vdevice) == (after.dtype, after.vdevice)
        return Call(reshape, (data, ShapeExpr(after.dims))) if is_alike else None


def _dataflow_locals(function: Function) -> list[Var]:
    blocks = (
        block for scope in scopes(function) for block in scope.blocks if isinstance(block, DataflowBlock)
    )
    return [binding.var for block in blocks for binding in block.bindings if binding.var not in block.outputs]
