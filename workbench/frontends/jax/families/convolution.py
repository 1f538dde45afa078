"""`conv_general_dilated`, as a convolution, or as a transposed one if it dilates its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.errors import UnsupportedError
from workbench.frontends.common.shapes import permuted, reshaped
from workbench.frontends.common.values import dims_of, in_dtype, scalar
from workbench.frontends.jax.converters import Result, converts
from workbench.frontends.jax.families.layout import flipped, pad, slice_
from workbench.frontends.jax.families.products import factors
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim


@dataclass(frozen=True, slots=True)
class _Convolution:
    """The axes are in JAX's order: the batch or the output features, the input features, and then space."""

    data_axes: Sequence[int]
    kernel_axes: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[tuple[Dim, Dim]]
    data_dilation: Sequence[int]
    dilation: Sequence[int]
    groups: int
    out_dtype: str | None

    def direct(self, data: Expr, kernel: Expr) -> tuple[Expr, Sequence[int]]:
        """The result, and its axes."""
        before, after = zip(*self.padding, strict=True)
        widths = [*before, *after]
        if not all(isinstance(width, int) and width >= 0 for width in widths):
            config = dict(zip(self.data_axes[2:], self.padding, strict=True))
            padding = [(*config.get(axis, (0, 0)), 0) for axis in range(len(self.data_axes))]
            data, widths = pad(data, scalar(0, data), padding_config=padding), [0] * len(widths)
        result = getattr(R.nn, f"conv{len(self.strides)}d")(
            data,
            kernel,
            strides=self.strides,
            padding=widths,
            dilation=self.dilation,
            groups=self.groups,
            data_layout=layout_text("NC", self.data_axes),
            kernel_layout=layout_text("OI", self.kernel_axes),
            out_dtype=self.out_dtype,
        )
        return result, self.data_axes

    def transposed(self, data: Expr, kernel: Expr) -> tuple[Expr, Sequence[int]]:
        """TVM builds a transposed convolution only in its default layouts."""
        data, kernel = (
            permuted(data, self.data_axes),
            permuted(kernel, self.kernel_axes),
        )
        outputs, inputs, *taps = dims_of(kernel)
        space = range(2, 2 + len(taps))
        if self.groups == 1:
            kernel = permuted(kernel, [1, 0, *space])
        else:
            grouped = reshaped(kernel, [self.groups, outputs // self.groups, inputs, *taps])
            swapped = permuted(grouped, [0, 2, 1, *(axis + 1 for axis in space)])
            kernel = reshaped(swapped, [self.groups * inputs, outputs // self.groups, *taps])
        full = getattr(R.nn, f"conv{len(taps)}d_transpose")(
            data,
            flipped(kernel, dimensions=space),
            strides=self.data_dilation,
            dilation=self.dilation,
            groups=self.groups,
            out_dtype=self.out_dtype,
        )
        # That is the convolution whose padding is the kernel's reach on both sides.
        reaches = [(size - 1) * step for size, step in zip(taps, self.dilation, strict=True)]
        margins = [
            (low - reach, high - reach, 0) for (low, high), reach in zip(self.padding, reaches, strict=True)
        ]
        dense = pad(full, scalar(0, full), padding_config=[(0, 0, 0), (0, 0, 0), *margins])
        dims = dims_of(dense)
        result = slice_(
            dense, start_indices=[0] * len(dims), limit_indices=dims, strides=[1, 1, *self.strides]
        )
        return result, range(len(dims))


@converts("conv_general_dilated", ignores="precision preferred_element_type")
def convolution(
    data: Expr,
    kernel: Expr,
    *,
    window_strides: Sequence[int],
    padding: Sequence[tuple[Dim, Dim]],
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    dimension_numbers: Any,
    feature_group_count: Dim,
    batch_group_count: Dim,
    out: Result,
) -> Expr:
    if not 1 <= len(window_strides) <= 3:
        raise UnsupportedError(f"only 1 to 3 spatial axes are supported, and it has {len(window_strides)}")
    if not isinstance(groups := feature_group_count * batch_group_count, int):
        raise UnsupportedError("a symbolic number of groups is not supported")
    data_axes, kernel_axes, result_axes = dimension_numbers
    data, kernel, out_dtype = factors(data, kernel, out.dtype)
    if batch_group_count != 1:
        data, data_axes = _batch_groups_as_features(data, data_axes, groups), range(len(data_axes))
    call = _Convolution(
        data_axes, kernel_axes, window_strides, padding, lhs_dilation, rhs_dilation, groups, out_dtype
    )
    result, axes = (call.direct if set(lhs_dilation) == {1} else call.transposed)(data, kernel)
    sources = dict(zip(result_axes, axes, strict=True))
    return in_dtype(permuted(result, [sources[axis] for axis in sorted(sources)]), out.dtype)


def _batch_groups_as_features(data: Expr, axes: Sequence[int], groups: int) -> Expr:
    data = permuted(data, axes)
    batch, features, *space = dims_of(data)
    grouped = reshaped(data, [groups, batch // groups, features, *space])
    swapped = permuted(grouped, [1, 0, *range(2, len(axes) + 1)])
    return reshaped(swapped, [batch // groups, groups * features, *space])


def layout_text(first_two: str, axes: Sequence[int]) -> str:
    """Such as "NHWC", from where the two named axes and then the spatial ones are."""
    letters = dict(zip(axes, first_two + "DHW"[5 - len(axes) :], strict=True))
    return "".join(letters[axis] for axis in sorted(letters))
