"""Convolutions and their transposes: a padded copy of the data, and then one sum of products."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.ops import te
from workbench.ops.loop_nests.common import Index, loop_nest, rounded, wide
from workbench.ops.loop_nests.windows import Arranged, framed, is_blocked, tap_axes, tapped
from workbench.ops.nn.windows import SPATIAL_AXES, slides
from workbench.ops.rules import larger
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, exact_quotient, literal, same_size


@loop_nest(*(f"nn.conv{rank}d{kind}" for rank in SPATIAL_AXES for kind in ("", "_transpose")))
def _convolution(
    data: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    out: Tensor,
    output_padding: Sequence[int] | None = None,
) -> Tensor | None:
    if is_blocked(data_layout, kernel_layout, out_layout):
        return None
    x, result = Arranged.of(data, data_layout), Arranged.of(out, out_layout)
    kernel, is_transposed = Arranged.of(weight, kernel_layout, "OI"), output_padding is not None
    inputs, outputs = (exact_quotient(each.shape[1], groups) for each in (x, result))
    if inputs is None or outputs is None:
        return None
    if not same_size(kernel.shape[1], x.shape[1] if is_transposed else inputs):
        return None

    window, zero = slides(kernel.shape[2:], strides, dilation, padding), literal(0, data.dtype)
    if is_transposed:
        # It is the correlation of the data, spread out by the strides, with the mirrored kernel.
        sizes = [
            larger(stops + slide.span - 1, 0) for stops, slide in zip(result.shape[2:], window, strict=True)
        ]
        x = framed(x, sizes, [slide.span - 1 - slide.before for slide in window], zero, strides)
        window = [replace(slide, stride=1) for slide in window]
    else:
        sizes = [size + slide.before + slide.after for size, slide in zip(x.shape[2:], window, strict=True)]
        x = framed(x, sizes, [slide.before for slide in window], zero)
    member, taps = te.reduce_axis((0, inputs), "rc"), tap_axes(kernel.shape[2:])

    def total(batch: Dim, group: Dim, output: Dim, *stops: Dim) -> PrimExpr:
        channel = group * inputs + member
        if is_transposed:
            mirrored = (slide.taps - 1 - tap for slide, tap in zip(window, taps, strict=True))
            factor = kernel[[output, channel, *mirrored]]
        else:
            factor = kernel[[group * outputs + output, member, *taps]]
        value = x[[batch, channel, *tapped(stops, taps, window)]]
        return te.sum(wide(value.astype(out.dtype)) * wide(factor.astype(out.dtype)), [member, *taps])

    name = f"conv{len(strides)}d{'_transpose' * is_transposed}_{out_layout.lower()}"
    if groups == 1 or outputs == 0:
        return rounded(result.compute(name, lambda at: total(at[0], 0, *at[1:])).tensor, out)
    if outputs == 1:
        return rounded(result.compute(name, lambda at: total(*at[:2], 0, *at[2:])).tensor, out)
    # With a loop of its own for the groups, each group is one matrix product.
    by_group = te.compute([result.shape[0], groups, outputs, *result.shape[2:]], total, name)

    def merged(at: Index) -> PrimExpr:
        return by_group[at[0], at[1] // outputs, at[1] % outputs, *at[2:]].astype(out.dtype)

    return result.compute("T_merge_groups", merged).tensor
