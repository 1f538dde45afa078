"""Writing composite operators in terms of simpler ones, by the decompositions that they declare."""

from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    IRModule,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    Tuple,
)
from workbench.ir.struct_info import as_dims
from workbench.ops import Operator
from workbench.symbolic import Symbol
from workbench.transform.passes import Pass, PassContext


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Decompose `R.nn.batch_norm` and `R.tensor_to_shape`, in one function or in all.

    An operator of your own joins them with `@op.decomposed_by`.
    A batch norm uses its moving statistics and returns them as they were, whatever its `training` says.
    """
    if not isinstance(func_name, str | None):
        raise WorkbenchError(
            'write DecomposeOpsForInference()(mod), or DecomposeOpsForInference("main")(mod)'
        )

    def decompose(module: IRModule, context: PassContext) -> IRModule:
        if func_name is None:
            return _Decomposer(module).rewrite_module()
        if not isinstance(function := module[func_name], Function):
            raise WorkbenchError(f"`{func_name}` is a kernel, which holds no operators")
        return module.with_functions({func_name: _Decomposer(module).rewrite_function(function)})

    return Pass("DecomposeOpsForInference", decompose)


class _Decomposer(Rewriter):
    def rewrite_binding(self, binding: Binding) -> Expr | None:
        call = binding.value
        if not isinstance(call, Call) or not isinstance(call.op, Operator):
            return call
        if (parts := call.op.decomposition(call)) is None:
            return call
        if not isinstance(shape := parts.struct_info, ShapeStructInfo) or shape.ndim < 0 or shape.values:
            return parts
        # Each size gets a symbol, so that later calls can allocate their results.
        sizes = as_dims(Symbol(f"{binding.var.name}_{axis}") for axis in range(shape.ndim))
        self.builder.match_cast(self.builder.emit(parts), ShapeStructInfo(sizes))
        return ShapeExpr(sizes)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        # A batch norm's parts can say more than the operator did, and no signature should change for that.
        is_decomposed = isinstance(binding.value, Call) and isinstance(value, Tuple)
        return binding.var.struct_info if is_decomposed else super().rewrite_annotation(binding, value)
