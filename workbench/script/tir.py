"""`T`: kernels and scalar expressions, under TVM's names.

`__all__` is all that pasted text can reach. Editors and type checkers read `tir.pyi` instead, which
`tools/stubs.py` writes from this module.
"""

from workbench.ir import Target as target
from workbench.ops.layout_transform import IndexMap
from workbench.script.ir import meta_var
from workbench.script.kernel_frames import (
    Assert,
    Axes,
    Else,
    If,
    LetType,
    Then,
    While,
    alloc_buffer,
    alloc_local,
    alloc_shared,
    arg,
    attr,
    bind,
    buffer as Buffer,
    buffer_store,
    evaluate,
    func_attr,
    func_name,
    grid,
    init,
    match_buffer,
    parallel,
    prim_func,
    reads,
    sblock,
    sblock_alloc_buffer,
    sblock_attr,
    serial,
    thread_binding,
    unroll,
    vectorized,
    where,
    writes,
)
from workbench.script.scalars import (
    Cast,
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
    likely,
    max_value,
    min_value,
    unary,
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
    "Buffer",
    "Cast",
    "Div",
    "Else",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "If",
    "IntImm",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "Select",
    "Sub",
    "Then",
    "While",
    "abs",
    "acos",
    "acosh",
    "alloc_buffer",
    "alloc_local",
    "alloc_shared",
    "arg",
    "asin",
    "asinh",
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
    "buffer_store",
    "cast",
    "ceil",
    "ceildiv",
    "copysign",
    "cos",
    "cosh",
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
    "fmod",
    "func_attr",
    "func_name",
    "grid",
    "handle",
    "hypot",
    "if_then_else",
    "index_map",
    "infinity",
    "init",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "let",
    "likely",
    "log",
    "log1p",
    "log2",
    "log10",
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
    "reads",
    "round",
    "rsqrt",
    "sblock",
    "sblock_alloc_buffer",
    "sblock_attr",
    "serial",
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
bfloat16, bool, handle = ScalarType("bfloat16"), ScalarType("bool"), ScalarType("handle")
IntImm = FloatImm = constant
index_map = IndexMap.of

axis, let = Axes(), LetType()
block, block_attr = sblock, sblock_attr  # their names up to TVM 0.23

Add, Sub, Mul = binary("add", "`a + b`."), binary("sub", "`a - b`."), binary("mul", "`a * b`.")
Div = truncdiv = binary("div", "`a / b`. A quotient of integers is rounded towards zero.")
Mod = truncmod = binary("mod", "The remainder of `T.truncdiv`, which has the sign of `a`.")
FloorDiv = floordiv = binary("floordiv", "`a // b`, which is rounded down.")
FloorMod = floormod = binary("floormod", "`a % b`, which has the sign of `b`.")
Min = min = binary("min", "The smaller of two scalars.")
Max = max = binary("max", "The larger of two scalars.")
EQ, LT, GT = binary("eq", "`a == b`."), binary("lt", "`a < b`."), binary("gt", "`a > b`.")
NE, LE, GE = binary("ne", "`a != b`."), binary("le", "`a <= b`."), binary("ge", "`a >= b`.")
And, Or, Not = binary("and", "`a and b`."), binary("or", "`a or b`."), unary("not", "`not x`.", "bool")

bitwise_and, bitwise_or = binary("bitwise_and", "`a & b`."), binary("bitwise_or", "`a | b`.")
bitwise_xor, bitwise_not = binary("bitwise_xor", "`a ^ b`."), unary("bitwise_not", "`~x`.")
shift_left, shift_right = binary("shift_left", "`a << b`."), binary("shift_right", "`a >> b`.")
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
