"""Layers that only rearrange their input."""

import math

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.nn.attributes import Count
from workbench.ops.nn.channels import require_multiple
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Tensor
from workbench.symbolic import product, simplify


def _flatten_result(data: TensorArg) -> StructInfo:
    if data.dims is None:
        return tensor(None, data.dtype, 2)
    if data.ndim < 2:
        raise WorkbenchError(f"{data.name} must have rank 2 or more, not {data.ndim}")
    return tensor([data.dims[0], product(data.dims[1:])], data.dtype)


def _flatten_factors(data: TensorArg) -> Factors:
    labels = ["batch", "major"]
    return Factors([labels + [None] * (data.ndim - 2)], [labels], {"major": data.of_rank(data.ndim)[1]})


@operator("nn.batch_flatten", infer=_flatten_result, factors=_flatten_factors)
def batch_flatten(xp: Backend, data: Tensor) -> Array:
    """A matrix with a row for each index of the first axis."""
    return data.reshape(data.shape[0], math.prod(data.shape[1:]))


def _shuffle_result(data: TensorArg, *, upscale_factor: int) -> StructInfo:
    if data.dims is None or data.ndim < 3:
        raise WorkbenchError(f"{data.name} must be known to have rank 3 or more")
    *batch, channels, height, width = data.dims
    require_multiple(data, "channels", channels, upscale_factor**2, "the square of `upscale_factor`")
    return tensor(
        [*batch, channels // upscale_factor**2, height * upscale_factor, width * upscale_factor], data.dtype
    )


def _shuffle_factors(data: TensorArg, *, upscale_factor: int) -> Factors:
    *batch, channels, height, width = data.of_rank(data.ndim)
    majors = {"C": simplify(channels // upscale_factor**2), "H": height, "W": width}
    labels = [*range(len(batch)), *majors]
    return Factors([labels], [labels], dict(majors.items()))


@operator("nn.pixel_shuffle", infer=_shuffle_result, factors=_shuffle_factors)
def pixel_shuffle(xp: Backend, data: Tensor, upscale_factor: Count) -> Array:
    """Turn each run of `upscale_factor ** 2` channels into a square of pixels."""
    *batch, channels, height, width = data.shape
    side, remaining = upscale_factor, channels // upscale_factor**2
    squares = data.reshape(*batch, remaining, side, side, height, width)
    return xp.moveaxis(squares, (-4, -3), (-3, -1)).reshape(*batch, remaining, height * side, width * side)
