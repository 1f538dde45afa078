"""Padding a tensor at its edges."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, R, dims_of, dtype_of
from workbench.ops.nn.windows import padded
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Float, Ints, Tensor, one_of
from workbench.ops.rules import larger, require_held
from workbench.ops.te.nests import Index, fill
from workbench.symbolic import Dim, PrimExpr, literal, simplify

_NUMPY_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def _pairs(pad_width: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(pad_width[::2], pad_width[1::2], strict=True))


def _result(data: TensorArg, *, pad_width: Sequence[int], pad_mode: str, pad_value: float) -> StructInfo:
    if pad_mode == "constant":
        require_held(pad_value, data.dtype, "`pad_value`")
    if data.dims is None:
        raise WorkbenchError(f"the rank of {data.name} must be known")
    if len(pad_width) != 2 * data.ndim:
        raise WorkbenchError(
            f"{data.name} has rank {data.ndim}, so `pad_width` needs {2 * data.ndim} numbers "
            f"(before and after each axis), not {len(pad_width)}"
        )
    sizes = [size + sum(pair) for size, pair in zip(data.dims, _pairs(pad_width), strict=True)]
    for axis, (size, result) in enumerate(zip(data.dims, sizes, strict=True)):
        if isinstance(result, int) and result < 0:
            raise WorkbenchError(
                f"dimension {axis} of {data.name} is {size}, too short to lose {size - result}"
            )
        if size == 0 and result != 0 and pad_mode != "constant":
            raise WorkbenchError(
                f"dimension {axis} of {data.name} is 0, so it has nothing to pad itself with"
            )
    return tensor(sizes, data.dtype)


def _factors(_: TensorArg, *, pad_width: Sequence[int]) -> Factors:
    labels = [None if any(pair) else axis for axis, pair in enumerate(_pairs(pad_width))]
    return Factors([labels], [labels])


@operator("nn.pad", infer=_result, factors=_factors, flops=free)
def pad(
    xp: Backend,
    data: Tensor,
    pad_width: Ints,
    pad_mode: Annotated[str, one_of("constant", *_NUMPY_MODES)] = "constant",
    pad_value: Float = 0.0,
) -> Array:
    """Extend each axis by the next two numbers of `pad_width`, before and after. A negative one crops."""
    if pad_mode == "constant":
        return padded(xp, data, _pairs(pad_width), pad_value)
    for axis, (before, after) in enumerate(_pairs(pad_width)):
        size = data.shape[axis]
        if size and (before or after):
            # The sources are found before any cropping, so a wrap still reaches what is cropped.
            sources = np.pad(np.arange(size), (max(before, 0), max(after, 0)), _NUMPY_MODES[pad_mode])
            data = xp.take(data, sources[max(-before, 0) :][: before + size + after], axis=axis)
    return data


def _source(i: Any, size: Dim, mode: str) -> Dim:
    """The position that stands in for `i`, which may be outside the axis."""
    if size in (0, 1):
        return 0
    if mode == "replicate":
        return te.max(te.min(i, size - 1), 0)
    if mode == "circular":
        return i % size  # type: ignore[no-any-return]
    period = larger(simplify(2 * size - 2), 1)
    return te.min(i % period, period - i % period)


@pad.as_loop_nest
def _nest(
    data: te.Tensor, *, pad_width: Sequence[int], pad_mode: str, pad_value: float, out: te.Tensor
) -> te.Tensor:
    widths = _pairs(pad_width)
    grown = [axis for axis, pair in enumerate(widths) if max(pair) > 0]

    def element(at: Index) -> PrimExpr:
        index = [i - before for i, (before, _) in zip(at, widths, strict=True)]
        if pad_mode != "constant":
            for axis in grown:
                index[axis] = _source(index[axis], data.shape[axis], pad_mode)
            return data[index]
        inside = [test for axis in grown for test in (index[axis] >= 0, index[axis] < data.shape[axis])]
        is_inside = te.all(*inside) if inside else True
        return te.if_then_else(is_inside, data[index], literal(pad_value, data.dtype))

    return fill(out, "T_pad", element)


@pad.differentiated_by
def _gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data,), widths, mode = call.args, call.attrs.pad_width, call.attrs.pad_mode
    if mode == "constant":
        return [pad(result_grad, [-width for width in widths])]
    grad, dims = result_grad, list(dims_of(result))
    for axis, pair in enumerate(_pairs(widths)):
        if any(pair):
            dims[axis] = dims_of(data)[axis]
            sources = pad(R.arange(dims[axis]), pair, mode)
            grad = R.grad.take_backward(grad, R.zeros(dims, dtype_of(data)), sources, axis)
    return [grad]
