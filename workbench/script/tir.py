"""`T`: kernels and scalar expressions, under TVM's names.

Pasted text can reach `__all__`, and the intrinsics that `script/intrinsics.py` finds. Editors and type
checkers read `tir.pyi` instead, which `tools/stubs.py` writes from this module.
"""

from typing import Any

from workbench.ir import Target as target
from workbench.ops.layout_transform import IndexMap
from workbench.script.intrinsics import (
    Broadcast,
    Let,
    Ramp,
    Shuffle,
    address_of,
    call_intrin,
    comm_reducer,
    find,
    intrinsic,
    reinterpret,
    tvm_access_ptr,
)
from workbench.script.ir import meta_var
from workbench.script.kernel_buffers import (
    Strided,
    TileLayout,
    alloc_buffer,
    alloc_local,
    alloc_scalar,
    alloc_shared,
    buffer as Buffer,
    buffer_store,
    decl_buffer,
    local_scalar,
    match_buffer,
    sblock_alloc_buffer,
    shared_scalar,
)
from workbench.script.kernel_frames import (
    Assert,
    Axes,
    Break,
    Continue,
    Else,
    If,
    LetType,
    Return,
    Then,
    While,
    arg,
    attr,
    bind,
    env_thread,
    evaluate,
    func_attr,
    func_name,
    func_ret,
    grid,
    init,
    launch_thread,
    parallel,
    prim_func,
    reads,
    sblock,
    sblock_attr,
    serial,
    thread_binding,
    unroll,
    vectorized,
    where,
    writes,
)
from workbench.script.macros import inline, macro
from workbench.script.scalars import (
    Cast,
    HandleType,
    ScalarType,
    Select,
    absolute as abs,
    binary,
    cast,
    ceildiv,
    constant,
    if_then_else,
    infinity,
    isfinite,
    isinf,
    max_value,
    min_value,
    unary,
    unfolded,
    var,
)

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "And",
    "Assert",
    "Bind",
    "BitwiseAnd",
    "BitwiseNot",
    "BitwiseOr",
    "BitwiseXor",
    "Break",
    "Broadcast",
    "Buffer",
    "Cast",
    "Continue",
    "Div",
    "Else",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "If",
    "IntImm",
    "LShift",
    "Let",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "RShift",
    "Ramp",
    "Return",
    "S",
    "Select",
    "Shuffle",
    "Sub",
    "Then",
    "TileLayout",
    "While",
    "abs",
    "acos",
    "acosh",
    "address_of",
    "alloc_buffer",
    "alloc_local",
    "alloc_scalar",
    "alloc_shared",
    "arg",
    "asin",
    "asinh",
    "assume",
    "atan",
    "atan2",
    "atanh",
    "attr",
    "axis",
    "bfloat16",
    "bind",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "block",
    "block_attr",
    "bool",
    "break_loop",
    "broadcast",
    "buffer_store",
    "call_extern",
    "call_intrin",
    "call_packed",
    "call_pure_extern",
    "cast",
    "ceil",
    "ceildiv",
    "comm_reducer",
    "continue_loop",
    "copysign",
    "cos",
    "cosh",
    "decl_buffer",
    "env_thread",
    "erf",
    "evaluate",
    "exp",
    "exp2",
    "exp10",
    "fabs",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "floor",
    "floordiv",
    "floormod",
    "fma",
    "fmod",
    "func_attr",
    "func_name",
    "func_ret",
    "grid",
    "handle",
    "hypot",
    "if_then_else",
    "index_map",
    "infinity",
    "init",
    "inline",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "launch_thread",
    "let",
    "likely",
    "local_scalar",
    "log",
    "log1p",
    "log2",
    "log10",
    "macro",
    "match_buffer",
    "max",
    "max_value",
    "meta_var",
    "min",
    "min_value",
    "nearbyint",
    "nextafter",
    "parallel",
    "popcount",
    "pow",
    "power",
    "prim_func",
    "ramp",
    "reads",
    "reinterpret",
    "ret",
    "round",
    "rsqrt",
    "sblock",
    "sblock_alloc_buffer",
    "sblock_attr",
    "serial",
    "shared_scalar",
    "shift_left",
    "shift_right",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "target",
    "thread_binding",
    "trunc",
    "truncdiv",
    "truncmod",
    "tvm_access_ptr",
    "tvm_fill_fragment",
    "tvm_load_matrix_sync",
    "tvm_mma_sync",
    "tvm_storage_sync",
    "tvm_store_matrix_sync",
    "tvm_thread_allreduce",
    "tvm_thread_invariant",
    "type_annotation",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unroll",
    "var",
    "vectorized",
    "where",
    "writes",
]

int8, int16, int32, int64 = (ScalarType(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (ScalarType(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (ScalarType(f"float{bits}") for bits in (16, 32, 64))
float8_e4m3fn, float8_e5m2 = ScalarType("float8_e4m3fn"), ScalarType("float8_e5m2")
bfloat16, bool, handle = ScalarType("bfloat16"), ScalarType("bool"), HandleType("handle")
IntImm = FloatImm = constant
index_map = IndexMap.of

axis, let, S = Axes(), LetType(), Strided()
Bind, ramp, broadcast = bind, Ramp, Broadcast
break_loop, continue_loop, ret = Break, Continue, Return
block, block_attr = sblock, sblock_attr  # their names up to TVM 0.23

truncdiv = binary("div", "`a / b`. A quotient of integers is rounded towards zero.")
truncmod = binary("mod", "The remainder of `T.truncdiv`, which has the sign of `a`.")
floordiv = binary("floordiv", "`a // b`, which is rounded down.")
floormod = binary("floormod", "`a % b`, which has the sign of `b`.")
min, max = binary("min", "The smaller of two scalars."), binary("max", "The larger of two scalars.")
bitwise_and, bitwise_or = binary("bitwise_and", "`a & b`."), binary("bitwise_or", "`a | b`.")
bitwise_xor, bitwise_not = binary("bitwise_xor", "`a ^ b`."), unary("bitwise_not", "`~x`.")
shift_left, shift_right = binary("shift_left", "`a << b`."), binary("shift_right", "`a >> b`.")

Add, Sub = unfolded(binary("add", "`a + b`.")), unfolded(binary("sub", "`a - b`."))
Mul, Not = unfolded(binary("mul", "`a * b`.")), unfolded(unary("not", "`not x`.", "bool"))
And, Or = unfolded(binary("and", "`a and b`.")), unfolded(binary("or", "`a or b`."))
EQ, NE = unfolded(binary("eq", "`a == b`.")), unfolded(binary("ne", "`a != b`."))
LT, LE = unfolded(binary("lt", "`a < b`.")), unfolded(binary("le", "`a <= b`."))
GT, GE = unfolded(binary("gt", "`a > b`.")), unfolded(binary("ge", "`a >= b`."))
Div, Mod, FloorDiv, FloorMod, Min, Max = map(unfolded, (truncdiv, truncmod, floordiv, floormod, min, max))
BitwiseAnd, BitwiseOr, BitwiseXor = map(unfolded, (bitwise_and, bitwise_or, bitwise_xor))
BitwiseNot, LShift, RShift = map(unfolded, (bitwise_not, shift_left, shift_right))

popcount = unary("popcount", "The number of bits that are set in an integer.")

exp, exp2, exp10, sqrt, erf, fabs = map(unary, ("exp", "exp2", "exp10", "sqrt", "erf", "fabs"))
log, log1p, log2, log10 = map(unary, ("log", "log1p", "log2", "log10"))
sin, cos, tan, asin, acos, atan = map(unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
floor, ceil, trunc, nearbyint = map(unary, ("floor", "ceil", "trunc", "nearbyint"))
round = unary("round", "The nearest whole number. A tie goes to the even one.")
rsqrt, sigmoid = unary("rsqrt", "`1 / sqrt(x)`."), unary("sigmoid", "`1 / (1 + exp(-x))`.")
atan2, copysign, fmod, hypot, nextafter = map(binary, ("atan2", "copysign", "fmod", "hypot", "nextafter"))
pow = power = binary("pow")
isnan = unary("isnan", "Whether a scalar is NaN.", "bool")
likely = unary("likely", "The condition itself, with the hint that it mostly holds.")
tvm_thread_invariant = unary("tvm_thread_invariant", "The value itself, which all threads agree on.")

assume = intrinsic("assume", "Tell a compiler that a condition holds. Give it to `T.evaluate`.")
fma = intrinsic("fma", "`a * b + c`.")
type_annotation = intrinsic("type_annotation", "A dtype, as the argument of an intrinsic.")
call_extern = intrinsic("call_extern", "`(dtype, name, *args)`: call a C function.")
call_pure_extern = intrinsic("call_pure_extern", "`(dtype, name, *args)`: call a C function with no effects.")
call_packed = intrinsic("call_packed", "`(name, *args)`: call a function that is registered with TVM.")
tvm_storage_sync = intrinsic("tvm_storage_sync", '`(scope)`: wait for the other threads, as for "shared".')
tvm_thread_allreduce = intrinsic(
    "tvm_thread_allreduce", "`(count, *values, predicate, *results, *threads)`: reduce across threads."
)
tvm_fill_fragment = intrinsic("tvm_fill_fragment", "`(fragment, m, n, k, index, value)`: fill a wmma tile.")
tvm_load_matrix_sync = intrinsic(
    "tvm_load_matrix_sync", "`(fragment, m, n, k, index, pointer, stride, layout)`: load a wmma tile."
)
tvm_store_matrix_sync = intrinsic(
    "tvm_store_matrix_sync", "`(fragment, m, n, k, index, pointer, stride, layout)`: store a wmma tile."
)
tvm_mma_sync = intrinsic("tvm_mma_sync", "`(d, index, a, index, b, index, c, index)`: `d = a @ b + c`.")


def __getattr__(name: str) -> Any:
    return find(name, __all__)
