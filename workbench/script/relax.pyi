"""`R`: Relax's frames, struct info and values, and every declared operator, under TVM's names."""

# `python -m tools.stubs` writes this file. Change the declarations instead.
# fmt: off
# ruff: noqa
import builtins, typing
from workbench.symbolic import PrimExpr
from collections.abc import Iterable, Sequence
from numpy.typing import DTypeLike
from workbench.ir import Constant, DeviceMesh, DTensorStructInfo, Expr, Placement, VDevice
from workbench.ops.placement import Device
_Scalar: typing.TypeAlias = Expr | PrimExpr | float
_Shape: typing.TypeAlias = Expr | int | Iterable[int | builtins.str | PrimExpr]
from workbench.ir.expr import ExternFunc as ExternFunc, ShapeExpr as ShapeExpr, ShapeExpr as shape
from workbench.ir.global_info import DeviceMesh as device_mesh
from workbench.ops.calls import call_packed as call_packed
from workbench.ops.linear_algebra import linear as linear
from workbench.ops.placement import device as device
from workbench.script.function_frames import Else as Else, If as If, Then as Then, arg as arg, dataflow as dataflow, emit as emit, match_cast as emit_match_cast, emit_te as emit_te, func_attr as func_attr, func_name as func_name, func_ret_struct_info as func_ret_struct_info, func_ret_struct_info as func_ret_ty, func_ret_struct_info as func_ret_type, func_ret_value as func_ret_value, function as function, match_cast as match_cast, output as output
from workbench.script.ir import Range as Range
from workbench.script.struct_info import Object as Any, Function as Callable, DTensor as DTensor, Object as Object, Prim as Prim, Shape as Shape, Tensor as Tensor, Tuple as Tuple
from workbench.script.values import tuple_item as TupleGetItem, const as const, data_type as dtype, call_by_name as emit_with_ty, call_by_name as emit_with_type, prim_value as prim_value, string as str, make_tuple as tuple
__all__ = ['Any', 'Callable', 'DTensor', 'Else', 'ExternFunc', 'If', 'Object', 'Prim', 'Range', 'Shape',
    'ShapeExpr', 'Tensor', 'Then', 'Tuple', 'TupleGetItem', 'arg', 'const', 'cpu', 'cuda', 'dataflow',
    'device', 'device_mesh', 'dist', 'distributed', 'dtype', 'emit', 'emit_match_cast', 'emit_te',
    'emit_with_ty', 'emit_with_type', 'func_attr', 'func_name', 'func_ret_struct_info', 'func_ret_ty',
    'func_ret_type', 'func_ret_value', 'function', 'match_cast', 'metal', 'opencl', 'output', 'prim_value',
    'rocm', 'shape', 'stop_lift_params', 'str', 'tuple', 'vulkan', 'webgpu']
def abs(x: Expr) -> Expr:
    """The absolute value."""
def acos(x: Expr) -> Expr:
    """The inverse cosine, in radians."""
def acosh(x: Expr) -> Expr:
    """The inverse hyperbolic cosine."""
def add(x1: _Scalar, x2: _Scalar) -> Expr:
    """The sum."""
def arange(start: _Scalar, end: _Scalar | None = None, step: _Scalar = 1, dtype: DTypeLike | None = None) -> Expr:
    """Evenly spaced values from `start` up to `end`, or from 0 up to a lone argument."""
def argmax(x: Expr, axis: int | None = None, keepdims: bool = False) -> Expr:
    """Where the greatest value first occurs along an axis, or in the flattened tensor."""
def argmin(x: Expr, axis: int | None = None, keepdims: bool = False) -> Expr:
    """Where the least value first occurs along an axis, or in the flattened tensor."""
def argsort(data: Expr, axis: int = -1, descending: bool = False, dtype: DTypeLike | Expr = 'int32') -> Expr:
    """The positions that would put the values in order along an axis."""
def asin(x: Expr) -> Expr:
    """The inverse sine, in radians."""
def asinh(x: Expr) -> Expr:
    """The inverse hyperbolic sine."""
def assert_op(condition: _Scalar, *format_args: typing.Any, format: typing.Any = '') -> Expr:
    """Stop the program with a message unless the condition holds."""
def astype(x: Expr, dtype: DTypeLike | Expr) -> Expr:
    """The values in another dtype. A float becomes an integer by rounding toward zero."""
def atan(x: Expr) -> Expr:
    """The inverse tangent, in radians."""
def atan2(x1: _Scalar, x2: _Scalar) -> Expr:
    """The angle of the point (x2, x1), in radians."""
def atanh(x: Expr) -> Expr:
    """The inverse hyperbolic tangent."""
def bitwise_and(x1: _Scalar, x2: _Scalar) -> Expr:
    """The bits that are set in both of the operands."""
def bitwise_not(x: Expr) -> Expr:
    """The value with every bit flipped."""
def bitwise_or(x1: _Scalar, x2: _Scalar) -> Expr:
    """The bits that are set in either of the operands."""
def bitwise_xor(x1: _Scalar, x2: _Scalar) -> Expr:
    """The bits that are set in exactly one of the operands."""
def broadcast_to(x: Expr, shape: _Shape) -> Expr:
    """The tensor stretched to a shape, by NumPy's rules."""
def bucketize(input_tensor: Expr, boundaries: Expr, out_int32: bool = False, right: bool = False) -> Expr:
    """How many of the sorted boundaries are below each value. With `right`, equal ones count too."""
class builtin:
    """The operators under `R.builtin`."""
    @staticmethod
    def alloc_tensor(shape: _Shape, dtype: DTypeLike | Expr, runtime_device_index: _Scalar, storage_scope: typing.Any = 'global', *, ty_args: typing.Any = ()) -> Expr:
        """A tensor with storage of its own."""
    @staticmethod
    def stop_lift_params(x: Expr) -> Expr:
        """Mark where TVM must stop moving work on the weights ahead of time. It changes nothing."""
def call_builtin_with_ctx(func: typing.Any, args: typing.Any, *, ty_args: typing.Any = ()) -> Expr:
    """Call a function of the runtime."""
def call_dps_packed(func: typing.Any, args: typing.Any, out_ty: typing.Any) -> Expr:
    """Call a registered function that writes its results into its last arguments."""
def call_inplace_packed(func: typing.Any, *args: typing.Any, inplace_indices: int | Sequence[int], ty_args: typing.Any) -> Expr:
    """Call a registered function that overwrites some arguments and returns them. It is given copies."""
def call_microbatched(func: typing.Any, args: typing.Any, microbatches: int, stacked: int | Sequence[int] = (), schedule: builtins.str = '1f1b') -> Expr:
    """Call `func(index, *args)` for each microbatch, and add up each result, narrow floats in float32.

    The results at the positions in `stacked` are stacked along a new first axis instead. If the function is a
    pipeline, `schedule` orders the work of each stage. It changes no value."""
def call_pure_packed(func: typing.Any, *args: typing.Any, ty_args: typing.Any = ()) -> Expr:
    """Call a registered function that has no side effects."""
def call_py_func(py_func_name: typing.Any, *args: typing.Any, out_ty: typing.Any) -> Expr:
    """Call a registered Python function."""
def call_tir(func: typing.Any, args: typing.Any, out_ty: typing.Any, tir_vars: _Shape | None = None) -> Expr:
    """Run a kernel on the arguments, then new outputs, then the integers of `tir_vars`."""
def call_tir_inplace(func: typing.Any, args: typing.Any, inplace_indices: int | Sequence[int], out_ty: typing.Any, tir_vars: _Shape | None = None) -> Expr:
    """Run a kernel whose outputs overwrite the arguments at `inplace_indices`; -1 asks for a new output.

    The kernel is given copies, so the arguments keep their values."""
def call_tir_with_grad(func: typing.Any, args: typing.Any, out_ty: typing.Any, te_grad_name: builtins.str, te_grad_kwargs: typing.Any = None, tir_vars: _Shape | None = None) -> Expr:
    """`R.call_tir`, with the name under which TVM looks up the kernel's gradient."""
class ccl:
    """The operators under `R.ccl`."""
    @staticmethod
    def allgather(x: Expr, num_workers: int, in_group: bool = True) -> Expr:
        """Join the workers' tensors along the first axis, and give each the result."""
    @staticmethod
    def allreduce(x: Expr, op_type: builtins.str = 'sum', in_group: bool = True) -> Expr:
        """Combine the workers' tensors, and give each the result."""
    @staticmethod
    def broadcast_from_worker0(x: Expr) -> Expr:
        """Give every worker the first one's tensor."""
    @staticmethod
    def reduce_to_worker0(x: Expr) -> Expr:
        """Give the first worker the sum of all tensors, and the others zeros: the gradient of a broadcast."""
    @staticmethod
    def scatter_from_worker0(x: Expr, num_workers: int, axis: int = 0) -> Expr:
        """Give every worker its part of the first one's tensor."""
def ceil(x: Expr) -> Expr:
    """Round up to a whole number."""
def clip(x: Expr, min: _Scalar, max: _Scalar) -> Expr:
    """The value, kept between two scalars."""
def collapse_sum_like(data: Expr, collapse_target: Expr) -> Expr:
    """`collapse_sum_to` the shape of another tensor."""
def collapse_sum_to(data: Expr, shape: _Shape) -> Expr:
    """Sum over the axes along which a tensor of `shape` would be broadcast to `data`."""
def concat(tensors: Expr | Sequence[Expr], axis: int | None = 0) -> Expr:
    """The tensors end to end along an axis that they already have."""
def cos(x: Expr) -> Expr:
    """The cosine of an angle in radians."""
def cosh(x: Expr) -> Expr:
    """The hyperbolic cosine."""
def cpu(index: int | None = None) -> Device:
    """Short for `R.device("cpu", index)`."""
def cuda(index: int | None = None) -> Device:
    """Short for `R.device("cuda", index)`."""
def cumprod(data: Expr, axis: int | None = None, dtype: DTypeLike | None = None, exclusive: bool = False) -> Expr:
    """The running product along an axis, or over all the elements in order."""
def cumsum(data: Expr, axis: int | None = None, dtype: DTypeLike | None = None, exclusive: bool = False) -> Expr:
    """The running sum along an axis, or over all the elements in order."""
def dequantize(data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: DTypeLike | Expr = 'float32') -> Expr:
    """`(data - zero_point) * scale`, computed in float32. A float16 result saturates."""
class dist:
    """The operators under `R.dist`."""
    @staticmethod
    def DTensor(shape: typing.Any = None, dtype: typing.Any = None, device_mesh: DeviceMesh | builtins.str = 'mesh[0]', placement: Placement | builtins.str = '', *, ndim: int = -1) -> DTensorStructInfo:
        """The struct info of a tensor on a mesh, such as `R.DTensor((8, 4), "float32", "mesh[0]", "S[0], R")`."""
    @staticmethod
    def addends(value: typing.Any, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """A stack of tensors that add up to `value`, one for each device along `mesh_axes`.

        A partial sum is such a stack already, so it needs no all-reduce."""
    @staticmethod
    def all_gather(x: Expr, size: typing.Any, axis: int, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Join the group's blocks into a dimension of `size`, without its padding, on each device."""
    @staticmethod
    def all_reduce(x: Expr, op_type: builtins.str, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int], reduce_dtype: builtins.str | None = None) -> Expr:
        """Combine the group's tensors, and give each device the result. `reduce_dtype` is what travels."""
    @staticmethod
    def all_to_all(x: Expr, size: typing.Any, split_axis: int, concat_axis: int, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Move the group's split from `concat_axis`, which then has `size`, to `split_axis`."""
    @staticmethod
    def annotate_sharding(value: typing.Any, device_mesh: DeviceMesh | builtins.str, placement: Placement | builtins.str) -> Expr:
        """Ask for this placement of a tensor on a mesh. `PropagateSharding` works out the other tensors."""
    @staticmethod
    def attention(query: Expr, key: Expr, value: Expr, queries: typing.Any, keys: typing.Any, bias: Expr | None = None, *, device_mesh: DeviceMesh | builtins.str, query_axes: int | Sequence[int], key_axes: int | Sequence[int], scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None, zigzag: bool = False) -> Expr:
        """`R.nn.attention` on a device's blocks of this many `queries` and `keys`. Nothing is sent.

        With `key_axes` it gives the unrounded result over the device's keys, each query's largest score, and its
        sum of exponentials below that. With `zigzag`, the second half of the queries is that of the device that
        `R.dist.mirror` exchanges with."""
    @staticmethod
    def attention_backward(output_grad: Expr, output: Expr, query: Expr, key: Expr, value: Expr, queries: typing.Any, keys: typing.Any, bias: Expr | None = None, *, device_mesh: DeviceMesh | builtins.str, query_axes: int | Sequence[int], key_axes: int | Sequence[int], scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None, zigzag: bool = False, by_bias: bool = False) -> Expr:
        """`R.grad.attention_backward`, unrounded, on the blocks that `R.dist.attention` takes."""
    @staticmethod
    def call_per_device(func: typing.Any, args: typing.Any, out_ty: typing.Any, device_mesh: DeviceMesh | builtins.str) -> Expr:
        """Run a function on each device, with its shards of the DTensors, and join its results by `out_ty`.

        A plain tensor is replicated on each device. A plain result is that of the mesh's first device."""
    @staticmethod
    def call_tir(*args: typing.Any, **keywords: typing.Any) -> Expr:
        """`R.call_tir` whose outputs are DTensors. The kernel is written for the global shapes."""
    @staticmethod
    def call_tir_local_view(gvar: typing.Any, args: typing.Any, out_ty: typing.Any, tir_vars: _Shape | None = None) -> Expr:
        """Call a kernel that is written for one worker's parts of the DTensors. `tir_vars` follow the outputs."""
    @staticmethod
    def const(value: typing.Any, struct_info: DTensorStructInfo) -> Constant:
        """A constant on a mesh. `value` is the global tensor, and `struct_info` is an `R.DTensor(...)`."""
    device_mesh = DeviceMesh
    @staticmethod
    def discount_padding(mean: Expr, size: typing.Any, padded_size: typing.Any) -> Expr:
        """Turn a mean over `padded_size` elements, of which all but `size` are zero, into one over `size`."""
    @staticmethod
    def einsum(operands: Expr | Sequence[Expr], subscripts: builtins.str, out_dtype: DTypeLike | Expr) -> Expr:
        """`R.einsum` with the `out_dtype` of `R.matmul`, so that narrow operands can give a wide partial sum."""
    @staticmethod
    def expert_matmul(x: Expr, w: Expr, indices: Expr, out_dtype: DTypeLike | Expr, transposed: bool = False, num_experts: int | None = None) -> Expr:
        """`x[i] @ w[indices[i]]`, where `i` runs over the leading dimensions of `x`, which may be broadcast.

        With `num_experts`, `w` is a shard of that many, and the index -1 gives zeros at no cost."""
    @staticmethod
    def fill_padding(x: Expr, size: typing.Any, axis: int, value: typing.Any, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Put `value` where a device's block reaches past the `size` of the global dimension. Nothing is sent."""
    @staticmethod
    def local_indices(indices: Expr, size: typing.Any, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int], mode: builtins.str = 'fast') -> Expr:
        """Indices into a split axis of `size`, as indices into this device's block, or -1 for another's."""
    @staticmethod
    def local_slice(x: Expr, axis: int, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Each device keeps its own block of a dimension that all of them hold. Nothing is sent."""
    @staticmethod
    def local_targets(targets: Expr, classes: typing.Any, ignore_index: int, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Each target's place in this device's block of the classes, or -1 if it is ignored or in another's."""
    @staticmethod
    def mirror(x: Expr, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """The group's first device exchanges its tensor with the last, the second with the last but one, etc."""
    @staticmethod
    def permute(x: Expr, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int], target_axes: int | Sequence[int]) -> Expr:
        """The i-th device, counting along `mesh_axes`, sends its tensor to the i-th along `target_axes`."""
    @staticmethod
    def realign(x: Expr, size: typing.Any, block: typing.Any, axis: int, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Cut a split dimension of `size` anew, into blocks of `block`. If it is so already, nothing is sent."""
    @staticmethod
    def redistribute(value: typing.Any, device_mesh: DeviceMesh | builtins.str, placement: Placement | builtins.str) -> Expr:
        """Move a tensor to another placement or another mesh."""
    @staticmethod
    def redistribute_replica_to_shard(input: typing.Any, num_workers: int, axis: int) -> Expr:
        """Have every worker keep its own part of a tensor that all of them hold."""
    @staticmethod
    def reduce_scatter(x: Expr, axis: int, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int], reduce_dtype: builtins.str | None = None) -> Expr:
        """Add up the group's tensors, and give each device its own block of the sum."""
    @staticmethod
    def scatter_along(data: Expr, indices: Expr | Sequence[Expr], updates: Expr, follows: int | Sequence[int], reduction: builtins.str = 'update', skips: bool = False) -> Expr:
        """The general scatter, which sharding writes. Each leading axis of the data `follows` one of the updates.

        One that follows -1 is addressed by the next of the indices. With `skips`, an index of -1 writes nothing."""
    @staticmethod
    def send(value: typing.Any, device_mesh: DeviceMesh | builtins.str, placement: Placement | builtins.str) -> Expr:
        """Move a tensor to another mesh: shard by shard if the placements match, or else from replicas."""
    @staticmethod
    def shard_offset(size: typing.Any, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """Where this device's block starts, in a split dimension of `size`. Nothing is sent."""
    @staticmethod
    def shard_positions(size: typing.Any, device_mesh: DeviceMesh | builtins.str, mesh_axes: int | Sequence[int]) -> Expr:
        """The positions of this device's block in a split dimension of `size`. Padding repeats the last."""
    @staticmethod
    def sum_addends(stack: typing.Any) -> Expr:
        """The sum of a stack from `R.dist.addends`. Each device's own addend is a partial sum as it is."""
distributed = dist
def divide(x1: _Scalar, x2: _Scalar) -> Expr:
    """The quotient. Integers stay integers, and round toward zero."""
def dynamic_strided_slice(x: Expr, begin: Expr, end: Expr, strides: Expr) -> Expr:
    """A slice of every axis, whose bounds are the values of three vectors."""
def einsum(operands: Expr | Sequence[Expr], subscripts: builtins.str) -> Expr:
    """The sum of products that the subscripts describe, as in NumPy."""
def equal(x1: _Scalar, x2: _Scalar) -> Expr:
    """Whether `x1 == x2`."""
def erf(x: Expr) -> Expr:
    """The Gauss error function."""
def ewise_fma(x1: Expr, x2: Expr, x3: Expr) -> Expr:
    """`x1 * x2 + x3`, for three tensors of one shape."""
def exp(x: Expr) -> Expr:
    """e raised to the value."""
def expand_dims(x: Expr, axis: int | Sequence[int]) -> Expr:
    """The tensor with new axes of size one, at these positions of the result."""
def eye(n: typing.Any, m: typing.Any = None, k: typing.Any = 0, dtype: DTypeLike | Expr = 'float32') -> Expr:
    """An `n` by `m` matrix, square by default, with ones on diagonal `k` and zeros elsewhere."""
def eye_like(x: Expr, k: typing.Any = 0, dtype: DTypeLike | None = None) -> Expr:
    """`eye` with the shape of the matrix `x`."""
def flatten(x: Expr) -> Expr:
    """The elements as a vector."""
def flip(data: Expr, axis: int) -> Expr:
    """The elements in reverse order along an axis."""
def floor(x: Expr) -> Expr:
    """Round down to a whole number."""
def floor_divide(x1: _Scalar, x2: _Scalar) -> Expr:
    """The quotient, rounded down."""
def floor_mod(x1: _Scalar, x2: _Scalar) -> Expr:
    """The remainder of `floor_divide`, which has the sign of the divisor."""
def full(shape: _Shape, fill_value: Expr, dtype: DTypeLike | None = None) -> Expr:
    """A tensor whose every element is one value."""
def full_like(x: Expr, fill_value: Expr, dtype: DTypeLike | None = None) -> Expr:
    """A tensor with the shape of `x`, whose every element is one value."""
def gather_elements(data: Expr, indices: Expr, axis: int = 0) -> Expr:
    """One element for each index, which replaces that element's own position along `axis`."""
def gather_nd(data: Expr, indices: Expr, batch_dims: int = 0) -> Expr:
    """The slices at the coordinates that the last dimension of `indices` holds."""
class grad:
    """The operators under `R.grad`."""
    @staticmethod
    def attention_backward(output_grad: Expr, output: Expr, query: Expr, key: Expr, value: Expr, bias: Expr | None = None, scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None, by_bias: bool = False) -> Expr:
        """The gradients of `R.nn.attention` by its query, key and value, or `by_bias`, given its `output`."""
    @staticmethod
    def attention_var_len_backward(output_grad: Expr, output: Expr, queries: Expr, keys: Expr, values: Expr, seqstart_q: Expr, max_seqlen_q: Expr, seqstart_k: Expr, max_seqlen_k: Expr, scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None) -> Expr:
        """The gradients of `R.nn.attention_var_len` by its queries, keys and values, given its `output`."""
    @staticmethod
    def avg_pool2d_backward(output_grad: Expr, data: Expr, pool_size: int | Sequence[int] = (1, 1), strides: int | Sequence[int] = (1, 1), padding: int | Sequence[int] = (0, 0, 0, 0), dilation: int | Sequence[int] = (1, 1), ceil_mode: bool = False, count_include_pad: bool = False, layout: builtins.str = 'NCHW', out_layout: builtins.str | None = None) -> Expr:
        """The gradient of `R.nn.avg_pool2d` by its data."""
    @staticmethod
    def end_checkpoint(input: typing.Any) -> Expr:
        """Its operand, which ends what the backward pass is to compute again."""
    @staticmethod
    def max_pool2d_backward(output_grad: Expr, data: Expr, pool_size: int | Sequence[int] = (1, 1), strides: int | Sequence[int] = (1, 1), padding: int | Sequence[int] = (0, 0, 0, 0), dilation: int | Sequence[int] = (1, 1), ceil_mode: bool = False, count_include_pad: bool = False, layout: builtins.str = 'NCHW', out_layout: builtins.str | None = None) -> Expr:
        """The gradient of `R.nn.max_pool2d` by its data."""
    @staticmethod
    def nll_loss_backward(output_grad: Expr, predictions: Expr, targets: Expr, weights: Expr | None = None, reduction: builtins.str = 'mean', ignore_index: int = -100) -> Expr:
        """The gradient of `R.nn.nll_loss` by its predictions."""
    @staticmethod
    def no_grad(input: typing.Any) -> Expr:
        """Its operand, through which no gradient is to flow."""
    @staticmethod
    def roi_align_backward(output_grad: Expr, data: Expr, rois: Expr, pooled_size: int | Sequence[int], spatial_scale: float, sample_ratio: int = -1, aligned: bool = False, layout: builtins.str = 'NCHW', mode: builtins.str = 'avg') -> Expr:
        """The gradients of `R.vision.roi_align` by its data and its regions. The first of equal samples wins."""
    @staticmethod
    def roi_pool_backward(output_grad: Expr, data: Expr, rois: Expr, pooled_size: int | Sequence[int], spatial_scale: float, layout: builtins.str = 'NCHW') -> Expr:
        """The gradient of `R.vision.roi_pool` by its data. The first of equal pixels wins."""
    @staticmethod
    def start_checkpoint(input: typing.Any) -> Expr:
        """Its operand. The backward pass is to compute what follows it again."""
    @staticmethod
    def take_backward(output_grad: Expr, x: Expr, indices: Expr, axis: int | None = None) -> Expr:
        """The gradient of `R.take` by its data. Without an axis, the indices count through all of `x`."""
def greater(x1: _Scalar, x2: _Scalar) -> Expr:
    """Whether `x1 > x2`."""
def greater_equal(x1: _Scalar, x2: _Scalar) -> Expr:
    """Whether `x1 >= x2`."""
def hamming_window(window_size: typing.Any, periodic: _Scalar, alpha: _Scalar, beta: _Scalar, dtype: DTypeLike | Expr) -> Expr:
    """`alpha - beta * cos(angle)` over one turn, which a periodic window stops one step short of."""
def hint_on_device(data: Expr, dst_vdevice: typing.Any, memory_scope: builtins.str = 'global') -> Expr:
    """Record on which device a tensor should be. It moves nothing."""
class image:
    """The operators under `R.image`."""
    @staticmethod
    def affine_grid(data: Expr, size: _Shape, align_corners: bool = True) -> Expr:
        """The grid that each affine matrix of a batch makes of an even grid of this size."""
    @staticmethod
    def grid_sample(data: Expr, grid: Expr, method: builtins.str = 'bilinear', layout: builtins.str = 'NCHW', padding_mode: builtins.str = 'zeros', align_corners: bool = False) -> Expr:
        """Read an image or a volume at each position of `grid`."""
    @staticmethod
    def resize2d(data: Expr, size: _Shape, roi: typing.Any = None, layout: builtins.str = 'NCHW', method: builtins.str = 'linear', coordinate_transformation_mode: builtins.str = 'half_pixel', rounding_method: builtins.str = 'round', cubic_alpha: float = -0.75, cubic_exclude: int = 0, extrapolation_value: float = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        """Interpolate the spatial axes to `size`, with the modes of ONNX's Resize."""
    @staticmethod
    def resize3d(data: Expr, size: _Shape, roi: typing.Any = None, layout: builtins.str = 'NCDHW', method: builtins.str = 'linear', coordinate_transformation_mode: builtins.str = 'half_pixel', rounding_method: builtins.str = '', cubic_alpha: float = -0.75, cubic_exclude: int = 0, extrapolation_value: float = 0.0, out_dtype: DTypeLike | None = None) -> Expr:
        """Interpolate the spatial axes to `size`, with the modes of ONNX's Resize."""
def index_put(data: Expr, indices: Expr | Sequence[Expr], values: Expr, accumulate: bool = False) -> Expr:
    """A copy of the tensor after `data[i, j, ...] = values`, or `+=` if it accumulates."""
def index_tensor(data: Expr, indices: Expr | Sequence[Expr]) -> Expr:
    """`data[i, j, ...]`, for index tensors that broadcast together."""
class inspect:
    """The operators under `R.inspect`."""
    @staticmethod
    def tensor_byte_offset(data: Expr) -> Expr:
        """Where the tensor starts in its storage: 0."""
    @staticmethod
    def tensor_dtype_bits(data: Expr) -> Expr:
        """The width of an element."""
    @staticmethod
    def tensor_dtype_code(data: Expr) -> Expr:
        """DLPack's number for the kind of the dtype."""
    @staticmethod
    def tensor_dtype_lanes(data: Expr) -> Expr:
        """The vector lanes of an element: 1."""
    @staticmethod
    def tensor_elem_offset(data: Expr) -> Expr:
        """Where the tensor starts in its storage: 0."""
    @staticmethod
    def tensor_ndim(data: Expr) -> Expr:
        """The rank."""
    @staticmethod
    def tensor_shape_i(data: Expr, axis: _Scalar) -> Expr:
        """The size of one axis."""
    @staticmethod
    def tensor_stride_i(data: Expr, axis: _Scalar) -> Expr:
        """The number of elements between neighbours along one axis."""
def invoke_closure(closure: typing.Any, args: typing.Any, ty_args: typing.Any = ()) -> Expr:
    """Call a closure."""
def invoke_pure_closure(closure: typing.Any, args: typing.Any, ty_args: typing.Any = ()) -> Expr:
    """Call a closure."""
def isfinite(x: Expr) -> Expr:
    """Whether the value is neither infinite nor NaN."""
def isinf(x: Expr) -> Expr:
    """Whether the value is infinite."""
def isnan(x: Expr) -> Expr:
    """Whether the value is NaN."""
def layout_transform(x: Expr, index_map: typing.Any, pad_value: float | None = None) -> Expr:
    """Each element at the position that the index map gives it, and `pad_value` or zero elsewhere."""
def left_shift(x1: _Scalar, x2: _Scalar) -> Expr:
    """`x1` shifted left by `x2` bits."""
def less(x1: _Scalar, x2: _Scalar) -> Expr:
    """Whether `x1 < x2`."""
def less_equal(x1: _Scalar, x2: _Scalar) -> Expr:
    """Whether `x1 <= x2`."""
def log(x: Expr) -> Expr:
    """The natural logarithm."""
def log_add_exp(x1: _Scalar, x2: _Scalar) -> Expr:
    """log(exp(x1) + exp(x2)), without overflow."""
def logical_and(x1: _Scalar, x2: _Scalar) -> Expr:
    """True where both of the operands would be."""
def logical_not(x: Expr) -> Expr:
    """Whether the value is zero, in the operand's dtype."""
def logical_or(x1: _Scalar, x2: _Scalar) -> Expr:
    """True where either of the operands would be."""
def logical_xor(x1: _Scalar, x2: _Scalar) -> Expr:
    """True where exactly one of the operands would be."""
def make_closure(func: typing.Any, args: typing.Any) -> Expr:
    """A function whose last parameters are fixed to `args`."""
def matmul(x1: Expr, x2: Expr, out_dtype: DTypeLike | None = None) -> Expr:
    """The matrix product, with NumPy's rules for vectors and batches."""
def max(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The greatest value over some axes, or all."""
def maximum(x1: _Scalar, x2: _Scalar) -> Expr:
    """The greater of the two values."""
def mean(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The mean over some axes, or all. That of integers rounds toward zero."""
def median(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The middle value, or the lower of the middle two. Along exactly one axis, also its position."""
class memory:
    """The operators under `R.memory`."""
    @staticmethod
    def alloc_storage(size: _Shape, virtual_device_index: _Scalar, storage_scope: typing.Any, dtype: DTypeLike | Expr) -> Expr:
        """Storage of `size` bytes, which a memory plan shares among tensors. The dtype is only a hint."""
    @staticmethod
    def alloc_tensor(storage: typing.Any, offset: _Scalar, shape: _Shape, dtype: DTypeLike | Expr, runtime_device_ind: _Scalar = 0) -> Expr:
        """A tensor inside a storage."""
    @staticmethod
    def ensure_zero_offset(data: Expr) -> Expr:
        """The same tensor. Kernels here take one that starts anywhere in its storage."""
    @staticmethod
    def kill_storage(storage: typing.Any) -> Expr:
        """End the variable of a storage. The tensors inside it live on."""
    @staticmethod
    def kill_tensor(tensor: typing.Any) -> Expr:
        """End the variable of a tensor. Its views live on."""
    @staticmethod
    def view(data: Expr, shape: typing.Any = (), dtype: typing.Any = (), relative_byte_offset: typing.Any = ()) -> Expr:
        """Some of a tensor's bytes, read with another shape or dtype."""
def meshgrid(tensors: Expr | Sequence[Expr], indexing: builtins.str | None = 'ij') -> Expr:
    """Each vector broadcast over the grid that they span together. "xy" swaps the first two axes."""
def metal(index: int | None = None) -> Device:
    """Short for `R.device("metal", index)`."""
def min(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The least value over some axes, or all."""
def minimum(x1: _Scalar, x2: _Scalar) -> Expr:
    """The lesser of the two values."""
def mod(x1: _Scalar, x2: _Scalar) -> Expr:
    """The remainder of `divide`, which has the sign of the dividend."""
def multinomial_from_uniform(prob: Expr, uniform_sample: Expr, sample_indices: Expr, dtype: DTypeLike | Expr = 'int64') -> Expr:
    """For each sample, the first class at which the running total of its row of `prob` exceeds it."""
def multiply(x1: _Scalar, x2: _Scalar) -> Expr:
    """The product."""
def negative(x: Expr) -> Expr:
    """The value with its sign reversed."""
class nn:
    """The operators under `R.nn`."""
    @staticmethod
    def adaptive_avg_pool1d(data: Expr, output_size: typing.Any = None, layout: builtins.str = 'NCW', out_layout: builtins.str | None = None) -> Expr:
        """The means of windows that are sized to give `output_size`, by default the size of the data."""
    @staticmethod
    def adaptive_avg_pool2d(data: Expr, output_size: typing.Any = None, layout: builtins.str = 'NCHW', out_layout: builtins.str | None = None) -> Expr:
        """The means of windows that are sized to give `output_size`, by default the size of the data."""
    @staticmethod
    def adaptive_avg_pool3d(data: Expr, output_size: typing.Any = None, layout: builtins.str = 'NCDHW', out_layout: builtins.str | None = None) -> Expr:
        """The means of windows that are sized to give `output_size`, by default the size of the data."""
    @staticmethod
    def attention(query: Expr, key: Expr, value: Expr, bias: Expr | None = None, scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None) -> Expr:
        """`softmax(query @ key.T * scale + bias) @ value` for each head. No scale means `features ** -0.5`."""
    @staticmethod
    def attention_bias(query: Expr, key: Expr, value: Expr, bias: Expr | None = None, scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None) -> Expr:
        """`softmax(query @ key.T * scale + bias) @ value` for each head. No scale means `features ** -0.5`."""
    @staticmethod
    def attention_var_len(queries: Expr, keys: Expr, values: Expr, seqstart_q: Expr, max_seqlen_q: Expr, seqstart_k: Expr | None = None, max_seqlen_k: Expr | None = None, scale: typing.Any = None, causal_mask: builtins.str | None = None, window_size: int | None = None) -> Expr:
        """Attention within each of several sequences that are packed end to end."""
    @staticmethod
    def avg_pool1d(data: Expr, pool_size: int | Sequence[int] = (1,), strides: int | Sequence[int] = (1,), padding: int | Sequence[int] = (0, 0), dilation: int | Sequence[int] = (1,), ceil_mode: bool = False, count_include_pad: bool = True, layout: builtins.str = 'NCW', out_layout: builtins.str | None = None) -> Expr:
        """The mean of each window."""
    @staticmethod
    def avg_pool2d(data: Expr, pool_size: int | Sequence[int] = (1, 1), strides: int | Sequence[int] = (1, 1), padding: int | Sequence[int] = (0, 0), dilation: int | Sequence[int] = (1, 1), ceil_mode: bool = False, count_include_pad: bool = False, layout: builtins.str = 'NCHW', out_layout: builtins.str | None = None) -> Expr:
        """The mean of each window."""
    @staticmethod
    def avg_pool3d(data: Expr, pool_size: int | Sequence[int] = (1, 1, 1), strides: int | Sequence[int] = (1, 1, 1), padding: int | Sequence[int] = (0, 0, 0), dilation: int | Sequence[int] = (1, 1, 1), ceil_mode: bool = False, count_include_pad: bool = True, layout: builtins.str = 'NCDHW', out_layout: builtins.str | None = None) -> Expr:
        """The mean of each window."""
    @staticmethod
    def batch_flatten(data: Expr) -> Expr:
        """A matrix with a row for each index of the first axis."""
    @staticmethod
    def batch_norm(data: Expr, gamma: Expr, beta: Expr, moving_mean: Expr, moving_var: Expr, axis: int, epsilon: float = 1e-05, center: bool = True, scale: bool = True, momentum: float = 0.1, training: bool = True) -> Expr:
        """Standardise each channel, and return the moving mean and variance too, updated if `training`."""
    @staticmethod
    def conv1d(data: Expr, weight: Expr, strides: typing.Any = 1, padding: typing.Any = 0, dilation: typing.Any = 1, groups: int = 1, data_layout: builtins.str = 'NCW', kernel_layout: builtins.str = 'OIW', out_layout: builtins.str | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        """Slide `weight` over `data` without mirroring it, summing over each group's input channels."""
    @staticmethod
    def conv1d_transpose(data: Expr, weight: Expr, strides: typing.Any = 1, padding: typing.Any = 0, output_padding: typing.Any = 0, dilation: typing.Any = 1, groups: int = 1, data_layout: builtins.str = 'NCW', kernel_layout: builtins.str = 'IOW', out_layout: builtins.str | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        """The gradient of a convolution with respect to its data: each element adds in a scaled kernel."""
    @staticmethod
    def conv2d(data: Expr, weight: Expr, strides: typing.Any = (1, 1), padding: typing.Any = (0, 0), dilation: typing.Any = (1, 1), groups: int = 1, data_layout: builtins.str = 'NCHW', kernel_layout: builtins.str = 'OIHW', out_layout: builtins.str | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        """Slide `weight` over `data` without mirroring it, summing over each group's input channels."""
    @staticmethod
    def conv2d_transpose(data: Expr, weight: Expr, strides: typing.Any = (1, 1), padding: typing.Any = (0, 0), output_padding: typing.Any = (0, 0), dilation: typing.Any = (1, 1), groups: int = 1, data_layout: builtins.str = 'NCHW', kernel_layout: builtins.str = 'IOHW', out_layout: builtins.str | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        """The gradient of a convolution with respect to its data: each element adds in a scaled kernel."""
    @staticmethod
    def conv3d(data: Expr, weight: Expr, strides: typing.Any = (1, 1, 1), padding: typing.Any = (0, 0, 0), dilation: typing.Any = (1, 1, 1), groups: int = 1, data_layout: builtins.str = 'NCDHW', kernel_layout: builtins.str = 'OIDHW', out_layout: builtins.str | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        """Slide `weight` over `data` without mirroring it, summing over each group's input channels."""
    @staticmethod
    def conv3d_transpose(data: Expr, weight: Expr, strides: typing.Any = (1, 1, 1), padding: typing.Any = (0, 0, 0), output_padding: typing.Any = (0, 0, 0), dilation: typing.Any = (1, 1, 1), groups: int = 1, data_layout: builtins.str = 'NCDHW', kernel_layout: builtins.str = 'IODHW', out_layout: builtins.str | None = None, out_dtype: DTypeLike | None = None) -> Expr:
        """The gradient of a convolution with respect to its data: each element adds in a scaled kernel."""
    @staticmethod
    def cross_entropy_with_logits(predictions: Expr, labels: Expr) -> Expr:
        """Minus the sum of log-probabilities times labels, averaged over the batch. It applies no softmax."""
    @staticmethod
    def dropout(data: Expr, rate: float = 0.5) -> Expr:
        """Dropout at inference time, whatever the rate: the data as it is, and a mask of ones."""
    @staticmethod
    def gelu(data: Expr) -> Expr:
        """Each element times the normal distribution function at it."""
    @staticmethod
    def gelu_tanh(data: Expr) -> Expr:
        """The approximation of GELU by tanh that GPT-2 uses."""
    @staticmethod
    def group_norm(data: Expr, gamma: Expr, beta: Expr, num_groups: int, channel_axis: int, axes: int | Sequence[int], epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        """Standardise over `axes` and each group of channels, then scale and shift each channel."""
    @staticmethod
    def instance_norm(data: Expr, gamma: Expr, beta: Expr, channel_axis: int, axes: int | Sequence[int], epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        """Standardise over `axes`, then scale and shift each channel."""
    @staticmethod
    def layer_norm(data: Expr, gamma: Expr, beta: Expr, axes: int | Sequence[int], epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
        """Standardise over `axes`, then scale by `gamma` and shift by `beta`, which span those axes."""
    @staticmethod
    def leakyrelu(data: Expr, alpha: float = 0.01) -> Expr:
        """Each element, multiplied by `alpha` where it is negative."""
    @staticmethod
    def log_softmax(data: Expr, axis: int = -1) -> Expr:
        """The logarithm of softmax, finite even where softmax rounds to zero."""
    @staticmethod
    def max_pool1d(data: Expr, pool_size: int | Sequence[int] = (1,), strides: int | Sequence[int] = (1,), padding: int | Sequence[int] = (0, 0), dilation: int | Sequence[int] = (1,), ceil_mode: bool = False, count_include_pad: bool = False, layout: builtins.str = 'NCW', out_layout: builtins.str | None = None) -> Expr:
        """The largest element in each window."""
    @staticmethod
    def max_pool2d(data: Expr, pool_size: int | Sequence[int] = (1, 1), strides: int | Sequence[int] = (1, 1), padding: int | Sequence[int] = (0, 0), dilation: int | Sequence[int] = (1, 1), ceil_mode: bool = False, count_include_pad: bool = False, layout: builtins.str = 'NCHW', out_layout: builtins.str | None = None) -> Expr:
        """The largest element in each window."""
    @staticmethod
    def max_pool3d(data: Expr, pool_size: int | Sequence[int] = (1, 1, 1), strides: int | Sequence[int] = (1, 1, 1), padding: int | Sequence[int] = (0, 0, 0), dilation: int | Sequence[int] = (1, 1, 1), ceil_mode: bool = False, count_include_pad: bool = False, layout: builtins.str = 'NCDHW', out_layout: builtins.str | None = None) -> Expr:
        """The largest element in each window."""
    @staticmethod
    def nll_loss(predictions: Expr, targets: Expr, weights: Expr | None = None, reduction: builtins.str = 'mean', ignore_index: int = -100) -> Expr:
        """Minus the log-probability of each target class, weighted by class. A mean is over the weights."""
    @staticmethod
    def pad(data: Expr, pad_width: int | Sequence[int], pad_mode: builtins.str = 'constant', pad_value: float = 0.0) -> Expr:
        """Extend each axis by the next two numbers of `pad_width`, before and after. A negative one crops."""
    @staticmethod
    def pixel_shuffle(data: Expr, upscale_factor: int) -> Expr:
        """Turn each run of `upscale_factor ** 2` channels into a square of pixels."""
    @staticmethod
    def prelu(data: Expr, alpha: Expr, axis: int = 1) -> Expr:
        """A leaky ReLU with a slope for each index of `axis`, or one slope for all."""
    @staticmethod
    def relu(data: Expr) -> Expr:
        """Each element, or zero where it is negative."""
    @staticmethod
    def relu6(data: Expr) -> Expr:
        """Each element, held between 0 and 6."""
    @staticmethod
    def rms_norm(data: Expr, weight: Expr, axes: int | Sequence[int] = -1, epsilon: float = 1e-05) -> Expr:
        """Divide by the root mean square over `axes`, then scale by `weight`, which spans those axes."""
    @staticmethod
    def selu(data: Expr) -> Expr:
        """The self-normalising exponential linear unit."""
    @staticmethod
    def silu(data: Expr) -> Expr:
        """Each element times its sigmoid."""
    @staticmethod
    def softmax(data: Expr, axis: int = -1) -> Expr:
        """Exponentials, scaled to sum to one along `axis`."""
    @staticmethod
    def softplus(data: Expr, beta: float = 1.0, threshold: float = 20.0) -> Expr:
        """`log(1 + exp(beta * data)) / beta`, or `data` itself where `beta * data` is above `threshold`."""
def nonzero(x: Expr) -> Expr:
    """The coordinates of the elements that are not zero: one row an axis, one column an element."""
def not_equal(x1: _Scalar, x2: _Scalar) -> Expr:
    """Whether `x1 != x2`."""
def null_value() -> Expr:
    """No value: None when the program runs."""
def one_hot(indices: Expr, on_value: _Scalar, off_value: _Scalar, depth: int, axis: int = -1) -> Expr:
    """A new axis of size `depth` that holds `on_value` at each index and `off_value` elsewhere."""
def ones(shape: _Shape, dtype: DTypeLike | Expr) -> Expr:
    """A tensor of ones."""
def ones_like(x: Expr, dtype: DTypeLike | None = None) -> Expr:
    """A tensor of ones with the shape of `x`."""
def opencl(index: int | None = None) -> Device:
    """Short for `R.device("opencl", index)`."""
def outer(x1: Expr, x2: Expr) -> Expr:
    """The product of each element of one vector with each of another, in the first one's dtype."""
def permute_dims(x: Expr, axes: int | Sequence[int] | None = None) -> Expr:
    """The tensor with its axes in another order, reversed by default."""
def power(x1: _Scalar, x2: _Scalar) -> Expr:
    """`x1` raised to `x2`."""
def print(*values: typing.Any, format: typing.Any = '') -> Expr:
    """Print the values, each in the place of a `{}` if there is a format."""
def prod(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The product over some axes, or all, in the operand's dtype."""
def quantize(data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: DTypeLike | Expr = 'int8') -> Expr:
    """`data / scale + zero_point`, saturated. For integers the quotient is rounded, ties to even."""
def repeat(data: Expr, repeats: int, axis: int | None = None) -> Expr:
    """Each element several times in a row, along an axis or in the flattened tensor."""
def reshape(x: Expr, shape: _Shape) -> Expr:
    """The elements in another shape. In a tuple, 0 copies the operand's size and -1 takes what is left."""
def reverse_sequence(data: Expr, seq_lengths: Expr, seq_axis: int = 1, batch_axis: int = 0) -> Expr:
    """Each sequence of a batch with its first `seq_lengths[i]` elements reversed."""
def right_shift(x1: _Scalar, x2: _Scalar) -> Expr:
    """`x1` shifted right by `x2` bits, keeping its sign."""
def rocm(index: int | None = None) -> Device:
    """Short for `R.device("rocm", index)`."""
def round(x: Expr) -> Expr:
    """Round to the nearest whole number, ties to even."""
def rsqrt(x: Expr) -> Expr:
    """One over the square root."""
def scatter_elements(data: Expr, indices: Expr, updates: Expr, axis: int = 0, reduction: builtins.str = 'update') -> Expr:
    """Write each update where `gather_elements` would read, or combine it with what is there."""
def scatter_nd(data: Expr, indices: Expr, updates: Expr, reduction: builtins.str = 'update') -> Expr:
    """Write each update where `gather_nd` would read, or combine it with what is there."""
def shape_of(expr: Expr) -> Expr:
    """A tensor's shape, as a value."""
def shape_to_tensor(expr: _Shape) -> Expr:
    """A shape's sizes, as a vector."""
def sigmoid(x: Expr) -> Expr:
    """The logistic function, 1 / (1 + exp(-x))."""
def sign(x: Expr) -> Expr:
    """-1, 0 or 1, by the sign of the value."""
def sin(x: Expr) -> Expr:
    """The sine of an angle in radians."""
def sinh(x: Expr) -> Expr:
    """The hyperbolic sine."""
def size(expr: Expr) -> Expr:
    """How many elements a tensor has."""
def slice_scatter(input_tensor: Expr, src: Expr, start: typing.Any, end: typing.Any, step: typing.Any, axis: int = 0) -> Expr:
    """A copy of the tensor with `src` in the place of the slice `start:end:step` of one axis."""
def sort(x: Expr, axis: int = -1, descending: bool = False) -> Expr:
    """The values in order along an axis."""
def split(x: Expr, indices_or_sections: typing.Any, axis: int = 0) -> Expr:
    """Cut an axis at some positions, or into equal sections of which the last may be short."""
def sqrt(x: Expr) -> Expr:
    """The square root."""
def square(x: Expr) -> Expr:
    """The value times itself."""
def squeeze(x: Expr, axis: int | Sequence[int] | None = None) -> Expr:
    """The tensor without its axes of size one: those that are named, or all of them."""
def stack(tensors: Expr | Sequence[Expr], axis: int | None = 0) -> Expr:
    """Tensors of one shape side by side along a new axis."""
def std(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The square root of `variance`."""
def stop_lift_params(x: Expr) -> Expr:
    """Mark where TVM must stop moving work on the weights ahead of time. It changes nothing."""
def strided_slice(x: Expr, axes: typing.Any, begin: typing.Any, end: typing.Any, strides: typing.Any = None, assume_inbound: bool = False) -> Expr:
    """`x[begin:end:stride]` along each of `axes`, by Python's rules."""
def subtract(x1: _Scalar, x2: _Scalar) -> Expr:
    """The difference."""
def sum(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The sum over some axes, or all, in the operand's dtype."""
def take(x: Expr, indices: _Scalar, axis: int | None = None, mode: builtins.str = 'fast') -> Expr:
    """The slices of one axis that `indices` names. `mode` says what an index outside the axis reads."""
def tan(x: Expr) -> Expr:
    """The tangent of an angle in radians."""
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
def tensor_to_shape(expr: Expr) -> Expr:
    """The shape whose sizes a vector holds."""
def tile(data: Expr, repeats: int | Sequence[int]) -> Expr:
    """Copies of the whole tensor side by side. `repeats` counts them along the last axes."""
def to_vdevice(data: typing.Any, dst_vdevice: VDevice | builtins.str) -> Expr:
    """Copy a tensor to a virtual device."""
def topk(data: Expr, k: int = 1, axis: int = -1, ret_type: builtins.str = 'both', largest: bool = True, dtype: DTypeLike | Expr = 'int32') -> Expr:
    """The `k` greatest or least values along an axis, and their positions. A `k` below 1 takes them all."""
def tril(x: Expr, k: typing.Any = 0) -> Expr:
    """Each matrix with the elements above diagonal `k` set to zero."""
def triu(x: Expr, k: typing.Any = 0) -> Expr:
    """Each matrix with the elements below diagonal `k` set to zero."""
def trunc(x: Expr) -> Expr:
    """Round toward zero."""
def unique(x: Expr, sorted: _Scalar = True, return_index: _Scalar = False, return_inverse: _Scalar = False, return_counts: _Scalar = False, axis: _Scalar | None = None) -> Expr:
    """The distinct values or slices, sorted or as they first occur, with NumPy's optional extras."""
def variance(x: Expr, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Expr:
    """The mean squared distance from the mean, over some axes or all."""
class vision:
    """The operators under `R.vision`."""
    @staticmethod
    def all_class_non_max_suppression(boxes: Expr, scores: Expr, max_output_boxes_per_class: Expr, iou_threshold: Expr, score_threshold: Expr, output_format: builtins.str = 'onnx') -> Expr:
        """Suppression in each class by itself, where every box has a score for every class.

        "onnx" gives a row of (image, class, box) for each box that stays, and their count. "tensorflow" gives
        rows of (class, box) and their scores for each image, filled up with zeros, and each image's count."""
    @staticmethod
    def get_valid_counts(data: Expr, score_threshold: float = 0, id_index: int = 0, score_index: int = 1) -> Expr:
        """How many boxes of each image are valid, the boxes with those first, and where each of them was.

        A box is valid if its score is above the threshold and its class is not negative. An `id_index` of -1 says
        that there are no classes."""
    @staticmethod
    def multibox_transform_loc(cls_pred: Expr, loc_pred: Expr, anchor: Expr, clip: bool = False, threshold: float = 0.0, variances: typing.Any = (1.0, 1.0, 1.0, 1.0), keep_background: bool = True, apply_softmax: bool = True) -> Expr:
        """The boxes, as (top, left, bottom, right), and the scores, which are zero below `threshold`.

        An anchor is (left, top, right, bottom). Its prediction moves its centre by (x, y) times its size, and
        scales its width and height by the exponentials of two more numbers. Class 0 is the background."""
    @staticmethod
    def non_max_suppression(data: Expr, valid_count: Expr, indices: Expr, max_output_size: int = -1, iou_threshold: float = 0.5, force_suppress: bool = False, top_k: int = -1, coord_start: int = 2, score_index: int = 1, id_index: int = 0, return_indices: bool = True, invalid_to_bottom: bool = False, soft_nms_sigma: float = 0.0, score_threshold: float = 0.0) -> Expr:
        """The `indices` of the boxes that stay and their count, or else the boxes, by falling score.

        The operands are the results of `get_valid_counts`. With a positive `soft_nms_sigma`, scores decay and
        must stay above `score_threshold`, and the boxes come before the indices. Otherwise they must be positive."""
    @staticmethod
    def roi_align(data: Expr, rois: Expr, pooled_size: int | Sequence[int], spatial_scale: float, sample_ratio: int = -1, aligned: bool = False, layout: builtins.str = 'NCHW', mode: builtins.str = 'avg') -> Expr:
        """The mean or the maximum of bilinear samples in each bin of each region.

        A bin has `sample_ratio` samples along each axis, or about one a pixel if that is not positive. Unless it
        is `aligned`, a region is at least one pixel wide. As in TVM, `aligned` does not shift it by half a pixel."""
    @staticmethod
    def roi_pool(data: Expr, rois: Expr, pooled_size: int | Sequence[int], spatial_scale: float, layout: builtins.str = 'NCHW') -> Expr:
        """The largest pixel in each bin of each region, or zero for a bin that lies outside the image."""
class vm:
    """The operators under `R.vm`."""
    @staticmethod
    def alloc_storage(shape: _Shape, runtime_device_index: _Scalar, dtype: DTypeLike | Expr, storage_scope: typing.Any = 'global') -> Expr:
        """Storage for elements of this shape and dtype, as the virtual machine allocates it."""
    @staticmethod
    def alloc_tensor(storage: typing.Any, offset: _Scalar, shape: _Shape, dtype: DTypeLike | Expr, runtime_device_ind: _Scalar = 0) -> Expr:
        """A tensor inside a storage."""
    @staticmethod
    def call_tir_dyn(func: typing.Any, args: typing.Any) -> Expr:
        """Call a kernel on allocated tensors, with its scalar arguments last, as a shape."""
    @staticmethod
    def kill_object(obj: typing.Any) -> Expr:
        """End any variable."""
def vulkan(index: int | None = None) -> Device:
    """Short for `R.device("vulkan", index)`."""
def webgpu(index: int | None = None) -> Device:
    """Short for `R.device("webgpu", index)`."""
def where(condition: Expr, x1: Expr, x2: Expr) -> Expr:
    """`x1` where the condition holds and `x2` elsewhere, with broadcasting."""
def wrap_param(data: Expr, dtype: DTypeLike | Expr = 'float32') -> Expr:
    """A model's parameter in the dtype that the model computes in."""
def zeros(shape: _Shape, dtype: DTypeLike | Expr) -> Expr:
    """A tensor of zeros."""
def zeros_like(x: Expr, dtype: DTypeLike | None = None) -> Expr:
    """A tensor of zeros with the shape of `x`."""
