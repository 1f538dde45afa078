"""Operators that give the same elements, in the same order, another shape."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, ShapeExpr, ShapeStructInfo, StructInfo, Tuple, as_expr
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, labels_around, labels_except
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, reshaping_gradient
from workbench.ops.operands import Operands, Shapes, TensorArg, is_known, label, tensor
from workbench.ops.parameters import Array, Ints, MaybeInts, Operand, Tensor, as_shape
from workbench.ops.rules import new_axis
from workbench.ops.te.nests import Index, fill, from_front, raveled, unraveled, without
from workbench.ops.vm import builtin_call
from workbench.symbolic import Dim, PrimExpr, as_dim, exact_quotient, product, same_size, simplify


def _shared_major_part(left: Dim, right: Dim) -> "Dim | None":
    if isinstance(left, int) and isinstance(right, int):
        return None if (divisor := math.gcd(left, right)) == 1 else divisor
    if exact_quotient(left, right) is not None:
        return right
    return left if exact_quotient(right, left) is not None else None


def _regrouped(x: TensorArg, *_: object, out: Shapes) -> Factors:
    """Two dimensions share their major part if as many elements come before the one as before the other.

    In (n, 768) to (n, 12, 64), the 768 and the 12 both come after n, and share a factor of size 12.
    """
    old, new = x.dims or (), out[0]
    before: list[Hashable | None] = [None] * len(old)
    after: list[Hashable | None] = [None] * len(new)
    sizes: dict[Hashable, Dim] = {}
    if 0 in (*old, *new):
        return Factors([before], [after])
    for i, j in (
        (i, j) for i, left in enumerate(old) for j, right in enumerate(new) if 1 not in (left, right)
    ):
        # The totals are equal, so equal products from here on say the same.
        if not (
            same_size(product(old[:i]), product(new[:j])) or same_size(product(old[i:]), product(new[j:]))
        ):
            continue
        if (
            before[i] is None
            and after[j] is None
            and (major := _shared_major_part(old[i], new[j])) is not None
        ):
            before[i] = after[j] = i
            if not same_size(old[i], new[j]):
                sizes[i] = major
    return Factors([before], [after], sizes)


def _as_pattern(value: Any) -> Expr:
    """A shape. One with -1 or 0 stays a tuple of scalars until the operand's sizes are known."""
    if isinstance(value, tuple | list):
        sizes = [as_dim(size) for size in value]
        if any(isinstance(size, int) and size <= 0 for size in sizes):
            return as_expr(sizes)
    return as_shape(value)


ShapePattern: TypeAlias = Annotated[tuple[int, ...], Operand("a shape", Operands.shape, _as_pattern)]


def _settle_reshape(call: Call) -> Call:
    data, pattern = call.args
    if not isinstance(pattern, Tuple):
        return call
    operands = Operands()
    x = operands.tensor(data, label(data, 0))
    sizes = [as_dim(size) for size in operands.scalar_list(pattern, "the shape")]
    if x.dims is None or not all(map(is_known, x.dims)):
        raise WorkbenchError(f"-1 and 0 need the sizes of {x.name}. Name them first with R.match_cast.")
    if sizes.count(-1) > 1:
        raise WorkbenchError("only one size can be -1")
    sizes = [x.dims[x.axis(axis)] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        rest = product(size for size in sizes if size != -1)
        if rest == 0:
            raise WorkbenchError("-1 could be any size, because the other sizes multiply to zero")
        sizes[sizes.index(-1)] = simplify(x.size // rest)
    return replace(call, args=(data, ShapeExpr(sizes)))  # type: ignore[arg-type]


def _reshape_result(x: TensorArg, shape: Sequence[Dim] | None) -> StructInfo:
    if x.dims is not None and shape is not None:
        held, wanted = x.size, product(shape)
        if same_size(held, wanted) is False:
            raise WorkbenchError(f"{x.name} has {held} elements, but the shape {tuple(shape)} has {wanted}")
    return tensor(shape, x.dtype)


@operator(
    "reshape",
    infer=_reshape_result,
    factors=_regrouped,
    flops=free,
    linear="jointly",
    settle=_settle_reshape,
    result_shape="shape",
    memory="view",
)
def reshape(xp: Backend, x: Tensor, shape: ShapePattern) -> Array:
    """The elements in another shape. In a tuple, 0 copies the operand's size and -1 takes what is left."""
    return xp.reshape(x, shape)


@reshape.as_builtin
def _reshape_builtin(call: Call) -> Expr:
    if not isinstance(shape := call.args[1].struct_info, ShapeStructInfo):
        raise WorkbenchError(f"the second argument of R.reshape must be a shape, and it is {shape}")
    return builtin_call("reshape", *call.args, returns=call.struct_info)


def _flatten_result(x: TensorArg) -> StructInfo:
    return tensor(None if x.dims is None else [x.size], x.dtype, ndim=1)


@operator(
    "flatten",
    infer=_flatten_result,
    factors=_regrouped,
    flops=free,
    fusion="bitcast",
    linear="jointly",
    kernel_name="reshape",
)
def flatten(xp: Backend, x: Tensor) -> Array:
    """The elements as a vector."""
    return x.reshape(x.size)


def _shared_run(left: Sequence[Dim], right: Sequence[Dim]) -> int:
    """How many leading sizes two shapes have in common."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((axis for axis, sizes in pairs if not same_size(*sizes)), min(len(left), len(right)))


def _reshaped_index(old: Sequence[Dim], new: Sequence[Dim], at: Index) -> list[Dim]:
    """Axes that the shapes share at either end keep their index, and only those between are regrouped."""
    head = _shared_run(old, new)
    tail = _shared_run(old[head:][::-1], new[head:][::-1])
    middle, source = slice(head, len(new) - tail), old[head : len(old) - tail]
    return [*at[:head], *unraveled(raveled(at[middle], new[middle]), source), *at[middle.stop :]]


@reshape.as_loop_nest
@flatten.as_loop_nest
def reshape_nest(x: te.Tensor, *_: object, out: te.Tensor) -> te.Tensor | None:
    if not same_size(product(x.shape), product(out.shape)):
        return None
    return fill(out, "T_reshape", lambda at: x[_reshaped_index(x.shape, out.shape, at)])


reshape.differentiated_by(reshaping_gradient)
flatten.differentiated_by(reshaping_gradient)


def _expand_dims_result(x: TensorArg, *, axis: Sequence[int]) -> StructInfo:
    if x.dims is None:
        return tensor(None, x.dtype)
    rank = x.ndim + len(axis)
    added = {new_axis(at, rank) for at in axis}
    if len(added) != len(axis):
        raise WorkbenchError(f"the axes {list(axis)} name one axis of the result twice")
    sizes = iter(x.dims)
    return tensor([1 if at in added else next(sizes) for at in range(rank)], x.dtype)


def _expand_dims_factors(x: TensorArg, *, axis: Sequence[int]) -> Factors:
    return Factors([range(x.ndim)], [labels_around(x.ndim, axis)])


@operator(
    "expand_dims",
    infer=_expand_dims_result,
    factors=_expand_dims_factors,
    flops=free,
    fusion="bitcast",
    linear="jointly",
)
def expand_dims(xp: Backend, x: Tensor, axis: Ints) -> Array:
    """The tensor with new axes of size one, at these positions of the result."""
    return xp.expand_dims(x, axis)


@expand_dims.as_loop_nest
def _expand_dims_nest(x: te.Tensor, *, axis: Sequence[int], out: te.Tensor) -> te.Tensor:
    return fill(out, "T_expand_dims", lambda at: x[without(at, from_front(axis, out.ndim))])


@expand_dims.differentiated_by
def _expand_dims_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [squeeze(result_grad, call.attrs.axis)]


def _squeezed_axes(x: TensorArg, axis: Sequence[int] | None) -> list[int]:
    """A named axis goes unless its size is known not to be one, in which case TVM leaves it alone."""
    dims = x.dims or ()
    return [at for at in x.axes(axis) if dims[at] == 1 or not isinstance(dims[at], int)]


def _squeeze_result(x: TensorArg, *, axis: Sequence[int] | None) -> StructInfo:
    if x.dims is None or (axis is None and not all(isinstance(size, int) for size in x.dims)):
        return tensor(None, x.dtype)
    gone = _squeezed_axes(x, axis)
    return tensor([size for at, size in enumerate(x.dims) if at not in gone], x.dtype)


def _squeeze_factors(x: TensorArg, *, axis: Sequence[int] | None) -> Factors:
    gone = _squeezed_axes(x, axis)
    return Factors([labels_except(x.ndim, gone)], [[at for at in range(x.ndim) if at not in gone]])


@operator(
    "squeeze", infer=_squeeze_result, factors=_squeeze_factors, flops=free, fusion="bitcast", linear="jointly"
)
def squeeze(xp: Backend, x: Tensor, axis: MaybeInts = None) -> Array:
    """The tensor without its axes of size one: those that are named, or all of them."""
    return xp.squeeze(x, None if axis is None else tuple(at for at in axis if x.shape[at] == 1))


@squeeze.as_loop_nest
def _squeeze_nest(x: te.Tensor, *, axis: Sequence[int] | None, out: te.Tensor) -> te.Tensor | None:
    gone = [each for each in from_front(axis, x.ndim) if x.shape[each] == 1]
    if x.ndim - len(gone) != out.ndim:
        return None

    def element(at: Index) -> PrimExpr:
        kept = iter(at)
        return x[[0 if each in gone else next(kept) for each in range(x.ndim)]]

    return fill(out, "T_squeeze", element)


squeeze.differentiated_by(reshaping_gradient)
