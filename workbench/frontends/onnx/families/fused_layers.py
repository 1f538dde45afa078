"""The norms, activations and products of ONNX Runtime's own domain, each fused from several nodes."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Unpack

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_broadcasts_to
from workbench.frontends.common.shapes import conformed, expanded, moved_axis, positions, transposed
from workbench.frontends.common.slicing import parts_of
from workbench.frontends.common.values import as_real, dims_of, dtype_of, in_dtype, scalar, shape_of
from workbench.frontends.common.windows import WindowAttributes
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.families.activations import hard_sigmoid, swish
from workbench.frontends.onnx.families.convolution import conv
from workbench.frontends.onnx.families.norms import rms_norm
from workbench.frontends.onnx.families.products import gemm
from workbench.frontends.onnx.families.quantization import matmul_integer, quantize_to_range
from workbench.frontends.onnx.families.unary import declare_unary
from workbench.ir import Expr
from workbench.script import relax as R


def _biased(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + conformed(bias, dims_of(x)[-1:], "the bias fits the input")


declare_unary("com.microsoft.Gelu", R.nn.gelu)


@converts("com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Expr:
    return R.nn.gelu(_biased(x, bias))


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Expr:
    return R.nn.gelu_tanh(_biased(x, bias))


@converts("com.microsoft.GemmFastGelu")
def matmul_fast_gelu(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Expr:
    return fast_gelu(R.matmul(x, weight), bias)


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Expr:
    return swish(x, alpha=alpha)


@converts("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Expr:
    value, gate = parts_of(_biased(x, bias), [dims_of(x)[-1] // 2] * 2, -1)
    return value * R.nn.gelu(gate)


@converts("com.microsoft.BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Expr:
    return _with_skip(x, skip, bias)


@converts("SimplifiedLayerNormalization", "com.microsoft.SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    """ONNX Runtime puts it in the default domain, although ONNX does not have it."""
    return rms_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)


def _with_skip(x: Expr, skip: Expr, bias: Expr | None) -> Expr:
    require_broadcasts_to(skip, dims_of(x), "the skip fits the input")
    return _biased(expanded(skip, dims_of(x)) + x, bias)


def _normalized(x: Expr, scale: Expr, shift: Expr | None, epsilon: float) -> Expr:
    return R.nn.layer_norm(x, scale, R.zeros_like(scale) if shift is None else shift, [-1], epsilon)


def _with_sum(result: Expr, total: Expr, context: Any) -> list[Expr | None]:
    if context.is_used(1) or context.is_used(2):
        raise UnsupportedError("the outputs of statistics, which are for training, are not supported")
    return [result, None, None, total]


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    context: Any,
) -> list[Expr | None]:
    total = _with_skip(x, skip, bias)
    return _with_sum(_normalized(total, scale, shift, epsilon), total, context)


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    context: Any,
) -> list[Expr | None]:
    total = _with_skip(x, skip, bias)
    return _with_sum(rms_norm(total, scale, epsilon=epsilon), total, context)


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None = None,
    words: Tensor | None = None,
    places: Tensor | None = None,
    segments: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
    context: Any,
) -> list[Expr | None]:
    """The second output is the length of each sequence. `mask_index_type` is only for shape inference."""
    if words is None or places is None or scale is None or (segment_ids is None) != (segments is None):
        raise WorkbenchError("it needs words, positions and a scale, and segments go together with their ids")
    batch, length = dims_of(ids)
    total = R.take(words, ids, 0) + R.take(
        places, positions(length) if position_ids is None else position_ids, 0
    )
    if segments is not None and segment_ids is not None:
        total = total + R.take(
            segments, conformed(segment_ids, [batch, length], "each token has a segment"), 0
        )
    lengths = None
    if context.is_used(1):
        lengths = (
            R.zeros(shape_of([batch]), "int32")
            if mask is None
            else R.sum(R.equal(mask, scalar(1, mask)).astype("int32"), 1)
        )
    return [_normalized(total, scale, shift, epsilon), lengths, total]


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, transposes: int, has_rows_first: int) -> Expr:
        x = moved_axis(x, 0, -2) if has_rows_first else x
        return transposed(x) if transposes else x

    result = R.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return result if alpha == 1 else result * scalar(alpha, result)


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Expr:
    total = matmul_integer(a, b, a_zero, b_zero)
    factor = as_real(a_scale) * as_real(b_scale)
    require_broadcasts_to(factor, dims_of(total), "the scales fit the product")
    return _biased(in_dtype(total.astype("float32") * factor, dtype_of(a_scale)), bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def quantize_and_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Expr:
    codes, scale, zero = quantize_to_range(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


Activation: TypeAlias = Literal["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip"]


def _activated(x: Expr, activation: Activation, numbers: Sequence[float]) -> Expr:
    match activation:
        case "LeakyRelu":
            return R.nn.leakyrelu(x, numbers[0])
        case "HardSigmoid":
            return hard_sigmoid(x, alpha=numbers[0], beta=numbers[1])
        case "Clip":
            return R.clip(x, numbers[0], numbers[1])
    return {"Relu": R.nn.relu, "Tanh": R.tanh, "Sigmoid": R.sigmoid}[activation](x)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: Activation,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    numbers = [each for each in (activation_alpha, activation_beta) if each is not None]
    return _activated(
        gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), activation, numbers
    )


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: Activation,
    activation_params: Sequence[float] = (),
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    result = conv(x, weight, bias, group=group, kernel_shape=kernel_shape, **sliding)
    if addend is not None:
        result = result + conformed(addend, dims_of(result), "the addend fits the result")
    return _activated(result, activation, activation_params)
