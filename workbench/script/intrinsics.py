"""How `T` writes intrinsics, vectors and pointers.

`T.<name>(...)` makes an `Intrinsic` for every name that TVM has, so none needs code of its own to be kept.
"""

import inspect
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Attrs, kernel_exprs as nodes
from workbench.ir.dtypes import DTYPES, element_dtype, is_integer, kernel_dtype
from workbench.ir.intrinsics import NAMESPACES, NOT_INTRINSICS, ONLY_BY_FULL_NAME, RESULTS, is_intrinsic_name
from workbench.ir.kernel import Buffer
from workbench.ir.scalars import BINARY_MATH, UNARY_MATH, in_common_dtype, kernel_scalar
from workbench.script.kernel_buffers import argument
from workbench.script.kernel_frames import evaluate
from workbench.script.namespace import documented
from workbench.script.scalars import ScalarType, binary, if_then_else, unary
from workbench.symbolic import Apply, PrimExpr, Symbol

_OTHER_DTYPES = re.compile(r"(u?int[124]|float[468]_\w+|\w+xvscale)(x\d+)?")
"""Those that TVM has, and NumPy cannot hold."""


class MissingName(UnsupportedError, AttributeError):
    """`T` has no such name."""

    name: str


class MisspeltName(WorkbenchError, AttributeError):
    """`T` has no such name, but has one much like it."""


def find(name: str, exported: Collection[str]) -> Any:
    """What `T.<name>` means, for a name that is not among those `exported`."""
    if name in RESULTS:
        return intrinsic(name)
    if name in NAMESPACES:
        return IntrinsicGroup(name)
    if element_dtype(name) in DTYPES:
        return ScalarType(name)
    if similar := likely_meant(name, exported):
        raise MisspeltName(f"`{name}` is missing from T. Did you mean T.{similar}?")
    error = MissingName(f"`{name}` is missing from T")
    error.name = name
    raise error


def likely_meant(name: str, exported: Collection[str]) -> str | None:
    """The name that `name` misspells, if TVM does not have `name` itself."""
    is_dtype = element_dtype(name) in DTYPES or _OTHER_DTYPES.fullmatch(name)
    if is_dtype or name in (*RESULTS, *NAMESPACES, *NOT_INTRINSICS) or name.startswith("_"):
        return None
    return next(iter(get_close_matches(name, [*exported, *RESULTS], n=1, cutoff=0.8)), None)


class IntrinsicGroup:
    """`T.cuda` or `T.ptx.cp_async`: an intrinsic if it is called, and otherwise a group of them."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> "IntrinsicGroup":
        if not is_intrinsic_name(name := f"{self._name}.{member}"):
            raise AttributeError(name)
        return IntrinsicGroup(name)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return intrinsic(self._name)(*args, **keywords)


def intrinsic(name: str, doc: str = "") -> Callable[..., Any]:
    """The function `T.<name>`. If the intrinsic is known to have no result, a call of it is a statement."""

    def call(*args: Any, **keywords: Any) -> Any:
        result = RESULTS.get(name, "void")
        if name in RESULTS and (stated := keywords.pop("dtype", None)) is not None:  # as older text has it
            args = (stated, *args) if result == 0 and name not in ("fma", "ldexp") else args
            args = (*args, stated) if result == len(args) else args
        operands = tuple(map(argument, args))
        dtype = result if isinstance(result, str) else _dtype_at(result, operands, name)
        made = nodes.Intrinsic(name, operands, dtype, Attrs(keywords))
        return evaluate(made) if RESULTS.get(name) == "void" else made

    return documented(call, name, doc or f"TVM's intrinsic `{name}`.")


def _dtype_at(position: int, operands: Sequence[PrimExpr], name: str) -> str:
    if position >= len(operands):
        raise WorkbenchError(f"T.{name} needs more than {len(operands)} arguments")
    if not isinstance(stated := operands[position], nodes.StringImm):
        return stated.dtype
    return {"": "void", "void": "void", "int": "int32"}.get(stated.value) or kernel_dtype(stated.value)


def call_intrin(dtype: Any, func_name: str, *args: Any) -> Any:
    """Call an intrinsic by its full name, such as "tirx.exp"."""
    short = func_name.partition(".")[2]
    if short in (*UNARY_MATH, *BINARY_MATH):
        return (unary if short in UNARY_MATH else binary)(short)(*args)
    if short == "if_then_else":
        return if_then_else(*args)
    if short in ONLY_BY_FULL_NAME or (isinstance(RESULTS.get(short), str) and not short.startswith("call_")):
        return intrinsic(short)(*args)
    return intrinsic("call_intrin")(dtype, func_name, *args)


def reinterpret(dtype: Any, value: Any) -> PrimExpr:
    """The bits of `value`, read as another dtype of the same width."""
    operand = kernel_scalar(value)
    if isinstance(dtype, nodes.PointerType) or "handle" in (dtype, operand.dtype):
        pointer: PrimExpr = intrinsic("reinterpret")(dtype, operand)
        return pointer
    return Apply("reinterpret", (operand,), kernel_dtype(dtype))


def address_of(obj: Any) -> PrimExpr:
    """A pointer to an element, as in `T.address_of(A[i])`, or to the first one of a buffer."""
    element = obj[(0,) * len(obj.shape)] if isinstance(obj, Buffer) else kernel_scalar(obj)
    return nodes.Intrinsic("address_of", (element,), "handle")


def tvm_access_ptr(
    ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: Any, dtype: Any = None
) -> PrimExpr:
    """A pointer `offset` elements past `data`, to read (mask 1), write (2) or do both to `extent` of them."""
    element = intrinsic("type_annotation")(ptype) if isinstance(ptype, str) else ptype
    pointer: PrimExpr = intrinsic("tvm_access_ptr")(element, data, offset, extent, rw_mask)
    return pointer


def Ramp(base: Any, stride: Any, lanes: Any) -> PrimExpr:
    """The vector of integers `base, base + stride, ...`. As an index, it loads or stores a vector."""
    first, step = in_common_dtype(kernel_scalar(base), kernel_scalar(stride))
    if not is_integer(first.dtype):
        raise WorkbenchError(f"T.Ramp counts in integers, and `{first}` is {first.dtype}")
    return nodes.Ramp(first, step, _lane_count(lanes))


def Broadcast(value: Any, lanes: Any) -> PrimExpr:
    """The vector with `value` in every lane."""
    return nodes.Broadcast(kernel_scalar(value), _lane_count(lanes))


def Shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> PrimExpr:
    """The lanes at `indices`, of all the `vectors` laid end to end."""
    if not vectors or not indices:
        raise WorkbenchError("T.Shuffle needs a vector and an index")
    return nodes.Shuffle(tuple(map(kernel_scalar, vectors)), tuple(map(_lane_count, indices)))


def _lane_count(value: Any) -> int:
    if isinstance(value, PrimExpr) and value.operands:
        raise UnsupportedError(f"vectors have a fixed length here, and `{value}` is no constant")
    return operator.index(value)


def Let(expr: Any, where: Mapping[Symbol, Any] | Sequence[tuple[Symbol, Any]]) -> PrimExpr:
    """`expr`, in which a symbol stands for a value: `T.Let(x * x, where={x: A[i]})`.

    In frames, where a symbol cannot be the key of a dictionary, write `where=[(x, A[i])]`.
    """
    pairs = list(where.items() if isinstance(where, Mapping) else where)
    if len(pairs) != 1 or not isinstance(pairs[0][0], Symbol):
        raise WorkbenchError("T.Let binds one symbol, which is declared first, as in `x = T.float32()`")
    ((var, value),) = pairs
    return nodes.LetExpr(var, kernel_scalar(value, var.dtype), kernel_scalar(expr))


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> PrimExpr:
    """How `T.tvm_thread_allreduce` combines values: `T.comm_reducer(lambda x, y: x + y, [T.float32(0)])`."""
    identities, names = tuple(map(kernel_scalar, identity)), list(inspect.signature(combiner).parameters)
    if len(names) != 2 * (count := len(identities)):
        raise WorkbenchError(f"a reducer of {count} values takes {2 * count} parameters, not {len(names)}")
    params = tuple(Symbol(name, each.dtype) for name, each in zip(names, identities * 2, strict=True))
    combined = combiner(*params)
    results = tuple(map(kernel_scalar, combined if isinstance(combined, tuple | list) else [combined]))
    return nodes.CommReducer(params[:count], params[count:], results, identities)
