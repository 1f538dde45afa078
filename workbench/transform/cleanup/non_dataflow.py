"""Dissolving dataflow blocks, so that later passes may put side effects anywhere."""

from workbench.builder import Rewriter
from workbench.ir import Binding
from workbench.transform.passes import Pass


def ToNonDataflow() -> Pass:
    """Turn every dataflow block into ordinary bindings."""
    return Pass("ToNonDataflow", lambda module, _: _Dissolver(module).rewrite_module())


class _Dissolver(Rewriter):
    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        return False
