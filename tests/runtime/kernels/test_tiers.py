"""Which tier a block takes, what it costs in memory, and what happens out of bounds."""

import tracemalloc

import jax
import numpy as np
import pytest
from corpus_cases import Case
from runtime.kernels.running import assert_agrees, both_backends, kernel, on_numpy, traced

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.kernels import planner
from workbench.runtime.kernels.planner import MAX_TEMPORARY_BYTES


def tiers(module, **sizes):
    return {row.block: row.tier for row in wb.kernel_tiers(module, **sizes)}


def arrays(function, seed=0):
    generator = np.random.default_rng(seed)
    return [
        (generator.normal(size=tuple(map(int, param.shape))) * 3).astype(numpy_dtype(param.dtype))
        for param in function.params
    ]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("tiled_matmul", {"matmul_update": "dot"}),
        ("histogram", {"Count": "reduce", "Mass": "reduce"}),
        ("sequential_scan", {"Y": "loop"}),
        ("stencil_edges", {"point": "view"}),
        ("fused_dense_symbolic", {"matmul": "dot", "T_reshape": "view", "T_softmax_maxelem": "reduce"}),
        ("legalized_indexing", {"T_take": "gather", "T_transpose": "view", "T_split_1": "view"}),
    ],
)
def test_corpus_blocks_take_their_tiers(case, expected):
    assert expected.items() <= tiers(wb.parse(Case(f"kernels/{case}").text())).items()


def test_a_loop_says_why_and_what_still_runs_as_arrays():
    (row,) = wb.kernel_tiers(wb.parse(Case("kernels/sequential_scan").text()))
    assert (row.kernel, row.block, row.tier) == ("decay_scan", "Y", "loop")
    assert (
        row.reason == "iterations of loop `t` may depend on each other through `Y`; arrays still cover `ch`"
    )


def test_tiers_are_for_the_sizes_given():
    shifted = kernel('A: T.Buffer((16,), "float32"), n: T.int32', "for i in range(n):\n A[i + 4] = A[i]")
    assert (tiers(shifted, n=4), tiers(shifted, n=5)) == ({"A": "view"}, {"A": "loop"})
    with pytest.raises(wb.WorkbenchError, match=r"no kernel has a size .* `m`"):
        wb.kernel_tiers(shifted, m=4)


MATRICES = 'A: T.Buffer((6, 8), "float32"), B: T.Buffer((8, 10), "float32"), C: T.Buffer((6, 10), "float32")'
SCHEDULES = {
    "reduction outermost": (
        "dot",
        """
        for k, j, i in T.grid(8, 10, 6):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 1
                C[vi, vj] += A[vi, vk] * B[vk, vj]
        """,
    ),
    "fused and bound to threads": (
        "dot",
        """
        for block in T.thread_binding(4, thread="blockIdx.x"):
            for thread in T.thread_binding(16, thread="threadIdx.x"):
                for k0, k1 in T.grid(3, 3):
                    with T.sblock("C"):
                        vi = T.axis.spatial(6, (block * 16 + thread) // 10)
                        vj = T.axis.spatial(10, (block * 16 + thread) % 10)
                        vk = T.axis.reduce(8, k0 * 3 + k1)
                        T.where(block * 16 + thread < 60 and k0 * 3 + k1 < 8)
                        with T.init():
                            C[vi, vj] = 0
                        C[vi, vj] += A[vi, vk] * B[vk, vj]
        """,
    ),
    "a scalar accumulator": (
        "dot",
        """
        for i, j in T.grid(6, 10):
            total = T.float32(0)
            for k in range(8):
                with T.sblock("C"):
                    total += A[i, k] * B[k, j]
            C[i, j] = total
        """,
    ),
    "two sums at once": (
        "dot",
        """
        Squares = T.alloc_buffer((6, 10))
        for i, j, k in T.grid(6, 10, 8):
            with T.sblock("C"):
                first: T.let[T.float32] = C[i, j] + A[i, k] * B[k, j]
                second: T.let[T.float32] = Squares[i, j] + A[i, k] * A[i, k]
                C[i, j] = first
                Squares[i, j] = second
        for i in range(6):
            A[i, 0] = Squares[i, 9]
        """,
    ),
    "two sums that read each other": (
        "loop",
        """
        for i, k in T.grid(6, 8):
            with T.sblock("C"):
                first: T.let[T.float32] = C[i, 0] + B[k, 0]
                second: T.let[T.float32] = A[i, 0] + C[i, 0]
                C[i, 0] = first
                A[i, 0] = second
        """,
    ),
    "a tiled layout": (
        "gather",
        """
        Tiles = T.alloc_buffer((2, 6, 4))
        for i, k in T.grid(6, 8):
            with T.sblock("C"):
                Tiles[k // 4, i, k % 4] = A[i, k]
        for i, j in T.grid(6, 4):
            B[i, j] = Tiles[1, i, j]
        """,
    ),
    "windows": (
        "dot",
        """
        for i, tile in T.grid(6, 2):
            with T.sblock("tile"):
                row = T.match_buffer(C[i, tile * 5 : tile * 5 + 5], (5,))
                for j, k in T.grid(5, 8):
                    with T.sblock("C"):
                        row[j] += A[i, k] * B[k, tile * 5 + j]
        """,
    ),
    "triangular": (
        "dot",
        """
        for i, j in T.grid(6, 10):
            for k in range(i, 8):
                C[i, j] += A[i, k] * B[k, j]
        """,
    ),
    "a recurrence": (
        "loop",
        """
        for i, j, k in T.grid(6, 10, 8):
            C[i, j] = C[i, j] * 0.5 + A[i, k] * B[k, j]
        """,
    ),
}


@both_backends
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_of_a_matmul(name, run):
    tier, body = SCHEDULES[name]
    function = kernel(MATRICES, body)
    assert tiers(function)["C"] == tier
    assert_agrees(run, function, arrays(function), 1e-4)


@both_backends
def test_a_masked_infinity_does_not_reach_a_sum(run):
    function = kernel(
        MATRICES, "for i, j, k in T.grid(6, 10, 8):\n if k < 7:\n  C[i, j] += A[i, k] * B[k, j]"
    )
    a, b, c = arrays(function)
    a[:, 7], b[7] = np.inf, np.nan
    np.testing.assert_allclose(run(function, [a, b, c])[2], c + a[:, :7] @ b[:7], atol=1e-4)


@both_backends
def test_loops_whose_lengths_are_data(run):
    function = kernel(
        'Starts: T.Buffer((4,), "int32"), Data: T.Buffer((7,), "int32"), Steps: T.Buffer((3,), "int32")',
        """
        for row in range(3):
            for k in range(Starts[row], Starts[row + 1]):
                x = Data[k]
                while x != 1:
                    x = x // 2 if x % 2 == 0 else 3 * x + 1
                    Steps[row] += 1
        """,
    )
    args = [np.int32([0, 2, 2, 7]), np.int32([6, 1, 27, 2, 3, 4, 5]), np.zeros(3, "int32")]
    np.testing.assert_array_equal(run(function, args)[2], [8, 0, 111 + 1 + 7 + 2 + 5])


ARGMAX = """
for i, k in T.grid(4, 7):
    with T.sblock("argmax"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            Index[vi] = -1
            Best[vi] = {start}
        wins = T.meta_var(Best[vi] {better} X[vi, vk])
        index = T.Select(wins or Best[vi] == X[vi, vk] and Index[vi] {nearer} vk, Index[vi], vk)
        best = T.Select(wins, Best[vi], X[vi, vk])
        Index[vi] = index
        Best[vi] = best
"""


@both_backends
@pytest.mark.parametrize("elements", [3, 100])
@pytest.mark.parametrize(("better", "nearer"), [(">", "<"), ("<", ">")])
def test_argmax_and_argmin_are_reductions(better, nearer, elements, run, monkeypatch):
    monkeypatch.setattr(planner, "_max_elements", lambda kernel: elements)
    function = kernel(
        'X: T.Buffer((4, 7), "float32"), Index: T.Buffer((4,), "int32"), Best: T.Buffer((4,), "float32")',
        ARGMAX.format(better=better, nearer=nearer, start=-2 if better == ">" else 2),
    )
    assert tiers(function) == {"argmax": "reduce"}
    x, *outputs = arrays(function)
    x[:] = [[0, 1, 1, 0, 1, 0, 0], [-3] * 7, [-2, 2] * 3 + [2], [3, 2, 1, 0, -1, 4, -4]]
    assert_agrees(run, function, [x, *outputs])
    x[:, 1] = np.nan
    np.testing.assert_array_equal(run(function, [x, *outputs])[1], np.argmax(x, axis=1))


def test_an_argmax_whose_best_value_is_also_raised_elsewhere_stays_in_order():
    body = ARGMAX.format(better=">", nearer="<", start=-2) + "    Best[i] = T.max(Best[i], X[i, 6 - k])"
    function = kernel(
        'X: T.Buffer((4, 7), "float32"), Index: T.Buffer((4,), "int32"), Best: T.Buffer((4,), "float32")',
        body,
    )
    assert tiers(function)["argmax"] == "loop"
    assert_agrees(on_numpy, function, arrays(function))


TAKE = 'X: T.Buffer((4,), "float32"), Rows: T.Buffer((3,), "int64"), Out: T.Buffer((3,), "float32")'


@both_backends
@pytest.mark.parametrize("row", [-1, 4, 2**32])
@pytest.mark.parametrize(
    "statement", ["Out[i] = X[Rows[i]]", "X[Rows[i]] += Out[i]", "X[Rows[i]] = Out[i]", "Out[i] = X[i + 2]"]
)
def test_out_of_bounds_raises_at_the_kernels_line(statement, row, run):
    function = kernel(TAKE, f"for i in range(3):\n {statement}")
    with pytest.raises(wb.WorkbenchError, match=r"(?s)`X\[.*\]` is out of bounds .*line 4"):
        run(function, [np.ones(4, "float32"), np.int64([0, row, 1]), np.ones(3, "float32")])


@both_backends
@pytest.mark.parametrize(
    "statement",
    [
        "Out[i] = T.if_then_else(Rows[i] < 4, X[Rows[i]], 0)",
        "Out[i] = Rows[i] < 4 and X[Rows[i]] > 0",
        "if Rows[i] < 4:\n  X[Rows[i]] += Out[i]",
        'with T.sblock("b"):\n  T.where(i < 2)\n  X[i + 2] = Out[i]',
    ],
)
def test_masked_lanes_may_stray(statement, run):
    function = kernel(TAKE, f"for i in range(3):\n {statement}")
    args = [np.float32([1, 2, 3, 4]), np.int64([0, 9, 3]), np.float32([5, 6, 7])]
    run(function, args)
    assert_agrees(run, function, args)


@both_backends
def test_an_assertion_fails_the_run(run):
    function = kernel('A: T.Buffer((2,), "int32")', 'for i in range(2):\n assert A[i] > 0, "not positive"')
    run(function, [np.int32([1, 2])])
    with pytest.raises(wb.WorkbenchError, match="assertion failed: not positive"):
        run(function, [np.int32([1, 0])])


@both_backends
def test_empty_buffers(run):
    function = kernel(
        'A: T.Buffer(("n",), "float32"), Out: T.Buffer((2,), "float32")',
        "for i in range(2):\n Out[i] = T.if_then_else(Out[i] > 0, A[i], 7)",
    )
    np.testing.assert_array_equal(run(function, [np.float32([]), np.float32([0, 0])])[1], [7, 7])
    with pytest.raises(wb.WorkbenchError, match="out of bounds"):
        run(function, [np.float32([]), np.float32([0, 1])])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "update", ["T.max(C[i, j], A[i, k] + A[k, j])", "C[i, j] + A[i, k] * A[(k + i) % 288, j]"]
)
@pytest.mark.sliced(second=4)
def test_temporaries_keep_within_the_budget(update, dtype):
    """Done in one piece, an array over the 24 million iterations would take 182 MiB in 64 bits."""
    square = f'T.Buffer((288, 288), "{dtype}")'
    function = kernel(
        f"A: {square}, C: {square}", f"for i, j, k in T.grid(288, 288, 288):\n C[i, j] = {update}"
    )
    assert "memory budget" in wb.kernel_tiers(function)[0].reason
    args = [np.ones((288, 288), numpy_dtype(dtype)) for _ in range(2)]
    jitted, given, _ = traced(function, args)
    with jax.enable_x64(True):
        assert jitted.lower(given).compile().memory_analysis().temp_size_in_bytes < 4 * MAX_TEMPORARY_BYTES
    tracemalloc.start()
    try:
        result = on_numpy(function, args)[1]
        assert tracemalloc.get_traced_memory()[1] < 4 * MAX_TEMPORARY_BYTES
    finally:
        tracemalloc.stop()
    assert (result == np.array(2 if "max" in update else 289).astype(result.dtype)).all()
