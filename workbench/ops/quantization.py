"""Linear quantization: `real = (quantized - zero_point) * scale`."""

from collections.abc import Collection
from contextlib import nullcontext
from functools import partial

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_integer, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.chain_rule import gradient_through
from workbench.ops.declaration import operator
from workbench.ops.domains import ALL_BITS, Domain
from workbench.ops.flops import elementwise
from workbench.ops.gradients import R, cast, dims_of, rank_of
from workbench.ops.nn.channels import per_channel_factors, spanning, spread
from workbench.ops.numerics import holds_floats, limits, saturated
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, DType, Int, Tensor
from workbench.ops.rules import (
    require_dtype,
    require_known_rank,
    require_listed_sizes,
    require_provably_same_size,
)
from workbench.symbolic import same_size

_REAL = ("float16", "float32")
_QUANTIZED = ("int8", "uint8", "int16", "uint16", "float8_e4m3fn", "float8_e5m2")
_ZERO_POINTS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "float16")


def _require_among(x: TensorArg, dtypes: Collection[str]) -> None:
    require_dtype(x, dtypes.__contains__, "one of " + ", ".join(dtypes))


def _is_single(parameter: TensorArg) -> bool:
    return all(same_size(size, 1) for size in parameter.dims or ())


def _result(
    accepted: Collection[str],
    choices: Collection[str],
    data: TensorArg,
    scale: TensorArg,
    zero_point: TensorArg,
    *,
    axis: int,
    out_dtype: str,
) -> StructInfo:
    """`accepted` are the dtypes that the data may have, and `choices` those of the result."""
    _require_among(data, accepted)
    if any(x.dtype is None for x in (data, scale, zero_point)):
        return tensor(data.dims, None)  # as in TVM, although `out_dtype` would say
    if out_dtype not in choices:
        raise WorkbenchError(f"`out_dtype` must be one of {', '.join(choices)}, not {out_dtype}")
    _require_among(scale, _REAL)
    _require_among(zero_point, _ZERO_POINTS)
    require_known_rank(data)
    if data.ndim:
        data.axis(axis)
    for parameter in (scale, zero_point):
        require_listed_sizes(parameter)
        if not _is_single(parameter):
            require_listed_sizes(data)
            parameter.of_rank(1)
            require_provably_same_size(data, data.axis(axis), parameter, 0)
    return tensor(data.dims, out_dtype)


_quantize_result = partial(_result, _REAL, _QUANTIZED)
_dequantize_result = partial(_result, (*_QUANTIZED, "int32", *_REAL), _REAL)


def _against(data: Array, parameter: Array, axis: int, dtype: type[np.generic]) -> Array:
    """A scale or a zero point, for the whole tensor or for each index of `axis`, ready to broadcast."""
    shaped = parameter.reshape(()) if parameter.size == 1 else spanning(parameter, [axis], data.ndim)
    return shaped.astype(dtype)


@operator(
    "quantize", infer=_quantize_result, factors=per_channel_factors, flops=elementwise, fusion="elementwise"
)
def quantize(
    xp: Backend, data: Tensor, scale: Tensor, zero_point: Tensor, axis: Int = -1, out_dtype: DType = "int8"
) -> Array:
    """`data / scale + zero_point`, saturated. For integers the quotient is rounded, ties to even."""
    quotient = xp.exact_divide(data.astype(np.float32), _against(data, scale, axis, np.float32))
    if data.dtype == scale.dtype == np.float16:
        # Which integer is nearest depends on the precision of the quotient, so this must be TVM's.
        quotient = quotient.astype(np.float16).astype(np.float32)
    steps = xp.rint(quotient) if is_integer(out_dtype) else quotient
    return saturated(xp, steps + _against(data, zero_point, axis, np.float32), numpy_dtype(out_dtype))


@operator(
    "dequantize",
    infer=_dequantize_result,
    factors=per_channel_factors,
    flops=elementwise,
    fusion="elementwise",
)
def dequantize(
    xp: Backend, data: Tensor, scale: Tensor, zero_point: Tensor, axis: Int = -1, out_dtype: DType = "float32"
) -> Array:
    """`(data - zero_point) * scale`, computed in float32. A float16 result saturates."""
    exact = np.float32 if holds_floats(data) or holds_floats(zero_point) else np.int64
    with nullcontext() if exact is np.float32 else xp.with_64_bits():
        steps = (data.astype(exact) - _against(data, zero_point, axis, exact)).astype(np.float32)
    real = steps * _against(data, scale, axis, np.float32)
    return real if out_dtype == "float32" else saturated(xp, real, numpy_dtype(out_dtype))


@quantize.takes_values_in
def _quantize_domains(*_: TensorArg) -> dict[str, Domain]:
    return {"scale": Domain.scales(256)}


@dequantize.takes_values_in
def _dequantize_domains(data: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    return {"data": ALL_BITS, "scale": Domain.scales(256)} if data.dtype in ("int8", "uint8") else {}


def _real_operands(call: Call) -> list[Expr]:
    """The data, the scale and the zero point in float32, ready to broadcast."""
    data, *parameters = (cast(x, "float32") for x in call.args)
    return [
        data,
        *(
            R.reshape(x, ())
            if all(size == 1 for size in dims_of(x))
            else spread(x, [call.attrs.axis], rank_of(data))
            for x in parameters
        ),
    ]


def _saturated(x: Expr, dtype: str) -> Expr:
    return x if dtype == "float32" else R.clip(x, *map(float, limits(numpy_dtype(dtype)))).astype(dtype)


def _quantized_to_floats(call: Call) -> Expr:
    """Only a float8 result has a gradient."""
    data, scale, zero_point = _real_operands(call)
    return _saturated(data / scale + zero_point, call.attrs.out_dtype)


def _dequantized(call: Call) -> Expr:
    data, scale, zero_point = _real_operands(call)
    return _saturated((data - zero_point) * scale, call.attrs.out_dtype)


quantize.differentiated_by(gradient_through(_quantized_to_floats))
dequantize.differentiated_by(gradient_through(_dequantized))
