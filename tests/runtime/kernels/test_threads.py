"""Threads that work together, and the races between them."""

import random
import tracemalloc

import jax
import numpy as np
import pytest
from runtime.kernels.running import FULL_SWEEP, arguments, kernel, on_jax, poisoned, race_in

from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.reference import run_reference

ROWS = 'A: T.Buffer((2, 64), "float32"), B: T.Buffer((2, 64), "float32")'
LAUNCH = """
bx = T.launch_thread("blockIdx.x", 2)
S = T.alloc_buffer((64,), scope="shared")
L = T.alloc_buffer((1,), scope="local")
ty = T.launch_thread("threadIdx.y", 2)
tx = T.launch_thread("threadIdx.x", 32)
t: T.let[T.int32] = ty * 32 + tx
"""
SYNC = 'T.tvm_storage_sync("shared")'
REVERSAL = [
    "S[t] = A[bx, t]",
    SYNC,
    "L[0] = S[63 - t]",
    SYNC,
    "S[t] = L[0] * 2",
    SYNC,
    "B[bx, t] = S[(t + 1) % 64]",
]


def launched(*lines):
    return kernel(ROWS, LAUNCH + "\n".join(lines))


def by_warp(change):
    return lambda a: change(a.reshape(4, 32)).reshape(2, 64)


def shuffled(kind, operand, width=32):
    call = f"T.tvm_warp_shuffle{kind}(T.tvm_warp_activemask(), L[0], {operand}, {width}, 32)"
    return ["L[0] = A[bx, t]", f"L[0] = {call}", "B[bx, t] = L[0]"]


def allreduce(threads, condition="True"):
    return [
        'with T.attr(T.comm_reducer(lambda x, y: x + y, [T.float32(0)]), "reduce_scope", 0):',
        f"    T.tvm_thread_allreduce(T.uint32(1), A[bx, t], {condition}, L[0], {threads})",
        "B[bx, t] = L[0]",
    ]


CASES = {
    "shared memory": (REVERSAL, lambda a: np.roll(2 * a[:, ::-1], -1, 1)),
    "allreduce of a block": (allreduce("tx, ty"), lambda a: a.sum(1, keepdims=True).repeat(64, 1)),
    "allreduce of some": (
        allreduce("tx", "tx < 5"),
        by_warp(lambda a: a[:, :5].sum(1, keepdims=True).repeat(32, 1)),
    ),
    "shuffle": (shuffled("", 3, 8), by_warp(lambda a: a[:, 3::8].repeat(8, 1))),
    "shuffle down": (shuffled("_down", 2), by_warp(lambda a: np.hstack([a[:, 2:], a[:, -2:]]))),
    "shuffle up": (shuffled("_up", 2), by_warp(lambda a: np.hstack([a[:, :2], a[:, :-2]]))),
    "shuffle xor": (shuffled("_xor", 5), by_warp(lambda a: a[:, np.arange(32) ^ 5])),
    "loops that diverge": (
        ["L[0] = A[bx, t]", "for k in range(t % 3):", "    L[0] = L[0] * 2", "B[bx, t] = L[0]"],
        lambda a: a * 2 ** (np.arange(64) % 3),
    ),
}


@pytest.mark.sliced(second=6)
@pytest.mark.parametrize("run", [poisoned, on_jax, run_reference])
@pytest.mark.parametrize("name", CASES)
def test_threads_work_together(name, run):
    function, expected = launched(*CASES[name][0]), CASES[name][1]
    args = arguments(function)
    np.testing.assert_allclose(run(function, args)[1], expected(args[0]), atol=1e-5)
    assert race_in(function, args) is None


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
def test_tensor_cores_multiply_tiles(layout):
    function = kernel(
        'A: T.Buffer((32, 32), "float16"), B: T.Buffer((32, 32), "float16"), C: T.Buffer((32, 8), "float32")',
        f"""
        tx = T.launch_thread("threadIdx.x", 32)
        a = T.alloc_buffer((1024,), "float16", scope="wmma.matrix_a")
        b = T.alloc_buffer((128,), "float16", scope="wmma.matrix_b")
        c = T.alloc_buffer((256,), "float32", scope="wmma.accumulator")
        T.tvm_fill_fragment(c.data, 32, 8, 16, 0, T.float32(1))
        for k in range(2):
            T.tvm_load_matrix_sync(a.data, 32, 8, 16, k, A.access_ptr("r", offset=16 * k), 32, "row_major")
            start: T.let[T.int32] = k * {512 if layout == "row_major" else 16}
            T.tvm_load_matrix_sync(b.data, 32, 8, 16, 0, B.access_ptr("r", offset=start), 32, "{layout}")
            T.tvm_mma_sync(c.data, 0, a.data, k, b.data, 0, c.data, 0)
        T.tvm_store_matrix_sync(c.data, 32, 8, 16, 0, C.access_ptr("w"), 8, "row_major")
        """,
    )
    a, b, _ = args = arguments(function)
    expected = np.float32(a) @ np.float32(b if layout == "row_major" else b.T)[:, :8] + 1
    np.testing.assert_allclose(poisoned(function, args)[2], expected, atol=1e-5)


@pytest.mark.parametrize("run", [poisoned, on_jax])
def test_a_reduction_over_fewer_threads_than_its_launch_has(run):
    function = kernel(
        ROWS,
        """
        total = T.sblock_alloc_buffer((2,), scope="shared")
        for b in T.thread_binding(2, thread="blockIdx.x"):
            for t in T.thread_binding(20, thread="threadIdx.x"):
                term: T.let[T.float32] = A[b, t] * 2
                with T.sblock("sum"):
                    row, k = T.axis.remap("SR", [b, t])
                    with T.init():
                        total[row] = 0
                    total[row] += term
            for t in T.thread_binding(64, thread="threadIdx.x"):
                B[b, t] = total[b]
        """,
    )
    args = arguments(function)
    np.testing.assert_allclose(run(function, args)[1], run_reference(function, args)[1], atol=1e-5)
    assert race_in(function, args) is None


@pytest.mark.parametrize("run", [poisoned, on_jax])
def test_a_number_of_blocks_from_data_and_threads_that_return(run):
    function = kernel(
        f'{ROWS}, N: T.Buffer((1,), "int32")',
        """
        L = T.alloc_buffer((1,), scope="local")
        tx = T.launch_thread("threadIdx.x", 64)
        bx = T.launch_thread("blockIdx.x", N[0])
        L[0] = A[bx, tx]
        if L[0] < 0:
            T.thread_return()
        B[bx, tx] = L[0]
        """,
    )
    a, b, _ = args = arguments(function, N=[2])
    np.testing.assert_array_equal(run(function, args)[1], np.where(a < 0, b, a))
    assert race_in(function, args) is None


def test_jax_differentiates_through_shared_memory():
    function, weights = launched(*REVERSAL), np.arange(128, dtype="float32").reshape(2, 64)

    def loss(a):
        return (Kernel("main", function).run(JaxBackend(), [a, 0 * a], [1])[1] * weights).sum()

    with jax.enable_x64(True):
        np.testing.assert_array_equal(jax.jit(jax.grad(loss))(weights), 2 * np.roll(weights, 1, 1)[:, ::-1])


def staged(scope, source, size=64):
    """A schedule in which each thread fills one element of a cache, and then reads one."""
    return kernel(
        f'A: T.Buffer(({size},), "float32"), B: T.Buffer(({size},), "float32")',
        f"""
        cache = T.sblock_alloc_buffer(({size},), scope="{scope}")
        for b in T.thread_binding({size // 32}, thread="blockIdx.x"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                cache[b * 32 + t] = A[b * 32 + t]
            for t in T.thread_binding(32, thread="threadIdx.x"):
                B[b * 32 + t] = cache[{source}]
        """,
    )


@pytest.mark.parametrize(
    ("scope", "source", "is_right"),
    [
        ("local", "b * 32 + t", True),
        ("local", "b * 32 + 31 - t", False),
        ("shared", "b * 32 + 31 - t", True),
        ("shared", "63 - b * 32 - t", False),
    ],
)
def test_a_thread_sees_only_its_own_memory_and_its_blocks(scope, source, is_right):
    args = arguments(function := staged(scope, source))
    assert np.array_equal(poisoned(function, args)[1], run_reference(function, args)[1]) == is_right


def test_a_cache_costs_no_more_than_the_tensor_whose_shape_it_has():
    args = arguments(function := staged("local", "b * 32 + t", 1 << 16))
    tracemalloc.start()
    result = poisoned(function, args)[1]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(result, args[0])
    assert peak < 16 * args[0].nbytes


# Races


def test_a_race_names_the_element_the_threads_and_the_lines():
    function = launched(*REVERSAL[:1], *REVERSAL[2:])
    race = race_in(function, arguments(function))
    assert race.message == (
        "a data race on `S[63]`: threadIdx.y = 1 writes it at line 10, and threadIdx.y = 0 reads it "
        "at line 11, with no barrier between them"
    )
    assert "L[0] = S[63 - t]" in str(race)


@pytest.mark.parametrize("lost", [1, 3, 5])
def test_each_barrier_is_needed(lost):
    function = launched(*REVERSAL[:lost], *REVERSAL[lost + 1 :])
    assert race_in(function, arguments(function), launched(*REVERSAL)).lacks_barrier


def test_barriers_are_missing_only_once_the_kernel_has_had_them():
    bare = launched(*(line for line in REVERSAL if line != SYNC))
    assert race_in(bare, arguments(bare)) is None
    assert race_in(bare, arguments(bare), launched(*REVERSAL)) is not None
    partly = launched(*REVERSAL[:3], *REVERSAL[4:])
    assert race_in(partly, arguments(bare), partly) is None


@pytest.mark.parametrize(
    ("function", "element"),
    [
        (staged("global", "b * 32 + 31 - t"), "cache[31]"),
        (launched("S[0] = A[bx, t]", "B[bx, t] = S[0]"), "S[0]"),
        (launched("B[0, t] = A[bx, t]"), "B[0, 0]"),
        (launched("B[0, t] = B[0, t] + 1"), "B[0, 0]"),
        (launched("B[0, tx] = A[0, tx]"), None),
    ],
)
def test_races_in_a_launch(function, element):
    race = race_in(function, arguments(function))
    assert (race and race.message.split("`")[1]) == element


@pytest.mark.parametrize(
    "loop", ["T.parallel(64)", "T.vectorized(64)", 'T.thread_binding(64, thread="threadIdx.x")']
)
@pytest.mark.parametrize(
    ("body", "races"),
    [
        ("B[0, i] = A[0, i]", False),
        ("B[0, 0] = A[0, 0]", False),
        ("B[0, i * 5 % 64] = B[0, i * 5 % 64] + A[0, i]", False),
        ("B[0, i * 6 % 64] = A[0, i]", True),
        ("B[0, 0] = B[0, 0] + A[0, i]", True),
        ("B[0, i] = B[0, (i + 1) % 64]", True),
    ],
)
def test_races_between_iterations(loop, body, races):
    function = kernel(ROWS, f"for k in range(2):\n    for i in {loop}:\n        {body}")
    assert (race_in(function, arguments(function)) is not None) == races


@pytest.mark.parametrize(
    ("allocate", "after", "races"),
    [
        ("sblock_alloc_buffer", "", False),
        ("alloc_buffer", "", True),
        ("sblock_alloc_buffer", "B[1, 0] = x[0]", True),
    ],
)
def test_scratch_that_tvm_moves_into_a_parallel_loop_is_not_shared(allocate, after, races):
    body = (
        f"x = T.{allocate}((2,))\nfor i in T.parallel(64):\n    x[0] = A[0, i]\n    B[0, i] = x[0]\n{after}"
    )
    function = kernel(ROWS, body)
    assert (race_in(function, arguments(function)) is not None) == races


@pytest.mark.parametrize("seed", range(200 if FULL_SWEEP else 12))
def test_a_kernel_without_a_race_gives_the_same_in_lockstep_as_thread_by_thread(seed):
    """The reference runs each thread as far as it can, which is as unlike lockstep as a GPU may be."""
    choose = random.Random(seed).choice

    def step(indent=""):
        other = choose(["t", "t", "63 - t", "(t + 1) % 64", "tx", "t // 2"])
        line = choose(["S[t] = L[0] + 1", f"L[0] = L[0] - S[{other}]", "S[t] = S[t] * 2", "L[0] = L[0] * 3"])
        guard = choose(["", "", "if tx < 7: ", "if ty == 0: ", "if L[0] > 0: "])
        return [indent + guard + line, *[indent + SYNC] * choose([0, 1, 1])]

    steps = [*step(), "for k in range(3):", *step("    "), *step("    "), *step()]
    function = launched("L[0] = A[bx, t]", "S[t] = L[0]", SYNC, *steps, "B[bx, t] = L[0] + S[t]")
    args = arguments(function)
    is_alike = np.allclose(poisoned(function, args)[1], run_reference(function, args)[1], atol=1e-4)
    assert is_alike or race_in(function, args) is not None
    synced = [
        each
        for line in steps
        for each in (line, " " * line.startswith(" ") * 4 + SYNC)[: 2 - line.startswith("for")]
    ]
    function = launched("L[0] = A[bx, t]", "S[t] = L[0]", SYNC, *synced, "B[bx, t] = L[0] + S[t]")
    assert race_in(function, args) is None
    np.testing.assert_allclose(poisoned(function, args)[1], run_reference(function, args)[1], atol=1e-4)
