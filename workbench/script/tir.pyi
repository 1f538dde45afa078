"""`T`: kernels and scalar expressions, under TVM's names."""

# `python -m tools.stubs` writes this file. Change the declarations instead.
# fmt: off
# ruff: noqa
import builtins, typing
from workbench.symbolic import PrimExpr
from collections.abc import Callable, Mapping
from typing import Any
from workbench.ir import kernel
from workbench.ir.kernel import Load
from workbench.ops.layout_transform import IndexMap
from workbench.script.kernel_buffers import BufferType, Strided
from workbench.script.kernel_frames import Axes, LetType, LoopFrame
from workbench.script.scalars import HandleType, ScalarType
from workbench.ir.global_info import Target as target
from workbench.script.intrinsics import Broadcast as Broadcast, Let as Let, Ramp as Ramp, Shuffle as Shuffle, address_of as address_of, Broadcast as broadcast, call_intrin as call_intrin, comm_reducer as comm_reducer, Ramp as ramp, reinterpret as reinterpret, tvm_access_ptr as tvm_access_ptr
from workbench.script.ir import meta_var as meta_var
from workbench.script.kernel_buffers import TileLayout as TileLayout, alloc_buffer as alloc_buffer, alloc_scalar as alloc_scalar, buffer_store as buffer_store, decl_buffer as decl_buffer, match_buffer as match_buffer, sblock_alloc_buffer as sblock_alloc_buffer
from workbench.script.kernel_frames import Assert as Assert, bind as Bind, Break as Break, Continue as Continue, Else as Else, If as If, Return as Return, Then as Then, While as While, arg as arg, attr as attr, bind as bind, sblock as block, sblock_attr as block_attr, Break as break_loop, Continue as continue_loop, env_thread as env_thread, evaluate as evaluate, func_attr as func_attr, func_name as func_name, func_ret as func_ret, grid as grid, init as init, launch_thread as launch_thread, prim_func as prim_func, reads as reads, Return as ret, sblock as sblock, sblock_attr as sblock_attr, thread_binding as thread_binding, where as where, writes as writes
from workbench.script.macros import inline as inline, macro as macro
from workbench.script.scalars import Cast as Cast, constant as FloatImm, constant as IntImm, Select as Select, absolute as abs, cast as cast, ceildiv as ceildiv, if_then_else as if_then_else, infinity as infinity, isfinite as isfinite, isinf as isinf, max_value as max_value, min_value as min_value, var as var
__all__ = ['EQ', 'GE', 'GT', 'LE', 'LT', 'NE', 'Add', 'And', 'Assert', 'Bind', 'BitwiseAnd', 'BitwiseNot',
    'BitwiseOr', 'BitwiseXor', 'Break', 'Broadcast', 'Buffer', 'Cast', 'Continue', 'Div', 'Else', 'FloatImm',
    'FloorDiv', 'FloorMod', 'If', 'IntImm', 'LShift', 'Let', 'Max', 'Min', 'Mod', 'Mul', 'Not', 'Or',
    'RShift', 'Ramp', 'Return', 'S', 'Select', 'Shuffle', 'Sub', 'Then', 'TileLayout', 'While', 'abs', 'acos',
    'acosh', 'address_of', 'alloc_buffer', 'alloc_local', 'alloc_scalar', 'alloc_shared', 'arg', 'asin',
    'asinh', 'assume', 'atan', 'atan2', 'atanh', 'attr', 'axis', 'bfloat16', 'bind', 'bitwise_and',
    'bitwise_not', 'bitwise_or', 'bitwise_xor', 'block', 'block_attr', 'bool', 'break_loop', 'broadcast',
    'buffer_store', 'call_extern', 'call_intrin', 'call_packed', 'call_pure_extern', 'cast', 'ceil',
    'ceildiv', 'comm_reducer', 'continue_loop', 'copysign', 'cos', 'cosh', 'decl_buffer', 'env_thread', 'erf',
    'evaluate', 'exp', 'exp2', 'exp10', 'fabs', 'float8_e4m3fn', 'float8_e5m2', 'float16', 'float32',
    'float64', 'floor', 'floordiv', 'floormod', 'fma', 'fmod', 'func_attr', 'func_name', 'func_ret', 'grid',
    'handle', 'hypot', 'if_then_else', 'index_map', 'infinity', 'init', 'inline', 'int8', 'int16', 'int32',
    'int64', 'isfinite', 'isinf', 'isnan', 'launch_thread', 'let', 'likely', 'local_scalar', 'log', 'log1p',
    'log2', 'log10', 'macro', 'match_buffer', 'max', 'max_value', 'meta_var', 'min', 'min_value', 'nearbyint',
    'nextafter', 'parallel', 'popcount', 'pow', 'power', 'prim_func', 'ramp', 'reads', 'reinterpret', 'ret',
    'round', 'rsqrt', 'sblock', 'sblock_alloc_buffer', 'sblock_attr', 'serial', 'shared_scalar', 'shift_left',
    'shift_right', 'sigmoid', 'sin', 'sinh', 'sqrt', 'tan', 'tanh', 'target', 'thread_binding', 'trunc',
    'truncdiv', 'truncmod', 'tvm_access_ptr', 'tvm_fill_fragment', 'tvm_load_matrix_sync', 'tvm_mma_sync',
    'tvm_storage_sync', 'tvm_store_matrix_sync', 'tvm_thread_allreduce', 'tvm_thread_invariant',
    'type_annotation', 'uint8', 'uint16', 'uint32', 'uint64', 'unroll', 'var', 'vectorized', 'where',
    'writes']
def Add(a: Any, b: Any) -> PrimExpr:
    """`a + b`."""
def And(a: Any, b: Any) -> PrimExpr:
    """`a and b`."""
def BitwiseAnd(a: Any, b: Any) -> PrimExpr:
    """`a & b`."""
def BitwiseNot(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """`~x`."""
def BitwiseOr(a: Any, b: Any) -> PrimExpr:
    """`a | b`."""
def BitwiseXor(a: Any, b: Any) -> PrimExpr:
    """`a ^ b`."""
Buffer: BufferType
"""A buffer's type: `T.Buffer((4, "n"), "float32")`, or in older text `T.Buffer[(4, 4), "float32"]`."""
def Div(a: Any, b: Any) -> PrimExpr:
    """`a / b`. A quotient of integers is rounded towards zero."""
def EQ(a: Any, b: Any) -> PrimExpr:
    """`a == b`."""
def FloorDiv(a: Any, b: Any) -> PrimExpr:
    """`a // b`, which is rounded down."""
def FloorMod(a: Any, b: Any) -> PrimExpr:
    """`a % b`, which has the sign of `b`."""
def GE(a: Any, b: Any) -> PrimExpr:
    """`a >= b`."""
def GT(a: Any, b: Any) -> PrimExpr:
    """`a > b`."""
def LE(a: Any, b: Any) -> PrimExpr:
    """`a <= b`."""
def LShift(a: Any, b: Any) -> PrimExpr:
    """`a << b`."""
def LT(a: Any, b: Any) -> PrimExpr:
    """`a < b`."""
def Max(a: Any, b: Any) -> PrimExpr:
    """The larger of two scalars."""
def Min(a: Any, b: Any) -> PrimExpr:
    """The smaller of two scalars."""
def Mod(a: Any, b: Any) -> PrimExpr:
    """The remainder of `T.truncdiv`, which has the sign of `a`."""
def Mul(a: Any, b: Any) -> PrimExpr:
    """`a * b`."""
def NE(a: Any, b: Any) -> PrimExpr:
    """`a != b`."""
def Not(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """`not x`."""
def Or(a: Any, b: Any) -> PrimExpr:
    """`a or b`."""
def RShift(a: Any, b: Any) -> PrimExpr:
    """`a >> b`."""
S: Strided
"""`T.S[shape:strides]`, from which a `T.TileLayout` is made."""
def Sub(a: Any, b: Any) -> PrimExpr:
    """`a - b`."""
def acos(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def acosh(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def alloc_local(shape: Any, dtype: Any = 'float32', *, annotations: Mapping[str, Any] | None = None, **options: Any) -> kernel.Buffer:
    """`T.alloc_buffer` in the scope "local"."""
def alloc_shared(shape: Any, dtype: Any = 'float32', *, annotations: Mapping[str, Any] | None = None, **options: Any) -> kernel.Buffer:
    """`T.alloc_buffer` in the scope "shared"."""
def asin(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def asinh(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def assume(*args: Any, **keywords: Any) -> Any:
    """Tell a compiler that a condition holds. Give it to `T.evaluate`."""
def atan(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def atan2(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
def atanh(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
axis: Axes
"""Declares a block's variables: `T.axis.spatial(8, i)`, or `T.axis.remap("SR", [i, k])`."""
bfloat16: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
def bitwise_and(a: Any, b: Any) -> PrimExpr:
    """`a & b`."""
def bitwise_not(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """`~x`."""
def bitwise_or(a: Any, b: Any) -> PrimExpr:
    """`a | b`."""
def bitwise_xor(a: Any, b: Any) -> PrimExpr:
    """`a ^ b`."""
bool: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
def call_extern(*args: Any, **keywords: Any) -> Any:
    """`(dtype, name, *args)`: call a C function."""
def call_packed(*args: Any, **keywords: Any) -> Any:
    """`(name, *args)`: call a function that is registered with TVM."""
def call_pure_extern(*args: Any, **keywords: Any) -> Any:
    """`(dtype, name, *args)`: call a C function with no effects."""
def ceil(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def copysign(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
def cos(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def cosh(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def erf(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def exp(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def exp10(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def exp2(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def fabs(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
float16: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
float32: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
float64: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
float8_e4m3fn: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
float8_e5m2: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
def floor(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def floordiv(a: Any, b: Any) -> PrimExpr:
    """`a // b`, which is rounded down."""
def floormod(a: Any, b: Any) -> PrimExpr:
    """`a % b`, which has the sign of `b`."""
def fma(*args: Any, **keywords: Any) -> Any:
    """`a * b + c`."""
def fmod(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
handle: HandleType
"""A pointer. `T.handle` points to anything, and `T.handle("float32", "shared")` says to what."""
def hypot(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
def index_map(function: IndexMap | Callable[..., Any]) -> IndexMap:
    """The map that a function of one index for each axis describes, such as `lambda i, j: (j, i)`."""
int16: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
int32: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
int64: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
int8: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
def isnan(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """Whether a scalar is NaN."""
let: LetType
"""`T.let[T.float32]`, the annotation of a scalar that is never assigned again."""
def likely(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The condition itself, with the hint that it mostly holds."""
def local_scalar(dtype: Any = 'float32', *, scope: str = 'local') -> Load:
    """`T.alloc_scalar` in the scope "local"."""
def log(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def log10(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def log1p(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def log2(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def max(a: Any, b: Any) -> PrimExpr:
    """The larger of two scalars."""
def min(a: Any, b: Any) -> PrimExpr:
    """The smaller of two scalars."""
def nearbyint(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def nextafter(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
def parallel(start: Any, stop: Any = None, *, annotations: Mapping[str, Any] | None = None, step: Any = None, unroll: builtins.bool | int | None = None, dtype: str | None = None) -> LoopFrame:
    """A loop that TVM would run in parallel. It runs as `T.serial` does."""
def popcount(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The number of bits that are set in an integer."""
def pow(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
def power(a: Any, b: Any) -> PrimExpr:
    """The function of the same name in C's math library."""
def round(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The nearest whole number. A tie goes to the even one."""
def rsqrt(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """`1 / sqrt(x)`."""
def serial(start: Any, stop: Any = None, *, annotations: Mapping[str, Any] | None = None, step: Any = None, unroll: builtins.bool | int | None = None, dtype: str | None = None) -> LoopFrame:
    """A loop over `range(start, stop, step)`, as in `with T.serial(8) as i:`."""
def shared_scalar(dtype: Any = 'float32', *, scope: str = 'shared') -> Load:
    """`T.alloc_scalar` in the scope "shared"."""
def shift_left(a: Any, b: Any) -> PrimExpr:
    """`a << b`."""
def shift_right(a: Any, b: Any) -> PrimExpr:
    """`a >> b`."""
def sigmoid(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """`1 / (1 + exp(-x))`."""
def sin(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def sinh(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def sqrt(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def tan(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def tanh(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def trunc(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The function of the same name in C's math library."""
def truncdiv(a: Any, b: Any) -> PrimExpr:
    """`a / b`. A quotient of integers is rounded towards zero."""
def truncmod(a: Any, b: Any) -> PrimExpr:
    """The remainder of `T.truncdiv`, which has the sign of `a`."""
def tvm_fill_fragment(*args: Any, **keywords: Any) -> Any:
    """`(fragment, m, n, k, index, value)`: fill a wmma tile."""
def tvm_load_matrix_sync(*args: Any, **keywords: Any) -> Any:
    """`(fragment, m, n, k, index, pointer, stride, layout)`: load a wmma tile."""
def tvm_mma_sync(*args: Any, **keywords: Any) -> Any:
    """`(d, index, a, index, b, index, c, index)`: `d = a @ b + c`."""
def tvm_storage_sync(*args: Any, **keywords: Any) -> Any:
    """`(scope)`: wait for the other threads, as for "shared"."""
def tvm_store_matrix_sync(*args: Any, **keywords: Any) -> Any:
    """`(fragment, m, n, k, index, pointer, stride, layout)`: store a wmma tile."""
def tvm_thread_allreduce(*args: Any, **keywords: Any) -> Any:
    """`(count, *values, predicate, *results, *threads)`: reduce across threads."""
def tvm_thread_invariant(x: Any, *, dtype: str | None = None) -> PrimExpr:
    """The value itself, which all threads agree on."""
def type_annotation(*args: Any, **keywords: Any) -> Any:
    """A dtype, as the argument of an intrinsic."""
uint16: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
uint32: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
uint64: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
uint8: ScalarType
"""A scalar dtype. `T.int64` is a type, `T.int64(4)` is a literal, and `T.int64()` declares a symbol."""
def unroll(start: Any, stop: Any = None, *, annotations: Mapping[str, Any] | None = None, step: Any = None, unroll: builtins.bool | int | None = None, dtype: str | None = None) -> LoopFrame:
    """A loop that TVM would unroll. It runs as `T.serial` does."""
def vectorized(start: Any, stop: Any = None, *, annotations: Mapping[str, Any] | None = None, step: Any = None, unroll: builtins.bool | int | None = None, dtype: str | None = None) -> LoopFrame:
    """A loop that TVM would vectorize. It runs as `T.serial` does."""
