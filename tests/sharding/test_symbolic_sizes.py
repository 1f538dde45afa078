"""A symbolic size that is flattened stays split. Only a call whose sizes do not divide sends anything."""

import jax
import numpy as np
import pytest
from corpus_cases import assert_same
from sharding.test_unmerging import FORMS, annotated, built, merged

import workbench as wb
from workbench.script import relax as R
from workbench.transform import LowerDistIR

pytestmark = pytest.mark.filterwarnings("ignore:dimension . of a tensor")
PROGRAMS = {
    "flatten": (lambda x, w: R.tanh(merged(x) @ w), {"x": ("n", 3, 4), "w": (4, 2)}),
    "regroup": (lambda x: R.reshape(R.cos(x), [x.struct_info.shape[0] * 2, 6]), {"x": ("n", 3, 4)}),
    "repeat": (lambda x: R.repeat(x, 3, 0), {"x": ("n", 2)}),
}


def sharded(program, n=8, form="operators"):
    body, shapes = PROGRAMS[program]
    module, args = built(body, n, **shapes)
    return module, annotated(FORMS[form](module), (4,), {"x": "S[0]"}), args


@pytest.mark.parametrize("form", ["operators", "fused"])
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.sliced(first=2, second=1)
def test_every_size_has_the_numbers_of_one_device(program, form, apply_pass):
    lowered = apply_pass(LowerDistIR(), sharded(program, form=form)[1])
    for n in range(10):
        plain, _, args = sharded(program, n)
        for executor in (wb.interpret, wb.compile) if n in (5, 8) else (wb.interpret,):
            got = executor(lowered)["main"](*args)
            assert_same(got, wb.interpret(plain)["main"](*args), rtol=1e-4, atol=1e-5)
    assert wb.plan(lowered, sizes={"n": 8}).collectives == []


def test_the_plan_is_what_runs():
    _, module, (_, w) = sharded("flatten")
    (unsure,) = wb.plan(module).collectives
    assert "unless `n` is a multiple of 4" in unsure.cause
    for n, kinds in ((8, []), (5, ["all_gather"])):
        assert [each.kind for each in wb.plan(module, sizes={"n": n}).collectives] == kinds
    text = wb.compile(module)["main"].stablehlo(np.zeros((8, 3, 4), "float32"), w)
    assert "all_gather" not in text and "all_reduce" not in text


def test_gradients_pass_through_a_realignment():
    plain, module, (x, w) = sharded("flatten", 5)
    got, expected = (
        jax.grad(lambda *args, run=wb.compile(each)["main"]: run(*args).sum(), (0, 1))(x, w)  # noqa: B008
        for each in (module, plain)
    )
    assert_same(tuple(map(np.asarray, got)), tuple(map(np.asarray, expected)), rtol=1e-4, atol=1e-5)


def test_the_search_splits_a_flattened_batch_that_divides():
    module, _ = built(PROGRAMS["flatten"][0], x=("n", 3, 256), w=(256, 256))
    mesh, sizes = wb.DeviceMesh((4,), range(4)), {"n": 4096}
    best = wb.auto_shard(module, mesh, sizes=sizes)
    assert best["main"].params[0].struct_info.placement == wb.Placement("S[0]")
    assert wb.plan(best, sizes=sizes).collectives == []
