"""What the lowering passes share: they keep signatures, and they may bring side effects into pure code."""

from workbench.analysis import nested_bindings
from workbench.analysis.purity import FORCE_PURE, must_be_pure
from workbench.builder import Rewriter
from workbench.builder.function import Header
from workbench.ir import Binding, Call, DTensorStructInfo, Function, StructInfo, leaves


class Lowerer(Rewriter):
    """Does the work of `ToNonDataflow` and `RemovePurityChecking` wherever it needs it done."""

    def gains_effects(self, binding: Binding) -> bool:
        """Whether what the pass makes of a binding has side effects."""
        return False

    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        return was and not self.gains_effects(binding)

    def rewrite_header(self, function: Function) -> Header:
        if must_be_pure(function) and any(map(self.gains_effects, nested_bindings(function))):
            function = function.with_attr(FORCE_PURE, True)
        return super().rewrite_header(function)

    def rewrite_return_type(self, function: Function) -> StructInfo:
        return function.ret_struct_info


def is_distributed(call: Call) -> bool:
    """The virtual machine knows no meshes, so such a call is not lowered. It still runs."""
    parts = (leaf for expr in (call, *call.args) for leaf in leaves(expr.struct_info))
    return any(isinstance(leaf, DTensorStructInfo) for leaf in parts)
