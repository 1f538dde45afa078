"""Kernels that are cut at their reductions, told their offset, or index a split tensor, gather nothing."""

import random

import jax
import numpy as np
import pytest
from corpus_cases import assert_same
from ops.harness import FULL_SWEEP
from sharding.sharded_programs import random_mesh, random_placement
from sharding.test_kernels import calling, kernel_text
from sharding.test_lower_dist_ir import collectives
from sharding.test_unmerging import FORMS, annotated, built

import workbench as wb
from workbench.script import relax as R
from workbench.transform import LowerDistIR, LowerGlobalViewToLocalView, PropagateSharding

pytestmark = pytest.mark.filterwarnings("ignore:dimension . of a tensor")
ROWS, SCALED = {"x": (3, 8)}, {"x": (3, 8), "scale": (8,)}
MODELS = {
    "softmax": (lambda x: R.nn.softmax(x * R.const(2.0)), ROWS, "S[1]", 2),
    "symbolic softmax": (R.nn.log_softmax, {"x": (3, "n")}, "S[1]", 2),
    "layer norm": (lambda x, scale: R.nn.layer_norm(x, scale, scale, [1]) + x, SCALED, "S[1]", 2),
    "rms norm": (lambda x, scale: R.nn.rms_norm(x, scale, [1]), SCALED, "S[1]", 1),
    "variance": (lambda x: R.variance(x, [1]), ROWS, "S[1]", 2),
    "argmax": (lambda x: R.argmax(x, 1), ROWS, "S[1]", 2),
    "embedding": (lambda x, ids: R.exp(R.take(x, ids, 0)), {"x": (4, 3), "ids": (2, 5)}, "S[0]", 1),
    "causal mask": (lambda x: R.nn.softmax(R.tril(x)), {"x": (8, 8)}, "S[0]", 0),
}


@pytest.mark.parametrize("devices", [2, 3])
@pytest.mark.parametrize("form", ["legalised", "fused"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.sliced(first=2, second=1)
def test_the_kernels_of_operators_only_all_reduce(model, form, devices, apply_pass):
    body, shapes, placement, count = MODELS[model]
    module, args = built(body, 7, **shapes)
    sharded = PropagateSharding()(annotated(FORMS[form](module), (devices,), {"x": placement}))
    lowered, whole = apply_pass(LowerDistIR(), sharded), wb.interpret(module)["main"](*args)
    assert collectives(lowered) == ["all_reduce"] * count
    for run in (
        wb.interpret(lowered),
        wb.compile(lowered),
        wb.interpret(LowerGlobalViewToLocalView()(sharded)),
    ):
        assert_same(run["main"](*args), whole, rtol=1e-4, atol=1e-5)


LOSS = """total = T.float32(0)
count = T.float32(0)
for i in range(8):
  total += T.if_then_else(K[i] == -100, T.float32(0), -A[i, K[i]])
for i in range(8):
  if K[i] != -100:
    count += T.float32(1)
Y[()] = total / count"""
COPY = "for b, p, j in T.grid(4, 8, 2):\n  Y[b, p, j] = A[b, p, j]\n"
KERNELS = {
    "embedding bag": (
        {"A": (8, 3), "K": (4, 2), "Y": (4, 3)},
        "for i, k in T.grid(4, 2):\n  row = K[i, k]\n  for j in range(3):\n    Y[i, j] += A[row, j]",
        [("S[0]", "R", "R", 1)],
    ),
    "mean loss": (
        {"A": (8, 8), "K": (8,), "Y": ()},
        LOSS,
        [("S[0]", "S[0]", "R", 2), ("S[1]", "R", "R", 1)],
    ),
    "cache": (
        {"A": (4, 8, 2), "K": (3, 2), "U": (3, 2), "Y": (4, 8, 2)},
        COPY + "for i, j in T.grid(3, 2):\n  Y[K[i, 0] % 4, K[i, 1], j] = U[i, j]",
        [("S[0]", "R", "R", "S[0]", 0), ("S[1]", "R", "R", "S[1]", 0)],
    ),
    "histogram": (
        {"A": (8,), "K": (8,), "Y": (8,)},
        "for i in range(8):\n  Y[K[i]] += A[i]",
        [("S[0]", "S[0]", "R", 1)],
    ),
    "rotation by position": (
        {"A": (8,), "K": (1,), "C": (16,), "Y": (8,)},
        "for i in range(8):\n  Y[i] = A[i] * C[K[0] + i] + C[i + 1]",
        [("S[0]", "R", "R", "S[0]", 0)],
    ),
}


def hand_written(name):
    shapes, body, _ = KERNELS[name]
    text = kernel_text(shapes, body).replace(
        f'K: T.Buffer({shapes["K"]}, "float32")', f'K: T.Buffer({shapes["K"]}, "int32")'
    )
    rng = np.random.default_rng(1)
    args = {x: rng.normal(size=shape).astype("float32") for x, shape in shapes.items() if x != "Y"}
    args["K"] = rng.integers(8, size=shapes["K"], dtype="int32")
    if name == "mean loss":
        args["K"][[2, 7]] = -100
    return text, list(args.values())


@pytest.mark.parametrize("devices", [3, 4])
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.sliced(first=2, second=1)
def test_hand_written_kernels_only_all_reduce(name, devices, apply_pass):
    text, args = hand_written(name)
    whole = wb.interpret(calling(text))["main"](*args)
    for *placements, count in KERNELS[name][2]:
        lowered = apply_pass(
            LowerDistIR(), calling(text, wb.DeviceMesh((devices,), range(devices)), placements)
        )
        assert collectives(lowered) == ["all_reduce"] * count
        for executor in (wb.interpret, wb.compile):
            assert_same(executor(lowered)["main"](*args), whole, rtol=1e-4, atol=1e-5)


APPEND = """
@I.ir_module
class M:
    I.module_global_infos({"mesh": [R.device_mesh((3,), I.Range(0, 3))]})

    @T.prim_func(private=True)
    def append(cache: T.Buffer((7, 2), "float32"), new: T.Buffer((2, 2), "float32"), start: T.int64):
        for i, j in T.grid(2, 2):
            cache[start, j] += new[i, j]

    @R.function
    def main(cache: SPLIT, new: R.DTensor((2, 2), "float32", "mesh[0]", "R"), length: R.Shape(["n"])):
        n = T.int64()
        return R.call_tir_inplace(M.append, (cache, new), [0], SPLIT, tir_vars=R.shape([n]))
""".replace("SPLIT", 'R.DTensor((7, 2), "float32", "mesh[0]", "S[0]")')


def test_a_cache_that_is_split_by_position_is_updated_in_place(apply_pass):
    lowered = apply_pass(LowerDistIR(), wb.parse(APPEND))
    assert collectives(lowered) == [] and "call_tir_inplace" in lowered.script()
    cache, new = np.arange(14, dtype="float32").reshape(7, 2), np.ones((2, 2), "float32")
    for executor in (wb.interpret, wb.compile):
        got = executor(lowered)["main"](cache, new, wb.Shape([4]))
        assert_same(got, cache + 2 * (np.arange(7) == 4)[:, None].astype("float32"))


@pytest.mark.parametrize("stray", [-1, 8])
def test_a_stray_index_is_still_an_error(stray):
    text, (table, rows) = hand_written("embedding bag")
    rows[1, 1] = stray  # the last of three shards has a row 8, which is padding
    lowered = LowerDistIR()(calling(text, wb.DeviceMesh((3,), range(3)), ["S[0]", "R", "R"]))
    with pytest.raises(wb.WorkbenchError, match=r"bounds|outside"):
        wb.interpret(lowered)["main"](table, rows)


@pytest.mark.filterwarnings("error:Explicitly requested dtype")
def test_a_cut_kernel_has_the_gradient_of_the_whole():
    module, (x,) = built(lambda x: R.nn.rms_norm(R.tril(x), R.ones([3], "float32"), [1]), x=(2, 3))
    sharded = annotated(FORMS["fused"](module), (2,), {"x": "S[1]"})
    runs = (wb.compile(each)["main"] for each in (sharded, module))
    got, expected = (np.asarray(jax.grad(lambda y, run=run: (run(y) * x).sum())(x)) for run in runs)
    assert_same(got, expected, rtol=1e-4, atol=1e-6)


def test_narrow_totals_are_combined_in_float32():
    text = kernel_text(
        {"A": (4,), "Y": (4,)},
        "s = T.float16(0)\nfor i in range(4):\n  s += A[i]\nfor i in range(4):\n  Y[i] = s + T.float16(1)",
        "float16",
    )
    x = np.array([60000, 60000, -60000, -59968], "float16")
    lowered = LowerDistIR()(calling(text, wb.DeviceMesh((2,), range(2)), ["S[0]", "S[0]"]))
    assert collectives(lowered) == ["all_reduce"]
    assert_same(wb.interpret(lowered)["main"](x), np.full(4, 33, "float16"))


def staged(seed):
    """A kernel of a few steps over rows of A, in nests of their own or all within one loop over the rows."""
    rng, totals, steps = random.Random(seed), ["1"], []
    is_by_rows = rng.random() < 0.5

    def term():
        other = rng.choice([*totals, *totals, "i", "k", "K[i]", "B[k]", "B[(k + i) % 5]"])
        plain = f"A[i, k] {rng.choice('+-*')} {other}"
        return rng.choice([plain, plain, f"T.if_then_else(k <= i, {plain}, 2)"])

    for number in range(rng.randint(1, 3)):
        total = f"S{number}[{'()' if is_by_rows else 'i'}]"
        update = rng.choice(["{0} + ({1})", "{0} + ({1})", "T.max({0}, {1})", "T.min({0}, {1})"])
        start = [f"{total} = {rng.choice(['0', '0', '3', totals[-1]])}"]
        reduction = ["for k in range(5):", f"  {total} = {update.format(total, term())}"]
        pick = [f"{total} = A[i, K[i]] * {rng.choice([*totals, 'B[K[i]]'])}"]
        steps += rng.choice([[reduction], [reduction], [start, reduction], [pick]])
        totals.append(total)
    is_matrix = rng.random() < 0.6
    steps.append(
        ["for k in range(5):", f"  Y[i, k] = {term()} + {totals[-1]}"]
        if is_matrix
        else [f"Y[i] = {totals[-1]}"]
    )
    if is_matrix and rng.random() < 0.3:
        steps.append([f"Y[i, K[i]] {rng.choice(['=', '+='])} {rng.choice(totals)}"])
    scratch = [
        f'S{n} = T.alloc_buffer({() if is_by_rows else (6,)}, "int32")' for n in range(len(totals) - 1)
    ]
    nests = [[*scratch, *(line for step in steps for line in step)]] if is_by_rows else steps
    lines = [line for nest in nests for line in ("for i in range(6):", *(f"  {each}" for each in nest))]
    shapes = {"A": (6, 5), "B": (5,), "K": (6,), "Y": (6, 5) if is_matrix else (6,)}
    return kernel_text(shapes, "\n".join(lines if is_by_rows else [*scratch, *lines]), "int32"), list(
        shapes.values()
    )


def test_random_kernels_in_stages_keep_their_numbers():
    seeds, in_stages = range(300 if FULL_SWEEP else 8), 0
    for seed in seeds:
        (text, shapes), rng = staged(seed), random.Random(seed)
        args = [np.random.default_rng(seed).integers(0, 5, shape, "int32") for shape in shapes[:3]]
        mesh = random_mesh(rng, rng.choice([(2,), (3,), (4,), (2, 2), (2, 3)]))
        placements = [random_placement(rng, mesh, len(shape)) for shape in shapes]
        placements[0] = wb.Placement([1, 0][: len(mesh.shape)])
        lowered = LowerDistIR()(calling(text, mesh, placements))
        in_stages += len(lowered.functions) - len(lowered.relax_functions()) > 1
        executor = wb.compile if seed % 10 == 9 else wb.interpret
        np.testing.assert_array_equal(
            executor(lowered)["main"](*args), wb.interpret(calling(text))["main"](*args), text
        )
    assert in_stages >= len(seeds) // 4
