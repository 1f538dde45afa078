"""Tensor expressions: a kernel, written as a formula for one element of its result.

A = placeholder((n, 4), name="A")
k = reduce_axis((0, 4), "k")
create_prim_func([A, compute((n,), lambda i: sum(A[i, k], axis=k), "row_sums")])
"""

from workbench.ops.te.lowering import create_prim_func, kernel_of
from workbench.ops.te.reducers import ReduceAxis, Reducer, max, min, prod, reduce_axis, sum
from workbench.ops.te.scalars import all, any, const, if_then_else, intrinsic
from workbench.ops.te.tensors import Tensor, compute, placeholder

__all__ = [
    "ReduceAxis",
    "Reducer",
    "Tensor",
    "all",
    "any",
    "compute",
    "const",
    "create_prim_func",
    "if_then_else",
    "intrinsic",
    "kernel_of",
    "max",
    "min",
    "placeholder",
    "prod",
    "reduce_axis",
    "sum",
]
