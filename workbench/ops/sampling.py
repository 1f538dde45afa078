"""Drawing from distributions, with the randomness given as an operand."""

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import DISTRIBUTION, UNIT_INTERVAL, Domain
from workbench.ops.factors import Factors
from workbench.ops.gradients import zero_gradient
from workbench.ops.numerics import checked_indices, widened
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, DType, Tensor
from workbench.ops.rules import (
    if_listed,
    require_dtype,
    require_indices,
    require_positions_held,
    require_provably_same_size,
)
from workbench.symbolic import Dim, same_size


def _multinomial_result(
    prob: TensorArg, uniform_sample: TensorArg, sample_indices: TensorArg, *, dtype: str
) -> StructInfo:
    for x in (prob, uniform_sample):
        require_dtype(x, is_float, "of a float dtype")
    require_indices(sample_indices)
    require_positions_held(prob.of_rank(2)[1], dtype)
    for column in (uniform_sample, sample_indices):
        if same_size(width := column.of_rank(2)[1], 1) is False:
            raise WorkbenchError(f"dimension 1 of {column.name} must be 1, not {width}")
    require_provably_same_size(uniform_sample, 0, sample_indices, 0)
    operands = (prob, uniform_sample, sample_indices)
    if any(x.dims is None for x in operands):
        return tensor(None, dtype)
    return tensor(if_listed([uniform_sample.of_rank(2)[0], 1], *operands), dtype)


def _multinomial_factors(*_: object) -> Factors:
    column = ["samples", None]
    return Factors([[None, None], column, column], [column])


def _multinomial_flops(prob: TensorArg, uniform_sample: TensorArg, _: TensorArg) -> Dim:
    """The running totals, and then for each sample a comparison with each total and a count."""
    return prob.size + 2 * uniform_sample.size * prob.of_rank(2)[1]


@operator(
    "multinomial_from_uniform",
    infer=_multinomial_result,
    factors=_multinomial_factors,
    flops=_multinomial_flops,
)
def multinomial_from_uniform(
    xp: Backend, prob: Tensor, uniform_sample: Tensor, sample_indices: Tensor, dtype: DType = "int64"
) -> Array:
    """For each sample, the first class at which the running total of its row of `prob` exceeds it."""
    totals = xp.cumsum(widened(prob), axis=1)[checked_indices(xp, sample_indices[:, 0], prob.shape[0])]
    # Rounding can leave a row's total just short of 1, so the last class takes whatever remains.
    passed = totals[:, :-1] <= widened(uniform_sample)
    return xp.sum(passed, axis=1, keepdims=True).astype(numpy_dtype(dtype))


@multinomial_from_uniform.takes_values_in
def _multinomial_domains(prob: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    rows = Domain.indices(prob.of_rank(2)[0])
    return {"prob": DISTRIBUTION, "uniform_sample": UNIT_INTERVAL, "sample_indices": rows}


multinomial_from_uniform.differentiated_by(zero_gradient)
