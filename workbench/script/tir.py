"""`T`: kernels and scalar expressions, under TVM's names. `__all__` is all that pasted text can reach."""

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

Add, Sub, Mul = map(binary, ("add", "sub", "mul"))
Div = truncdiv = binary("div")
Mod = truncmod = binary("mod")
FloorDiv = floordiv = binary("floordiv")
FloorMod = floormod = binary("floormod")
Min = min = binary("min")
Max = max = binary("max")
EQ, NE, LT, LE, GT, GE = map(binary, ("eq", "ne", "lt", "le", "gt", "ge"))
And, Or, Not = binary("and"), binary("or"), unary("not", "bool")

bitwise_and, bitwise_or, bitwise_xor = map(binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
shift_left, shift_right = map(binary, ("shift_left", "shift_right"))
bitwise_not, popcount = map(unary, ("bitwise_not", "popcount"))

exp, exp2, exp10 = map(unary, ("exp", "exp2", "exp10"))
log, log1p, log2, log10 = map(unary, ("log", "log1p", "log2", "log10"))
sin, cos, tan, asin, acos, atan = map(unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
floor, ceil, trunc, round, nearbyint = map(unary, ("floor", "ceil", "trunc", "round", "nearbyint"))
sqrt, rsqrt, erf, sigmoid, fabs = map(unary, ("sqrt", "rsqrt", "erf", "sigmoid", "fabs"))
atan2, copysign, fmod, hypot, nextafter = map(binary, ("atan2", "copysign", "fmod", "hypot", "nextafter"))
pow = power = binary("pow")
isnan = unary("isnan", "bool")
