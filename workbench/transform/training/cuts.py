"""How a batch is cut into microbatches, and put together again.

Microbatch `i` of `m` has the samples `i, i + m, ...`, so a batch that is split over devices stays put.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.ir import (
    Expr,
    Function,
    IRModule,
    Var,
)
from workbench.ops.gradients import R, dims_of
from workbench.symbolic import Dim, exact_quotient, simplify
from workbench.transform.training.tensors import reshaped

BatchDims: TypeAlias = Sequence[int | None]
"""For each tensor of a value: the dimension that is cut, if any."""


@dataclass(frozen=True, slots=True)
class Cut:
    """The batch has `groups` independent parts, which `count` microbatches share."""

    count: int
    groups: Dim

    def shrunk(self, size: Dim, parts: "Dim | None" = None) -> Dim:
        parts = self.count if parts is None else parts
        exact = exact_quotient(size, parts)
        return simplify(size // parts) if exact is None else exact

    def stacked_dims(self, dims: Sequence[Dim], dim: int) -> list[Dim]:
        """A shape for the whole tensor in which axis `dim + 1` counts the microbatches."""
        inner = self.shrunk(dims[dim], self.groups)
        kept = [] if inner == 1 else [inner]
        return [*dims[:dim], self.shrunk(self.groups), self.count, *kept, *dims[dim + 1 :]]

    def local_dims(self, dims: Sequence[Dim], dim: int) -> list[Dim]:
        return [*dims[:dim], self.shrunk(dims[dim]), *dims[dim + 1 :]]

    def picked(self, stack: Expr, index: Expr, dims: Sequence[Dim], dim: int) -> Expr:
        part, local = R.take(stack, index, axis=dim + 1), self.local_dims(dims, dim)
        return part if len(dims_of(part)) == len(local) else reshaped(part, local)

    def joined(self, parts: Expr, dims: Sequence[Dim], dim: int) -> Expr:
        """The whole tensor, from its microbatches along a first axis."""
        stacked = self.stacked_dims(dims, dim)
        spread = reshaped(parts, [stacked.pop(dim + 1), *stacked])
        order = [*range(1, dim + 2), 0, *range(dim + 2, len(stacked) + 1)]
        return reshaped(R.permute_dims(spread, order), dims)


@dataclass(frozen=True, slots=True)
class Microbatch:
    module: IRModule
    """Its function takes the microbatch's number, and then each of `inputs`."""
    whole: Function
    """The function of the whole batch, whose variables `inputs` are."""
    inputs: Sequence[tuple[Var, BatchDims]]
    """The parameters, and then what is computed ahead. A tensor that is cut is passed as a stack."""
    result_dims: BatchDims
    is_mean: Sequence[bool]
    """For each result that is not cut: whether it differs between the microbatches."""
    cut: Cut
