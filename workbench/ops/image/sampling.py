"""Spatial transformers: making a grid of positions, and reading an image at them.

A grid is (batch, coordinate, ...), whatever the image's layout. Its coordinates run from -1 to 1 across
the image, and name the axes from the last: x, then y, then z.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Annotated

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, Call, Constant, Expr, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.chain_rule import gradient_through
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.gradients import (
    Gradients,
    R,
    cast_like,
    dims_of,
    dtype_of,
    masked,
    rank_of,
    reshaped,
    scalar,
    size_as_scalar,
    sliced,
    widen,
)
from workbench.ops.image.interpolation import (
    Taps,
    as_pixels,
    cubic_polynomials,
    cubic_taps,
    linear_taps,
    require_pixels,
)
from workbench.ops.image.parameters import IMAGE_LAYOUT, image_layout, image_size
from workbench.ops.nn.layouts import unblocked
from workbench.ops.nn.windows import SPATIAL_AXES
from workbench.ops.numerics import as_real, from_zero, require_floats, room_for
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, Flag, ShapeValue, Tensor, one_of
from workbench.symbolic import Dim, product, same_size, simplify

_BICUBIC_ALPHA = -0.75


def _require_size(x: TensorArg, axis: int, wanted: Dim, meaning: str) -> None:
    if x.dims is not None and same_size(x.dims[axis], wanted) is False:
        raise WorkbenchError(
            f"dimension {axis} of {x.name} is {x.dims[axis]}, but must be {wanted}: {meaning}"
        )


def _affine_result(data: TensorArg, size: Sequence[Dim] | None) -> StructInfo:
    if size is None or len(size) not in (2, 3):
        raise WorkbenchError("`size` must be known to hold 2 or 3 sizes")
    batch, _, _ = data.of_rank(3)
    _require_size(data, 1, len(size), "a row for each axis")
    _require_size(data, 2, len(size) + 1, "a column for each axis, and one for the shift")
    return tensor([batch, len(size), *size], data.dtype)


def _affine_factors(_: TensorArg, size: Sequence[Dim]) -> Factors:
    return Factors([["batch", None, None]], [["batch", None, *(None for _ in size)]])


def _affine_flops(_: TensorArg, size: Sequence[Dim], *, out: Shapes) -> Dim:
    return 2 * product(out[0]) * (len(size) + 1)


@operator("image.affine_grid", infer=_affine_result, factors=_affine_factors, flops=_affine_flops)
def affine_grid(
    xp: Backend, data: Tensor, size: Annotated[ShapeValue, image_size(2)], align_corners: Flag = True
) -> Array:
    """The grid that each affine matrix of a batch makes of an even grid of this size."""
    require_floats(data)
    matrices = as_real(data)
    steps = [(2 * np.arange(count) + 1 - count) / max(count - align_corners, 1) for count in size]
    points = np.stack([*np.meshgrid(*steps, indexing="ij")[::-1], np.ones(size)])
    return xp.tensordot(matrices, points.astype(matrices.dtype), axes=1).astype(data.dtype)


@affine_grid.differentiated_by
def _affine_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data, size), grad = call.args, widen(result_grad)
    rank = rank_of(result) - 2
    identity = R.expand_dims(R.eye(rank, rank + 1, dtype=dtype_of(grad)), 0)
    points, axes = R.squeeze(affine_grid(identity, size, call.attrs.align_corners), 0), SPATIAL_AXES[rank]
    of_shift = R.expand_dims(R.sum(grad, range(2, 2 + rank)), -1)
    return [
        cast_like(R.concat([R.einsum([grad, points], f"ni{axes},j{axes}->nij"), of_shift], -1), data),
        None,
    ]


@dataclass(frozen=True, slots=True)
class _SampledAxis:
    """One spatial axis of the image that is being sampled."""

    xp: Backend
    size: int
    padding_mode: str
    align_corners: bool

    def taps(self, coordinate: Array, method: str) -> Taps:
        position = (coordinate + 1) * self._extent / 2 + self._edge
        if method == "bicubic":
            return [(self._folded(index), weight) for index, weight in cubic_taps(position, _BICUBIC_ALPHA)]
        position = self._folded(position)
        return (
            linear_taps(position)
            if method == "bilinear"
            else [(self.xp.rint(position), self.xp.ones_like(position))]
        )

    @property
    def _edge(self) -> float:
        """Where the coordinate -1 lies: at the centre of the first pixel, or at its outer edge."""
        return 0.0 if self.align_corners else -0.5

    @property
    def _extent(self) -> int:
        return self.size - self.align_corners

    def _folded(self, position: Array) -> Array:
        """`position` brought onto the image, unless there are zeros around it."""
        if self.padding_mode == "reflection" and self._extent:
            phase = abs(position - self._edge) % (2 * self._extent)
            position = self.xp.minimum(phase, 2 * self._extent - phase) + self._edge
        return position if self.padding_mode == "zeros" else self.xp.clip(position, 0, self.size - 1)


def _pixels_at(xp: Backend, image: Array, positions: Sequence[Array]) -> Array:
    """What a (batch, ..., channel) image holds at (batch, ...) whole-numbered positions, and zero off it."""
    inside = reduce(
        xp.logical_and,
        ((at >= 0) & (at < size) for at, size in zip(positions, image.shape[1:-1], strict=True)),
    )
    batch = np.arange(image.shape[0]).reshape(image.shape[0], *(1 for _ in positions))
    found = image[batch, *(xp.where(inside, at, 0).astype(int) for at in positions)]
    return xp.where(inside[..., None], found, xp.zeros((), image.dtype))


def _sample_result(data: TensorArg, grid: TensorArg, *, layout: str) -> StructInfo:
    stored = image_layout(layout)
    batch, channels, *sizes = stored.sizes(data)
    _, _, *points = grid.of_rank(len(stored.plain))
    _require_size(grid, 0, batch, f"the batch of {data.name}")
    _require_size(grid, 1, len(sizes), "a coordinate for each axis")
    require_pixels(data, stored.plain[2:], sizes)
    return tensor(stored.stored_sizes([batch, channels, *points]), data.dtype)


def _sample_factors(*_: TensorArg, layout: str) -> Factors:
    stored = image_layout(layout)
    factors = unblocked(stored.plain, stored)
    image = {axis: factors.get(axis) for axis in "NC"}
    grid = [None if axis == "C" else factors.get(axis) for axis in stored.plain]
    return Factors([stored.labels(image), grid], [stored.labels(factors)])


def _sample_flops(_: TensorArg, grid: TensorArg, *, method: str, out: Shapes) -> Dim:
    """A multiplication and an addition for each pixel that an element of the result blends."""
    pixels: int = {"nearest": 0, "bilinear": 2, "bicubic": 4}[method] ** (grid.ndim - 2)
    return 2 * pixels * product(out[0])


@operator("image.grid_sample", infer=_sample_result, factors=_sample_factors, flops=_sample_flops)
def grid_sample(
    xp: Backend,
    data: Tensor,
    grid: Tensor,
    method: Annotated[str, one_of("nearest", "bilinear", "bicubic")] = "bilinear",
    layout: Annotated[str, IMAGE_LAYOUT] = "NCHW",
    padding_mode: Annotated[str, one_of("zeros", "border", "reflection")] = "zeros",
    align_corners: Flag = False,
) -> Array:
    """Read an image or a volume at each position of `grid`."""
    stored = image_layout(layout)
    image = xp.moveaxis(stored.unpack(data), 1, -1)
    taps = [
        _SampledAxis(xp, size, padding_mode, align_corners).taps(as_real(grid[:, -1 - axis]), method)
        for axis, size in enumerate(image.shape[1:-1])
    ]
    if method == "nearest":
        sampled = _pixels_at(xp, image, [position for [(position, _)] in taps])
    else:
        with room_for(xp, data):
            image, total = as_real(image), 0
            for corner in itertools.product(*taps):
                positions, weights = zip(*corner, strict=True)
                total = total + _pixels_at(xp, image, positions) * reduce(xp.multiply, weights)[..., None]
            sampled = as_pixels(xp, from_zero(xp, total), data.dtype)
    return stored.pack(xp, xp.moveaxis(sampled, -1, 1))


def _taps_in_relax(coordinate: Expr, size: Dim, attrs: Attrs) -> list[tuple[Expr, Expr]]:
    """`_SampledAxis.taps`, for an expression."""
    number = partial(scalar, like=coordinate)
    edge, last = number(0 if attrs.align_corners else -0.5), size_as_scalar(size - 1, coordinate)
    extent = size_as_scalar(size - attrs.align_corners, coordinate)

    def folded(position: Expr) -> Expr:
        if attrs.padding_mode == "reflection":
            period = R.maximum(extent + extent, number(1))
            phase = R.floor_mod(R.abs(position - edge), period)
            position = R.minimum(phase, period - phase) + edge
        return position if attrs.padding_mode == "zeros" else R.minimum(R.maximum(position, number(0)), last)

    position = (coordinate + number(1)) * extent * number(0.5) + edge
    if attrs.method == "nearest":
        return [(R.round(folded(position)), number(1))]
    if attrs.method == "bilinear":
        left = R.floor(position := folded(position))
        return [(left, number(1) - (position - left)), (left + number(1), position - left)]
    left = R.floor(position)
    past, taps = position - left, []
    for offset, coefficients in enumerate(cubic_polynomials(_BICUBIC_ALPHA), -1):
        weight = reduce(lambda total, term: total * past + term, map(number, coefficients))
        taps.append((folded(left + number(offset)), weight))
    return taps


def _sampled_in_relax(call: Call) -> Expr:
    """The same in other operators, on an image and a grid whose points are each in one line."""
    (data, grid), stored = call.args, image_layout(call.attrs.layout)
    image, points = stored.unpacked(widen(data)), dims_of(grid)[2:]
    (batch, channels, *sizes), count = dims_of(image), simplify(product(points))
    pixels = reshaped(image, [batch, channels, product(sizes)])
    lines = reshaped(cast_like(grid, image), [batch, len(sizes), count])
    taps = [
        _taps_in_relax(sliced(lines, 1, len(sizes) - 1 - axis, 1), size, call.attrs)
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for corner in itertools.product(*taps):
        place: Expr = Constant.of(np.zeros((), np.int64))
        weight = scalar(1, image)
        for (position, share), size in zip(corner, sizes, strict=True):
            is_inside = R.logical_and(
                position >= scalar(0, position), position < size_as_scalar(size, position)
            )
            place = place * size_as_scalar(size, place) + masked(is_inside, position).astype("int64")
            weight = weight * masked(is_inside, share)
        terms.append(R.gather_elements(pixels, R.broadcast_to(place, [batch, channels, count]), 2) * weight)
    sampled = reshaped(reduce(R.add, terms), [batch, channels, *points])
    return stored.packed_like(cast_like(sampled, data), call)


grid_sample.differentiated_by(gradient_through(_sampled_in_relax))
