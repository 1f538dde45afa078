"""Whether a kernel may be given the same bytes twice."""

from collections.abc import Mapping

from workbench.errors import WorkbenchError
from workbench.ir.kernel import Block, Buffer, PrimFunc, Store, loads, statements
from workbench.ops.storage import View


def check_overlaps(name: str, kernel: PrimFunc, views: Mapping[Buffer, View], written: set[Buffer]) -> None:
    """Kernels run on whole arrays, so an overlap that would corrupt real loops must be refused here."""
    for output in filter(written.__contains__, views):
        for other, view in views.items():
            if other is output or not view.overlaps(views[output]):
                continue
            if view != views[output] or not _is_elementwise(kernel, other, output):
                raise WorkbenchError(
                    f"`{name}` writes to `{output.name}`, whose bytes it is also given as `{other.name}`. "
                    "Their storage was reused too early."
                )


def _is_elementwise(kernel: PrimFunc, source: Buffer, output: Buffer) -> bool:
    """Whether each element of `source` is read only by the one store to the same element of `output`."""
    found = list(statements(kernel.body))
    stores = [s for s in found if isinstance(s, Store) and s.target.buffer in (source, output)]
    axes = [axis for block in found if isinstance(block, Block) for axis in block.axes]
    if len(stores) != 1 or any(axis.kind != "spatial" for axis in axes):
        return False
    element = [index.written_form() for index in stores[0].target.indices]
    return all(
        statement is stores[0] and [index.written_form() for index in load.indices] == element
        for statement in found
        for expr in statement.expressions
        for load in loads(expr)
        if load.buffer is source
    )
