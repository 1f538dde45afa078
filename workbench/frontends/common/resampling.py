"""Resizing along one axis, for what `R.image.resize2d` cannot say.

That operator works out the scale from the sizes, where a model may give one that they do not determine, and
it has no antialiasing. Here the pixels to read are computed in Relax, which folds those that are known.
"""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.frontends.common.shapes import along, positions
from workbench.frontends.common.values import dtype_of, in_dtype, size_tensor, sizes_in
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim

_SLACK = 1e-5
"""How far a coordinate may miss a pixel, or the middle of two, through rounding, and still count as on it."""

ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda at: R.ceil(at - real(0.5 + _SLACK)),
    "round_prefer_ceil": lambda at: R.floor(at + real(0.5 + _SLACK)),
    "floor": lambda at: R.floor(at + real(_SLACK)),
    "ceil": lambda at: R.ceil(at - real(_SLACK)),
}


def real(number: "Dim | float") -> Expr:
    """In float32, in which ONNX Runtime positions pixels too."""
    return R.const(number, "float32") if isinstance(number, float) else size_tensor(number).astype("float32")


@dataclass(frozen=True, slots=True)
class ResizedAxis:
    """One axis that is resized."""

    axis: int
    size: Dim
    target: Dim
    scale: Expr
    crop: tuple[Expr, Expr] | None = None

    def coordinates(self, transformation: str) -> Expr:
        """The coordinate of each new pixel in the old image."""
        index, half, last = positions(self.target).astype("float32"), real(0.5), real(self.size - 1)
        if transformation == "asymmetric":
            return index / self.scale
        if transformation == "tf_half_pixel_for_nn":
            return (index + half) / self.scale
        if transformation == "align_corners":
            return index * last / self._steps()
        if self.crop is not None:
            start, end = self.crop
            spread = start * last + index * (end - start) * last / self._steps()
            return self._unless_alone(spread, half * (start + end) * last)
        centres = (index + half) / self.scale - half
        if transformation == "half_pixel_symmetric":
            covered = real(self.target) / (self.scale * real(self.size))
            return real(self.size) * half * (real(1) - covered) + centres
        return self._unless_alone(centres, real(0)) if transformation == "pytorch_half_pixel" else centres

    def _steps(self) -> Expr:
        return R.maximum(real(self.target - 1), real(1))

    def _unless_alone(self, coordinates: Expr, alone: Expr) -> Expr:
        return R.where(real(self.target) > real(1), coordinates, alone)

    def contains(self, coordinates: Expr) -> Expr:
        return R.logical_and(coordinates >= real(0), coordinates <= real(self.size - 1))

    def pixels(self, x: Expr, coordinates: Expr) -> Expr:
        """What `x` has at integer coordinates. Beyond its edges, they repeat."""
        return R.take(
            x, R.minimum(R.maximum(coordinates, real(0)), real(self.size - 1)).astype("int64"), self.axis
        )


@dataclass(frozen=True, slots=True)
class Filter:
    """How neighbours are blended: linearly, or by Keys's cubic with the slope `alpha`."""

    alpha: float | None
    antialias: bool
    exclude_outside: bool

    def blend(self, x: Expr, line: ResizedAxis, coordinates: Expr) -> Expr:
        # Antialiasing widens the filter by as much as the line shrinks.
        narrowing = R.minimum(line.scale, real(1)) if self.antialias else real(1)
        (reach,) = sizes_in(R.ceil(real(1 if self.alpha is None else 2) / narrowing).astype("int64"))
        centres = R.expand_dims(coordinates, 1)
        neighbours = R.floor(centres) + (positions(2 * reach).astype("float32") - real(reach - 1))
        weights = self._weights(R.abs(neighbours - centres) * narrowing)
        if self.exclude_outside:
            weights = R.where(line.contains(neighbours), weights, real(0))
        weights = in_dtype(weights / R.sum(weights, 1, True), dtype_of(x))
        pixels = line.pixels(x, neighbours)
        return R.sum(pixels * along(weights, pixels, line.axis + 1), line.axis + 1)

    def _weights(self, distance: Expr) -> Expr:
        one, two = real(1), real(2)
        if self.alpha is None:
            return R.maximum(one - distance, real(0))
        near = one + R.square(distance) * (real(self.alpha + 2) * distance - real(self.alpha + 3))
        far = real(self.alpha) * (distance - one) * R.square(R.minimum(distance, two) - two)
        return R.where(distance <= one, near, far)
