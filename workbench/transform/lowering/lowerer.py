"""What the lowering passes share: they keep signatures, and they may bring side effects into pure code."""

from workbench.analysis import nested_bindings
from workbench.analysis.purity import FORCE_PURE, must_be_pure
from workbench.builder import Rewriter
from workbench.builder.function import Header
from workbench.ir import (
    Binding,
    Call,
    DTensorStructInfo,
    Expr,
    Function,
    PrimValue,
    ShapeExpr,
    StructInfo,
    Tuple,
    leaves,
)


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
    return any(map(_is_on_a_mesh, (call, *call.args)))


def _is_on_a_mesh(expr: Expr) -> bool:
    if isinstance(expr, Tuple):
        return any(map(_is_on_a_mesh, expr.fields))
    if isinstance(expr, (ShapeExpr, PrimValue)):  # their struct info is made afresh for each question
        return False
    return DTensorStructInfo in map(type, leaves(expr.struct_info))
