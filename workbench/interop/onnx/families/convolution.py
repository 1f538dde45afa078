"""Convolutions and their transposes."""

from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.interop.onnx.converters import Tensor, converts
from workbench.interop.onnx.families.windows import Window, along
from workbench.interop.onnx.values import dims_of
from workbench.ir import Expr
from workbench.ops.rules import larger
from workbench.symbolic import Dim, same_size, simplify


def _taps(weight: Expr, kernel_shape: Sequence[int] | None) -> Sequence[Dim]:
    taps = dims_of(weight)[2:]
    if kernel_shape and (len(kernel_shape) != len(taps) or False in map(same_size, taps, kernel_shape)):
        raise WorkbenchError(f"`kernel_shape` is {kernel_shape}, but the weight's is {list(taps)}")
    return kernel_shape or taps


def biased(x: Expr, bias: Expr | None) -> Expr:
    return x if bias is None else x + along(bias, x, 1)


@converts("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Expr:
    x, window = Window.over(x, _taps(weight, kernel_shape), strides, dilations, pads, auto_pad).fitted(x)
    return biased(window.operator("conv{}d")(x, weight, groups=group, **window.attributes), bias)


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Expr:
    window = Window.over(x, _taps(weight, kernel_shape), strides, dilations, pads, auto_pad)
    sizes = dims_of(x)[2:]
    extras = output_padding or [0] * len(sizes)
    wanted = output_shape[-len(sizes) :] if output_shape else [None] * len(sizes)
    before: list[Dim] = []
    after: list[Dim] = []
    kept_extras = []
    for slide, size, extra, target in zip(window.axes, sizes, extras, wanted, strict=True):
        first: Dim = slide.before
        last: Dim = slide.after
        if target is not None or window.keeps_size:
            whole = (size - 1) * slide.stride + slide.span + extra
            total = simplify(whole - (size * slide.stride if target is None else target))
            first = window.share_before(larger(total, 0))
            last = simplify(total - first)
        # Relax's `output_padding` is less than the stride. Negative padding does the rest.
        kept_extras.append(kept := min(extra, slide.stride - 1))
        before.append(first)
        after.append(last - (extra - kept))
    attributes = window.padded_by(before + after).attributes
    result = window.operator("conv{}d_transpose")(
        x, weight, output_padding=kept_extras, groups=group, **attributes
    )
    return biased(result, bias)
