"""Running totals for which Relax has no operator."""

from collections.abc import Callable
from functools import reduce

from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.loops import while_loop
from workbench.frontends.common.shapes import along, positions
from workbench.frontends.common.values import as_real, axis_of, dims_of, dtype_of, in_dtype, size_tensor
from workbench.ir import Expr
from workbench.script import relax as R


def associative_scan(emitter: Emitter, combine: Callable[[Expr, Expr], Expr], x: Expr, axis: int) -> Expr:
    """Each element combined with all before it. Each step doubles the distance, so there are log2(n)."""
    axis, dims = axis_of(x, axis), dims_of(x)
    size = dims[axis]

    def doubled(totals: Expr, distance: Expr) -> Expr:
        earlier = positions(size) - distance
        combined = combine(R.take(totals, R.maximum(earlier, size_tensor(0)), axis), totals)
        return R.where(along(earlier >= size_tensor(0), x, axis), combined, totals)

    if isinstance(size, int):
        return reduce(doubled, (size_tensor(2**step) for step in range(max(size - 1, 0).bit_length())), x)
    return while_loop(
        emitter,
        lambda state: state[1] < size_tensor(size),
        lambda state: [doubled(*state), state[1] + state[1]],
        [x, size_tensor(1)],
        name="running_total",
    )[0]


def log_cumsum_exp(emitter: Emitter, x: Expr, axis: int) -> Expr:
    """One shift for the whole axis would lose the prefixes that are far below its peak."""
    return in_dtype(associative_scan(emitter, R.log_add_exp, as_real(x), axis), dtype_of(x))
