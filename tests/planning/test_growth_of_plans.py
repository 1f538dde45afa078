"""Sharding and planning work grows with the program and the mesh. It is counted, and not timed."""

import numpy as np
import pytest
import scipy.optimize  # noqa: F401 (importing it under the profiler is slow)
from test_growth import calls_in

import workbench as wb
from benchmarks import stacks
from workbench.ops import collectives
from workbench.planning.search import memory_constraints
from workbench.script import relax as R
from workbench.transform import AnnotateSharding, LowerDistIR

PAIR = wb.DeviceMesh((2,), range(2))


def module_of(body, shape=(4, 4)):
    ws = wb.Workspace()
    with ws.function("main"):
        R.func_ret_value(body(R.arg("x", R.Tensor(shape, "float32"))))
    return ws.module


def joined_and_cut(count):
    def body(x):
        joined = R.concat([R.nn.leakyrelu(x, at / count) for at in range(count)], axis=1)
        return R.emit(R.tuple(*map(R.negative, R.split(joined, count, axis=1))))

    return module_of(body)


@pytest.mark.parametrize(
    "step",
    [
        lambda module: wb.plan(AnnotateSharding(PAIR, {"x": "S[0]"})(module)),
        lambda module: wb.auto_shard(module, PAIR),
    ],
    ids=["plan", "search"],
)
def test_many_operands_and_results_take_linear_work(step, monkeypatch):
    monkeypatch.setattr(memory_constraints, "_MOST_AMOUNTS", 6)
    small, large = (calls_in(lambda m=module: step(m)) for module in map(joined_and_cut, (6, 24)))
    assert not {name: count for name, count in large.items() if count > 8 * small[name] + 100}


def test_the_sources_of_a_split_are_listed_once_for_all_its_results():
    small, large = (calls_in(lambda m=m: wb.plan(m))["part_of"] for m in map(joined_and_cut, (34, 68)))
    assert 0 < large <= 2 * small


def test_summing_live_amounts_keeps_the_least_memory(monkeypatch):
    def least():
        with pytest.raises(wb.DoesNotFitError) as raised:
            wb.auto_shard(joined_and_cut(3), PAIR, 1)
        return str(raised.value)

    listed = least()
    monkeypatch.setattr(memory_constraints, "_MOST_AMOUNTS", 2)
    assert least() == listed


def test_more_layers_need_no_more_rules_applied():
    annotate = AnnotateSharding(PAIR, {"[qkv][0-9]": "S[1]", "up?": "S[1]", "down?": "S[0]"})
    warm, few, many = (annotate(stacks.stack(layers * stacks.BINDINGS_A_LAYER)) for layers in (2, 2, 4))
    wb.plan(warm)
    few, many = (calls_in(lambda m=module: wb.plan(m)) for module in (few, many))
    for name in "operand_casts", "Operator.operations", "best_strategy":
        assert 0 < few[name] == many[name], name


@pytest.mark.parametrize(
    ("body", "reference", "combination"),
    [
        (lambda x, mesh: R.sum(x, 0), lambda x: x.sum(0), "_reduced_group"),
        (
            lambda x, mesh: R.dist.annotate_sharding(R.sum(x, 0), mesh, "S[0]"),
            lambda x: x.sum(0),
            "_reduced_group",
        ),
        (lambda x, mesh: R.dist.annotate_sharding(-x, mesh, "R"), np.negative, "_concatenated"),
        (lambda x, mesh: R.dist.annotate_sharding(-x, mesh, "S[1]"), np.negative, "_concatenated"),
    ],
    ids=["all_reduce", "reduce_scatter", "all_gather", "all_to_all"],
)
def test_simulated_devices_combine_their_arrays_once(body, reference, combination):
    mesh, x = wb.DeviceMesh((12,), range(12)), np.arange(23 * 13, dtype="float32").reshape(23, 13)
    annotated = AnnotateSharding(mesh, {"x": "S[0]"})(module_of(lambda x: body(x, mesh), x.shape))
    main = wb.interpret(LowerDistIR()(annotated))["main"]
    counts = calls_in(lambda: np.testing.assert_array_equal(main(x), reference(x)))
    assert counts[combination] == 1
    assert counts[collectives.padded.__name__] == 0  # which would copy the whole tensor for each device
