"""Convolutions and their transposes."""

from collections.abc import Sequence
from typing import Unpack

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_at_most, require_equal, require_shape
from workbench.frontends.common.shapes import along
from workbench.frontends.common.values import dims_of
from workbench.frontends.common.windows import SlidingWindow, WindowAttributes
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Expr
from workbench.ops.rules import larger
from workbench.symbolic import Dim, same_size, simplify


def _taps(weight: Expr, kernel_shape: Sequence[int] | None) -> Sequence[Dim]:
    taps = dims_of(weight)[2:]
    if kernel_shape and (len(kernel_shape) != len(taps) or False in map(same_size, taps, kernel_shape)):
        raise WorkbenchError(f"`kernel_shape` is {kernel_shape}, but the weight's is {list(taps)}")
    for found, stated in zip(taps, kernel_shape or (), strict=False):
        require_equal(found, stated, "the weight fits kernel_shape")
    return kernel_shape or taps


def _finished(x: Expr, bias: Expr | None, window: SlidingWindow) -> Expr:
    for slide, size in zip(window.axes, dims_of(x)[2:], strict=True):
        # Padding that keeps the size gives an empty result only for an empty image.
        if not same_size(slide.before + slide.after + 1, slide.span):
            require_at_most(1, size, "the image holds a window")
    if bias is None:
        return x
    require_shape(bias, dims_of(x)[1:2], "the bias fits the channels")
    return x + along(bias, x, 1)


@converts("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    x, window = SlidingWindow.over(x, _taps(weight, kernel_shape), sliding).fitted(x)
    return _finished(window.operator("conv{}d")(x, weight, groups=group, **window.attributes), bias, window)


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **sliding: Unpack[WindowAttributes],
) -> Expr:
    window = SlidingWindow.over(x, _taps(weight, kernel_shape), sliding)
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
            unpadded = (size - 1) * slide.stride + slide.span + extra
            total = simplify(unpadded - (size * slide.stride if target is None else target))
            first = window.share_before(larger(total, 0))
            last = simplify(total - first)
        # Relax's `output_padding` is less than the stride. Negative padding does the rest.
        kept_extras.append(kept := min(extra, slide.stride - 1))
        before.append(first)
        after.append(last - (extra - kept))
    window = window.padded_by(before + after)
    result = window.operator("conv{}d_transpose")(
        x, weight, output_padding=kept_extras, groups=group, **window.attributes
    )
    return _finished(result, bias, window)
