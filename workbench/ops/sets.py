"""Operators whose result has as many elements as the data decides."""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TupleStructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.flops import opaque, per_input_element
from workbench.ops.gradients import zero_gradient
from workbench.ops.numerics import widened
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Prim, Tensor


def _unique_result(
    x: TensorArg, sorted: Any, return_index: Any, return_inverse: Any, return_counts: Any, axis: Any = None
) -> StructInfo:
    extras = (return_index, return_inverse, return_counts)
    if not all(isinstance(option, int) for option in (*extras, 0 if axis is None else axis)):
        raise WorkbenchError("the options decide what the result is, so they must be constants")
    if axis is not None:
        x.axis(axis)
    dims, rank = [1] if x.ndim == 0 else None, 1 if axis is None else x.ndim
    values, positions = tensor(dims, x.dtype, rank), tensor(dims, "int64", ndim=1)
    return TupleStructInfo([values, *(positions for wanted in extras if wanted)]) if any(extras) else values


@operator("unique", infer=_unique_result, flops=opaque, on_host=True)
def unique(
    xp: Backend,
    x: Tensor,
    sorted: Prim = True,
    return_index: Prim = False,
    return_inverse: Prim = False,
    return_counts: Prim = False,
    axis: Prim = None,
) -> Array:
    """The distinct values or slices, sorted or as they first occur, with NumPy's optional extras."""
    values, first, inverse, counts = np.unique(widened(x), True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    values = values.take(order, axis or 0).astype(x.dtype)
    extras = [
        (return_index, first[order]),
        (return_inverse, np.argsort(order)[inverse.ravel()]),
        (return_counts, counts[order]),
    ]
    chosen = [extra.astype(np.int64) for wanted, extra in extras if wanted]
    return (values, *chosen) if chosen else values


def _nonzero_result(x: TensorArg) -> StructInfo:
    return tensor(None, "int64", ndim=2)


@operator("nonzero", infer=_nonzero_result, flops=per_input_element(1), on_host=True)
def nonzero(xp: Backend, x: Tensor) -> Array:
    """The coordinates of the elements that are not zero: one row an axis, one column an element."""
    return np.array(np.nonzero(np.atleast_1d(widened(x))), np.int64)


unique.not_differentiable("it merges equal values. Take them by the indices that it can return.")
nonzero.differentiated_by(zero_gradient)
