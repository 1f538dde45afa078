"""Partial sums that pass through linear operators, so that several of them share one all-reduce.

In the backward pass of a tensor-parallel layer, `dq @ wq + dk @ wk + dv @ wv` adds three partial sums. Each
device adds its three parts, and only that total is all-reduced.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.analysis.training import phase_of
from workbench.ir import Binding, Call, Constant, DeviceMesh, PrimStructInfo, Tuple, Var
from workbench.ir.dtypes import is_float, widened_dtype
from workbench.ops import Operator
from workbench.ops.factors import Factors
from workbench.ops.flops import free
from workbench.ops.microbatches import addends
from workbench.ops.placement import redistribute
from workbench.sharding.resharding import Axes
from workbench.sharding.strategy import ShardedType, Strategy, sharded_types, typical_elements


def pays_to_wait(binding: Binding, sole_users: Mapping[Var, Binding]) -> bool:
    """Whether a chain of linear calls leads from this one to one that leaves fewer elements to send."""
    current: Binding | None = binding
    while current and isinstance(call := current.value, Call) and isinstance(op := call.op, Operator):
        if op.linear is None and op is not redistribute:
            return op is addends
        if op.linear and _shrinks(call, current.var):
            return True
        current = sole_users.get(current.var)
    return False


def _shrinks(call: Call, result: Var) -> bool:
    """Whether a linear call gives fewer elements than it is linear in, as a sum or a slice does."""
    assert isinstance(call.op, Operator)
    given, made = (
        [typical_elements(x.tensor) for x in sharded_types(each.struct_info)]
        for each in (Tuple(call.args), result)
    )
    return sum(made) < (sum(given) if call.op.linear == "jointly" else max(given, default=0))


def holds_indices(x: ShardedType) -> bool:
    return not is_float(x.tensor.dtype or "")


def on_partial_sums(
    mesh: DeviceMesh,
    binding: Binding,
    factors: Factors,
    operands: Sequence[ShardedType],
    result: ShardedType,
    reduce_dtype: str | None,
) -> tuple[Strategy, ShardedType] | None:
    """The strategy that leaves partial operands as they are, and the type of its partial result.

    None if the call is not linear in them, or would make more to send.
    """
    call = binding.value
    assert isinstance(call, Call) and isinstance(call.op, Operator)
    partial = [x for x in operands if x.partial]
    if not partial or not is_linear_in(call, operands):
        return None
    first, dtype = partial[0], result.tensor.dtype
    if first.reduction not in ("sum", "avg") or not is_float(first.tensor.dtype or ""):
        return None
    # A cast that rounds may be there to round. In a backward pass it only gives a gradient its value's dtype.
    given = first.tensor.dtype or ""
    only_retypes = widened_dtype(dtype or "") == given and phase_of(binding.origin) == "backward"
    if dtype not in (given, widened_dtype(given)) and not only_retypes:
        return None
    if any((x.partial, x.reduction) != (first.partial, first.reduction) for x in partial):
        return None
    if typical_elements(result.tensor) > sum(typical_elements(x.tensor) for x in partial):
        return None
    labelled = list(zip(operands, factors.operands, strict=True))
    factor_axes: dict[Hashable, Axes] = {
        label: axes for x, labels in labelled for label, axes in zip(labels, x.sharding, strict=True) if axes
    }
    strategy = Strategy(mesh, factors, factor_axes)
    if None in factor_axes or strategy.reduced or strategy.needs_rule or strategy.realigned:
        return None
    used = [axis for axes in (first.partial, *factor_axes.values()) for axis in axes]
    if len(set(used)) < len(used) or any(x.sharding != strategy.sharding(labels) for x, labels in labelled):
        return None
    if not strategy.is_valid([*operands, result]):
        return None
    if len(partial) == 1 and dtype == first.tensor.dtype and call.op.flops_rule is free:  # it only moves them
        reduce_dtype = first.reduce_dtype
    elif any(x.reduce_dtype != reduce_dtype for x in partial):
        reduce_dtype = None
    sharding = strategy.sharding(factors.results[0])
    return strategy, replace(first, tensor=result.tensor, sharding=sharding, reduce_dtype=reduce_dtype)


def is_linear_in(call: Call, operands: Sequence[ShardedType]) -> bool:
    assert isinstance(call.op, Operator)
    if call.op.linear == "jointly":
        # A scalar beside the tensors would be added once for each device.
        has_scalar = any(isinstance(arg.struct_info, PrimStructInfo) for arg in call.args)
        return all(x.partial for x in operands) and not has_scalar
    if len(operands) != len(call.args) or (call.op.linear == "first" and not operands[0].partial):
        return False
    fixed = [(arg, x) for arg, x in zip(call.args, operands, strict=True) if not x.partial]
    return len(fixed) == len(operands) - 1 and all(holds_indices(x) or _is_plain_scale(y) for y, x in fixed)


def _is_plain_scale(factor: object) -> bool:
    """Times infinity, or over zero, parts of both signs would add up to NaN where their sum is infinite."""
    if not isinstance(factor, Constant) or factor.data.size != 1:
        return False
    return bool(np.isfinite(value := factor.data.astype(np.float64)).all() and value.all())
