"""Resizing images, and reading them at the points of a grid."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.resampling import ROUNDINGS, Filter, ResizedAxis, real
from workbench.frontends.common.shapes import along
from workbench.frontends.common.values import (
    as_real,
    axis_of,
    chosen,
    dims_of,
    dtype_of,
    in_dtype,
    length_of,
    scalar,
    shape_of,
    sizes_in,
    vector,
)
from workbench.frontends.onnx.converters import Dims, Tensor, converts
from workbench.ir import Constant, Expr
from workbench.ir.dtypes import is_float
from workbench.ops.rules import smaller
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size, simplify

_METHODS = {"nearest": "nearest_neighbor", "linear": "linear", "cubic": "cubic"}
_RELAX_HAS_TRANSFORMATION = {
    "half_pixel": True,
    "pytorch_half_pixel": True,
    "align_corners": True,
    "asymmetric": True,
    "tf_half_pixel_for_nn": False,
    "half_pixel_symmetric": False,
    "tf_crop_and_resize": False,
}
_COMMON_SCALES = {"stretch": None, "not_larger": R.min, "not_smaller": R.max}


@converts("Resize", "Upsample")
def resize_by_scales(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Expr:
    """Before opset 11 there are no modes to choose: the nearest pixel is rounded up only where it shrinks."""

    def step(x: Expr, factors: Expr, rounding: str) -> Expr:
        return resize(
            x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
        )

    if mode != "nearest":
        return step(x, scales, "floor")
    return step(step(x, R.minimum(scales, real(1)), "ceil"), R.maximum(scales, real(1)), "floor")


@converts("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Dims | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Expr:
    transformation, dtype = coordinate_transformation_mode, dtype_of(x)
    method, rounded = chosen(_METHODS, mode, "mode"), chosen(ROUNDINGS, nearest_mode, "nearest_mode")
    in_relax = chosen(_RELAX_HAS_TRANSFORMATION, transformation, "coordinate_transformation_mode")
    if mode != "nearest" and not is_float(dtype):
        raise UnsupportedError(
            f"it cannot interpolate {dtype}, because ONNX does not say how that is rounded"
        )
    lines = _lines(x, axes, scales, sizes, keep_aspect_ratio_policy)
    if transformation == "tf_crop_and_resize":
        if not sizes:
            raise UnsupportedError("a crop is supported with `sizes`, and not with `scales`")
        lines = _cropped(lines, roi)
    if not (lines := [line for line in lines if not _is_unchanged(line)]):
        return x

    # Relax allows no slack half way between two pixels, so rounding errors would break its ties.
    in_relax &= nearest_mode in ("floor", "ceil") if mode == "nearest" else not antialias
    by_sizes = bool(sizes) and keep_aspect_ratio_policy == "stretch"
    if (
        in_relax
        and len(dims_of(x)) == 4
        and all(line.axis >= 2 and (by_sizes or _is_exact(line)) for line in lines)
    ):
        targets = {line.axis: line.target for line in lines}
        return R.image.resize2d(
            x,
            shape_of(targets.get(axis, dims_of(x)[axis]) for axis in (2, 3)),
            method=method,
            coordinate_transformation_mode=transformation,
            rounding_method=nearest_mode,
            cubic_alpha=cubic_coeff_a,
            cubic_exclude=exclude_outside,
        )

    blending = Filter(cubic_coeff_a if mode == "cubic" else None, bool(antialias), bool(exclude_outside))
    x = x if mode == "nearest" else as_real(x)
    sampled = [(line, line.coordinates(transformation)) for line in lines]
    for line, coordinates in sampled:
        x = (
            line.pixels(x, rounded(coordinates))
            if mode == "nearest"
            else blending.blend(x, line, coordinates)
        )
    for line, coordinates in sampled:
        if line.crop is not None:
            x = R.where(along(line.contains(coordinates), x, line.axis), x, scalar(extrapolation_value, x))
    return in_dtype(x, dtype)


def _lines(
    x: Expr, axes: Sequence[int] | None, scales: Expr | None, sizes: Sequence[Dim] | None, policy: str
) -> list[ResizedAxis]:
    axes = [axis_of(x, axis) for axis in axes or range(len(dims_of(x)))]
    old = [dims_of(x)[axis] for axis in axes]
    common_scale = chosen(_COMMON_SCALES, policy, "keep_aspect_ratio_policy")
    counts = (0 if scales is None else length_of(scales), len(sizes or ()))
    if sorted(counts) != [0, len(axes)]:
        raise WorkbenchError(
            f"it needs either {len(axes)} scales or as many sizes, and has {counts[0]} and {counts[1]}"
        )
    if sizes:
        for new, size in zip(sizes, old, strict=True):
            require_equal(smaller(new, 1), smaller(size, 1), "only an empty axis has size 0")
        factors = [
            real(1) if new == size else real(new) / real(size) for new, size in zip(sizes, old, strict=True)
        ]
        if common_scale is not None:
            factors = [common_scale(R.stack(factors))] * len(axes)
            sizes = sizes_in((vector(old).astype("float32") * factors[0] + real(0.5)).astype("int64"))
    else:
        factors = _elements(scales, len(axes))
        sizes = list(map(_scaled, old, factors))
    return list(map(ResizedAxis, axes, old, sizes, factors))


def _elements(numbers: Expr | None, count: int) -> list[Expr]:
    if numbers is None or length_of(numbers) != count:
        raise WorkbenchError(f"it needs {count} numbers for its axes")
    return [R.take(in_dtype(numbers, "float32"), R.const(at, "int64")) for at in range(count)]


def _fraction(scale: Constant) -> Fraction:
    """The number that was meant: 7/10, where float32 holds a little less."""
    exact = Fraction(scale.data.item())
    return simple if np.float32(simple := exact.limit_denominator(4096)) == scale.data else exact


def _scaled(size: Dim, scale: Expr) -> Dim:
    if isinstance(scale, Constant) and not 0 < scale.data < np.inf:
        raise WorkbenchError(f"a scale must be positive, not {scale.data}")
    # A scale that float32 cannot hold, such as 1.3, rounds differently for each size.
    if isinstance(scale, Constant) and not isinstance(size, int) and _fraction(scale) == scale.data.item():
        return simplify(size * _fraction(scale).numerator // _fraction(scale).denominator)
    return sizes_in((real(size) * scale).astype("int64"))[0]


def _is_exact(line: ResizedAxis) -> bool:
    """Whether the scale is known to be just the ratio of the sizes."""
    if not isinstance(line.scale, Constant):
        return False
    ratio = _fraction(line.scale)
    return bool(same_size(line.size * ratio.numerator, line.target * ratio.denominator))


def _is_unchanged(line: ResizedAxis) -> bool:
    return line.crop is None and isinstance(line.scale, Constant) and line.scale.data.item() == 1


def _cropped(lines: Sequence[ResizedAxis], roi: Expr | None) -> list[ResizedAxis]:
    bounds = _elements(roi, 2 * len(lines))
    return [replace(line, crop=(bounds[at], bounds[len(lines) + at])) for at, line in enumerate(lines)]


_SAMPLING_METHODS = {
    "nearest": "nearest",
    **dict.fromkeys(("linear", "bilinear"), "bilinear"),
    **dict.fromkeys(("cubic", "bicubic"), "bicubic"),
}


@converts("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Expr:
    if (rank := len(dims_of(x))) == 3:  # a line is an image of one row, which is read along its middle
        points = R.expand_dims(R.concat([grid, R.zeros_like(grid)], 2), 1)
        row = grid_sample(
            R.expand_dims(x, 2), points, align_corners=align_corners, mode=mode, padding_mode=padding_mode
        )
        return R.squeeze(row, [2])
    if rank not in (4, 5):
        raise UnsupportedError("only lines, images and volumes are supported")
    return R.image.grid_sample(
        x,
        R.permute_dims(grid, [0, rank - 1, *range(1, rank - 1)]),
        chosen(_SAMPLING_METHODS, mode, "mode"),
        "NCHW" if rank == 4 else "NCDHW",
        padding_mode,
        bool(align_corners),
    )


@converts("AffineGrid")
def affine_grid(theta: Tensor, size: Dims, *, align_corners: int = 0) -> Expr:
    require_equal(dims_of(theta)[0], size[0], "each image has a matrix")
    grid = R.image.affine_grid(theta, shape_of(size[2:]), bool(align_corners))
    return R.permute_dims(grid, [0, *range(2, len(size)), 1])
