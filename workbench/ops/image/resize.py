"""Resizing images and volumes, one axis at a time.

Which pixels an output reads depends on sizes and attributes only, so NumPy works that out, even under JAX.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.gradients import (
    Gradients,
    R,
    cast,
    cast_like,
    cropped,
    dims_of,
    dtype_of,
    through_matrix,
    widen,
)
from workbench.ops.image.interpolation import Taps, as_pixels, cubic_taps, linear_taps, require_pixels
from workbench.ops.image.parameters import image_layout, image_size
from workbench.ops.nn.channels import spanning
from workbench.ops.nn.layouts import layout_of
from workbench.ops.nn.windows import SPATIAL_AXES
from workbench.ops.numerics import as_real, dtype_or, from_zero, room_for
from workbench.ops.operands import Operands, TensorArg, tensor
from workbench.ops.parameters import (
    Array,
    Attribute,
    Float,
    Int,
    MaybeDType,
    ShapeValue,
    Tensor,
    float_literal,
    one_of,
)
from workbench.ops.rules import require_held
from workbench.symbolic import Dim, Imm, product

_SLACK = 1e-5
"""How far a position may miss a whole number, through rounding, and still count as on it."""

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round": np.rint,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": lambda position: np.floor(position + _SLACK),
    "ceil": lambda position: np.ceil(position - _SLACK),
}
_METHODS = one_of("nearest_neighbor", "linear", "cubic")
_TRANSFORMATIONS = one_of(
    "half_pixel",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


@dataclass(frozen=True, slots=True)
class _Resampling:
    """How one call reads a line of pixels."""

    method: str
    transformation: str
    rounding: str
    cubic_alpha: float
    cubic_exclude: int

    def positions(
        self, size: int, target: int, crop: tuple[float, float], real: type[np.floating[Any]]
    ) -> Array:
        """Where each of `target` new pixels lies among `size` old ones."""
        index, scale, last = np.arange(target, dtype=real), real(size) / real(target), real(size - 1)
        start, end = map(real, crop)
        match self.transformation:
            case "asymmetric" if self.rounding == "floor" and target % size == 0:
                return index / (target // size)  # far along a line, `scale` errs by more than the slack
            case "asymmetric":
                return index * scale
            case "tf_half_pixel_for_nn":
                return (index + 0.5) * scale
            case "align_corners" | "pytorch_half_pixel" if target == 1:
                return index
            case "align_corners":
                return index * (last / (target - 1))
            case "tf_crop_and_resize" if target == 1:
                return index + 0.5 * (start + end) * last
            case "tf_crop_and_resize":
                return start * last + index * (end - start) * last / (target - 1)
            case _:
                return (index + 0.5) * scale - 0.5

    def read(self, xp: Backend, x: Array, axis: int, positions: Array) -> Array:
        def pixels(index: Array) -> Array:
            return xp.take(x, np.clip(index, 0, x.shape[axis] - 1).astype(np.int64), axis=axis)

        if self.method == "nearest_neighbor":
            return pixels(_ROUNDINGS[self.rounding](positions))
        taps = self._taps(positions, x.shape[axis])
        return from_zero(xp, sum(pixels(index) * spanning(weight, [axis], x.ndim) for index, weight in taps))

    def _taps(self, positions: Array, size: int) -> Taps:
        if self.method == "linear":
            return linear_taps(positions)
        taps = cubic_taps(positions, self.cubic_alpha)
        if not self.cubic_exclude:
            return taps
        inside = [(index, weight * ((index >= 0) & (index < size))) for index, weight in taps]
        total = sum(weight for _, weight in inside)
        return [(index, weight / total) for index, weight in inside]


def _result(
    data: TensorArg,
    size: Sequence[Dim] | None,
    *,
    layout: str,
    coordinate_transformation_mode: str,
    extrapolation_value: float,
    out_dtype: str | None,
) -> StructInfo:
    if coordinate_transformation_mode == "tf_crop_and_resize":
        require_held(extrapolation_value, out_dtype or data.dtype, "`extrapolation_value`")
    stored = image_layout(layout)
    batch, channels, *sizes = stored.sizes(data)
    if size is None or len(size) != len(sizes):
        raise WorkbenchError(f"`size` must be known to hold {len(sizes)} sizes")
    require_pixels(data, stored.plain[2:], sizes)
    return tensor(stored.stored_sizes([batch, channels, *size]), out_dtype or data.dtype)


def _factors(*_: object, layout: str) -> Factors:
    labels = image_layout(layout).labels({"N": "batch", "C": "channels"})
    return Factors([labels], [labels])


def _flops(data: TensorArg, size: Sequence[Dim], *, layout: str, method: str) -> Dim:
    """A multiplication and an addition for each tap, in one pass for each axis from the last."""
    taps = {"nearest_neighbor": 0, "linear": 2, "cubic": 4}[method]
    sizes = image_layout(layout).sizes(data)
    return 2 * taps * sum(product([*sizes[: 2 + axis], *size[axis:]]) for axis in range(len(size)))


def _crops(roi: Sequence[Any]) -> list[tuple[float, float]]:
    """The start and the end along each axis. TVM lists a volume's from the last axis, unlike an image's."""
    rank = len(roi) // 2
    crops = [(float(start), float(end)) for start, end in zip(roi[:rank], roi[rank:], strict=True)]
    return crops[::-1] if rank == 3 else crops


def _gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """Resizing is linear along each axis, and what it makes of the identity is the matrix of that map."""
    (data, size), stored = call.args, image_layout(call.attrs.layout)
    batch, channels, *sizes = dims_of(x := stored.unpacked(data))
    targets = Operands().shape(size, "the size") or ()
    grad = cropped(stored.unpacked(cast(result_grad, dtype_of(widen(x)))), [batch, channels, *targets])
    for axis, (length, target, (start, end)) in enumerate(
        zip(sizes, targets, _crops(call.attrs.roi), strict=True), 2
    ):
        identity = R.expand_dims(R.eye(length, dtype=dtype_of(grad)), [0, 3])
        line = {"roi": [start, 0, end, 1], "layout": "NCHW", "extrapolation_value": 0, "out_dtype": None}
        matrix = R.image.resize2d(identity, [target, 1], **{**call.attrs, **line})
        grad = through_matrix(grad, axis, R.squeeze(matrix, [0, 3]))
    return [stored.packed_like(cast_like(grad, data), data), None]


def _region(rank: int) -> Attribute:
    def convert(value: Any) -> tuple[Imm, ...]:
        bounds = value if isinstance(value, list | tuple) else [0.0 if value is None else value] * 2 * rank
        if len(bounds) != 2 * rank:
            raise ValueError(value)
        return tuple(float_literal(bound) for bound in bounds)

    return Attribute(f"a list of {2 * rank} numbers, or None", convert)


def _declare(rank: int, default_rounding: str) -> None:
    plain = "NC" + SPATIAL_AXES[rank]

    @operator(f"image.resize{rank}d", infer=_result, factors=_factors, flops=_flops)
    def resize(
        xp: Backend,
        data: Tensor,
        size: Annotated[ShapeValue, image_size(rank)],
        roi: Annotated[Any, _region(rank)] = None,
        layout: Annotated[str, layout_of(plain)] = plain,
        method: Annotated[str, _METHODS] = "linear",
        coordinate_transformation_mode: Annotated[str, _TRANSFORMATIONS] = "half_pixel",
        rounding_method: Annotated[str, one_of("", *_ROUNDINGS)] = default_rounding,
        cubic_alpha: Float = -0.75,
        cubic_exclude: Int = 0,
        extrapolation_value: Float = 0.0,
        out_dtype: MaybeDType = None,
    ) -> Array:
        """Interpolate the spatial axes to `size`, with the modes of ONNX's Resize."""
        mode = coordinate_transformation_mode
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        resampling = _Resampling(method, mode, rounding, cubic_alpha, cubic_exclude)
        dtype = dtype_or(out_dtype, data)
        interpolates = method != "nearest_neighbor"
        with room_for(xp, data):
            x = image_layout(layout).unpack(as_real(data) if interpolates else data)
            # TVM places pixels in float32, and the nearest of two depends on that rounding.
            real = x.dtype.type if interpolates else np.float32
            crops = _crops(roi)
            outside = np.False_
            for axis in reversed(range(2, x.ndim)):
                positions = resampling.positions(x.shape[axis], size[axis - 2], crops[axis - 2], real)
                if mode == "tf_crop_and_resize":
                    outside = outside | spanning(
                        (positions < 0) | (positions > x.shape[axis] - 1), [axis], x.ndim
                    )
                x = resampling.read(xp, x, axis, positions)
            x = as_pixels(xp, x, dtype) if interpolates else x.astype(dtype)
        if outside.any():
            x = xp.where(outside, np.array(extrapolation_value).astype(dtype), x)
        return image_layout(layout).pack(xp, x)

    resize.differentiated_by(_gradient)


_declare(2, default_rounding="round")
_declare(3, default_rounding="")
