"""Convolutions and their transposes, in one, two and three dimensions.

All six come down to one grouped correlation of (batch, channel, ...) data with (out, in, ...) weights. A
transposed convolution is the correlation of its data, spread out by the strides, with the mirrored kernel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    cropped,
    dims_of,
    in_product_dtype,
    is_empty,
    permuted,
    rank_of,
    reshaped,
)
from workbench.ops.nn.channels import require_multiple, spanning
from workbench.ops.nn.layouts import (
    Arranged,
    DataLayout,
    layout_of,
    out_layout_follows,
    read_layout,
    unblocked,
)
from workbench.ops.nn.windows import (
    SPATIAL_AXES,
    Slide,
    padded,
    padded_nest,
    per_axis,
    per_side,
    require_room,
    slides,
    tap_axes,
    tap_positions,
    tap_slices,
    tap_views,
)
from workbench.ops.numerics import as_factor, dtype_or, from_zero, holds_floats, widened
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, Count, MaybeDType, Tensor, or_none
from workbench.ops.rules import common_dtype, larger
from workbench.ops.te.nests import Index, rounded, wide
from workbench.symbolic import Dim, PrimExpr, exact_quotient, literal, product, same_size, simplify

_MOST_UNFOLDED_TAPS = 9


def _spread(xp: Backend, x: Array, steps: Sequence[int]) -> Array:
    """`x` with zeros between its elements, which then lie `steps` apart along its last axes."""
    for axis, step in enumerate(steps, x.ndim - len(steps)):
        if step > 1:
            line = xp.moveaxis(x, axis, -1)
            size = line.shape[-1]
            line = padded(xp, line[..., None], [(0, step - 1)]).reshape(*line.shape[:-1], size * step)
            x = xp.moveaxis(line[..., : (size - 1) * step + 1], -1, axis)
    return x


def _transposed(slide: Slide, size: int, output_padding: int) -> Slide:
    """How the mirrored kernel slides over an axis of this size, once that is spread out by the stride."""
    overlap = slide.span - 1
    # The result's size counts `size - 1` gaps between the elements, even when that makes -1.
    shortfall = slide.stride - 1 if size == 0 else 0
    after = overlap - slide.after + output_padding - shortfall
    return replace(slide, stride=1, before=overlap - slide.before, after=after)


def _correlate_by_taps(
    xp: Backend, data: Array, kernel: Array, window: Sequence[Slide], spread: Sequence[int], groups: int
) -> Array:
    """One matrix product for each tap, so that no more than a copy of the data is ever unfolded."""
    data = _spread(xp, data, spread)
    batch, (outputs, inputs) = data.shape[0], kernel.shape[:2]
    stops = [slide.output_size(size) for slide, size in zip(window, data.shape[2:], strict=True)]
    matrices = kernel.reshape(groups, outputs // groups, inputs, math.prod(kernel.shape[2:]))
    total = xp.zeros((batch, groups, outputs // groups, math.prod(stops)), data.dtype)
    for tap, view in enumerate(tap_views(xp, data, window)):
        # BLAS is only used on a matrix whose rows are contiguous, hence the copy.
        total += xp.matmul(matrices[..., tap].copy(), view.reshape(batch, groups, inputs, math.prod(stops)))
    return total.reshape(batch, outputs, *stops)


def _correlate_unfolded(xp: Backend, window: Sequence[Slide], data: Array, kernel: Array) -> Array:
    """One matrix product, with a column for all that the window reads at each stop (im2col)."""
    patches = xp.stack(list(tap_views(xp, data.swapaxes(0, 1), window)), 1)
    matrix = kernel.reshape(len(kernel), -1)
    result = matrix @ patches.reshape(matrix.shape[1], -1)
    result = from_zero(xp, result) if 1 in result.shape else result  # a plain sum, to XLA
    return result.reshape(len(kernel), *patches.shape[2:]).swapaxes(0, 1)


def _is_worth_unfolding(data: Array, kernel: Array, window: Sequence[Slide]) -> bool:
    """XLA's CPU convolution wants the channels last, so it copies the data, the kernel and the result.

    The patches must take no more memory than those copies. Each tap also adds to the time of compiling.
    """
    stops = math.prod(slide.output_size(size) for slide, size in zip(window, data.shape[2:], strict=True))
    patches, result = (len(data) * stops * each for each in (kernel.size // len(kernel), len(kernel)))
    has_few_taps = math.prod(kernel.shape[2:]) <= _MOST_UNFOLDED_TAPS
    return has_few_taps and 0 < patches <= data.size + kernel.size + result


def correlate(
    xp: Backend,
    data: Array,
    kernel: Array,
    window: Sequence[Slide],
    spread: Sequence[int],
    groups: int,
    dtype: np.dtype[Any],
    *,
    is_channels_first: bool = False,
) -> Array:
    """`data`, with its elements `spread` apart, against `kernel`.

    Both are given in the plain layout. `is_channels_first` says that the data is also stored so.
    """
    # Accelerators convolve floats only, and XLA does not take every empty operand.
    is_native = xp.lax is not None and holds_floats(data) and 0 not in (data.size, kernel.size)
    # Unless the result is float32, XLA on the CPU joins the groups by a kernel of zeros, which spreads NaN.
    if not is_native or (groups > 1 and data.dtype == np.float64):
        return _correlate_by_taps(xp, widened(data), widened(kernel), window, spread, groups).astype(dtype)
    convolve = partial(
        xp.lax.conv_general_dilated,
        window_strides=[slide.stride for slide in window],
        padding=[(slide.before, slide.after) for slide in window],
        lhs_dilation=spread,
        rhs_dilation=[slide.dilation for slide in window],
    )
    product = partial(convolve, feature_group_count=groups)
    is_simple = groups == max(spread) == 1 and data.dtype == kernel.dtype == np.float32
    if is_simple and is_channels_first and _is_worth_unfolding(data, kernel, window):
        product = partial(
            xp.lax.platform_dependent, cpu=partial(_correlate_unfolded, xp, window), default=product
        )
    working = dtype if groups == 1 else np.dtype(np.float32)
    result = xp.contract(product, (data, kernel), working).astype(dtype)
    outgrows = any(slide.span > size for slide, size in zip(window, data.shape[2:], strict=True))
    pads_one_tap = math.prod(kernel.shape[2:]) == 1 and any(slide.before or slide.after for slide in window)
    if outgrows or pads_one_tap or max(spread) > 1 or data.dtype == np.float64:
        # Here XLA skips the zeros around and between the data, though zero times an infinite weight is NaN.
        infinite = xp.any(~xp.isfinite(kernel), axis=1, keepdims=True)
        image = xp.lax.full((1, 1, *data.shape[2:]), 1, np.float32)
        on_data = xp.rint(convolve(image, infinite.astype(np.float32)))
        in_all = spanning(xp.sum(infinite, axis=tuple(range(1, kernel.ndim))), [1], data.ndim)
        result = xp.where(on_data < in_all, np.nan, result)
    return from_zero(xp, result) if kernel.shape[1] == 1 else result  # XLA may make plain products of these


@dataclass(frozen=True, slots=True)
class _Convolution:
    """The attributes of one call, in the order of its parameters. Only a transpose has `output_padding`."""

    strides: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    data_layout: str
    kernel_layout: str
    out_layout: str | None
    out_dtype: str | None
    output_padding: Sequence[int] | None = None

    @property
    def layouts(self) -> list[DataLayout]:
        """Of the data, the kernel and the result."""
        axes = SPATIAL_AXES[len(self.strides)]
        return [
            read_layout(self.data_layout, "NC" + axes),
            read_layout(self.kernel_layout, "OI" + axes),
            read_layout(self.out_layout or self.data_layout, "NC" + axes),
        ]

    def window(self, taps: Sequence[Dim]) -> list[Slide]:
        return slides(taps, self.strides, self.dilation, self.padding)

    def stops(self, sizes: Sequence[Dim], taps: Sequence[Dim]) -> list[Dim]:
        """The spatial sizes of the result."""
        window = self.window(taps)
        if self.output_padding is None:
            return [simplify(slide.output_size(size)) for slide, size in zip(window, sizes, strict=True)]
        return [
            simplify((size - 1) * slide.stride + slide.span - slide.before - slide.after + extra)
            for slide, size, extra in zip(window, sizes, self.output_padding, strict=True)
        ]

    def run(self, xp: Backend, data: Array, weight: Array) -> Array:
        source, stored_kernel, target = self.layouts
        dtype = dtype_or(self.out_dtype, data)
        x, kernel = as_factor(source.unpack(data), dtype), as_factor(stored_kernel.unpack(weight), dtype)
        window = self.window(kernel.shape[2:])
        spread: Sequence[int] = [1] * len(window)
        if self.output_padding is not None:
            kernel, spread = self._mirrored(xp, kernel), self.strides
            window = list(map(_transposed, window, x.shape[2:], self.output_padding))
        is_plain = source.stored == source.plain
        result = correlate(xp, x, kernel, window, spread, self.groups, dtype, is_channels_first=is_plain)
        return target.pack(xp, result)

    def data_gradient(self, grad: Expr, kernel: Expr, sizes: Sequence[Dim]) -> Expr:
        """The opposite kind of convolution. `kernel` is in the plain order of a correlation's."""
        name, common = f"conv{len(sizes)}d", {"dilation": self.dilation, "groups": self.groups}
        if self.output_padding is not None:
            opposite: Expr = getattr(R.nn, name)(grad, kernel, self.strides, self.padding, **common)
        else:
            # What the last stop of the window leaves unread. Of a symbolic size, the most that it can leave.
            unread = [
                rest
                if isinstance(rest := simplify(slide.room(size) % slide.stride), int)
                else slide.stride - 1
                for slide, size in zip(self.window(dims_of(kernel)[2:]), sizes, strict=True)
            ]
            opposite = getattr(R.nn, f"{name}_transpose")(
                grad, kernel, self.strides, self.padding, unread, **common
            )
        return cropped(opposite, [*dims_of(opposite)[:2], *sizes])

    def kernel_gradient(self, x: Expr, grad: Expr, taps: Sequence[Dim]) -> Expr:
        """That of a correlation of `x`: a correlation with `grad`, in which the batch is summed over."""
        (batch, channels, *sizes), (_, outputs, *stops) = dims_of(x), dims_of(grad)
        groups, axes = self.groups, SPATIAL_AXES[len(taps)]
        inputs, swap = simplify(channels // groups), [1, 0, *range(2, 2 + len(taps))]
        if groups == 1:
            x = permuted(x, swap)
        else:
            x = reshaped(x, [batch, groups, inputs, *sizes])
            if all(isinstance(count, int) for count in taps):
                # A product for each tap, since a correlation must merge a split batch with the groups.
                grad = reshaped(grad, [batch, groups, outputs // groups, *stops])
                views = tap_slices(x, self.window(taps), stops)
                by_tap = [R.einsum([grad, view], f"ngo{axes},ngi{axes}->goi") for view in views]
                return reshaped(R.stack(by_tap, -1), [outputs, inputs, *taps])
            x = R.permute_dims(x, [2, 1, 0, *range(3, rank_of(x))])
            x = reshaped(x, [inputs, groups * batch, *sizes])
        conv = getattr(R.nn, f"conv{len(taps)}d")
        swapped = conv(x, permuted(grad, swap), self.dilation, self.padding, self.strides, groups)
        return permuted(cropped(swapped, [inputs, outputs, *taps]), swap)

    def _mirrored(self, xp: Backend, kernel: Array) -> Array:
        """A transposed convolution's kernel, whose groups lie along its inputs, as a correlation's."""
        outputs, inputs, *taps = kernel.shape
        by_group = kernel.reshape(outputs, self.groups, inputs // self.groups, *taps).swapaxes(0, 1)
        regrouped = by_group.reshape(self.groups * outputs, inputs // self.groups, *taps)
        return xp.flip(regrouped, tuple(range(2, kernel.ndim)))


def _result(data: TensorArg, weight: TensorArg, **attributes: Any) -> StructInfo:
    conv = _Convolution(**attributes)
    groups, strides, output_padding = conv.groups, conv.strides, conv.output_padding
    source, kernel, target = conv.layouts
    batch, channels, *sizes = source.sizes(data)
    outputs, inputs, *taps = kernel.sizes(weight)
    if output_padding is None:
        require_multiple(weight, "output channels", outputs, groups, "the number of groups")
        inputs = simplify(inputs * groups)
    else:
        require_multiple(weight, "input channels", inputs, groups, "the number of groups")
        if any(extra >= stride for extra, stride in zip(output_padding, strides, strict=True)):
            raise WorkbenchError(
                f"`output_padding` {list(output_padding)} must be less than the strides {list(strides)}"
            )
        outputs = outputs * groups
    if same_size(channels, inputs) is False:
        in_groups = f" in {groups} groups" if groups > 1 else ""
        raise WorkbenchError(
            f"{data.name} has {channels} channels (dimension {source.stored.index('C')}), "
            f"but {weight.name} takes {inputs}{in_groups} (dimension {kernel.stored.index('I')})"
        )
    require_room(data, sizes, stops := conv.stops(sizes, taps))
    return tensor(target.stored_sizes([batch, outputs, *stops]), conv.out_dtype or common_dtype(data, weight))


def _factors(*_: TensorArg, groups: int, **attributes: Any) -> Factors:
    source, kernel, target = _Convolution(groups=groups, **attributes).layouts
    batch = unblocked("N", source, target)
    # A device's share of the channels would not fall into `groups` groups.
    inputs = "in" if groups == 1 and "C" not in source.blocks and "I" not in kernel.blocks else None
    outputs = "out" if groups == 1 and "C" not in target.blocks and "O" not in kernel.blocks else None
    return Factors(
        [source.labels({**batch, "C": inputs}), kernel.labels({"O": outputs, "I": inputs})],
        [target.labels({**batch, "C": outputs})],
        reduction="sum",
        ignores_identity=True,
    )


def _flops(data: TensorArg, weight: TensorArg, *, out: Shapes, **attributes: Any) -> Dim:
    """Every tap counts, also one that reads padding."""
    conv = _Convolution(**attributes)
    outputs, inputs, *taps = conv.layouts[1].sizes(weight)
    pairs = [*out[0], inputs] if conv.output_padding is None else [data.size, outputs]
    return 2 * product([*pairs, *taps])


def _nest(data: te.Tensor, weight: te.Tensor, *, out: te.Tensor, **attributes: Any) -> te.Tensor | None:
    """A padded copy of the data, and then one sum of products."""
    conv = _Convolution(**attributes)
    if any(layout.blocks for layout in conv.layouts):
        return None
    x, kernel, result = map(Arranged, (data, weight, out), conv.layouts)
    groups, is_transposed = conv.groups, conv.output_padding is not None
    inputs, outputs = (exact_quotient(each.shape[1], groups) for each in (x, result))
    if inputs is None or outputs is None:
        return None
    if not same_size(kernel.shape[1], x.shape[1] if is_transposed else inputs):
        return None

    window, zero = conv.window(kernel.shape[2:]), literal(0, data.dtype)
    if is_transposed:
        # It is the correlation of the data, spread out by the strides, with the mirrored kernel.
        sizes = [
            larger(stops + slide.span - 1, 0) for stops, slide in zip(result.shape[2:], window, strict=True)
        ]
        x = padded_nest(x, sizes, [slide.span - 1 - slide.before for slide in window], zero, conv.strides)
        window = [replace(slide, stride=1) for slide in window]
    else:
        sizes = [size + slide.before + slide.after for size, slide in zip(x.shape[2:], window, strict=True)]
        x = padded_nest(x, sizes, [slide.before for slide in window], zero)
    member, taps = te.reduce_axis((0, inputs), "rc"), tap_axes(kernel.shape[2:])

    def total(batch: Dim, group: Dim, output: Dim, *stops: Dim) -> PrimExpr:
        channel = group * inputs + member
        if is_transposed:
            mirrored = (slide.taps - 1 - tap for slide, tap in zip(window, taps, strict=True))
            factor = kernel[[output, channel, *mirrored]]
        else:
            factor = kernel[[group * outputs + output, member, *taps]]
        value = x[[batch, channel, *tap_positions(stops, taps, window)]]
        return te.sum(wide(value.astype(out.dtype)) * wide(factor.astype(out.dtype)), [member, *taps])

    name = f"conv{len(window)}d{'_transpose' * is_transposed}_{result.layout.stored.lower()}"
    if groups == 1 or outputs == 0:
        return rounded(result.compute(name, lambda at: total(at[0], 0, *at[1:])).tensor, out)
    if outputs == 1:
        return rounded(result.compute(name, lambda at: total(*at[:2], 0, *at[2:])).tensor, out)
    # With a loop of its own for the groups, each group is one matrix product.
    by_group = te.compute([result.shape[0], groups, outputs, *result.shape[2:]], total, name)

    def merged(at: Index) -> PrimExpr:
        return by_group[at[0], at[1] // outputs, at[1] % outputs, *at[2:]].astype(out.dtype)

    return result.compute("T_merge_groups", merged).tensor


def _gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    conv, (data, weight) = _Convolution(**call.attrs), call.args
    if is_empty(weight):
        return [None, None]
    source, stored_kernel, target = conv.layouts
    if is_transposed := conv.output_padding is not None:
        stored_kernel = replace(stored_kernel, plain="IO" + stored_kernel.plain[2:])
    layouts = source, stored_kernel, target
    x, kernel, grad = map(DataLayout.unpacked, layouts, in_product_dtype(data, weight, result_grad))
    outputs, inputs, *taps = dims_of(kernel)
    # A blocked layout may have filled up the result's last block.
    channels = simplify(inputs * conv.groups) if is_transposed else outputs
    grad = cropped(grad, [dims_of(x)[0], channels, *conv.stops(dims_of(x)[2:], taps)])
    of_data = conv.data_gradient(grad, kernel, dims_of(x)[2:])
    of_kernel = conv.kernel_gradient(*((grad, x) if is_transposed else (x, grad)), taps)
    return [
        cast_like(source.packed_like(of_data, data), data),
        cast_like(stored_kernel.packed_like(of_kernel, weight), weight),
    ]


def _declare(rank: int) -> None:
    axes = SPATIAL_AXES[rank]
    ones, zeros = ((1,) * rank, (0,) * rank) if rank > 1 else (1, 0)
    steps, sides, image = per_axis(rank), per_side(rank), layout_of("NC" + axes)
    settle = out_layout_follows("data_layout")
    declare = partial(
        operator, infer=_result, factors=_factors, flops=_flops, fusion="product", settle=settle
    )

    @declare(f"nn.conv{rank}d")
    def conv(
        xp: Backend,
        data: Tensor,
        weight: Tensor,
        strides: Annotated[Any, steps] = ones,
        padding: Annotated[Any, sides] = zeros,
        dilation: Annotated[Any, steps] = ones,
        groups: Count = 1,
        data_layout: Annotated[str, image] = "NC" + axes,
        kernel_layout: Annotated[str, layout_of("OI" + axes)] = "OI" + axes,
        out_layout: Annotated[str | None, or_none(image)] = None,
        out_dtype: MaybeDType = None,
    ) -> Array:
        """Slide `weight` over `data` without mirroring it, summing over each group's input channels."""
        shared = strides, padding, dilation, groups, data_layout, kernel_layout, out_layout, out_dtype
        return _Convolution(*shared).run(xp, data, weight)

    @declare(f"nn.conv{rank}d_transpose")
    def conv_transpose(
        xp: Backend,
        data: Tensor,
        weight: Tensor,
        strides: Annotated[Any, steps] = ones,
        padding: Annotated[Any, sides] = zeros,
        output_padding: Annotated[Any, per_axis(rank, least=0)] = zeros,
        dilation: Annotated[Any, steps] = ones,
        groups: Count = 1,
        data_layout: Annotated[str, image] = "NC" + axes,
        kernel_layout: Annotated[str, layout_of("IO" + axes)] = "IO" + axes,
        out_layout: Annotated[str | None, or_none(image)] = None,
        out_dtype: MaybeDType = None,
    ) -> Array:
        """The gradient of a convolution with respect to its data: each element adds in a scaled kernel."""
        shared = strides, padding, dilation, groups, data_layout, kernel_layout, out_layout, out_dtype
        return _Convolution(*shared, output_padding).run(xp, data, weight)

    for declared in (conv, conv_transpose):
        declared.as_loop_nest(_nest)
        declared.differentiated_by(_gradient)


for _rank in SPATIAL_AXES:
    _declare(_rank)
