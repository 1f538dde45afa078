"""Pieces of struct-info rules that several families share."""

from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TensorStructInfo
from workbench.ir.dtypes import DTYPES, is_integer, require_fits
from workbench.ops.operands import TensorArg, tensor, unknown_size, unknown_sizes
from workbench.symbolic import Dim, PrimExpr, at_most, maximum, minimum, same_size, simplify


def shaped_like(x: TensorArg, dtype: str | None) -> TensorStructInfo:
    """A result with the shape of `x`. With no rank there are no stand-ins to carry a shape variable."""
    return TensorStructInfo(x.shape_variable, dtype) if x.dims is None else tensor(x.dims, dtype)


def like_input(x: TensorArg, *_: object) -> StructInfo:
    """The inference rule of an operator whose result has the type of its first operand."""
    return shaped_like(x, x.dtype)


def like_input_in_dtype(x: TensorArg, *_: object, dtype: str | None) -> StructInfo:
    """`like_input`, for an operator whose `dtype`, if it is given, is that of the result."""
    return shaped_like(x, dtype or x.dtype)


def require_held(value: object, dtype: str | None, what: str) -> None:
    """Refuse a known number that `dtype` would truncate, wrap or overflow. Rounding a float is fine."""
    if dtype in DTYPES and not isinstance(value, PrimExpr):
        try:
            require_fits(value, str(dtype))
        except WorkbenchError as error:
            raise WorkbenchError(f"{what}: {error.message}") from None


def require_positions_held(size: Dim, dtype: str) -> None:
    if isinstance(size, int) and size:
        require_held(size - 1, dtype, "the last position")


def if_listed(dims: Sequence[Dim] | None, *operands: TensorArg) -> Sequence[Dim] | None:
    """`dims` if every operand lists its sizes, and otherwise only their rank.

    More may follow, but many of TVM's operators stop there, and a sharper type would not be equal to the
    annotation that TVM prints.
    """
    return dims if dims is None or all(x.lists_sizes for x in operands) else unknown_sizes(len(dims))


def like_listed_input(x: TensorArg) -> StructInfo:
    """`like_input`, for an operator that does not keep a shape variable."""
    return tensor(if_listed(x.dims, x), x.dtype)


def like_input_along_axis(x: TensorArg, *_: object, axis: int) -> StructInfo:
    """`like_input`, for an operator whose `axis` must be one of its operand's."""
    x.axis(axis)
    return like_input(x)


def common_dtype(first: TensorArg, *others: TensorArg) -> str | None:
    """The dtype that the operands share. Relax never promotes."""
    known = [x for x in (first, *others) if x.dtype is not None]
    for left, right in pairwise(known):
        if left.dtype != right.dtype:
            raise WorkbenchError(
                f"{left.name} is {left.dtype}, but {right.name} is {right.dtype}. Convert one with R.astype."
            )
    return first.dtype if len(known) > len(others) else None


def common_rank(operands: Sequence[TensorArg]) -> int:
    """The rank that the operands must share, or -1 if none of them says."""
    known = [x for x in operands if x.dims is not None]
    for left, right in pairwise(known):
        if left.ndim != right.ndim:
            raise WorkbenchError(f"{left.name} has rank {left.ndim}, but {right.name} has rank {right.ndim}")
    return known[0].ndim if known else -1


def require_dtype(x: TensorArg, accepts: Callable[[str], bool], wanted: str) -> None:
    if x.dtype is not None and not accepts(x.dtype):
        raise WorkbenchError(f"{x.name} must be {wanted}, not {x.dtype}")


def require_known_rank(*operands: TensorArg) -> None:
    for x in operands:
        if x.dims is None:
            raise WorkbenchError(f"the rank of {x.name} must be known. State it with R.match_cast.")


def require_known_dtype(*operands: TensorArg) -> None:
    for x in operands:
        if x.dtype is None:
            raise WorkbenchError(f"the dtype of {x.name} must be known. State it with R.match_cast.")


def require_listed_sizes(*operands: TensorArg) -> None:
    for x in operands:
        if not x.lists_sizes:
            raise WorkbenchError(f"the sizes of {x.name} must be known. State them with R.match_cast.")


def require_some(tensors: Sequence[TensorArg]) -> None:
    if not tensors:
        raise WorkbenchError("the tuple must hold at least one tensor")


def require_indices(x: TensorArg) -> None:
    require_dtype(x, is_integer, "of an integer dtype")


def require_same_size(left: TensorArg, left_axis: int, right: TensorArg, right_axis: int) -> None:
    """Refuse sizes that provably differ. The executor checks the rest when it knows them."""
    if left.dims is None or right.dims is None:
        return
    if same_size(left.dims[left_axis], right.dims[right_axis]) is False:
        raise WorkbenchError(clash(left, left_axis, right, right_axis))


def require_provably_same_size(left: TensorArg, left_axis: int, right: TensorArg, right_axis: int) -> None:
    """Also refuse listed sizes that only may be equal, for the operators where TVM does."""
    require_same_size(left, left_axis, right, right_axis)
    if left.dims is None or right.dims is None or not (left.lists_sizes and right.lists_sizes):
        return
    if not same_size(left.dims[left_axis], right.dims[right_axis]):
        raise WorkbenchError(
            f"{clash(left, left_axis, right, right_axis)}. If they are equal, state it with R.match_cast."
        )


def clash(left: TensorArg, left_axis: int, right: TensorArg, right_axis: int) -> str:
    assert left.dims is not None and right.dims is not None
    return (
        f"dimension {left.axis(left_axis)} of {left.name} is {left.dims[left_axis]}, "
        f"but dimension {right.axis(right_axis)} of {right.name} is {right.dims[right_axis]}"
    )


def broadcast(operands: Sequence[TensorArg], *, skip_last: int = 0) -> list[Dim] | None:
    """The sizes that the operands broadcast to, leaving out their last `skip_last` dimensions."""
    if any(x.dims is None for x in operands):
        return None
    result: list[Dim] = []
    columns = zip_longest(*((x.dims or ())[::-1][skip_last:] for x in operands), fillvalue=1)
    for from_end, sizes in enumerate(columns, start=skip_last + 1):
        wide = [(x, size) for x, size in zip(operands, sizes, strict=True) if not same_size(size, 1)]
        fixed = [(x, size) for x, size in wide if isinstance(size, int)]
        for x, size in fixed[1:]:
            if size != fixed[0][1]:
                raise WorkbenchError(
                    clash(fixed[0][0], -from_end, x, -from_end) + ", so they do not broadcast"
                )
        agreed = all(same_size(size, wide[0][1]) for _, size in wide)
        result.append(1 if not wide else wide[0][1] if agreed else unknown_size())
    return result[::-1]


def broadcast_result(operands: Sequence[TensorArg], dtype: str | None) -> TensorStructInfo:
    """The result of an elementwise operator. It keeps a shape variable only if every operand has it."""
    variable = operands[0].shape_variable
    if variable is not None and all(x.shape_variable is variable for x in operands):
        return shaped_like(operands[0], dtype)
    return tensor(if_listed(broadcast(operands), *operands), dtype)


def with_size(dims: Sequence[Dim], axis: int, size: Dim) -> list[Dim]:
    """`dims` with one size replaced."""
    resized = list(dims)
    resized[axis] = size
    return resized


def new_axis(axis: int, rank: int) -> int:
    """An axis of a result of this rank, counted from the front."""
    if not -rank <= axis < rank:
        raise WorkbenchError(f"the result has rank {rank}, so it has no axis {axis}")
    return axis % rank


def smaller(left: Dim, right: Dim) -> Dim:
    """The minimum of two sizes, decided now if it can be."""
    return left if at_most(left, right) else right if at_most(right, left) else minimum(left, right)


def larger(left: Dim, right: Dim) -> Dim:
    """The maximum of two sizes, decided now if it can be."""
    return right if at_most(left, right) else left if at_most(right, left) else maximum(left, right)


def ceil_div(size: Dim, step: Dim) -> Dim:
    return simplify((size + step - 1) // step)


def step_count(start: Dim, end: Dim, step: Dim) -> Dim:
    """`len(range(start, end, step))`, given that the step leads toward the end."""
    return ceil_div(start - end, -step) if at_most(step, -1) else ceil_div(end - start, step)
