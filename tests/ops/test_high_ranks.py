"""A tensor may have 64 dimensions, which is more than many of NumPy's functions take."""

from dataclasses import replace

import numpy as np
import pytest
from ops.dialects import Ours
from ops.harness import FULL_SWEEP, Case, Scalar, case, data, indices, sample, tables
from ops.results import parts

import workbench as wb

AWKWARD = [
    case("sort", data(2, 3), axis=1),
    case("topk", data(2, 3), axis=1),
    case("gather_elements", data(2, 3), indices(2, 2, below=3), axis=1),
    case("scatter_elements", data(2, 3), indices(2, 2, below=3), data(2, 2), 1, "add"),
]


def at_rank(original: Case, rank: int) -> Case:
    added = rank - max((len(x.shape) for x in original.operands if not isinstance(x, Scalar)), default=0)
    return original.map(lambda x: x if isinstance(x, Scalar) else replace(x, shape=x.shape + (1,) * added))


def results_unless_refused(executor, original: Case, rank: int, legalize: bool = False):
    raised = at_rank(original, rank)
    arrays = [array.reshape(x.shape) for array, x in zip(original.draw(), raised.tensors, strict=True)]
    try:
        module = Ours.module([raised])
        return parts(executor(wb.transform.LegalizeOps()(module) if legalize else module)["main"](*arrays))
    except wb.WorkbenchError:
        return None


@pytest.mark.parametrize("rank", [33, 64])
@pytest.mark.parametrize("executor", [wb.interpret, wb.compile] if FULL_SWEEP else [wb.interpret])
def test_an_operator_gives_its_values_or_a_workbench_error(executor, rank):
    for each in (each.typed() for each in AWKWARD):
        expected = results_unless_refused(wb.interpret, each, 2)
        for got, wanted in zip(
            results_unless_refused(executor, each, rank) or expected, expected, strict=True
        ):
            np.testing.assert_allclose(got.reshape(wanted.shape), wanted, rtol=1e-6)


@pytest.mark.parametrize("name", sample(list(tables().cases), 8, "ranks"))
def test_no_other_error_escapes(name):
    for each in sample(tables().cases[name][:4], 1, name):
        for rank, legalize in ((33, False), (64, False), (33, True), (64, True)):
            results = results_unless_refused(wb.interpret, each.typed(), rank, legalize)
            assert results is None or all(x.ndim <= 64 for x in results)


def test_bucketize_runs_on_jax():
    module = Ours.module([case("bucketize", data(2, *[1] * 63), data(2)).typed()])
    found = wb.compile(module)["main"](np.float32([0.5, 3]).reshape(2, *[1] * 63), np.float32([0, 1]))
    assert found[0].ravel().tolist() == [1, 2]
