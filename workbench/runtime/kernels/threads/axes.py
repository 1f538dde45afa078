"""The axes of a launch: one for each thread tag, however many loops are bound to it."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.errors import UnsupportedError
from workbench.ir.kernel import For, IfThenElse, statements
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.lowering.forms import launch_level
from workbench.symbolic import Imm
from workbench.tir.visitors import PyStmtExprMutator, substitute


def is_single(loop: For) -> bool:
    return isinstance(loop.span.stop, Imm) and loop.span.stop.value == 1


def axes_of_launch(launch: For) -> Iterator[For]:
    """The bound loops that run side by side. A number of blocks that is read from data stays a loop."""
    for loop in statements((launch,)):
        if not isinstance(loop, For) or not launch_level(loop) or is_single(loop):
            continue
        if isinstance(loop.span.stop, Imm):
            yield loop
        elif launch_level(loop) == "thread":
            raise UnsupportedError(
                f"the number of threads along {loop.thread} depends on data", loop.location
            )


def with_one_axis_per_tag(launch: For) -> For:
    """A loop over fewer threads than the others with its tag leaves the last threads idle."""
    widest = {
        each.thread: each for each in sorted(axes_of_launch(launch), key=lambda each: int(each.span.stop))
    }
    if all(each.var is widest[each.thread].var for each in axes_of_launch(launch)):
        return launch

    class Widener(PyStmtExprMutator):
        def visit_for(self, node: For) -> For | None:
            wide = widest.get(node.thread)
            # Each loop over plain virtual threads is an axis of its own.
            if wide is None or wide.var is node.var or is_single(node) or node.thread == "vthread":
                return None
            body = substitute(node.body, {node.var: kernel_scalar(wide.var, node.var.dtype)})
            return replace(wide, body=(IfThenElse(kernel_scalar(wide.var < node.span.stop), body),))

    widened: For = Widener().rewrite(launch)
    return widened
