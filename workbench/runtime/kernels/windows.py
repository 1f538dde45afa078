"""Recognising the sliding windows of convolution and pooling.

In `Out[y] += X[2 * y + r] * W[r]`, the first factor depends on `y` and `r` only through `2 * y + r`. So it is
computed once for each such position, and not gathered again for each tap `r`.
"""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from workbench.ir.kernel import Allocate, Load, loads, statements
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.access_planner import AccessPlanner, LaneContext
from workbench.runtime.kernels.plan import Computed, Lanes, Sliding, accesses_in, as_run
from workbench.runtime.kernels.specialize import Specialized
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, literal
from workbench.tir.accesses import stores
from workbench.tir.affine import affine_form
from workbench.tir.bounds import ConstIntBounds, Interval

_MAX_WINDOWS = 3
"""Accelerators convolve along no more axes than this."""
_MAX_TAPS = 512
"""Pooling, and a convolution of integers, are traced once for each tap."""


class PlannedFactors(NamedTuple):
    planned: tuple[PrimExpr, ...]
    windows: tuple[Sliding, ...] = ()
    """The first factor is in terms of their positions."""


def windowed(
    accesses: AccessPlanner, factors: Sequence[PrimExpr], summed: Set[Lanes], context: LaneContext
) -> PlannedFactors | None:
    """The plan for a product of one or two factors, if the first is read through windows."""
    data, *weights = factors
    bounds, windows = accesses.kernel.bounds, list[Sliding]()
    fixed = frozenset[Lanes]().union(*context.guards)
    for window in _candidates(data, summed, context.lanes, bounds):
        if (
            len(windows) < _MAX_WINDOWS
            and math.prod(each.tap.count for each in (*windows, window)) <= _MAX_TAPS
            and fixed.isdisjoint((window.stop, window.tap))
            and not any(window.stop in accesses.lanes_of(weight) for weight in weights)
        ):
            bounds.known[window.position.var] = Interval(0, window.position.count - 1)
            accesses.varies_along[window.position.var] = frozenset([window.position])
            rewritten = _by_position(data, window, bounds)
            if accesses.lanes_of(rewritten).isdisjoint((window.stop, window.tap)):
                data, fixed = rewritten, fixed | {window.stop, window.tap}
                windows.append(window)
    if not windows:
        return None

    positions = [window.position for window in windows]
    masks = [guard for guard in context.guards if guard & summed]
    guarded = ConstIntBounds(bounds.known | context.bounds.known)
    planned = accesses.value(data, replace(context, bounds=guarded, lanes=(*context.lanes, *positions)))
    accesses.fit(accesses.lanes_of(data).union(summed - {window.tap for window in windows}, *masks))
    # A stride may step over some positions, and a bad index at one of those is no fault.
    if any(each.width < each.count for each in positions) or _is_checked(planned):
        return None
    for weight in weights:
        accesses.fit(accesses.lanes_of(weight).union(summed, *masks))
    windows = [replace(each, zeros=_zeros(data, each.position, accesses.kernel)) for each in windows]
    return PlannedFactors((planned, *(accesses.value(weight, context) for weight in weights)), tuple(windows))


def _candidates(
    expr: PrimExpr, summed: Set[Lanes], lanes: Sequence[Lanes], bounds: ConstIntBounds
) -> Iterator[Sliding]:
    """The indices that rise with one lane that is kept and one that is summed, and are no plain slices."""
    for index in (index for load in loads(expr) for index in load.indices):
        terms = affine_form(index, bounds).terms
        steps = {each: terms[each.var] for each in lanes if each.var in terms}
        if len(terms) != 2 or len(steps) != 2 or min(steps.values()) < 0:
            continue
        stop, tap = sorted(steps, key=summed.__contains__)
        if stop not in summed and tap in summed and not as_run(steps, {each: each.count for each in steps}):
            count = (stop.count - 1) * steps[stop] + (tap.count - 1) * steps[tap] + 1
            position = Lanes(Symbol("position", index.dtype), stop.axis, count, count, frozenset())
            yield Sliding(position, stop, tap, steps[stop], steps[tap])


def _by_position(expr: PrimExpr, window: Sliding, bounds: ConstIntBounds) -> PrimExpr:
    position = window.position.var
    if isinstance(expr, Apply) and expr.dtype == position.dtype:
        form = affine_form(expr, bounds)
        if form.terms == {window.stop.var: window.stride, window.tap.var: window.dilation}:
            return position + literal(form.offset, expr.dtype) if form.offset else position
    return expr.with_operands(tuple(_by_position(operand, window, bounds) for operand in expr.operands))


def _zeros(data: PrimExpr, position: Lanes, kernel: Specialized) -> tuple[int, int]:
    """The padding is written in `data` itself, or is where no store fills a scratch buffer that it reads."""
    while isinstance(data, Apply) and data.op == "cast":
        data = data.args[0]
    scratch = {each.buffer for each in statements(kernel.body) if isinstance(each, Allocate)}
    sources: list[tuple[PrimExpr, PrimExpr]] = [(position.var, data)]
    if isinstance(data, Load) and data.buffer in scratch and position.var in data.indices:
        fills = (each for each in stores(kernel.body) if each.target.buffer is data.buffer)
        sources = [(store.target.indices[data.indices.index(position.var)], store.value) for store in fills]
    filled = [_unless_zero(value, kernel.bounds).of(index) for index, value in sources]
    first = max(min((each.low for each in filled), default=0), 0)
    last = min(max((each.high for each in filled), default=0), position.count - 1)
    return (first, position.count - 1 - last) if first <= last else (0, 0)


def _unless_zero(value: PrimExpr, bounds: ConstIntBounds) -> ConstIntBounds:
    match value:
        case Apply(op, (condition, _, Imm(0))) if op in CHOICES:
            return bounds.assuming(condition, True)
    return bounds


def _is_checked(expr: PrimExpr) -> bool:
    indices = (index for access in accesses_in(expr) for index in access.indices)
    return any(isinstance(index, Computed) and index.needs_check for index in indices)
