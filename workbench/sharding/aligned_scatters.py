"""Scatters in which a coordinate only counts along the updates, as in `cache[arange(batch), position] = new`.

Row `i` of the updates then goes to row `i` of the cache, so both can be split by batch with nothing sent. The
factors of a call cannot see the values of its indices, so it becomes a `scatter_along`, which says so.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.analysis.usage import nested_bindings
from workbench.builder import Rewriter
from workbench.ir import Binding, Call, Constant, Expr, Function, IRModule, MatchCast, Tuple, tensor_of
from workbench.ir.dtypes import BITS, is_integer
from workbench.ops.casts import astype
from workbench.ops.creation import arange
from workbench.ops.gradients import R, dims_of
from workbench.ops.indexing import coordinate_columns
from workbench.ops.joining import concat, stack
from workbench.ops.operands import Operands
from workbench.ops.placement import annotate_sharding
from workbench.ops.rearranging import broadcast_to
from workbench.ops.reshaping import expand_dims, reshape
from workbench.ops.rules import broadcast
from workbench.ops.scatter import BY_INDEX, index_put, scatter_along, scatter_nd
from workbench.symbolic import same_size


def with_aligned_scatters(module: IRModule, names: Iterable[str]) -> IRModule:
    """The module itself, if none of these functions has such a scatter."""
    functions = (function for name in names if isinstance(function := module[name], Function))
    bindings = [binding for function in functions for binding in nested_bindings(function)]
    values: dict[Expr, Expr] = {x.var: x.value for x in bindings if not isinstance(x, MatchCast)}
    aligned = {
        binding: general
        for binding in bindings
        if isinstance(call := binding.value, Call)
        and call.op in (scatter_nd, index_put)
        and (general := _aligned(call, values))
    }
    return _Aligner(module, aligned).rewrite_module() if aligned else module


class _Aligner(Rewriter):
    def __init__(self, module: IRModule, aligned: Mapping[Binding, Expr]) -> None:
        super().__init__(module)
        self.pass_name, self._aligned = "PropagateSharding", aligned

    def rewrite_binding(self, binding: Binding) -> Expr:
        return self._aligned.get(binding, binding.value)


def _aligned(call: Call, values: Mapping[Expr, Expr]) -> Expr | None:
    data, packed, updates = call.args
    tensors = [data, updates, *(packed.fields if isinstance(packed, Tuple) else [packed])]
    if any(getattr(tensor_of(x.struct_info), "dims", None) is None for x in tensors):
        return None
    if call.op is scatter_nd:
        indices, picks, reduction = coordinate_columns(packed), dims_of(packed)[:-1], call.attrs.reduction
        counted = _counted_by_coordinates(packed, values)
    else:
        indices, reduction = tensors[2:], "add" if call.attrs.accumulate else "update"
        picks = tuple(broadcast([Operands().tensor(x, "an index") for x in indices]) or ())
        counted, updates = [_counted(x, values) for x in indices], R.broadcast_to(updates, picks)
    follows: list[int] = []
    for size, from_end in zip(dims_of(data), counted, strict=False):
        axis = BY_INDEX if from_end is None else len(picks) + from_end
        follows.append(
            axis if axis >= 0 and axis not in follows and same_size(size, picks[axis]) else BY_INDEX
        )
    if all(axis == BY_INDEX for axis in follows):
        return None
    kept = [index for index, axis in zip(indices, follows, strict=True) if axis == BY_INDEX]
    return scatter_along.call(data, Tuple(tuple(kept)), updates, follows, reduction)


def _counted_by_coordinates(packed: Expr, values: Mapping[Expr, Expr]) -> Sequence[int | None]:
    """`_counted`, for each entry of the last dimension."""
    count, last = int(dims_of(packed)[-1]), (-1, len(dims_of(packed)) - 1)
    match values.get(packed, packed):
        case Constant(data=data):
            return [_counted_in(data[..., column]) for column in range(count)]
        case Call(args=(inner,)) as call if _keeps_values(call):
            return _counted_by_coordinates(inner, values)
        case Call(args=(Tuple(fields=fields),)) as call if len(fields) == count and call.op in (
            stack,
            concat,
        ):
            if call.attrs.axis in last and call.op is stack:
                return [_counted(field, values) for field in fields]
            if call.attrs.axis in last and all(dims_of(field)[-1] == 1 for field in fields):
                return [axis and axis + 1 for axis in (_counted(field, values) for field in fields)]
    return [None] * count


def _counted(x: Expr, values: Mapping[Expr, Expr]) -> int | None:
    """The axis, from the end, along which each element of `x` is its own position. It has more than one."""
    value = values.get(x, x)
    if isinstance(value, Constant):
        return _counted_in(value.data)
    if not isinstance(value, Call) or getattr(tensor_of(x.struct_info), "dims", None) is None:
        return None
    if value.op is arange:
        start, _, step = (Operands().scalar(arg, "a bound") for arg in value.args)
        return -1 if (start, step) == (0, 1) and dims_of(x) != (1,) and _is_wide(x) else None
    if not (_keeps_values(value) or value.op in (broadcast_to, expand_dims, reshape)):
        return None
    if (axis := _counted(inner := value.args[0], values)) is None:
        return None
    if value.op not in (expand_dims, reshape):
        return axis if same_size(dims_of(inner)[axis], dims_of(x)[axis]) else None
    before, after = (
        [at - len(dims) for at, n in enumerate(dims) if n != 1] for dims in map(dims_of, (inner, x))
    )
    sizes = [dims_of(inner)[at] for at in before], [dims_of(x)[at] for at in after]
    return after[before.index(axis)] if sizes[0] == sizes[1] else None


def _counted_in(data: np.ndarray[Any, Any]) -> int | None:
    axes = (axis for axis in range(-data.ndim, 0) if data.shape[axis] > 1)
    return next((x for x in axes if (np.moveaxis(data, x, -1) == np.arange(data.shape[x])).all()), None)


def _keeps_values(call: Call) -> bool:
    return call.op is annotate_sharding or (call.op is astype and _is_wide(call))


def _is_wide(x: Expr) -> bool:
    """Whether its dtype holds any position."""
    dtype = getattr(tensor_of(x.struct_info), "dtype", None) or ""
    return is_integer(dtype) and BITS[dtype] >= 32
