"""Dropping hints, and writing intrinsics that are formulas as those formulas."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from workbench.ir.dtypes import BITS, element_dtype, lanes, vector_dtype
from workbench.ir.kernel import (
    Allocate,
    Attr,
    Buffer,
    BufferData,
    DeclBuffer,
    Evaluate,
    For,
    PrimFunc,
    Return,
    Stmt,
    Unparsed,
    While,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import CommReducer, Intrinsic, LetExpr, Shuffle, StringImm
from workbench.ir.scalars import BINARY_MATH, HINTS, UNARY_MATH, kernel_scalar, typed_operation
from workbench.runtime.kernels.lowering.forms import PackedCall, copied, unsupported
from workbench.symbolic import Apply, Imm, PrimExpr, cast, combine, literal, select, substitute
from workbench.tir.visitors import PyStmtExprMutator


def without_hints(kernel: PrimFunc) -> PrimFunc:
    """Of the attributes, only those that name a reducer are left."""
    has_statements = any(isinstance(each, Attr | Evaluate | Unparsed) for each in statements(kernel.body))
    if not has_statements and not any(map(_is_rewritten, subexpressions(kernel.body))):
        return kernel
    return replace(kernel, body=_Formulas().rewrite(kernel.body))


def _is_rewritten(expr: PrimExpr) -> bool:
    return isinstance(expr, Intrinsic | LetExpr) or (isinstance(expr, Apply) and expr.op in HINTS)


class _Formulas(PyStmtExprMutator):
    def visit_apply(self, node: Apply) -> PrimExpr | None:
        return node.args[0] if node.op in HINTS else None

    def visit_let_expr(self, node: LetExpr) -> PrimExpr:
        return substitute(node.body, {node.var: node.value})

    def visit_attr(self, node: Attr) -> Any:
        return None if isinstance(node.node, CommReducer) else node.body

    def visit_unparsed(self, node: Unparsed) -> Stmt:
        return unsupported(node.reason)

    def visit_intrinsic(self, node: Intrinsic) -> PrimExpr | None:
        match node.name, node.args:
            case "call_pure_extern" | "call_extern", (StringImm(), StringImm(value=name), *args):
                return _c_library(name, tuple(args), node.dtype)
            case "isnullptr", (BufferData(),):
                return literal(False)
            case "undef" | "assume", _:
                return kernel_scalar(node.name == "assume", node.dtype)
        formula = _FORMULAS.get(node.name)
        operands = [arg for arg in node.args if not isinstance(arg, StringImm)]
        if formula is None or len(operands) != formula.__code__.co_argcount:
            return None
        return kernel_scalar(formula(*operands), node.dtype)

    def visit_evaluate(self, node: Evaluate) -> Any:
        match node.value:
            case Imm():
                return ()
            case Intrinsic(name="thread_return"):
                return Return(literal(0, "int32"))
            case Intrinsic(name="call_packed", args=(StringImm(value=name), *operands)):
                args = [_packed_argument(operand) for operand in operands]
                if any(arg is None for arg in args) or any(isinstance(x, For | While) for x in self.path):
                    return unsupported(f"`{name}` can only be called outside loops, and on whole buffers")
                return _packed_call(name, args)
        return None


def _packed_call(name: str, args: list[Any]) -> list[Stmt]:
    """The function is given copies, in the shapes that the call states. Those that it may change go back."""
    views = [arg for arg in args if isinstance(arg, DeclBuffer)]
    copies = {view: replace(view.buffer) for view in views}
    # In destination-passing style the outputs come last, and only `topk` has two.
    destinations = views[-2 if "both" in filter(lambda arg: isinstance(arg, str), args) else -1 :]
    given = tuple(copies[arg] if isinstance(arg, DeclBuffer) else arg for arg in args)
    return [
        *views,
        *map(Allocate, copies.values()),
        *(copied(view.buffer, copies[view]) for view in views),
        PackedCall(name, given),
        *(copied(copies[view], view.buffer) for view in destinations),
    ]


def _packed_argument(operand: PrimExpr) -> Any:
    match operand:
        case StringImm(value=text):
            return text
        case Intrinsic(
            name="tvm_stack_make_array",
            args=(BufferData() as data, Intrinsic(args=shape), Imm(value=0), _, element, Imm(value=0)),
        ):
            return DeclBuffer(Buffer(data.buffer.name, shape, element.dtype), data)
    return None if operand.dtype in ("handle", "void") else operand


def _c_library(name: str, args: tuple[PrimExpr, ...], dtype: str) -> PrimExpr | None:
    """A function of `math.h`, or its faster or narrower form in CUDA, as in `expf`, `__expf` and `hexp`."""
    bare = name.removeprefix("__")
    known = {1: UNARY_MATH, 2: BINARY_MATH}.get(len(args), ())
    # C rounds halves away from zero, and a kernel's `round` rounds them to even.
    found = (
        op for op in (bare, bare.removesuffix("f"), bare.removeprefix("h")) if op in known and op != "round"
    )
    return next(
        (typed_operation(op, tuple(kernel_scalar(x, dtype) for x in args), dtype) for op in found), None
    )


def _as(element: str, value: PrimExpr) -> PrimExpr:
    return cast(vector_dtype(element, lanes(value.dtype)), value)


def _exp2(x: PrimExpr) -> PrimExpr:
    return Apply("exp2", (x,), x.dtype)


def _leading_zeros(x: PrimExpr) -> PrimExpr:
    """The number of bits, less the number of powers of two that `x` reaches."""
    bits = BITS[element_dtype(x.dtype)]
    x = _as("uint64", _as(f"uint{bits}", x))
    above = [combine("ge", x, literal(1 << place, "uint64")) for place in range(bits)]
    return bits - _balanced_sum([_as("int32", each) for each in above])


def _balanced_sum(terms: list[PrimExpr]) -> PrimExpr:
    half = len(terms) // 2
    return _balanced_sum(terms[:half]) + _balanced_sum(terms[half:]) if half else terms[0]


def _fixed_point_product(x: PrimExpr, y: PrimExpr, q: PrimExpr, shift: PrimExpr) -> PrimExpr:
    """`x * y * 2 ** (shift - q)`, with halves rounded up."""
    x, y, q, shift = (_as("int64", each) for each in (x, y, q, shift))
    right = q + select(shift > 0, literal(0), -shift)
    return ((x << select(shift > 0, shift, literal(0))) * y + (literal(1) << (right - 1))) >> right


def _dot_of_bytes(x: PrimExpr, y: PrimExpr, total: PrimExpr) -> PrimExpr:
    products = _as("int32", x) * _as("int32", y)
    return sum((Shuffle((kernel_scalar(products),), (lane,)) for lane in range(lanes(x.dtype))), total)


def _lanes_of(vectors: tuple[PrimExpr, ...], start: int, stop: int) -> PrimExpr:
    return Shuffle(vectors, tuple(range(start, stop)))


_FORMULAS: Mapping[str, Callable[..., PrimExpr]] = {
    "fma": lambda x, y, z: _as("float64", x) * _as("float64", y) + _as("float64", z),
    "ldexp": lambda x, power: _as("float64", x) * _exp2(_as("float64", power)),
    "clz": _leading_zeros,
    "q_multiply_shift": _fixed_point_product,
    "dp4a": _dot_of_bytes,
    "vectorlow": lambda x: _lanes_of((x,), 0, lanes(x.dtype) // 2),
    "vectorhigh": lambda x: _lanes_of((x,), lanes(x.dtype) // 2, lanes(x.dtype)),
    "vectorcombine": lambda x, y: _lanes_of((x, y), 0, lanes(x.dtype) + lanes(y.dtype)),
    "ignore_loop_partition": lambda condition: condition,
    **dict.fromkeys(("tvm_warp_activemask", "cuda.__activemask"), lambda: literal(2**32 - 1, "uint32")),
}
