"""Whether a kernel may be given the same bytes twice."""

from collections.abc import Mapping

from workbench.errors import WorkbenchError
from workbench.ir.kernel import Block, Buffer, Load, PrimFunc, statements
from workbench.ops.storage import View
from workbench.tir.accesses import reads, stores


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
    writes = [store for store in stores(kernel.body) if store.target.buffer in (source, output)]
    axes = [axis for block in statements(kernel.body) if isinstance(block, Block) for axis in block.axes]
    if len(writes) != 1 or any(axis.kind != "spatial" for axis in axes):
        return False
    element = Load(source, writes[0].target.indices)
    return all(at is writes[0] and x == element for x, at in reads(kernel.body) if x.buffer is source)
