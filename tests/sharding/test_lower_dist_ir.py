"""Per-device programs give the numbers of the whole one, by the collectives that one would choose."""

import itertools
import random

import numpy as np
import pytest
from corpus_cases import ALL, DIALECTS, assert_same
from ops.harness import JAX_VERSION, sample
from sharding.sharded_programs import covering, draw, random_mesh, random_placement, with_edge_values

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.script import ir as I, relax as R
from workbench.transform import LowerDistIR, PropagateSharding

EXECUTORS = (wb.interpret, wb.compile)
SQUARE = wb.DeviceMesh((2, 2), [2, 0, 3, 1])
PLACEMENTS = [", ".join(pair) for pair in itertools.product(["R", "S[0]", "S[1]"], repeat=2)]


def collectives(module):
    calls = (binding.value for name in module for binding in nested_bindings(module[name]))
    return [kind for call in calls if (kind := getattr(getattr(call, "op", None), "collective", None))]


def function_of(mesh, body, *params):
    """Each parameter is a shape and a placement, and perhaps a dtype."""
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [mesh]})
    with ws.function("main"):
        types = (R.DTensor(shape, (*dtype, "float32")[0], mesh, lies) for shape, lies, *dtype in params)
        R.func_ret_value(body(*(R.arg(f"x{n}", each) for n, each in enumerate(types))))
    return ws.module


def moves(mesh, shape, source, targets, dtype="float32"):
    return function_of(
        mesh, lambda x: tuple(R.dist.redistribute(x, mesh, t) for t in targets), (shape, source, dtype)
    )


def check(module, args, expected, executors=EXECUTORS):
    lowered = LowerDistIR()(module)
    for executor in executors:
        assert_same(executor(lowered)["main"](*args), expected)
    return collectives(lowered)


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.sliced(first=5, second=3)
def test_unsharded_dtensor_and_lowered_runs_agree(seed, apply_pass, recwarn):
    drawn = draw(seed)
    sharded = PropagateSharding()(drawn.annotated)
    lowered = apply_pass(LowerDistIR(), sharded)
    assert "redistribute" not in lowered.script()
    # Every other seed also takes the way through the text.
    programs = wb.interpret(lowered), wb.compile(wb.parse(lowered.script()) if seed % 2 else sharded)
    rng = random.Random(seed)
    for inputs in (drawn.inputs, [with_edge_values(rng, drawn.inputs[0]), *drawn.inputs[1:]]):
        expected = wb.interpret(drawn.plain)["main"](*inputs)
        for program in programs:
            assert_same(program["main"](*inputs), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("case", "dialect"),
    covering([case for case in ALL if case.name.startswith("sharded/")], DIALECTS),
    ids=str,
)
def test_the_corpus_gives_its_answers_when_lowered(case, dialect, apply_pass):
    lowered = apply_pass(LowerDistIR(), wb.parse(case.text(dialect)))
    for executor in EXECUTORS:
        case.check(executor(lowered))


@pytest.mark.parametrize("shape", [(8, 4), (5, 3)])
@pytest.mark.parametrize("source", PLACEMENTS)
@pytest.mark.sliced(first=9, second=4)
def test_all_81_pairs_of_placements_lower_and_run(source, shape, recwarn):
    x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    on_jax = sample(PLACEMENTS, 1, f"{source} {shape} {JAX_VERSION}")
    for target in PLACEMENTS:
        executors = EXECUTORS if target in on_jax else [wb.interpret]
        assert len(check(moves(SQUARE, shape, source, [target]), [x], (x,), executors)) <= 2


@pytest.mark.parametrize("seed", range(100))
@pytest.mark.sliced(first=4, second=3)
def test_any_move_on_any_mesh_keeps_the_elements(seed, recwarn):
    rng = random.Random(seed)
    mesh, shape = random_mesh(rng), [rng.choice([0, 1, 5, 8, 24, 24, 24]) for _ in range(rng.randint(1, 3))]
    source, *targets = (random_placement(rng, mesh, len(shape)) for _ in range(5))
    dtype = rng.choice(["float32", "int64", "bool", "float16", "int8"])
    x = np.random.default_rng(seed).integers(2 if dtype == "bool" else 100, size=shape).astype(dtype)
    check(moves(mesh, shape, source, targets, dtype), [x], (x,) * len(targets))


@pytest.mark.parametrize(
    ("shape", "source", "target", "expected"),
    [
        ((4,), "S[0]", "S[1]", ["all_to_all"]),
        ((4,), "R", "S[1]", []),
        ((4,), "S[1]", "R", ["all_gather"]),
        ((2, 2), "S[0], S[0]", "R, R", ["all_gather"]),
        ((2, 2), "S[0], S[0]", "S[1], S[1]", ["all_to_all"]),
        ((2, 2), "S[0], S[1]", "S[1], S[0]", ["permute"]),
        ((2, 2), "S[0], R", "R, S[0]", ["permute"]),
        ((2, 2), "S[0], R", "S[0], S[0]", []),
        ((1, 4), "S[0], R", "R, R", []),
    ],
)
def test_routes_are_cheap(shape, source, target, expected):
    module = moves(wb.DeviceMesh(shape, range(4)), (8, 8), source, [target])
    assert collectives(LowerDistIR()(module)) == expected


def test_a_sum_that_is_wanted_split_is_one_reduce_scatter_and_its_bias_counts_once():
    mesh, rng = wb.DeviceMesh((4,), range(4)), np.random.default_rng(0)
    args = [rng.integers(9, size=shape).astype("float32") for shape in [(8, 12), (12, 4), (4,)]]
    module = function_of(
        mesh,
        lambda x, w, bias: R.dist.redistribute(x @ w, mesh, "S[0]") + bias,
        ((8, 12), "S[1]"),
        ((12, 4), "S[0]"),
        ((4,), "R"),
    )
    assert check(module, args, args[0] @ args[1] + args[2]) == ["reduce_scatter"]


@pytest.mark.parametrize("size", [0, 1, 5, 8])
def test_padding_never_leaks_and_a_symbolic_size_needs_no_gather(size, recwarn):
    def body(x):
        return R.sum(R.exp(x)), R.prod(x), R.mean(x), R.max(x), R.min(-x)

    module = function_of(wb.DeviceMesh((4,), range(4)), body, (("n",), "S[0]"))
    x = -np.arange(1, size + 1, dtype="float32")
    assert check(module, [x], wb.interpret(module)["main"](x)) == ["all_reduce"] * 5


@pytest.mark.parametrize("holder", range(4))
def test_a_maximum_keeps_a_nan_whichever_device_holds_it(holder):
    module = function_of(
        wb.DeviceMesh((4,), range(4)), lambda x: (R.max(x, 0), R.min(x, 0)), ((4, 2), "S[0]")
    )
    x = np.array([[-1, -3], [2, -2], [-5, -np.inf], [0, -7]], "float32")
    x[holder, 0] = np.nan
    check(module, [x], (x.max(0), x.min(0)))


def test_a_mean_does_not_overflow_where_its_total_would():
    module = function_of(wb.DeviceMesh((4,), range(4)), R.mean, ((8,), "S[0]", "float16"))
    check(module, [np.full(8, 20000, "float16")], np.array(20000, "float16"))


def test_padding_trips_no_check_but_a_bad_index_does(recwarn):
    def body(table, ids):
        return R.take(table, ids - R.const(100, "int64"), 0)

    module = function_of(wb.DeviceMesh((4,), range(4)), body, ((3,), "R"), ((5,), "S[0]", "int64"))
    table, ids = np.array([1, 2, 3], "float32"), np.array([100, 101, 102, 101, 100])
    assert check(module, [table, ids], table[ids - 100]) == []
    for executor in EXECUTORS:
        with pytest.raises(wb.WorkbenchError, match=r"R\.take"):
            executor(LowerDistIR()(module))["main"](table, np.array([100, 100, 100, 100, 109]))


def test_a_reshape_moves_data_only_if_it_must(recwarn):
    mesh, x = wb.DeviceMesh((4,), range(4)), np.arange(48, dtype="float32").reshape(8, 6)
    for lies, shape, moved in [("S[0]", (4, 12), False), ("S[0]", (6, 8), True), ("S[1]", (48,), True)]:
        module = function_of(mesh, lambda x, shape=shape: R.reshape(x, shape), ((8, 6), lies))
        assert bool(check(module, [x], x.reshape(shape))) == moved


def test_squeeze_keeps_a_dimension_whose_blocks_have_one_element():
    x = np.arange(4, dtype="float32").reshape(4, 1)
    module = function_of(wb.DeviceMesh((4,), range(4)), R.squeeze, ((4, 1), "S[0]"))
    assert check(module, [x], x[:, 0]) == []


CONTROL = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((4,), I.Range(0, 4))]})

    @R.function(private=True)
    def by_column(t: R.DTensor(("n", 8), "float32", "mesh[0]", "S[1]")):
        return R.nn.softmax(t, axis=0)

    @R.function(pure=False)
    def main(x: R.DTensor(("n", 8), "float32", "mesh[0]", "S[0]"), flag: R.Tensor((), "bool")):
        m = T.int64()
        if flag:
            y = R.exp(x)
        else:
            y = Module.by_column(x)
        doubled = R.call_py_func("double", y, out_ty=R.Tensor(ndim=2, dtype="float32"))
        values = R.match_cast(R.unique(R.round(x)), R.DTensor((m,), "float32", "mesh[0]", "S[0]"))
        return (y, doubled, R.sum(values), R.shape_of(x))
"""


@pytest.mark.parametrize("flag", [True, False])
def test_branches_calls_casts_and_host_calls_have_their_moves_made_explicit(flag, apply_pass, recwarn):
    module = wb.parse(CONTROL)
    args = np.random.default_rng(0).normal(0, 3, (6, 8)).astype("float32"), np.array(flag)
    apply_pass(LowerDistIR(), module)
    kinds = check(module, args, wb.interpret(module)["main"](*args))
    assert sorted(kinds) == ["all_gather", "all_gather", "all_reduce", "all_to_all", "all_to_all"]


def test_a_missing_all_reduce_is_caught_by_the_interpreter():
    module = function_of(wb.DeviceMesh((2,), range(2)), R.sum, ((4,), "S[0]"))
    text = LowerDistIR()(module).script()
    broken = wb.parse(text.replace("R.dist.all_reduce(", "R.negative(").replace(', op_type="sum"', ")  #"))
    with pytest.raises(wb.WorkbenchError, match="all-reduce missing"):
        wb.interpret(broken)["main"](np.arange(4, dtype="float32"))


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_a_per_device_program_lowers_for_accelerators_with_its_own_collectives(platform):
    module = function_of(SQUARE, lambda x, w: x @ w, ((4, 6), "S[0], S[1]"), ((6, 8), "R, S[0]"))
    args = np.ones((4, 6), "float32"), np.ones((6, 8), "float32")
    text = wb.compile(LowerDistIR()(module))["main"].stablehlo(*args, platform=platform)
    assert text.count("stablehlo.all_reduce") == 1
    assert "HIGHEST" in text
