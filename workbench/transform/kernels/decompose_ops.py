"""Writing composite operators in terms of simpler ones."""

import numpy as np

from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    IRModule,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.struct_info import as_dims
from workbench.ops.calls import call_pure_packed
from workbench.ops.nn.norms import batch_norm
from workbench.ops.shapes import tensor_to_shape
from workbench.script import relax as R
from workbench.symbolic import Symbol
from workbench.transform.passes import Pass, PassContext


def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    """Decompose `R.nn.batch_norm` and `R.tensor_to_shape`, in one function or in all.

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
        if not isinstance(call, Call):
            return call
        if call.op is batch_norm:
            return _batch_norm(call)
        return self._tensor_to_shape(call, binding.var.name) if call.op is tensor_to_shape else call

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        # A batch norm's parts can say more than the whole did, and no signature should change for that.
        is_decomposed = isinstance(binding.value, Call) and isinstance(value, Tuple)
        return binding.var.struct_info if is_decomposed else super().rewrite_annotation(binding, value)

    def _tensor_to_shape(self, call: Call, name: str) -> Expr:
        """Give each size a symbol, so that later calls can allocate their results."""
        shape = call.struct_info
        if not isinstance(shape, ShapeStructInfo) or shape.ndim < 0:
            return call
        sizes = as_dims(Symbol(f"{name}_{axis}") for axis in range(shape.ndim))
        read = call_pure_packed.call("vm.builtin.tensor_to_shape", *call.args, ty_args=shape)
        self.builder.match_cast(self.builder.emit(read), ShapeStructInfo(sizes))
        return ShapeExpr(sizes)


def _batch_norm(call: Call) -> Expr:
    data, gamma, beta, mean, variance = call.args
    tensor = tensor_of(data.struct_info)
    if tensor is None or tensor.ndim < 0 or tensor.dtype is None:
        return call
    others = [axis for axis in range(tensor.ndim) if axis != call.attrs.axis % tensor.ndim]
    # Like the operator, round once. In 16 bits `epsilon` could vanish, and the centred data overflow.
    is_narrow = numpy_dtype(tensor.dtype).itemsize < 4

    def widened(x: Expr) -> Expr:
        return x.astype("float32") if is_narrow else x

    def per_channel(x: Expr) -> Expr:
        return R.expand_dims(widened(x), others) if others else widened(x)

    epsilon = Constant.of(np.array(call.attrs.epsilon, "float32" if is_narrow else tensor.dtype))
    result = (widened(data) - per_channel(mean)) / R.sqrt(per_channel(variance) + epsilon)
    if call.attrs.scale:
        result = result * per_channel(gamma)
    if call.attrs.center:
        result = result + per_channel(beta)
    return Tuple((result.astype(tensor.dtype) if is_narrow else result, mean, variance))
