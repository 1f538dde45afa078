"""Operators that turn a tensor's shape into a value, and back."""

from collections.abc import Sequence

import numpy as np

from workbench.ir import Call, Expr, PrimValue, ShapeStructInfo, StructInfo
from workbench.ops.backend import Backend
from workbench.ops.calls import call_pure_packed
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import free
from workbench.ops.gradients import as_tensor, rank_of, zero_gradient
from workbench.ops.numerics import holds_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, ShapeValue, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.rules import require_known_rank, require_listed_sizes
from workbench.ops.vm import builtin_named
from workbench.symbolic import Dim, as_prim, product


@operator("shape_of", infer=lambda expr: ShapeStructInfo(expr.dims), flops=free)
def shape_of(xp: Backend, expr: Tensor) -> tuple[int, ...]:
    """A tensor's shape, as a value."""
    return tuple(expr.shape)


shape_of.as_builtin(builtin_named("shape_of"))


def _size_factors(expr: TensorArg) -> Factors:
    return Factors([range(expr.ndim)], [[]], needs_rule=range(expr.ndim))


@operator("size", infer=lambda expr: tensor((), "int64"), factors=_size_factors, flops=free)
def size(xp: Backend, expr: Tensor) -> Array:
    """How many elements a tensor has."""
    return xp.asarray(expr.size, np.int64)


@size.partitioned_by
def _size_shard(call: Call, split: Partition) -> Expr:
    return as_tensor(PrimValue(as_prim(product(map(split.size, range(rank_of(call.args[0])))))))


def _shape_to_tensor_result(expr: Sequence[Dim] | None) -> StructInfo:
    return tensor(None if expr is None else [len(expr)], "int64", ndim=1)


@operator("shape_to_tensor", infer=_shape_to_tensor_result, flops=free)
def shape_to_tensor(xp: Backend, expr: ShapeValue) -> Array:
    """A shape's sizes, as a vector."""
    return xp.asarray(tuple(expr), np.int64)


def _tensor_to_shape_result(expr: TensorArg) -> StructInfo:
    require_known_rank(expr)
    if expr.shape_variable is not None:  # TVM accepts a vector with no shape, but not this
        require_listed_sizes(expr)
    (rank,) = expr.of_rank(1)
    return ShapeStructInfo(ndim=rank if isinstance(rank, int) else -1)


@operator("tensor_to_shape", infer=_tensor_to_shape_result, flops=free, on_host=True)
def tensor_to_shape(xp: Backend, expr: Tensor) -> tuple[int, ...]:
    """The shape whose sizes a vector holds."""
    xp.require(not holds_floats(expr), f"the sizes of a shape are integers, not {expr.dtype}")
    xp.require(expr >= 0, f"the sizes of a shape cannot be negative, but they are {expr.tolist()}")
    return tuple(map(int, expr))


tensor_to_shape.as_builtin(builtin_named("tensor_to_shape"))


@tensor_to_shape.decomposed_by
def _tensor_to_shape_parts(call: Call) -> Expr | None:
    if not isinstance(shape := call.struct_info, ShapeStructInfo) or shape.ndim < 0:
        return None
    return call_pure_packed.call("vm.builtin.tensor_to_shape", *call.args, ty_args=shape)


for _of_sizes in (shape_of, size, shape_to_tensor, tensor_to_shape):
    _of_sizes.differentiated_by(zero_gradient)
