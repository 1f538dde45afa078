"""Turning kernels that only reshape back into `R.reshape`, which copies nothing."""

from functools import cache

from workbench.analysis.usage import dataflow_locals
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Expr, IRModule, ShapeExpr, TensorStructInfo
from workbench.ir.struct_info import Dims
from workbench.ops.reshaping import reshape
from workbench.symbolic import product, same_size
from workbench.transform.fusion.fusible import fusible_call
from workbench.transform.lowering.reshape_kernels import reshaped_buffers
from workbench.transform.passes import Pass


def RewriteDataflowReshape() -> Pass:
    """Replace the call of a kernel that only reshapes by `R.reshape`, unless it leaves its dataflow block."""
    return Pass("RewriteDataflowReshape", lambda module, _: _ReshapeFinder(module).rewrite_module())


class _ReshapeFinder(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._reshaped_buffers = cache(reshaped_buffers)
        self._interior = set(dataflow_locals(module))

    def rewrite_binding(self, binding: Binding) -> Expr:
        data = self._reshaped_by(binding.value) if binding in self._interior else None
        # A write to either tensor would be seen through the other, once they share their bytes.
        if data is None or data in self.overwritable or binding.var in self.overwritable:
            return binding.value
        match data.struct_info, binding.value.struct_info:
            case TensorStructInfo(shape=Dims() as old) as before, TensorStructInfo(
                shape=Dims() as new
            ) as after:
                is_alike = (before.dtype, before.vdevice) == (after.dtype, after.vdevice)
                if is_alike and same_size(product(old), product(new)):
                    return Call(reshape, (data, ShapeExpr(new)))
        return binding.value

    def _reshaped_by(self, value: Expr) -> Expr | None:
        """The operand of a call whose kernel does nothing but copy it to the output, and checks nothing."""
        call = fusible_call(self.original, value)
        if not call or call.form != "call_tir" or not (buffers := self._reshaped_buffers(call.kernel)):
            return None
        source, target = buffers
        inputs = dict(zip(call.kernel.params, call.inputs, strict=False))
        return inputs.get(source) if call.kernel.params[len(call.inputs)] is target else None
