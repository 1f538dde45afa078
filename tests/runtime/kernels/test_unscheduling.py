"""A schedule is undone only if that changes nothing, so a faulty one keeps its faulty results."""

import random
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tvm
from runtime.kernels.running import FULL_SWEEP, PoisonedBackend, arguments, on_jax, on_numpy, poisoned
from runtime.kernels.test_schedules_by_tvm import CUDA, RULES, N, product, scheduled, tensor
from tvm import te, tirx, topi
from tvm.s_tir.dlight import gpu

import workbench as wb
from workbench.ir.kernel import Block, Buffer, For, IfThenElse, Span, statements
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.executor import execute
from workbench.runtime.kernels.lowering import lower
from workbench.runtime.kernels.planner import plan
from workbench.runtime.kernels.races import find_race
from workbench.runtime.kernels.specialize import specialize
from workbench.runtime.kernels.threads import has_threads, in_lockstep
from workbench.runtime.kernels.unscheduling import unscheduled
from workbench.symbolic import Apply, Imm, combine, literal
from workbench.tir.bounds import negation
from workbench.tir.visitors import PyStmtExprMutator, post_order, substitute


def is_undone_faithfully(function, args):
    """Whether the schedule is undone. If so, the results and the races are those of running it as it is."""
    lowered, symbols = lower(function).function, Kernel("main", function).symbols(args)
    is_threaded = has_threads(lowered)
    with np.errstate(all="ignore"):
        kernel = specialize(lowered, symbols, is_threaded)
        if (found := unscheduled(kernel, is_threaded)) is None:
            return False
        kernel, buffers = (
            in_lockstep(kernel) if is_threaded else kernel,
            dict(zip(lowered.params, args, strict=True)),
        )

        def result(form):
            try:
                return execute(PoisonedBackend(), plan(form), buffers, lowered.params[-1:])[
                    lowered.params[-1]
                ]
            except wb.WorkbenchError as error:
                assert "out of bounds" in error.message
                return None

        got, wanted = result(found.kernel), result(kernel)
        assert (got is None) == (wanted is None)
        if wanted is not None:
            tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
            assert not found.excludes_races or find_race(plan(kernel, "races"), buffers, ()) is None
    return True


def with_a_fault(function, rng):
    """A loop, an axis, a predicate, an `init`, a scope or the order of two statements is changed."""
    found = list(statements(function.body))
    victim = rng.choice([each for each in found if isinstance(each, For | Block)])
    if function.scratch and rng.random() < 0.1:
        buffer = rng.choice(function.scratch)
        return substitute(
            function, {buffer: replace(buffer, scope=rng.choice(["local", "shared", "global"]))}
        )

    def perturbed(expr):
        parts = [each for each in post_order(expr) if each.dtype != "bool" and not isinstance(each, Buffer)]
        part = rng.choice(parts)
        step = [part + 1, part - 1, part * 2, part // 2, part % 2, literal(0, part.dtype)]
        new = rng.choice([*step, *(x for x in parts if x.dtype == part.dtype and not isinstance(x, Imm))])

        def rebuilt(node):
            return new if node is part else node.with_operands(tuple(map(rebuilt, node.operands)))

        return rebuilt(expr)

    def faults(node):
        yield replace(node, body=node.body[::-1])
        if isinstance(node, For):
            yield replace(node, span=Span(node.span.start, perturbed(node.span.stop)))
            yield replace(node, kind="serial", thread=None)
            yield replace(node, kind="parallel", thread=None)
            yield replace(node, kind="thread_binding", thread=rng.choice(["threadIdx.z", "blockIdx.z"]))
            yield replace(
                node,
                var=replace(node.var),
                span=Span(node.span.start, literal(2, node.var.dtype)),
                body=(node,),
                kind="serial",
                thread=None,
            )
            split = combine(rng.choice(["lt", "ge", "eq"]), node.var, rng.randint(0, 2))
            yield replace(node, body=(IfThenElse(split, node.body[:1], node.body[1:]),))
            yield replace(node, body=(IfThenElse(split, node.body[:1]), *node.body[1:]))
            if len(node.body) > 1:
                yield [replace(node, body=node.body[:1]), replace(node, body=node.body[1:])]
            return
        if node.init:
            yield replace(node, init=(), body=(*node.init, *node.body))
        if isinstance(node.predicate, Apply):
            yield replace(node, predicate=negation(node.predicate))
            yield replace(node, predicate=None)
            yield replace(node, predicate=perturbed(node.predicate))
        for at, axis in enumerate(node.axes):
            for new in (
                replace(axis, value=perturbed(axis.value)),
                replace(axis, kind=rng.choice(["spatial", "reduce"])),
            ):
                yield replace(node, axes=(*node.axes[:at], new, *node.axes[at + 1 :]))
            yield replace(
                node, predicate=combine(rng.choice(["lt", "ge", "eq"]), axis.value, rng.randint(1, 8))
            )

    class Planter(PyStmtExprMutator):
        def visit_stmt(self, node):
            return rng.choice(list(faults(node))) if self.path[-1] is victim else None

    return Planter().rewrite(function)


def quantised():
    """Rows of 72 words, which fill no tile, with eight weights in each."""
    x, words = tensor("x", 1, 1, 576), tensor("words", 20, 72, dtype="uint32")
    k = te.reduce_axis((0, x.shape[2]), "k")

    def row(b, i, j):
        return te.sum(
            x[b, i, k]
            * ((words[j, k // 8] >> (k % 8 * 4).astype("uint32")) & tirx.const(15, "uint32")).astype(
                "float32"
            ),
            k,
        )

    return [x, words, te.compute((*x.shape[:2], words.shape[0]), row, "out")]


def convolution():
    x, weight = tensor("x", 1, 4, 7, 7), tensor("weight", 6, 4, 3, 3)
    return [x, weight, topi.nn.conv2d_nchw(x, weight, 1, 0, 1)]


def repetition():
    x = tensor("x", 1, N, 3, 8)
    return [x, topi.repeat(topi.nn.leaky_relu(x, 0.5), 3, 2)]


OTHERS = {
    "quantised gemv": (gpu.GEMV(), quantised),
    "convolution": (gpu.Matmul(), convolution),
    "repeat": (gpu.Fallback(), repetition),
}
PROVED = [*(name for name in RULES if name != "argmax"), *OTHERS]


@cache
def by_dlight(name):
    if name in RULES:
        return wb.from_tvm(scheduled(name)[1].mod)["main"]
    rule, build = OTHERS[name]
    with CUDA:
        return wb.from_tvm(rule.apply(te.create_prim_func(build()), CUDA, False).mod)["main"]


@pytest.mark.sliced(first=4, second=1)
@pytest.mark.parametrize("name", PROVED)
def test_a_rule_of_dlight_is_undone(name):
    function = by_dlight(name)
    assert is_undone_faithfully(function, arguments(function, {"n": 37}))
    assert {each.tier for each in wb.kernel_tiers(function)} <= {"view", "dot", "reduce"}


@pytest.mark.sliced(first=4, second=1)
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", PROVED)
def test_a_fault_in_a_rule_of_dlight_is_kept(name, seed):
    rng = random.Random(seed)
    for _ in range(3):
        function = with_a_fault(by_dlight(name), rng)
        is_undone_faithfully(function, arguments(function, {"n": rng.choice([2, 32, 37])}))


def chain(kind):
    """Small integers, whose sums are exact in any order."""
    if kind == "product":
        (a, b, c), _ = product(6, 8, 12)
        return [a, b, topi.nn.relu(c)]
    x = tensor("x", 6, 12)
    if kind == "centred":
        return [x, x * 2 - topi.max(x + 1, 1, keepdims=True)]
    return [x, topi.sum(topi.reshape(topi.transpose(x * 3), (4, 3, 6)), (0, 2))]


def random_schedule(rng):
    start = te.create_prim_func(chain(rng.choice(["product", "product", "centred", "reshaped"])))
    schedule = tvm.s_tir.Schedule(start.with_attr("global_symbol", "main"))
    for _ in range(rng.randint(2, 14)):
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
        block = rng.choice(blocks)
        if not (loops := schedule.get_loops(block)):
            continue
        at = rng.randrange(len(loops))
        consumers = [loop for each in schedule.get_consumers(block) for loop in schedule.get_loops(each)]
        steps = [
            *[(schedule.split, loops[at], [None, rng.randint(2, 5)])] * 3,
            (schedule.fuse, *loops[at : at + 2]),
            (schedule.reorder, *rng.sample(loops, min(len(loops), 3))),
            (schedule.cache_read, block, 0, "local"),
            (schedule.cache_write, block, 0, "local"),
            *[(schedule.compute_at, block, rng.choice(consumers or loops))] * 2,
            (schedule.rfactor, loops[at], 0),
            (schedule.decompose_reduction, block, loops[at]),
            (schedule.parallel, loops[at]),
        ]
        step, *args = rng.choice(steps)
        with suppress(tvm.s_tir.ScheduleError, tvm.error.InternalError):
            step(*args)
    return schedule.mod


def whole_numbers(function):
    return [np.round(each * 8) for each in arguments(function)]


@pytest.mark.sliced(first=4, second=1)
@pytest.mark.parametrize("seed", range(400))
def test_a_random_schedule_and_its_faults(seed):
    rng = random.Random(seed)
    function = wb.from_tvm(random_schedule(rng))["main"]
    is_undone_faithfully(function, whole_numbers(function))
    for _ in range(8 if FULL_SWEEP else 3):
        is_undone_faithfully(with_a_fault(function, rng), whole_numbers(function))


TILED = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((6, 10), "float32"), Out: T.Buffer((6,), "float32")):
    Cache = T.sblock_alloc_buffer((6, 12))
    for i0, k0 in T.grid(3, 3):
        for f in range(8):
            with T.sblock("cache"):
                i, k = T.axis.spatial(6, i0 * 2 + f // 4), T.axis.spatial(12, k0 * 4 + f % 4)
                Cache[i, k] = T.if_then_else(k < 10, A[i, k], T.float32(100))
        for i1, k1 in T.grid(2, 4):
            with T.sblock("sum"):
                i, k = T.axis.spatial(6, i0 * 2 + i1), T.axis.reduce(10, k0 * 4 + k1)
                T.where(k0 * 4 + k1 < 10)
                with T.init():
                    Out[i] = T.float32(0)
                Out[i] = Out[i] + Cache[i, k]
""".replace("i, k = T.axis", "i = T.axis").replace("), T.axis", ")\n                k = T.axis")
FAULTS = {
    "a missed tile": ("T.grid(3, 3)", "T.grid(3, 2)"),
    "a missed row": ("T.grid(2, 4)", "T.grid(1, 4)"),
    "a doubled term": ("reduce(10, k0 * 4 + k1)", "reduce(10, k0 * 4 + k1 // 2)"),
    "a doubled loop": ("i1, k1 in T.grid(2, 4)", "i1, k1, again in T.grid(2, 4, 2)"),
    "a tight predicate": ("k1 < 10", "k1 < 9"),
    "a loose predicate": ("k1 < 10", "k1 < 11"),
    "a wrong start": ("T.float32(0)", "T.float32(1)"),
    "an init in each tile": (
        "k = T.axis.reduce(10, k0 * 4 + k1)",
        "o = T.axis.spatial(3, k0)\n" + " " * 16 + "r = T.axis.reduce(4, k1)",
    ),
}


@pytest.mark.sliced(first=2, second=1)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_what_it_gives_in_tvm(fault):
    text = TILED.replace(*FAULTS[fault])
    if "o = " in text:
        text = text.replace("+ Cache[i, k]", "+ Cache[i, o * 4 + r]")
    function = wb.parse(text)
    args = whole_numbers(function)
    tensors = [tvm.runtime.tensor(each) for each in args]
    tvm.compile(wb.to_tvm(wb.IRModule({"main": function})), "llvm")["main"](*tensors)
    assert (tensors[1].numpy() != args[0].sum(1)).any()
    np.testing.assert_array_equal(poisoned(function, args)[1], tensors[1].numpy())


@pytest.mark.parametrize("run", [on_numpy, on_jax])
def test_a_cache_is_merged_into_its_reader(run):
    function = wb.parse(TILED)
    args = whole_numbers(function)
    np.testing.assert_array_equal(run(function, args)[1], args[0].sum(1))
    reasons = {each.block: each.reason for each in wb.kernel_tiers(function)}
    assert reasons == {
        "sum": "the terms are combined by add over `k0`",
        "cache": "it is merged into the blocks that read its result",
    }


@pytest.mark.parametrize(
    "fault", [("range(8)", "range(7)"), ("range(8)", "range(4)"), ("12, k0 * 4", "12, (2 - k0) * 4")]
)
def test_a_cache_that_copies_too_little_or_too_late_leaves_unwritten_memory(fault):
    function = wb.parse(TILED.replace(*fault))
    assert np.isnan(poisoned(function, whole_numbers(function))[1]).any()


@pytest.mark.parametrize("scope", ["local", "shared", "global"])
@pytest.mark.parametrize("row", ["t", "t // 2", "0"])
def test_threads_that_add_the_same_terms(row, scope):
    function = wb.parse(f"""
@T.prim_func(s_tir=True)
def main(A: T.Buffer((4, 3), "float32"), Out: T.Buffer((4,), "float32")):
    Sum = T.sblock_alloc_buffer((4,), scope="{scope}")
    t = T.launch_thread("threadIdx.x", 4)
    Sum[{row}] = 0.0
    for k in range(3):
        Sum[{row}] += A[{row}, k]
    Out[t] = Sum[{row}]
""")
    is_partly_shared = row == "t // 2" and scope != "local"
    assert is_undone_faithfully(function, whole_numbers(function)) != is_partly_shared
