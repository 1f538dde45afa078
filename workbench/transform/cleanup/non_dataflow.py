"""Dissolving dataflow blocks, so that later passes may put side effects anywhere."""

from workbench.builder import Rewriter
from workbench.ir import Binding, IRModule
from workbench.transform.cleanup.casts import block_local_casts, with_calls_bound
from workbench.transform.passes import Pass, PassContext


def ToNonDataflow() -> Pass:
    """Turn every dataflow block into ordinary bindings."""

    def dissolve(module: IRModule, context: PassContext) -> IRModule:
        return _Dissolver(with_calls_bound(module, block_local_casts(module))).rewrite_module()

    return Pass("ToNonDataflow", dissolve)


class _Dissolver(Rewriter):
    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        return False
