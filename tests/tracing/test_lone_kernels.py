"""Traces of modules that have only kernels, such as the steps of a schedule."""

from dataclasses import replace

import numpy as np
import pytest
import tvm

import workbench as wb
from workbench.tracing.checking import check
from workbench.tracing.runners import Runner
from workbench.tracing.workloads import Request, kernel_workloads, workloads

MATMUL = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((10, 6)), B: T.Buffer((6, 8)), C: T.Buffer((10, 8))):
        for i, j, k in T.grid(10, 8, 6):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
A, B = np.arange(60, dtype="float32").reshape(10, 6), np.arange(48, dtype="float32").reshape(6, 8)


@pytest.mark.parametrize("inputs", [[A, B], [A, B, np.zeros((10, 8), "float32")], {"B": B, "A": A}])
def test_the_result_is_the_written_buffer_which_starts_uninitialised(inputs):
    module = wb.parse(MATMUL)
    (workload,) = workloads([module], Request.of(module, inputs), Runner)
    np.testing.assert_array_equal(workload.run(Runner(module)), A @ B)
    lost = MATMUL.replace("C[vi, vj] = T.float32(0)", "C[vi, vj] = C[vi, vj]")
    assert wb.trace({"a": MATMUL, "LoseInit": lost}, inputs=inputs).first_divergence.pass_name == "LoseInit"


def test_a_buffer_that_is_updated_in_place_is_an_input_and_a_result():
    text = """
@T.prim_func(s_tir=True)
def scale(X: T.Buffer((5,), "float32"), factor: T.float32):
    for i in range(5):
        X[i] = X[i] %s factor
"""
    module = wb.IRModule({"scale": wb.parse(text % "*")})
    x = np.arange(5, dtype="float32")
    (workload,) = workloads([module], Request.of(module, [x, 2.0]), Runner)
    assert [workload.run(Runner(module)).tolist() for _ in range(2)] == [(x * 2).tolist()] * 2
    assert wb.trace([text % "*", text % "+"]).first_divergence


def scheduled():
    schedule = tvm.s_tir.Schedule(tvm.script.from_source(MATMUL))
    block, steps = schedule.get_sblock("C"), {"original": schedule.mod.script()}
    for name, step in {
        "split": lambda: schedule.split(schedule.get_loops(block)[0], [None, 4]),
        "pack": lambda: schedule.transform_layout(block, "B", lambda k, j: (j // 4, k, j % 4)),
        "reorder": lambda: schedule.reorder(*schedule.get_loops(block)[:1:-1]),
        "pad": lambda: schedule.transform_layout(block, "C", lambda i, j: (i // 4, j, i % 4), pad_value=0.0),
    }.items():
        step()
        steps[name] = schedule.mod.script()
    return steps


def test_a_schedule_is_followed_through_changes_of_layout():
    steps = scheduled()
    trace = wb.trace(steps)
    assert (trace.first_divergence, list(trace.unchecked)) == (None, [trace["pack"], trace["pad"]])
    for name in ("pack", "pad"):
        broken = steps[name].replace("A[vi, vk]", "A[vi, 5 - vk]")
        assert wb.trace(steps | {name: broken}).first_divergence.pass_name == name


def test_a_square_buffer_may_be_transposed_only_by_a_step_that_says_so():
    square = MATMUL.replace("8", "6")
    schedule = tvm.s_tir.Schedule(module := tvm.script.from_source(square))
    schedule.transform_layout("C", "B", lambda k, j: (j, k))
    trace = wb.trace(schedule, module)
    assert (trace.first_divergence, dict(trace.unchecked)) == (None, {})
    assert wb.trace({"original": square, "reorder": schedule.mod}).first_divergence


def test_a_layout_that_keeps_the_shape_is_followed_if_it_is_one_to_one():
    schedule = tvm.s_tir.Schedule(tvm.script.from_source(MATMUL))
    schedule.transform_layout("C", "B", lambda k, j: (k, j % 4 * 2 + j // 4))
    shuffled = schedule.mod.script()

    def verdict(text, name="transform_layout"):
        return wb.trace({"original": MATMUL, name: text}).verdict

    assert (verdict(shuffled), verdict(shuffled, "reorder")) == ("unchecked", "different")
    assert verdict(MATMUL.replace("B[vk, vj]", "B[5 - vk, vj]")) == "unchecked"
    assert verdict(MATMUL.replace("B[vk, vj]", "B[vk, vj // 2]")) == "different"
    assert verdict(shuffled.replace("A[vi, vk]", "A[vi, 5 - vk]")) == "unchecked"


def test_the_index_map_of_a_schedule_confirms_its_layout_and_no_other():
    schedule = tvm.s_tir.Schedule(module := tvm.script.from_source(MATMUL))
    schedule.transform_layout("C", "B", lambda k, j: (j // 4, k, j % 4))
    trace = wb.trace(schedule, module)
    assert trace.verdict == "same"
    wrong = replace(trace[0], after=wb.parse(trace.module.script().replace("vj % 4", "3 - vj % 4")))
    assert "does not confirm" in check(trace.original, [wrong]).unchecked[wrong]


def test_a_kernel_with_a_packed_interface_is_said_to_have_one():
    packed = tvm.script.from_source(MATMUL)["main"].with_attr("calling_conv", 1).script()
    trace = wb.trace([packed, packed.replace("A[vi, vk]", "A[vi, 0]")])
    assert "packed C interface" in trace.unchecked[trace[0]]


def test_a_change_of_signature_that_cannot_be_mapped_is_unchecked():
    wider = MATMUL.replace("(6, 8)", "(6, 8, 2)").replace("B[vk, vj]", "B[vk, vj, 0]").replace('"C"', '"D"')
    trace = wb.trace([MATMUL, wider])
    assert trace.first_divergence is None
    assert "cannot be followed" in trace.unchecked[trace[0]]


RAGGED = """
@T.prim_func(s_tir=True)
def main(
    pages: T.Buffer((9, 4), "float32"), starts: T.Buffer((4,), "int32"), table: T.Buffer((7,), "int32"),
    slots: T.Buffer((3,), "int32"), out: T.Buffer((2, 4), "float32"), negates: T.int32,
):
    for b in range(3):
        for j in range(starts[b + 1] - starts[b]):
            x = pages[table[starts[b] + j], 0]
            out[slots[b] // 4, slots[b] % 4] = T.if_then_else(negates > 0, -x, x)
"""


def test_offsets_page_tables_and_flags_are_recognised():
    module = wb.IRModule({"main": wb.parse(RAGGED)})
    calls = kernel_workloads([module], "main", Runner)
    _, starts, table, slots, _, _ = calls[0].args
    assert (starts[0], starts[-1]) == (0, 7) and (np.diff(starts) > 0).all()
    assert (table.min(), table.max()) == (0, 8)
    assert (slots.min(), slots.max(), len(set(slots))) == (0, 7, 3)
    assert {call.args[-1] for call in calls} == {0, 1}
