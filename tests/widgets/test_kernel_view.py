"""The kernel view, and the steps of a schedule, without a browser."""

import pytest
import tvm
from runtime.kernels.test_schedules_by_tvm import scheduled

import workbench as wb
from workbench.tir.loop_changes import loop_changes
from workbench_widgets import KernelView

COPY = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((8, 6), "float32"), B: T.Buffer((8, 6), "float32")):
    for i, j in T.grid(8, 6):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj]
"""


@pytest.fixture
def product():
    """32 rows and 64 columns to a block, and 4 by 4 to a thread."""
    return KernelView(scheduled("matmul")[1].mod, sizes={"n": 100})


def test_a_gpu_kernel_opens_on_one_block(product):
    assert str(product.footprints["c"].writes) == "[0, 0:32, 0:40], 1,280 elements"
    static = product.static_html()
    assert all(
        words in static for words in ("blockIdx.x", "vectorised", "the threads of one block", "n = 100")
    )


def test_a_thread_is_one_index_for_every_loop_that_is_bound_to_it(product):
    product._choose_unit("thread")
    outer, fetch, *_ = (loop for loop in product.nest.loops.values() if loop.thread == "threadIdx.x")
    product._choose(fetch.name, 3)
    assert product.iteration[outer.name] == 3
    assert str(product.footprints["c"].writes) == "[0, 12:16, 0:4], 16 elements"
    product._free(fetch.name)
    assert outer.name not in product.iteration


def test_a_smaller_size_keeps_the_iteration_within_the_loops(product):
    rows = next(name for name, loop in product.nest.loops.items() if loop.thread == "blockIdx.x")
    product._choose(rows, 3)
    product.sizes = {"n": 40}
    assert str(product.footprints["c"].writes) == "[0, 32:40, 0:40], 320 elements"


def test_what_is_not_there_is_refused():
    with pytest.raises(wb.WorkbenchError, match="no kernel `other`; the module has main"):
        KernelView(wb.IRModule({"main": wb.parse(COPY)}), "other")
    with pytest.raises(wb.WorkbenchError, match="`i` runs from 0 to 7"):
        KernelView(wb.parse(COPY), iteration={"i": 8})


def test_each_step_of_a_schedule_says_what_it_did():
    schedule = tvm.s_tir.Schedule(kernel := tvm.script.from_source(COPY))
    rows, columns = schedule.get_loops(block := schedule.get_sblock("B"))
    outer, _ = schedule.split(rows, [2, 4])
    schedule.reorder(columns, outer)
    schedule.bind(columns, "blockIdx.x")
    schedule.cache_read(block, 0, "shared")
    assert [
        loop_changes(step.before["main"], step.after["main"]) for step in wb.trace(schedule, kernel).steps
    ] == [
        "i (8) → i_0 (2), i_1 (4)",
        "now in the order j, i_0",
        "j bound to blockIdx.x",
        "adds ax0 (8), ax1 (6); A_shared in shared",
    ]


def test_a_schedule_traces_although_its_kernel_mixes_integer_widths():
    schedule = tvm.s_tir.Schedule(start := scheduled("matmul")[0])
    schedule.reindex(block := schedule.get_sblock("c"), ("write", 0))
    schedule.split(schedule.get_loops(block)[-1], [None, 4])
    assert [step.pass_name for step in wb.trace(schedule, start).steps] == ["re_index", "split"]
