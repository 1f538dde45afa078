"""The rules of dtypes and shapes that one node of a kernel must keep, whatever is around it."""

from collections.abc import Collection

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import DTYPES, element_dtype, is_float, lanes, value_bits, vector_dtype
from workbench.ir.kernel import (
    Span,
    Window,
)
from workbench.ir.kernel_exprs import (
    Broadcast,
    CommReducer,
    Compound,
    Intrinsic,
    Ramp,
    Shuffle,
)
from workbench.ir.scalars import BITWISE, CHOICES, LOGICAL, OPERATIONS, result_dtype
from workbench.symbolic import Apply, Dim, PrimExpr, same_size

_VALUE_DTYPES = (*DTYPES, "handle")


def check_operation(expr: Apply) -> None:
    op, args = expr.op, expr.args
    one_of(op, OPERATIONS, "an operation")
    check_dtype(expr.dtype, "the dtype of an operation")
    if OPERATIONS[op] != len(args):
        raise WorkbenchError(f"a kernel has no operation `{op}` of {len(args)} operands")
    if len(args) == 2 or op in CHOICES:
        same_dtype(*args[-2:])
    if op in LOGICAL or op in CHOICES:
        conditions = {"bool", vector_dtype("bool", lanes(expr.dtype))}
        one_of(args[0].dtype, conditions, f"the dtype of a condition of `{op}`")
    if op in BITWISE and is_float(args[0].dtype):
        raise WorkbenchError(f"T.{op} works on integers, and `{args[0]}` is {args[0].dtype}")
    if (
        op == "reinterpret"
        and args[0].dtype != "void"
        and value_bits(expr.dtype) != value_bits(args[0].dtype)
    ):
        raise WorkbenchError(f"`{args[0]}` is {args[0].dtype}, which is not as wide as {expr.dtype}")
    is_cast = op == "cast" and lanes(expr.dtype) == lanes(args[0].dtype)
    if not (is_cast or op == "reinterpret") and expr.dtype != result_dtype(op, args[-1].dtype):
        raise WorkbenchError(f"`{expr}` cannot be {expr.dtype}, given its operands")


def check_compound(expr: Compound) -> None:
    match expr:
        case Ramp() | Broadcast():
            if expr.lanes < 2 or any(lanes(operand.dtype) > 1 for operand in expr.operands):
                raise WorkbenchError(f"`{expr}` must make two lanes or more, from scalars")
            same_dtype(expr.operands[0], expr.operands[-1])
        case Shuffle():
            if not all(0 <= index < expr.available_lanes for index in expr.indices):
                raise WorkbenchError(f"`{expr}` has only {expr.available_lanes} lanes to choose from")
        case CommReducer():
            if not len(expr.lhs) == len(expr.rhs) == len(expr.results) == len(expr.identities):
                raise WorkbenchError(f"`{expr}` needs one result for each of its identities")
        case Intrinsic() if expr.dtype != "void":
            check_dtype(expr.dtype, f"the dtype of `{expr.name}`")


def check_dtype(dtype: object, what: str) -> None:
    one_of(element_dtype(dtype) if isinstance(dtype, str) else dtype, _VALUE_DTYPES, what)


def one_of(value: object, valid: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in valid:
        raise WorkbenchError(f"{what} cannot be {value!r}. The valid values are: {', '.join(sorted(valid))}")


def of_type(value: object, kind: type, what: str) -> None:
    if not isinstance(value, kind):
        raise WorkbenchError(f"{what} must be a Python {kind.__name__}, not {value!r}")


def same_dtype(left: PrimExpr, right: PrimExpr) -> None:
    if left.dtype != right.dtype:
        raise WorkbenchError(f"`{left}` is {left.dtype}, but `{right}` is {right.dtype}")


def check_window(window: Window) -> None:
    buffer, source = window.buffer, window.source
    sizes = [part.stop - part.start if isinstance(part, Span) else 1 for part in source.extents]
    wanted: list[Dim] = [*[1] * (len(sizes) - len(buffer.shape)), *buffer.shape]
    if len(wanted) != len(sizes) or False in map(same_size, wanted, sizes):
        raise WorkbenchError(
            f"`{buffer.name}` does not have the shape of its region of `{source.buffer.name}`"
        )
    if buffer.dtype != source.buffer.dtype:
        raise WorkbenchError(
            f"`{buffer.name}` is {buffer.dtype}, but `{source.buffer.name}` is {source.buffer.dtype}"
        )
