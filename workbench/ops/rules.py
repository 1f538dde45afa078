"""Pieces of struct-info rules that several families share."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo
from workbench.ops.operands import TensorArg, tensor, unknown_size
from workbench.symbolic import Dim, same_size


def like_input(x: TensorArg, *_: object) -> StructInfo:
    return tensor(x.dims, x.dtype)


def common_dtype(first: TensorArg, *others: TensorArg) -> str | None:
    """The dtype that the operands share. Relax never promotes."""
    if any(x.dtype is None for x in (first, *others)):
        return None
    for other in others:
        if other.dtype != first.dtype:
            raise WorkbenchError(
                f"{first.name} is {first.dtype}, but {other.name} is {other.dtype}. Convert one with R.astype."
            )
    return first.dtype


def require_dtype(x: TensorArg, accepts: Callable[[str], bool], wanted: str) -> None:
    if x.dtype is not None and not accepts(x.dtype):
        raise WorkbenchError(f"{x.name} must be {wanted}, not {x.dtype}")


def require_same_size(left: TensorArg, left_axis: int, right: TensorArg, right_axis: int) -> None:
    """Refuse sizes that provably differ. The executor checks the rest when it knows them."""
    if left.dims is not None and right.dims is not None:
        if same_size(left.dims[left_axis], right.dims[right_axis]) is False:
            raise WorkbenchError(clash(left, left_axis, right, right_axis))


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
