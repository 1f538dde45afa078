"""What `wb.auto_shard` and `wb.search_shardings` give, and what they refuse."""

import os
import warnings
from dataclasses import replace

import corpus_cases
import numpy as np
import pytest
from corpus_cases import assert_same
from sharding import hand_plans
from sharding.decoders import LLAMA_70B, Decoder, Layout
from sharding.sharded_programs import draw

import workbench as wb
from workbench import extend, transform as passes
from workbench.ir import Op
from workbench.planning.search.mesh_search import MeshSearch
from workbench.planning.search.request import Request
from workbench.script import ir as I, relax as R

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
LINE, SQUARE = wb.DeviceMesh((4,), range(4)), wb.DeviceMesh((2, 2), range(4))
EAGER = wb.Hardware(compute_rate=1e6, link_latency=0)
"""So slow at arithmetic that even tiny programs are worth splitting."""


def small_mlp(**options):
    return hand_plans.mlp(**{"batch": 8, "width": 16, "layers": 2, **options})


def placement_of(module, name):
    return str(wb.why_sharded(module, name).placement)


def assert_runs_as(sharded, plain, inputs):
    wb.check_well_formed(sharded)
    expected = wb.interpret(plain)["main"](*inputs)
    for module in (wb.parse(sharded.script()), passes.LowerDistIR()(sharded)):
        assert_same(wb.interpret(module)["main"](*inputs), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("seed", range(60 if IS_FULL else 5))
def test_random_programs_keep_their_values_and_their_annotations_reproduce_the_plan(seed):
    drawn = draw(seed)
    meshes = drawn.annotated.global_infos["mesh"]
    module = drawn.annotated if len(meshes) == 1 and seed % 2 else drawn.plain
    sizes = dict.fromkeys(wb.plan(module).symbols, len(drawn.inputs[0]))
    request = Request.checked(module, "main", EAGER, None, sizes)
    found = MeshSearch(request, meshes[0]).fastest(np.inf, np.inf)
    assert_runs_as(found.module, drawn.plain, drawn.inputs)
    assert found.plan.seconds <= request.own_plan.seconds * (1 + 1e-7)
    reproduced = request.plan(found.annotations.module).seconds
    assert reproduced == pytest.approx(found.plan.seconds, rel=1e-6 if found.annotations.is_exact else 1e-4)


@pytest.mark.parametrize("case", corpus_cases.SUPPORTED[:: 1 if IS_FULL else 6], ids=str)
def test_the_corpus_keeps_its_answers(case):
    module = wb.parse(case.text())
    mesh, *others = module.global_infos.get("mesh", [SQUARE])
    function = case.spec["calls"][0]["function"]
    sizes = dict.fromkeys(wb.plan(module, function=function).symbols, 8)
    if others:
        with pytest.raises(wb.UnsupportedError, match="one mesh"):
            wb.auto_shard(module, mesh)
        return
    sharded = wb.auto_shard(module, mesh, hardware=EAGER, sizes=sizes, function=function)
    wb.assert_structural_equal(wb.parse(sharded.script()), sharded)
    case.check(wb.interpret(passes.LowerDistIR()(sharded)))


def test_every_tensor_of_the_result_is_a_dtensor_and_the_input_is_untouched():
    module = small_mlp()
    text = module.script()
    function = wb.auto_shard(module, SQUARE, hardware=EAGER)["main"]
    variables = [*function.params, *(binding.var for binding in function.body.bindings)]
    assert {var.struct_info.device_mesh for var in variables} == {SQUARE}
    assert module.script() == text


def test_annotations_are_kept_even_where_they_cost():
    pinned = passes.AnnotateSharding(LINE, {"w0": "S[0]", "x": "R"})(small_mlp())
    sharded = wb.auto_shard(pinned, LINE, hardware=EAGER)
    assert [placement_of(sharded, name) for name in ("w0", "x")] == ["S[0]", "R"]
    free = wb.auto_shard(small_mlp(), LINE, hardware=EAGER)
    assert wb.plan(free, EAGER).seconds < wb.plan(sharded, EAGER).seconds
    assert wb.auto_shard(pinned, 4, hardware=EAGER).global_infos["mesh"] == (LINE,)


def test_a_result_is_returned_as_it_is_annotated():
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [LINE]})
    with ws.function("main"):
        R.func_ret_value(
            R.dist.annotate_sharding(R.exp(R.arg("x", R.Tensor((64, 64), "float32"))), LINE, "R")
        )
    for candidate in wb.search_shardings(ws.module, LINE, hardware=EAGER).candidates:
        assert str(candidate.module["main"].ret_struct_info.placement) == "R"


@pytest.mark.parametrize("fused", [False, True])
def test_kernels_are_split_as_their_operators_are(fused):
    plain = small_mlp(batch=1, width=64)
    stages = [passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()] if fused else []
    kernels = passes.Sequential([passes.LegalizeOps(), *stages])(plain)
    sharded = wb.auto_shard(kernels, LINE, hardware=EAGER)
    assert wb.plan(sharded, EAGER).seconds < 0.3 * wb.plan(kernels, EAGER).seconds
    assert_runs_as(sharded, plain, hand_plans.random_inputs(plain))


def test_weights_that_are_constants_can_be_stored_in_blocks():
    plain = small_mlp(batch=512, layers=8)
    x, *weights = hand_plans.random_inputs(plain)
    bound = passes.BindParams("main", dict(zip(plain["main"].params[1:], weights, strict=True)))(plain)
    as_params, as_constants = (wb.search_shardings(each, LINE, hardware=EAGER) for each in (plain, bound))
    leanest = min(as_constants.candidates, key=lambda each: each.plan.peak_bytes)
    assert leanest.plan.peak_bytes == min(each.plan.peak_bytes for each in as_params.candidates)
    assert_runs_as(leanest.module, bound, [x])
    assert wb.plan(leanest.annotations.module).peak_bytes == leanest.plan.peak_bytes


def test_a_function_is_laid_out_at_each_call_for_that_calls_sizes():
    module = wb.parse("""
        @I.ir_module
        class Module:
            @R.function(private=True)
            def layer(x: R.Tensor(("m", "k"), "float32"), w: R.Tensor(("k", "n"), "float32")):
                y = R.matmul(x, w)
                return y

            @R.function
            def main(
                row: R.Tensor((1, 8), "float32"), wide: R.Tensor((8, 64), "float32"),
                tall: R.Tensor((64, 8), "float32"), column: R.Tensor((8, 1), "float32"),
            ):
                return (Module.layer(row, wide), Module.layer(tall, column))
    """)
    sharded = wb.auto_shard(module, LINE, hardware=EAGER)
    assert [placement_of(sharded, name) for name in ("wide", "tall")] == ["S[1]", "S[0]"]
    assert not wb.plan(sharded).collectives
    assert_runs_as(sharded, module, hand_plans.random_inputs(module))


def test_the_refusal_gives_the_least_memory_that_does_and_what_takes_it():
    module = hand_plans.mlp(layers=4)
    with pytest.raises(wb.DoesNotFitError, match=r"least that would is [\d.]+ MiB") as refusal:
        wb.auto_shard(module, LINE, memory_limit=2**20)
    error = refusal.value
    assert "16 MiB  parameter  w0 and 3 like it" in " ".join(str(error).splitlines()).replace(
        "MiB   ", "MiB "
    )
    assert sum(tensor.bytes for tensor in error.tensors) == error.least_bytes
    assert wb.plan(wb.auto_shard(module, LINE, error.least_bytes)).peak_bytes == error.least_bytes
    with pytest.raises(wb.DoesNotFitError):
        wb.auto_shard(module, LINE, hardware=wb.Hardware(memory=error.least_bytes - 1))
    assert wb.search_shardings(module, LINE, 2**20).best is None


def test_out_of_time_it_gives_a_plan_and_its_gap():
    model = Decoder(layers=2)
    with pytest.warns(UserWarning, match=r"time limit.* optimality gap of [\d.]+%") as caught:
        rushed = wb.auto_shard(model.module(), SQUARE, hardware=EAGER, time_limit=1e-9)
    assert caught[0].filename == __file__
    assert_runs_as(rushed, model.module(), model.inputs())
    with pytest.warns(UserWarning, match="did not get to 1 of the meshes"):
        first = wb.search_shardings(model.module(), 4, hardware=EAGER, time_limit=1e-9).best
    with warnings.catch_warnings(action="error"):
        best = wb.plan(wb.auto_shard(model.module(), SQUARE, hardware=EAGER, time_limit=600), EAGER)
    assert first.timed_out
    assert (
        first.plan.seconds * (1 - first.gap) <= best.seconds * (1 + 1e-9) <= first.plan.seconds * (1 + 1e-7)
    )


def test_a_count_of_devices_compares_the_shapes():
    search = wb.search_shardings(small_mlp(), 8, hardware=EAGER.replace(link_latency=1e-5))
    assert {each.mesh.shape for each in search.candidates} == {(8,), (2, 4)}
    assert search.best.plan.seconds == min(each.plan.seconds for each in search.candidates)
    two_kinds = EAGER.replace(link_bandwidth=[1e3, 1e9])
    shapes = {each.mesh.shape for each in wb.search_shardings(small_mlp(), 4, hardware=two_kinds).candidates}
    assert shapes == {(1, 4), (2, 2), (4, 1)}


def test_nothing_on_any_mesh_beats_a_point_of_the_frontier():
    module = wb.parse("""
        @R.function
        def main(
            x: R.Tensor((4096, 1024), "float32"),
            w1: R.Tensor((1024, 4096), "float32"), w2: R.Tensor((4096, 1024), "float32"),
        ):
            return R.matmul(R.nn.gelu(R.matmul(x, w1)), w2)
    """)
    own = passes.AnnotateSharding(wb.DeviceMesh((8,), range(8)), {"x": "S[0]", "w?": "S[0]"})(module)
    search = wb.search_shardings(module, 8, beside={"fully sharded": own})
    assert search.best.mesh.shape == (8,) and (2, 4) in {each.mesh.shape for each in search.frontier}
    for each in search.frontier:
        best = wb.plan(wb.auto_shard(module, 8, each.plan.peak_bytes))
        assert each.plan.seconds == pytest.approx(best.seconds), each.label


def test_candidates_trade_time_for_memory_beside_the_users_own():
    own = hand_plans.mlp(LINE, Layout(tensor=(0,)), batch=4096, width=1024)
    search = wb.search_shardings(hand_plans.mlp(batch=4096, width=1024), LINE, beside={"Megatron": own})
    *found, last = search.candidates
    assert (last.label, last.plan.seconds, last.annotations) == ("Megatron", wb.plan(own).seconds, None)
    peaks = [each.plan.peak_bytes for each in found]
    assert len(found) > 2 and peaks == sorted(peaks, reverse=True)
    for each in found:
        again = wb.plan(each.annotations.module)
        assert (again.seconds, again.peak_bytes) == (pytest.approx(each.plan.seconds), each.plan.peak_bytes)
    assert (search.best.annotations.placements, search.best.annotations.operands) == ({"x": "S[0]"}, {})


@pytest.mark.parametrize("is_bound", [False, True])
def test_pasted_annotations_reproduce_the_plan_of_layers_that_were_made_in_a_loop(is_bound):
    def build():
        ws = wb.Workspace()
        with ws.function("main"):
            x = R.arg("x", R.Tensor((64, 16), "float32"))
            for n in range(16):
                w = (
                    R.const(np.full((16, 16), n, "float32"))
                    if is_bound
                    else R.arg(f"w{n}", R.Tensor((16, 16), "float32"))
                )
                x = R.nn.relu(x @ w) * x
            R.func_ret_value(x)
        return ws.module

    leanest = MeshSearch(Request.checked(build(), "main", EAGER, None, None), SQUARE).leanest(np.inf)
    exec(leanest.annotations.code, cell := {})
    assert leanest.annotations.is_exact and len(leanest.annotations) < 12
    for module in cell["annotate"](build()), wb.parse(leanest.annotations.module.script()):
        plan = wb.plan(module, EAGER)
        assert (plan.seconds, plan.peak_bytes) == (
            pytest.approx(leanest.plan.seconds),
            leanest.plan.peak_bytes,
        )


def test_the_reasons_are_on_show_and_are_saved(tmp_path):
    sharded = wb.auto_shard(hand_plans.mlp(batch=1, layers=1), LINE)
    wb.save(sharded, tmp_path / "sharded")
    for module in (sharded, wb.load(tmp_path / "sharded")):
        assert "a device holds 4 MiB of its 16 MiB" in repr(wb.why_sharded(module, "w0"))


def test_repeated_layers_are_solved_once():
    mesh = wb.DeviceMesh((8, 8), range(64))

    def size_of_program(layers):
        request = Request.checked(replace(LLAMA_70B, layers=layers).module(), "main", None, None, None)
        program = MeshSearch(request, mesh)._formulation._program
        return len(program._upper_bounds), len(program._constraints)

    assert size_of_program(20) == size_of_program(4)


def test_three_axes_are_searched():
    model, mesh = Decoder(layers=2, batch=2, length=4), wb.DeviceMesh((2, 2, 2), range(8))
    sharded = wb.auto_shard(model.module(), mesh, hardware=EAGER, time_limit=600)
    by_hand = model.module(mesh, Layout(data=(0,), tensor=(1, 2)))
    assert wb.plan(sharded, EAGER).seconds < wb.plan(by_hand, EAGER).seconds
    assert_runs_as(sharded, model.module(), model.inputs())


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"mod": "text"}, "expected an IRModule"),
        ({"mesh": (2, 2)}, "`mesh` is a mesh such as"),
        ({"mesh": 0}, "`mesh` is a mesh such as"),
        ({"mesh": wb.DeviceMesh((2, 2, 2, 2), range(16))}, "limit of 3"),
        ({"memory_limit": "1 GB"}, "`memory_limit` must be a positive number of bytes"),
        ({"memory_limit": float("nan")}, "`memory_limit` must be a positive"),
        ({"time_limit": -1}, "`time_limit` must be a positive"),
        ({"hardware": {}}, "must be a wb.Hardware"),
        ({"function": "other"}, "other"),
        ({"mod": small_mlp(batch="n")}, 'depends on `n`. Search with sizes={"n": ...}'),
        ({"mod": small_mlp(mesh=SQUARE, layout=Layout(data=(0,)))}, "is annotated on"),
        ({"mod": passes.LowerDistIR()(small_mlp(mesh=LINE, layout=Layout()))}, "before it is lowered"),
        ({"mod": passes.vm_pipeline()(small_mlp())}, "memory is explicit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests_are_named(arguments, complaint):
    with pytest.raises(wb.WorkbenchError) as refusal:
        wb.auto_shard(**{"mod": small_mlp(), "mesh": LINE, **arguments})
    assert complaint in str(refusal.value)


def test_an_operator_of_the_users_takes_part_through_its_factors(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))

    def result(x, w):
        return extend.tensor([x.dims[0], w.dims[1]], x.dtype)

    def factors(x, w):
        return extend.Factors(["ik", "kj"], ["ij"], reduction="sum", ignores_identity=True)

    @extend.operator("searched.product", infer=result, factors=factors)
    def product(xp, x: extend.Tensor, w: extend.Tensor):
        return xp.matmul(x, w)

    ws = wb.Workspace()
    with ws.function("main"):
        x, w = R.arg("x", R.Tensor((1, 4096), "float32")), R.arg("w", R.Tensor((4096, 1), "float32"))
        R.func_ret_value(product(x, w))
    sharded = wb.auto_shard(ws.module, LINE, hardware=wb.Hardware(link_latency=0))
    assert [placement_of(sharded, name) for name in "xw"] == ["S[1]", "S[0]"]
    assert_runs_as(sharded, ws.module, hand_plans.random_inputs(ws.module))


@pytest.mark.parametrize(
    "vague", ['R.Tensor(dtype="float32")', 'R.Tensor(dtype="float32", ndim=2)'], ids=["rank", "sizes"]
)
def test_a_tensor_of_unknown_shape_stays_whole(vague):
    function = wb.parse(f"""
        @R.function
        def main(x: R.Tensor((8, 16), "float32"), w: R.Tensor((16, 64), "float32")):
            vague = R.match_cast(x, {vague})
            known = R.match_cast(R.exp(vague), R.Tensor((8, 16), "float32"))
            return R.matmul(known, w)
    """)
    module = wb.IRModule({"main": function})
    best = wb.search_shardings(module, SQUARE, hardware=EAGER).best
    assert placement_of(best.module, "vague") == "R, R"
    inputs = hand_plans.random_inputs(module)
    assert_runs_as(best.module, module, inputs)
    assert_runs_as(best.annotations.module, module, inputs)


def test_a_function_without_tensors_is_left_as_it_is():
    module = wb.parse("@R.function\ndef main(s: R.Shape([2])):\n    return s")
    best = wb.search_shardings(module, LINE, memory_limit=10**400).best
    assert (best.plan.seconds, len(best.annotations)) == (0, 0)
