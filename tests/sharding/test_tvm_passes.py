"""TVM's steps between propagation and lowering give TVM's modules here, and TVM's own modules run."""

import itertools

import numpy as np
import pytest
import tvm
from corpus_cases import assert_same
from sharding.sharded_programs import covering
from sharding.test_kernels import MODELS, fused, program
from sharding.test_lower_dist_ir import SQUARE, collectives, moves
from tvm_oracle import after_tvm, from_tvm, to_tvm

import workbench as wb
from workbench.script import relax as R
from workbench.transform import (
    LegalizeOps,
    LegalizeRedistribute,
    LowerDistIR,
    LowerGlobalViewToLocalView,
    PropagateSharding,
)

EXECUTORS = (wb.interpret, wb.compile)
THEIRS = tvm.relax.distributed.transform
LINE = wb.DeviceMesh((2,), range(2))
STAGES = ("PropagateSharding", "LowerGlobalViewToLocalView", "LegalizeRedistribute", "LowerDistIR")


def mlp(mark, x, up, down):
    return mark(R.nn.gelu(x @ up), "S[1]") @ down


def decoder_layer(mark, x, scale, mask, query, key, value, out):
    def heads(weight):
        split = R.reshape(normed @ mark(weight, "S[1]"), [1, 6, 4, 2])
        return R.permute_dims(split, [0, 2, 1, 3])

    normed = x * R.rsqrt(R.sum(x * x, [2], keepdims=True)) * scale
    scores = heads(query) @ R.permute_dims(heads(key), [0, 1, 3, 2]) + mask
    mixed = R.permute_dims(R.nn.softmax(scores) @ heads(value), [0, 2, 1, 3])
    return x + R.reshape(mixed, [1, 6, 8]) @ out


PROGRAMS = {
    "mlp": (mlp, (4, 8), (8, 12), (12, 8)),
    "decoder layer": (decoder_layer, (1, 6, 8), (8,), (1, 1, 6, 6), *[(8, 8)] * 4),
}


def stages_in_tvm(module):
    theirs = tvm.relax.transform.LegalizeOps()(to_tvm(module))
    return [from_tvm(theirs := getattr(THEIRS, name)()(theirs)) for name in STAGES]


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_stage_that_tvm_prints_runs(name):
    module, args = program(*PROGRAMS[name], mesh=LINE)
    expected = wb.interpret(module)["main"](*args)
    *typed, lowered = stages_in_tvm(module)
    for stage in typed:
        assert collectives(LowerDistIR()(stage)) == ["all_reduce"]
    for stage, executor in itertools.product((typed[1], lowered), EXECUTORS):
        assert_same(executor(stage)["main"](*args), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_local_view_is_tvms(name, apply_pass):
    propagated, local, *_ = stages_in_tvm(program(*PROGRAMS[name], mesh=LINE)[0])
    wb.assert_structural_equal(apply_pass(LowerGlobalViewToLocalView(), propagated), local)


def test_a_sharded_result_of_tvms_is_read_from_each_worker():
    module, args = program(lambda mark, x, w: x @ mark(w, "S[1]"), (4, 8), (8, 6), mesh=LINE)
    blocks = wb.compile(wb.per_worker(stages_in_tvm(module)[-1]))["main_per_worker"](
        *(np.stack([arg, np.zeros_like(arg)]) for arg in args)
    )
    assert_same(np.concatenate(blocks, 1), args[0] @ args[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("source", "targets"), [("R", ["R", "S[0]", "S[1]"]), ("S[1]", ["S[1]"])])
def test_redistribution_is_legalised_as_in_tvm(source, targets, apply_pass):
    module = moves(LINE, (4, 6), source, targets)
    legalised = apply_pass(LegalizeRedistribute(), module)
    wb.assert_structural_equal(legalised, after_tvm(module, THEIRS.LegalizeRedistribute()))
    x = np.arange(24, dtype="float32").reshape(4, 6)
    for executor in EXECUTORS:
        assert_same(executor(legalised)["main"](x), (x,) * len(targets))


@pytest.mark.parametrize(
    ("mesh", "source", "targets"),
    [(LINE, "S[0]", ["R", "S[1]"]), (LINE, "R", ["S[1]"]), (SQUARE, "R, R", ["S[0], R"])],
)
def test_what_tvm_cannot_legalise_stays(mesh, source, targets):
    module = moves(mesh, (4, 5), source, targets)
    assert LegalizeRedistribute()(module)["main"] is module["main"]


def test_the_local_view_reduces_over_the_right_mesh_axes(apply_pass):
    module, args = program(lambda mark, x, w: mark(x, "S[0], S[1]") @ w, (5, 8), (8, 3), mesh=SQUARE)
    local = apply_pass(LowerGlobalViewToLocalView(), PropagateSharding()(LegalizeOps()(module)))
    assert local["main"].body.bindings[-1].value.attrs.mesh_axes == (1,)
    assert collectives(LowerDistIR()(local)) == ["all_reduce"]
    for executor in EXECUTORS:
        assert_same(executor(local)["main"](*args), args[0] @ args[1], rtol=1e-4, atol=1e-5)


ORDERS = [
    (LowerGlobalViewToLocalView, LegalizeRedistribute),
    (LegalizeRedistribute, LowerGlobalViewToLocalView, PropagateSharding),
]


@pytest.mark.parametrize(("model", "steps"), covering(["mlp", "layer", "uneven mlp"], ORDERS))
def test_the_steps_come_in_either_order(model, steps, apply_pass):
    body, shapes, expected = MODELS[model]
    module, args = program(body, *shapes)
    whole, stage = wb.interpret(module)["main"](*args), PropagateSharding()(fused(module))
    for step in steps:
        stage = apply_pass(step(), stage)
        assert collectives(LowerDistIR()(stage)) == expected
        assert_same(wb.interpret(stage)["main"](*args), whole, rtol=1e-3, atol=1e-3)
