"""Layers that only rearrange their input."""

import math

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, R, dims_of, reshape_like, reshaped, reshaping_gradient
from workbench.ops.nn.channels import require_multiple
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Count, Tensor
from workbench.ops.reshaping import reshape_nest
from workbench.ops.te.nests import Index, fill
from workbench.symbolic import PrimExpr, product, same_size, simplify


def _flatten_result(data: TensorArg) -> StructInfo:
    if data.dims is None:
        return tensor(None, data.dtype, 2)
    if data.ndim < 2:
        raise WorkbenchError(f"{data.name} must have rank 2 or more, not {data.ndim}")
    return tensor([data.dims[0], product(data.dims[1:])], data.dtype)


def _flatten_factors(data: TensorArg) -> Factors:
    labels = ["batch", "major"]
    return Factors([labels + [None] * (data.ndim - 2)], [labels], {"major": data.of_rank(data.ndim)[1]})


@operator(
    "nn.batch_flatten", infer=_flatten_result, factors=_flatten_factors, flops=free, kernel_name="reshape"
)
def batch_flatten(xp: Backend, data: Tensor) -> Array:
    """A matrix with a row for each index of the first axis."""
    return data.reshape(data.shape[0], math.prod(data.shape[1:]))


batch_flatten.as_loop_nest(reshape_nest)
batch_flatten.differentiated_by(reshaping_gradient)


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


@operator("nn.pixel_shuffle", infer=_shuffle_result, factors=_shuffle_factors, flops=free)
def pixel_shuffle(xp: Backend, data: Tensor, upscale_factor: Count) -> Array:
    """Turn each run of `upscale_factor ** 2` channels into a square of pixels."""
    *batch, channels, height, width = data.shape
    side, remaining = upscale_factor, channels // upscale_factor**2
    squares = data.reshape(*batch, remaining, side, side, height, width)
    return xp.moveaxis(squares, (-4, -3), (-3, -1)).reshape(*batch, remaining, height * side, width * side)


@pixel_shuffle.as_loop_nest
def _pixel_shuffle_nest(data: te.Tensor, *, upscale_factor: int, out: te.Tensor) -> te.Tensor | None:
    side = upscale_factor
    if not same_size(out.shape[-3] * side * side, data.shape[-3]):
        return None

    def element(at: Index) -> PrimExpr:
        *batch, channel, row, column = at
        return data[*batch, (channel * side + row % side) * side + column % side, row // side, column // side]

    return fill(out, "T_pixel_shuffle", element)


@pixel_shuffle.differentiated_by
def _pixel_shuffle_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data,), side = call.args, call.attrs.upscale_factor
    *outer, _, _ = dims_of(result)
    height, width = dims_of(data)[-2:]
    squares = reshaped(result_grad, [*outer, height, side, width, side])
    return [reshape_like(R.permute_dims(squares, [*range(len(outer)), -3, -1, -4, -2]), data)]
