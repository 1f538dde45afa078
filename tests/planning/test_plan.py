"""A plan's collectives are those that run, and are told in the user's own names."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from corpus_cases import ALL
from sharding.decoders import LAYOUTS, Decoder
from sharding.sharded_programs import draw

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.script import ir as I, relax as R
from workbench.transform import LegalizeOps, LowerDistIR, PropagateSharding, vm_pipeline

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
LINE = wb.DeviceMesh((4,), range(4))


def building(*meshes):
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": list(meshes)})
    return ws


def contraction(rows=8):
    ws = building(LINE)
    with ws.function("main"):
        x = R.arg("x", R.Tensor((rows, 16), "float32"))
        w = R.arg("w", R.Tensor((16, 12), "float32"))
        y = R.dist.annotate_sharding(x, LINE, "S[1]") @ w
        R.func_ret_value(R.nn.relu(y))
    return ws.module


def moved(plan):
    return Counter((each.kind, each.bytes) for each in plan.collectives)


def test_a_split_contraction_is_one_all_reduce_at_every_stage():
    annotated = contraction()
    lowered = LowerDistIR()(annotated)
    for module in (annotated, PropagateSharding()(annotated), lowered):
        (only,) = wb.plan(module).collectives
        assert (only.kind, only.mesh, only.mesh_axes) == ("all_reduce", LINE, (0,))
        assert (only.bytes, only.bytes_sent) == (8 * 12 * 4, 8 * 12 * 4 * 2 * 3 // 4)
        assert "R.matmul reduces over a split dimension" in only.cause and "@ w" in only.location.text
        assert module is lowered or (only.function, only.binding) == ("main", "y")
    assert moved(wb.plan(wb.parse(lowered.script()))) == moved(wb.plan(annotated))


def test_a_collective_is_named_for_the_users_binding_and_not_for_a_helper():
    ws = building(LINE)
    with ws.function("main"):
        x = R.dist.annotate_sharding(R.arg("x", R.Tensor((8, 8), "float32")), LINE, "S[0]")
        y = R.cumsum(x, 0)
        R.func_ret_value(y)
    for module in (ws.module, PropagateSharding()(ws.module)):
        assert {each.binding for each in wb.plan(module).collectives} == {"y"}


def test_time_follows_the_hardware():
    hardware = wb.Hardware(compute_rate=1e3, memory_bandwidth=1e9, link_bandwidth=[100], link_latency=0.5)
    plan = wb.plan(contraction(), hardware)
    assert plan.collectives[0].seconds == pytest.approx(6 * 0.5 + 576 / 100)
    assert plan.seconds == pytest.approx(8.76 + (2 * 8 * 4 * 12 + 8 * 12) / 1e3)
    assert wb.plan(contraction(), hardware.replace(memory=plan.peak_bytes)).fits
    assert not wb.plan(contraction(), hardware.replace(memory=plan.peak_bytes - 1)).fits


def test_each_mesh_axis_has_its_own_links():
    module = Decoder(layers=1).laid_out("data_tensor")
    usual, slow_data, slow_tensor = (
        wb.plan(module, wb.Hardware(link_bandwidth=links)).seconds for links in (1e9, (1e3, 1e9), (1e9, 1e3))
    )
    assert usual == slow_data < slow_tensor
    with pytest.raises(wb.WorkbenchError, match="nothing for mesh axis 1"):
        _ = wb.plan(module, wb.Hardware(link_latency=[0])).seconds


@pytest.mark.parametrize("given", [{"memory": 0}, {"compute_rate": "1"}, {"link_latency": (1, -1)}])
def test_hardware_refuses_what_is_no_rate(given):
    with pytest.raises(wb.WorkbenchError, match=next(iter(given))):
        wb.Hardware(**given)


def test_symbols_are_bound_or_named():
    module = contraction("n")
    unbound = wb.plan(module)
    assert str(unbound.collectives[0].bytes) == "n * 48" and "depend on n" in repr(unbound)
    for figure in ("peak_bytes", "seconds", "fits"):
        with pytest.raises(wb.WorkbenchError, match="depends on `n`"):
            getattr(unbound, figure)
    fixed = wb.plan(contraction(8))
    for stage in (module, LowerDistIR()(module)):
        bound = wb.plan(stage, sizes={"n": 8})
        assert (bound.peak_bytes, bound.seconds) == (fixed.peak_bytes, fixed.seconds)
    for sizes, message in (({"m": 1}, "no symbol `m`; it has n"), ({"n": -1}, "integer from 0")):
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.plan(module, sizes=sizes)


@pytest.mark.parametrize(
    ("shape", "placement", "expected"),
    [
        ((2,), "S[0]", [("permute", 128)]),
        ((4,), "S[1]", [("all_gather", 128), ("scatter", 256)]),
        ((4,), "R", [("all_gather", 128), ("broadcast", 256)]),
    ],
)
def test_what_crosses_meshes(shape, placement, expected):
    first, second = wb.DeviceMesh((2,), [0, 1]), wb.DeviceMesh(shape, range(2, 2 + shape[0]))
    ws = building(first, second)
    with ws.function("main"):
        x = R.arg("x", R.DTensor((8, 8), "float32", first, "S[0]"))
        y = R.dist.redistribute(x, second, placement)
        R.func_ret_value(y)
    plan = wb.plan(ws.module)
    assert [(each.kind, each.bytes) for each in plan.collectives] == expected
    assert {each.binding for each in plan.collectives} == {"y"}
    assert plan.collectives[-1].target_mesh == second


def test_tvms_workers_are_planned():
    plan = wb.plan(
        wb.parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((8, 4), "float32")):
        part = R.ccl.scatter_from_worker0(x, 2, 0)
        total = R.ccl.allreduce(part, "sum")
        whole = R.ccl.allgather(total, 2)
        same = R.ccl.broadcast_from_worker0(whole)
        return same
""")
    )
    assert [(each.kind, each.binding, each.bytes, each.bytes_sent) for each in plan.collectives] == [
        ("scatter", "part", 128, 64),
        ("all_reduce", "total", 64, 64),
        ("all_gather", "whole", 64, 64),
        ("broadcast", "same", 128, 128),
    ]
    assert [(group.ids, group.peak_bytes) for group in plan.devices] == [((0, 1), 3 * 128)]


def test_a_function_counts_once_for_each_call_with_the_callers_sizes():
    plan = wb.plan(
        wb.parse("""
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})
    @R.function(private=True)
    def columns(x: R.DTensor(("n", "m"), "float32", "mesh[0]", "S[0]")):
        total = R.sum(x, axis=[0])
        return total
    @R.function
    def main(
        a: R.DTensor((4, 3), "float32", "mesh[0]", "S[0]"), b: R.DTensor((4, 5), "float32", "mesh[0]", "S[0]")
    ):
        first = Module.columns(a)
        second = Module.columns(b)
        return (first, second)
""")
    )
    found = [(each.function, each.binding, each.bytes) for each in plan.collectives]
    assert found == [("columns", "total", 12), ("columns", "total", 20)]


@pytest.mark.parametrize("attention", ["operator", "matmul"])
@pytest.mark.parametrize("style", ["gpt", "llama"])
def test_two_annotations_a_layer_give_megatrons_two_all_reduces(style, attention):
    plan = wb.plan(Decoder(layers=3, style=style, attention=attention).laid_out("tensor"))
    assert moved(plan) == {("all_reduce", 4 * 8 * 16 * 4): 6}
    assert repr(plan).count("all_reduce") <= 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.sliced(second=3)
def test_the_plan_is_what_xla_compiles_and_moves_no_more_than_its_partitioner(layout):
    module = Decoder(layers=2 if IS_FULL else 1).laid_out(layout)
    plan = wb.plan(module)
    explicit = wb.plan(LowerDistIR()(module)).compiled()
    assert moved(explicit) == moved(plan) and explicit.bytes_sent == plan.bytes_sent
    if IS_FULL or layout == "tensor":  # each comparison starts a process
        assert plan.bytes_sent <= plan.compiled().bytes_sent
    # The peaks need not agree: XLA may gather every weight before it uses the first.
    parameters = sum(tensor.bytes for tensor in plan.devices[0].tensors if tensor.role == "parameter")
    assert parameters == explicit.programs[0].argument_bytes
    assert "XLA (cpu)" in repr(explicit)


def test_xla_compiles_tensors_that_could_never_be_allocated():
    found = wb.plan(contraction("n"), sizes={"n": 2**30}).compiled()
    assert moved(found) == {("all_reduce", 2**30 * 48): 1}
    assert found.programs[0].argument_bytes == 2**30 * 16 + 4 * 12 * 4


@pytest.mark.parametrize("seed", range(200 if IS_FULL else 20))
def test_random_programs_have_the_collectives_of_their_lowering(seed):
    module = draw(seed).annotated
    plan, lowered = wb.plan(module), LowerDistIR()(module)
    ops = [getattr(b.value, "op", None) for name in lowered for b in nested_bindings(lowered[name])]
    kinds = Counter(filter(None, (getattr(op, "collective", None) for op in ops)))
    assert Counter(each.kind for each in plan.collectives if not each.target_mesh) == kinds
    assert {step.binding for step in plan.steps} <= {b.var.name for b in nested_bindings(module["main"])}
    assert all("does not split evenly" in gap.reason for gap in plan.unplanned) and repr(plan)


@pytest.mark.parametrize("case", ALL, ids=str)
def test_the_corpus_is_planned_at_each_stage(case):
    module = wb.parse(case.text())
    later = LowerDistIR() if case.name.startswith("sharded/") else vm_pipeline() if IS_FULL else LegalizeOps()
    for stage in (module, later(module)):
        for name in {call["function"] for call in case.spec["calls"]} & set(stage.relax_functions()):
            plan = wb.plan(stage, function=name)
            assert repr(plan).startswith(f"Plan of `{name}`")
            assert plan.symbols or max(max(group.live_bytes) for group in plan.devices) == plan.peak_bytes


LARGE = """
import resource, sys
import workbench as wb
from sharding.decoders import LLAMA_70B, Layout

mesh = wb.DeviceMesh((512, 8), range(4096))
plan = wb.plan(wb.transform.PropagateSharding()(LLAMA_70B.module(mesh, Layout(data=(0,), tensor=(1,)))))
(group,) = plan.devices
assert len(group.ids) == 4096 and [each.kind for each in plan.collectives] == ["all_reduce"] * 160
weights = sum(tensor.bytes for tensor in group.tensors if tensor.role == "parameter")
assert 2 * 68e9 / 8 < weights < plan.peak_bytes < 20e9
assert len(repr(plan).splitlines()) < 20 and "jax" not in sys.modules
# On Linux, ru_maxrss would include what the parent held when it forked.
status = open("/proc/self/status").read() if sys.platform == "linux" else ""
print(int(status.split("VmHWM:")[1].split()[0]) * 1024 if status else resource.getrusage(0).ru_maxrss)
"""


def test_seventy_billion_parameters_are_planned_on_4096_devices_in_under_a_gigabyte():
    done = subprocess.run(
        [sys.executable, "-c", LARGE], cwd=Path(__file__).parent.parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1e9


def test_an_assumed_size_also_sizes_the_call_that_is_cast():
    module = wb.parse("""
        @R.function
        def main(x: R.Tensor((12,), "float32")):
            k = T.int64()
            distinct = R.match_cast(R.unique(x), R.Tensor((k,), "float32"))
            return distinct
    """)
    assert wb.plan(module, sizes={"k": 5}).peak_bytes == 4 * (12 + 5)
