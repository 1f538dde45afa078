"""Resizing images, and reading them at given positions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import UnsupportedError
from workbench.frontends.common.resampling import Filter, ResizedAxis, real
from workbench.frontends.common.shapes import permuted, positions
from workbench.frontends.common.values import as_real, dims_of, in_dtype, shape_of
from workbench.frontends.torch.converters import Result, converts
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R
from workbench.symbolic import same_size


def _lines(x: Expr, out: Result, given: Sequence[Any]) -> list[tuple[ResizedAxis, Expr, bool]]:
    """Each spatial axis, the distance between its new pixels, and whether the sizes alone give that.

    The factors come one by one, or in a list, or not at all.
    """
    factors = given[0] if isinstance(given[0], list | tuple) else given
    lines = []
    for axis, (size, target) in enumerate(zip(dims_of(x)[2:], out.dims[2:], strict=True), 2):
        factor = factors[axis - 2] if axis - 2 < len(factors) else None
        step = real(1 / factor) if factor else real(size) / real(target)
        is_implied = not factor or (factor == int(factor) and bool(same_size(size * int(factor), target)))
        lines.append((ResizedAxis(axis, size, target, real(1.0) / step), step, is_implied))
    return lines


def _declare_nearest(name: str, offset: float) -> None:
    @converts(name, f"{name}.vec")
    def convert(x: Expr, _: object, *factors: Any, out: Result) -> Expr:
        for line, step, _ in _lines(x, out, factors):
            x = line.pixels(x, R.floor((positions(line.target).astype("float32") + real(offset)) * step))
        return x


def _declare_blend(name: str, blending: Filter) -> None:
    @converts(name, f"{name}.vec")
    def convert(x: Expr, _: object, align_corners: bool, *factors: Any, out: Result) -> Expr:
        if not is_float(out.dtype):
            raise UnsupportedError(
                "PyTorch blends integer pixels in fixed point. Convert them to floats first"
            )
        lines = _lines(x, out, [None] if align_corners else factors)
        if not blending.antialias and all(is_implied for *_, is_implied in lines):
            return _resized(x, out, "linear" if blending.alpha is None else "cubic", align_corners)
        x = as_real(x)
        for line, _, _ in lines:
            if same_size(line.size, line.target) and (blending.antialias or blending.alpha is None):
                continue
            if align_corners:
                gaps = real(line.target - 1)
                line = replace(
                    line, scale=R.where(gaps > real(0.0), gaps / real(line.size - 1), real(math.inf))
                )
            x = blending.blend(x, line, line.coordinates("half_pixel"))
        return in_dtype(x, out.dtype)


def _resized(x: Expr, out: Result, method: str, align_corners: bool) -> Expr:
    if len(out.dims) == 3:
        as_image = Result([*out.dims[:2], 1, out.dims[2]], out.dtype)
        return R.squeeze(_resized(R.expand_dims(x, 2), as_image, method, align_corners), 2)
    resize, mode = (
        getattr(R.image, f"resize{len(out.dims) - 2}d"),
        "align_corners" if align_corners else "half_pixel",
    )
    resized: Expr = resize(x, shape_of(out.dims[2:]), method=method, coordinate_transformation_mode=mode)
    return resized


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare_nearest(f"upsample_nearest{_rank}d", 0.0)
    _declare_nearest(f"_upsample_nearest_exact{_rank}d", 0.5)
    _declare_blend(f"upsample_{_linear}{_rank}d", Filter(None, antialias=False, exclude_outside=False))
_declare_blend("upsample_bicubic2d", Filter(-0.75, antialias=False, exclude_outside=False))
_declare_blend("_upsample_bilinear2d_aa", Filter(None, antialias=True, exclude_outside=True))
_declare_blend("_upsample_bicubic2d_aa", Filter(-0.5, antialias=True, exclude_outside=True))


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Expr, grid: Expr, method: int, padding: int, align_corners: bool) -> Expr:
    rank = len(dims_of(x))
    return R.image.grid_sample(
        x,
        permuted(grid, [0, rank - 1, *range(1, rank - 1)]),
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if rank == 4 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
        align_corners,
    )
