"""Operators that read or replace evenly spaced ranges of a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors, labels_except
from workbench.ops.flops import free
from workbench.ops.gradients import (
    Gradients,
    R,
    dims_of,
    dtype_of,
    fields_of,
    inverse_order,
    numbered,
    of_first,
    permuted,
    rank_of,
    zeros_of,
)
from workbench.ops.local_indices import localized, where_own
from workbench.ops.operands import Operands, Shapes, TensorArg, tensor, unknown_size
from workbench.ops.parameters import Array, Flag, Int, IntPrim, IntPrims, Tensor
from workbench.ops.partitioning import Partition, index_dtype
from workbench.ops.rules import (
    ceil_div,
    common_dtype,
    common_rank,
    larger,
    require_dtype,
    require_listed_sizes,
    require_same_size,
    smaller,
    step_count,
    with_size,
)
from workbench.ops.scatter import BY_INDEX, must_divide, scatter_along
from workbench.ops.te.nests import Index, fill, provably_equal
from workbench.symbolic import (
    Apply,
    Dim,
    Imm,
    PrimExpr,
    Symbol,
    as_dim,
    at_most,
    literal,
    maximum,
    minimum,
    same_size,
    select,
    simplify,
    symbols_in,
)

_FAR = 2**62
"""Importers write "to the end" as a position near 2**63. From here on, one is past every size."""
_SHORT = 128
"""A slice of no more elements than this is taken to be far shorter than an axis of symbolic size."""


def _size_symbols(size: Dim) -> set[Symbol]:
    """The symbols that a size shows not to be negative. An earlier slice puts the others under a select."""
    if isinstance(size, Apply) and size.op != "select":
        return {symbol for arg in size.args for symbol in _size_symbols(arg)}
    return {size} if isinstance(size, Symbol) else set()


def _has_free_sign(bound: Dim, x: TensorArg) -> bool:
    """Whether a bound may mention a scalar parameter, which unlike a size can be negative."""
    return not set(symbols_in(bound)) <= {symbol for size in x.dims or () for symbol in _size_symbols(size)}


def _clamped(position: Any, x: TensorArg, size: Dim, lowest: int) -> Dim:
    """A position counted from the front and kept inside the axis. Walking backward, `lowest` is -1."""
    highest = simplify(size + lowest)
    if isinstance(position, int) and abs(position) >= _FAR:
        return highest if position > 0 else lowest
    if _has_free_sign(position, x):
        return minimum(maximum(select(position < 0, position + size, position), lowest), highest)
    forward, backward = smaller(position, highest), larger(simplify(position + size), lowest)
    known = at_most(0, position)
    return select(position < 0, backward, forward) if known is None else forward if known else backward


def _slice_length(x: TensorArg, size: Dim, begin: Dim, end: Dim, step: Dim) -> Dim:
    """`len(range(size)[begin:end:step])`, for an axis of `x` whose size may be symbolic."""
    if step == 0:
        raise WorkbenchError("a stride cannot be zero")
    if (forward := at_most(0, step)) is None or _has_free_sign(step, x):
        return unknown_size()
    lowest, direction = (0, 1) if forward else (-1, -1)
    first, last = (begin, end)[::direction]
    span = _span_between_constants(size, first, last, lowest)
    stride = min(abs(step), _FAR) if isinstance(step, int) else step * direction
    length = ceil_div(_span(x, size, first, last, lowest) if span is None else span, stride)
    return unknown_size() if limits.part_count(length) > limits.SLICED_PARTS.most else length


def _span_between_constants(size: Dim, first: Dim, last: Dim, lowest: int) -> "Dim | None":
    """As `_span`, where the size need be mentioned only once, so that slices of slices stay short."""
    if not (isinstance(first, int) and isinstance(last, int)):
        return None
    (first_is_back, start), (last_is_back, stop) = (_offset(position, lowest) for position in (first, last))
    if first_is_back != last_is_back:
        return None if first_is_back else _less(size, start + stop)
    near, far = (stop, start) if first_is_back else (start, stop)
    return _less(smaller(size, far), near) if near < far else 0


def _offset(position: int, lowest: int) -> tuple[bool, int]:
    """Whether the cut at a position is measured from the back of the axis, and how far in it is."""
    if abs(position) >= _FAR:
        return position > 0, 0
    return position < 0, abs(position - lowest)


def _less(size: Dim, count: int) -> Dim:
    """What is left of a size without `count` elements."""
    match size:
        case Apply(op="max", args=(unclamped, Imm(value=0))):
            size = unclamped
        case _ if not count:
            return size
    return larger(simplify(size - count), 0)


def _span(x: TensorArg, size: Dim, first: Dim, last: Dim, lowest: int) -> Dim:
    """How many elements lie between two positions."""
    span = simplify(_clamped(last, x, size, lowest) - _clamped(first, x, size, lowest))
    # Clamping keeps the order of two positions that count from the same end.
    signs_known = not (_has_free_sign(first, x) or _has_free_sign(last, x))
    ordered = signs_known and at_most(first, last) and (at_most(0, first) or at_most(last, -1))
    return span if ordered else larger(span, 0)


def _inbound_length(x: TensorArg, axis: int, size: Dim, begin: Dim, end: Dim, step: Dim) -> Dim:
    """The length of a slice that is promised to need no clamping. The promise is checked once it can be."""
    actual = _slice_length(x, size, begin, end, step)
    first, last = (position + size if at_most(position, -1) else position for position in (begin, end))
    promised = step_count(first, last, step)
    if same_size(promised, actual) is False:
        raise WorkbenchError(
            f"assume_inbound is set, but {begin}:{end}:{step} is not inside dimension {axis} of {x.name}, "
            f"which is {size}"
        )
    return promised


def _static_axes(x: TensorArg, axes: Sequence[Dim]) -> tuple[int, ...]:
    if len(static := [axis for axis in axes if isinstance(axis, int)]) != len(axes):
        raise WorkbenchError(f"the axes must be constants, not {list(axes)}")
    return x.axes(static)


def _slice_result(
    x: TensorArg,
    axes: Sequence[Dim],
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[Dim] | None = None,
    *,
    assume_inbound: bool,
) -> StructInfo:
    strides = [1] * len(axes) if strides is None else strides
    for name, values in {"begin": begin, "end": end, "strides": strides}.items():
        if len(values) != len(axes):
            raise WorkbenchError(f"`axes` has length {len(axes)}, but `{name}` has length {len(values)}")
    if x.dims is None:
        return tensor(None, x.dtype)
    dims = list(x.dims)
    for axis, *bounds in zip(_static_axes(x, axes), begin, end, strides, strict=True):
        size = dims[axis]
        dims[axis] = (
            _inbound_length(x, axis, size, *bounds) if assume_inbound else _slice_length(x, size, *bounds)
        )
    return tensor(dims, x.dtype)


def _slice_factors(
    x: TensorArg,
    axes: Sequence[Dim],
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[Dim] | None = None,
    *,
    out: Shapes,
) -> Factors:
    """A short slice of a split axis is read as `take` would. For a long one, a gather sends less."""
    sliced, dims = _static_axes(x, axes), x.dims or ()
    steps = zip(sliced, strides or [1] * len(sliced), strict=True)
    whole = [axis for axis, step in steps if step == 1 and same_size(out[0][axis], dims[axis])]
    short = [axis for axis in sliced if axis not in whole and _is_short(out[0][axis], dims[axis])]
    operand = labels_except(x.ndim, set(sliced).difference(whole, short))
    result = labels_except(x.ndim, set(sliced).difference(whole))
    return Factors([operand], [result], reduction="sum", needs_rule=[*whole, *short], disjoint=True)


def _is_short(length: Dim, size: Dim) -> bool:
    return bool(at_most(2 * length + 1, size) if isinstance(size, int) else at_most(length, _SHORT))


def _selected(split: Partition, axis: int, *bounds: Any, assume_inbound: bool = False) -> Expr:
    """The local indices of a slice of the split `axis`."""
    everywhere = R.arange(split.size(axis), dtype=index_dtype(split.size(axis)))
    return localized(split, strided_slice(everywhere, 0, *bounds, assume_inbound=assume_inbound), axis)


@operator("strided_slice", infer=_slice_result, factors=_slice_factors, flops=free, linear="jointly")
def strided_slice(
    xp: Backend,
    x: Tensor,
    axes: IntPrims,
    begin: IntPrims,
    end: IntPrims,
    strides: IntPrims = None,  # type: ignore[assignment]
    assume_inbound: Flag = False,
) -> Array:
    """`x[begin:end:stride]` along each of `axes`, by Python's rules."""
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


@strided_slice.partitioned_by
def _slice_shard(call: Call, split: Partition) -> Expr:
    (x, *operands), rank = call.args, rank_of(call.args[0])
    for number, *bounds in zip(*map(fields_of, operands), strict=True):
        axis = int(as_dim(Operands().scalar(number, "an axis"))) % rank
        if axis not in split.factor_sizes or not split.is_split(axis):
            x = strided_slice(x, number, *bounds, **call.attrs)
        elif split.is_reduced(axis):
            local = _selected(split, axis, *bounds, **call.attrs)
            x = where_own(R.take(x, local, axis), [local], rank - 1 - axis)
    return x


def _first_position(begin: Dim, size: Dim, step: int, is_inbound: bool) -> Dim:
    """Where a slice starts. If `begin` is beyond the end that it walks toward, the slice is empty anyway."""
    forward, backward = begin, simplify(begin + size)
    if not is_inbound and step < 0:
        forward = smaller(begin, size - 1) if isinstance(begin, int) else minimum(begin, size - 1)
    elif not is_inbound:
        backward = larger(backward, 0) if isinstance(begin, int) else maximum(backward, 0)
    if isinstance(begin, int):
        return backward if begin < 0 else forward
    return select(begin < 0, backward, forward)


@strided_slice.as_loop_nest
def _strided_slice_nest(
    x: te.Tensor,
    axes: Sequence[PrimExpr],
    begin: Sequence[PrimExpr],
    end: Sequence[PrimExpr],
    strides: Sequence[PrimExpr] | None = None,
    *,
    assume_inbound: bool,
    out: te.Tensor,
) -> te.Tensor | None:
    walks: dict[int, tuple[Dim, int]] = {}
    for axis, first, stride in zip(map(int, axes), begin, strides or [literal(1)] * len(axes), strict=True):
        if not isinstance(step := simplify(stride), int):
            return None
        walks[axis % x.ndim] = _first_position(simplify(first), x.shape[axis], step, assume_inbound), step

    def element(at: Index) -> PrimExpr:
        index = list(at)
        for axis, (start, step) in walks.items():
            index[axis] = at[axis] * step + start if step > 0 else start - at[axis] * -step
        return x[index]

    return fill(out, "T_strided_slice", element)


@strided_slice.differentiated_by
def _strided_slice_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    x, operands = call.args[0], Operands()
    data = operands.tensor(x, "the data")
    axes, begins, _, *strides = (
        [*map(as_dim, operands.scalar_list(each, "a bound"))] for each in call.args[1:]
    )
    steps = strides[0] if strides else [1] * len(axes)
    grad, dims = result_grad, list(dims_of(result))
    for axis, begin, step in zip(_static_axes(data, axes), begins, steps, strict=True):
        length, dims[axis] = dims[axis], dims_of(x)[axis]
        if at_most(0, step):
            start = _clamped(begin, data, dims[axis], 0)
        else:
            grad, step = R.flip(grad, axis), -step
            start = larger(simplify(_clamped(begin, data, dims[axis], -1) - (length - 1) * step), 0)
        step = min(step, dims[axis] or 1) if isinstance(step, int) and isinstance(dims[axis], int) else step
        end = smaller(simplify(start + length * step), dims[axis])
        grad = slice_scatter(R.zeros(dims, dtype_of(x)), grad, start, end, simplify(step), axis)
    return of_first(call, grad)


def _dynamic_slice_result(x: TensorArg, *bounds: TensorArg) -> StructInfo:
    for vector in bounds if x.dims is not None else ():
        require_dtype(vector, lambda dtype: dtype == "int64", "int64")
        require_listed_sizes(vector)
        if not same_size(length := vector.of_rank(1)[0], x.ndim):
            raise WorkbenchError(f"{x.name} has rank {x.ndim}, but {vector.name} has length {length}")
    return tensor(None, x.dtype, x.ndim)


@operator("dynamic_strided_slice", infer=_dynamic_slice_result, flops=free, on_host=True)
def dynamic_strided_slice(xp: Backend, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Array:
    """A slice of every axis, whose bounds are the values of three vectors."""
    xp.require(strides != 0, "a stride cannot be zero")
    return x[tuple(map(slice, begin.tolist(), end.tolist(), strides.tolist()))]


@dynamic_strided_slice.takes_values_in
def _dynamic_slice_domains(*_: TensorArg) -> dict[str, Domain]:
    """With arbitrary bounds, the slice would most often be empty."""
    return {"begin": Domain(0, 1), "end": Domain(2, 6), "strides": Domain(1, 2)}


@dynamic_strided_slice.differentiated_by
def _dynamic_slice_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    x, *bounds = call.args
    sources = dynamic_strided_slice(numbered(dims_of(x)), *bounds)
    return of_first(call, R.grad.take_backward(result_grad, zeros_of(x), sources))


def _slice_scatter_result(
    input_tensor: TensorArg, src: TensorArg, start: Dim, end: Dim, step: Dim, *, axis: int
) -> StructInfo:
    common_dtype(input_tensor, src)
    common_rank([input_tensor, src])
    if at_most(step, 0):
        raise WorkbenchError(f"the step must be positive, not {step}")
    if input_tensor.dims is not None and src.dims is not None:
        axis = input_tensor.axis(axis)
        for other in set(range(src.ndim)) - {axis}:
            require_same_size(input_tensor, other, src, other)
        length = _slice_length(input_tensor, input_tensor.dims[axis], start, end, step)
        if same_size(length, src.dims[axis]) is False:
            raise WorkbenchError(
                f"dimension {axis} of {src.name} is {src.dims[axis]}, but {start}:{end}:{step} "
                f"selects {length} elements of {input_tensor.name}"
            )
    return tensor(input_tensor.dims, input_tensor.dtype)


def _slice_scatter_factors(input_tensor: TensorArg, *_: object, axis: int) -> Factors:
    labels, axis = range(input_tensor.ndim), input_tensor.axis(axis)
    sizes = must_divide(input_tensor, labels, [axis])
    return Factors([labels, labels_except(len(labels), [axis])], [labels], sizes, needs_rule=[axis])


@operator(
    "slice_scatter", infer=_slice_scatter_result, factors=_slice_scatter_factors, flops=free, fusion="update"
)
def slice_scatter(
    xp: Backend, input_tensor: Tensor, src: Tensor, start: IntPrim, end: IntPrim, step: IntPrim, axis: Int = 0
) -> Array:
    """A copy of the tensor with `src` in the place of the slice `start:end:step` of one axis."""
    targets = np.arange(input_tensor.shape[axis])[start:end:step]
    result = xp.scatter(xp.moveaxis(input_tensor, axis, 0), [targets], xp.moveaxis(src, axis, 0), "update")
    return xp.moveaxis(result, 0, axis)


@slice_scatter.on_jax
def _slice_scatter_on_jax(
    xp: Backend, input_tensor: Array, src: Array, start: int, end: int, step: int, axis: int = 0
) -> Array:
    """Without moving the axis, so that XLA can update a donated tensor in place."""
    targets, axis = range(input_tensor.shape[axis])[start:end:step], axis % input_tensor.ndim
    if step == 1:
        return xp.lax.dynamic_update_slice_in_dim(input_tensor, src, targets.start, axis)
    return xp.scatter(input_tensor, [*[slice(None)] * axis, np.array(targets, int)], src, "update")


@slice_scatter.partitioned_by
def _slice_scatter_shard(call: Call, split: Partition) -> Expr:
    data, src, *bounds = call.args
    axis = call.attrs.axis % rank_of(data)
    order = [axis, *(other for other in range(rank_of(data)) if other != axis)]
    local = _selected(split, axis, *bounds)
    written = scatter_along(permuted(data, order), local, permuted(src, order), [BY_INDEX], skips=True)
    return permuted(written, inverse_order(order))


@slice_scatter.as_loop_nest
def _slice_scatter_nest(
    data: te.Tensor, src: te.Tensor, start: PrimExpr, end: PrimExpr, step: PrimExpr, *, axis: int
) -> te.Tensor | None:
    axis, size, begin, stride = axis % data.ndim, data.shape[axis], simplify(start), simplify(step)
    described = TensorArg("the data", tuple(data.shape), data.dtype, tensor(data.shape, data.dtype))
    length = _slice_length(described, size, begin, simplify(end), stride)
    if not isinstance(stride, int) or not provably_equal(src.shape, with_size(data.shape, axis, length)):
        return None
    first = _first_position(begin, size, stride, is_inbound=False)

    def element(at: Index) -> PrimExpr:
        offset = at[axis] - first
        is_written = [offset >= 0, offset < src.shape[axis] * stride, *[offset % stride == 0] * (stride > 1)]
        return te.if_then_else(te.all(*is_written), src[with_size(at, axis, offset // stride)], data[at])

    return fill(data, "T_slice_scatter", element)


@slice_scatter.differentiated_by
def _slice_scatter_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (_, src, *bounds), axis = call.args, call.attrs.axis
    kept = slice_scatter(result_grad, zeros_of(src), *bounds, axis)
    return of_first(call, kept, strided_slice(result_grad, axis, *bounds))
