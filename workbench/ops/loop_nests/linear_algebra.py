"""Matrix products."""

from workbench.ops import te
from workbench.ops.loop_nests.common import broadcast_index, fill, loop_nest, rounded, wide
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, same_size


@loop_nest("matmul")
def _matmul(x1: Tensor, x2: Tensor, *, out: Tensor) -> Tensor | None:
    if not same_size(x1.shape[-1], x2.shape[-2 if x2.ndim > 1 else 0]):
        return None
    k = te.reduce_axis((0, x1.shape[-1]), "k")
    batch_rank = max(x1.ndim, x2.ndim, 2) - 2

    def element(*at: Dim) -> PrimExpr:
        batch, own = at[:batch_rank], at[batch_rank:]
        row, column = own[: x1.ndim > 1], own[x1.ndim > 1 :]
        left = x1[*broadcast_index(x1.shape[:-2], batch), *row, k]
        right = x2[*broadcast_index(x2.shape[:-2], batch), k, *column]
        return te.sum(wide(left.astype(out.dtype)) * wide(right.astype(out.dtype)), k)

    return rounded(te.compute(out.shape, element, "matmul"), out)


@loop_nest("outer")
def _outer(x1: Tensor, x2: Tensor, *, out: Tensor) -> Tensor:
    return fill(out, "T_outer", lambda at: wide(x1[at[0]]) * wide(x2[at[1]].astype(x1.dtype)))
