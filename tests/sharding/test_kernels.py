"""Kernels are sharded by their index expressions, and still give the numbers of the whole program."""

import os
import random
from functools import cached_property

import numpy as np
import pytest
from corpus_cases import assert_same
from sharding.sharded_programs import draw, random_mesh, random_placement
from sharding.test_lower_dist_ir import collectives
from tir.nests import OUTPUTS, SHAPES, Nests

import workbench as wb
from workbench import transform
from workbench.script import ir as I, relax as R
from workbench.sharding.local_calls import factors_of
from workbench.transform import LegalizeOps, LowerDistIR, PropagateSharding

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
EXECUTORS = (wb.interpret, wb.compile)
PAIR = wb.DeviceMesh((2,), [1, 0])


def fused(module):
    for each in (LegalizeOps, transform.AnnotateTIROpPattern, transform.FuseOps, transform.FuseTIR):
        module = each()(module)
    return module


def calling(text, mesh=None, placements=None):
    """A module that calls a kernel. Its last buffer is its output."""
    kernel = wb.parse(text)
    kernel = kernel["main"] if isinstance(kernel, wb.IRModule) else kernel
    types = [buffer.struct_info for buffer in kernel.params]
    if mesh is not None:
        types = [R.DTensor(x.dims, x.dtype, mesh, p) for x, p in zip(types, placements, strict=True)]
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [mesh or PAIR]})
        I.decl_function("kernel", kernel.without_attr("global_symbol"))
    with ws.function("main"):
        args = tuple(R.arg(f"x{n}", each) for n, each in enumerate(types[:-1]))
        R.func_ret_value(R.call_tir(ws.global_var("kernel"), args, types[-1]))
    return ws.module


def kernel_text(shapes, body, dtype="float32"):
    params = ", ".join(f'{name}: T.Buffer({shape}, "{dtype}")' for name, shape in shapes.items())
    return f"@T.prim_func\ndef main({params}):\n" + "\n".join(f"    {line}" for line in body.splitlines())


def signature(module):
    """The factors of the module's one call, as `einsum` would write them. A dot must be whole.

    A capital needs the partition rule.
    """
    binding = module["main"].body.bindings[-1]
    factors, letters = factors_of(module, binding.value, binding.var.struct_info), {None: "."}

    def spelt(labels):
        own = [letters.setdefault(label, "_ijklmnop"[len(letters)]) for label in labels]
        return "".join(x.upper() if f in factors.needs_rule else x for x, f in zip(own, labels, strict=True))

    text = "->".join(",".join(map(spelt, side)) for side in (factors.operands, factors.results))
    return f"{text} {factors.reduction}" if factors.reduction else text


MAP, ROWS = {"A": (6,), "Y": (6,)}, {"A": (6, 6), "Y": (6,)}
GRID = "for i, k in T.grid(6, 6):\n"
BLOCK = GRID + '  with T.sblock("b"):\n    vi, vk = T.axis.remap("{}", [i, k])\n    with T.init():\n'
SUM = "      Y[{0}] = {1}\n    Y[{0}] += A[vi, vk]"
TOTAL = 'S = T.alloc_buffer((6,), "float32")\n' + GRID + "  S[i] += A[i, k]\nfor i in range(6):\n"
SQUARE = {"A": (6, 6), "Y": (6, 6)}
SOFTMAX = """for i in range(6):
  most = A[i, 0]
  top = T.alloc_buffer((), "float32")
  top[()] = most
  for k in range(6):
    top[()] = T.max(top[()], A[i, k])
  total = T.float32(0)
  for k in range(6):
    total += T.exp(A[i, k] - top[()])
  for k in range(6):
    Y[i, k] = T.exp(A[i, k] - top[()]) / total"""
CASES = {
    "map": (MAP, "for i in range(6):\n  Y[i] = A[i] * 2", "i->i"),
    "index as a value": (MAP, 'for i in range(6):\n  Y[i] = A[i] + T.Cast("float32", i)', "I->I"),
    "condition": (MAP, "for i in range(6):\n  if i < 4:\n    Y[i] = A[i]", "I->I"),
    "condition on data": (MAP, "for i in range(6):\n  if A[i] < 0:\n    Y[i] = A[i]", "i->i"),
    "mirror": (MAP, "for i in range(6):\n  Y[i] = A[5 - i]", ".->I"),
    "shift": (MAP, "for i in range(6):\n  Y[i] = A[(i + 1) % 6]", ".->I"),
    "part": (MAP, "for i in range(4):\n  Y[i] = A[i]", ".->."),
    "first element": (MAP, "for i in range(6):\n  Y[i] = A[i] - A[0]", ".->."),
    "tiles": (MAP, "for i, j in T.grid(2, 3):\n  Y[i * 3 + j] = A[i * 3 + 2 - j]", "i->i"),
    "strided tiles": (MAP, "for i, j in T.grid(2, 3):\n  Y[i * 3 + j] = A[j * 2 + i]", ".->I"),
    "repeat": ({"A": (2,), "Y": (6,)}, "for i in range(6):\n  Y[i] = A[i // 3]", "i->i"),
    "cycle": ({"A": (3,), "Y": (6,)}, "for i in range(6):\n  Y[i] = A[i % 3]", ".->i"),
    "all pairs": (MAP, GRID + "  Y[i] += A[i] * A[k]", ".->."),
    "running sum": (MAP, "s = T.float32(0)\nfor i in range(6):\n  s += A[i]\n  Y[i] = s", ".->."),
    "diagonal": (ROWS, "for i in range(6):\n  Y[i] = A[i, i]", "..->."),
    "sum": (ROWS, GRID + "  Y[i] += A[i, k]", "ij->i sum"),
    "sum that zeros would spoil": (ROWS, GRID + "  Y[i] += T.exp(A[i, k])", "iJ->i sum"),
    "maximum": (ROWS, GRID + "  Y[i] = T.max(Y[i], A[i, k])", "ij->i max"),
    "last": (ROWS, GRID + "  Y[i] = A[i, k]", "i.->i"),
    "decay": (ROWS, GRID + "  Y[i] = Y[i] * 0.5 + A[i, k]", "i.->i"),
    "local total": (
        ROWS,
        "for i in range(6):\n  s = T.float32(0)\n  for k in range(6):\n    s += A[i, k]\n  Y[i] = s",
        "ij->i sum",
    ),
    "block": (ROWS, BLOCK.format("SR") + SUM.format("vi", 0), "ij->i sum"),
    "block from one": (ROWS, BLOCK.format("SR") + SUM.format("vi", 1), "i.->i"),
    "block that restarts": (ROWS, BLOCK.format("SS") + SUM.format("vi", 0), "i.->i"),
    "block that forgets a row": (ROWS, BLOCK.format("RS") + SUM.format(0, 0), "..->."),
    "mean": (ROWS, TOTAL + "  Y[i] = S[i] / 6", "ij->i sum"),
    "bias": (ROWS, TOTAL + "  Y[i] = S[i] + 1", "iJ->i"),
    "square": (ROWS, TOTAL + "  Y[i] = S[i] * S[i]", "iJ->i"),
    "total in a condition": (ROWS, TOTAL + "  if S[i] > 0:\n    Y[i] = S[i]", "iJ->i"),
    "column": (ROWS, "for i in range(6):\n  Y[i] = T.exp(A[i, 4])", "iJ->i sum"),
    "causal sum": (ROWS, GRID + "  if k <= i:\n    Y[i] += A[i, k]", "IJ->I sum"),
    "triangular loop": (ROWS, "for i in range(6):\n  for k in range(i + 1):\n    Y[i] += A[i, k]", "I.->I"),
    "softmax by rows": (SQUARE, SOFTMAX, "iJ->iJ"),
    "online softmax": (
        ROWS,
        "for i in range(6):\n  m = T.float32(-9)\n  for k in range(6):\n"
        "    Y[i] = Y[i] * T.exp(m - T.max(m, A[i, k])) + 1\n    m = T.max(m, A[i, k])",
        "i.->i",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hand_written_kernel_is_split_where_it_can_be(case):
    shapes, body, expected = CASES[case]
    text = kernel_text(shapes, body)
    assert signature(calling(text)) == expected
    x = np.random.default_rng(0).normal(size=shapes["A"]).astype("float32")
    whole = wb.interpret(calling(text))["main"](x)
    for devices in (2, 4):
        for dim in range(x.ndim):
            sharded = calling(text, wb.DeviceMesh((devices,), range(devices)), [f"S[{dim}]", "S[0]"])
            assert_same(wb.interpret(LowerDistIR()(sharded))["main"](x), whole, rtol=1e-5, atol=1e-5)


class RegularNests(Nests):
    """Most loops span a dimension and most indices are plain, so only a near miss stops a split."""

    def loop(self, depth, extents):
        if self.chance(0.1):
            return super().loop(depth, extents)
        var, extent = self.fresh("i"), self.random.choice([6, 6, 6, 5, 5, 12, 2])
        self.say(depth, f"for {var} in range({extent}):")
        return self.body(depth + 1, {**extents, var: extent})

    def index(self, extents, size):
        fitting = [var for var, extent in extents.items() if extent == size]
        if self.chance(0.08):
            return super().index(extents, size)
        return self.random.choice(fitting) if fitting else str(self.random.randrange(size))

    def value(self, extents, depth=2):
        if self.chance(0.15):
            return super().value(extents, 0)
        return "0" if depth == 0 else self.load(self.random.choice("AAABK"), extents)

    def target(self, extents):
        return self.load(self.favourite, extents) if self.chance(0.9) else super().target(extents)

    @cached_property
    def favourite(self):
        return self.random.choice(OUTPUTS)


def nest_with_one_output(seed):
    """The other outputs become scratch, since a reduction is split only if all outputs are its shares."""
    nests = RegularNests(seed)
    body = [line[4:] for line in nests.kernel().splitlines()[2:]]
    output = nests.random.choice([name for name in OUTPUTS if any(f" {name}[" in f" {x}" for x in body)])
    scratch = [f'{name} = T.alloc_buffer({SHAPES[name]}, "int32")' for name in OUTPUTS if name != output]
    shapes = {name: SHAPES[name] for name in ("A", "B", "K", output)}
    return kernel_text(shapes, "\n".join([*scratch, *body]), "int32"), list(shapes.values())


def test_random_loop_nests_keep_their_numbers():
    split = reduced = 0
    for seed in range(1000 if IS_FULL else 50):
        (text, shapes), rng = nest_with_one_output(seed), random.Random(seed)
        found = signature(plain := calling(text))
        if "i" not in found.split()[0].lower():
            continue
        args = [np.random.default_rng(seed).integers(0, 5, shape, "int32") for shape in shapes[:3]]
        try:
            expected = wb.interpret(plain)["main"](*args)
        except wb.WorkbenchError:  # a stray index
            continue
        split, reduced = split + 1, reduced + (" " in found)
        for _ in range(2):
            mesh = random_mesh(rng, rng.choice([(2,), (3,), (4,), (2, 2)]))
            sharded = calling(text, mesh, [random_placement(rng, mesh, len(shape)) for shape in shapes])
            np.testing.assert_array_equal(wb.interpret(LowerDistIR()(sharded))["main"](*args), expected, text)
    assert split >= 12 and reduced >= 2


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.sliced(first=3, second=2)
def test_random_programs_of_kernels_keep_their_numbers(seed, recwarn):
    drawn = draw(seed)
    expected = wb.interpret(drawn.plain)["main"](*drawn.inputs)
    annotated = transform.ConvertToDataflow(1)(drawn.annotated)
    sharded = PropagateSharding()((LegalizeOps(), fused)[seed % 2](annotated))
    local = transform.LegalizeRedistribute()(transform.LowerGlobalViewToLocalView()(sharded))
    for executor, module in ((wb.compile, LowerDistIR()(sharded)), (wb.interpret, local)):
        wb.check_well_formed(module)
        got = executor(wb.parse(module.script()))["main"](*drawn.inputs)
        assert_same(got, expected, rtol=1e-3, atol=1e-4)


FAMILY = """
@I.ir_module
class M:
    I.module_global_infos({"mesh": [R.device_mesh((4,), I.Range(0, 4))]})

    @T.prim_func(private=True)
    def both(A: T.Buffer(("m",), "float32"), Y: T.Buffer(("m",), "float32"), Z: T.Buffer(("m",), "float32"),
             by: T.int64):
        m = T.int64()
        for i in range(m):
            Y[i] = A[i] * T.Cast("float32", m)
            Z[i] = A[i] + T.Cast("float32", by)

    @T.prim_func(private=True)
    def add_to(A: T.Buffer(("m",), "float32"), Y: T.Buffer(("m",), "float32")):
        m = T.int64()
        for i in range(m):
            Y[i] += A[i]

    @R.function
    def main(x: SPLIT):
        pair = R.call_tir(M.both, (x,), [SPLIT, SPLIT], tir_vars=R.shape([7]))
        return R.call_tir_inplace(M.add_to, (pair[0], pair[1]), [1], SPLIT)
"""


@pytest.mark.parametrize("size", [5, '"n"'])
def test_several_outputs_scalars_and_updates_in_place(size, apply_pass):
    module = wb.parse(FAMILY.replace("SPLIT", f'R.DTensor(({size},), "float32", "mesh[0]", "S[0]")'))
    lowered, x = apply_pass(LowerDistIR(), module), np.arange(5, dtype="float32")
    assert collectives(lowered) == []
    for executor in EXECUTORS:
        assert_same(executor(lowered)["main"](x), x * 5 + x + 7)


def program(body, *shapes, mesh=PAIR):
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [mesh]})
    with ws.function("main"):
        args = [R.arg(f"x{n}", R.Tensor(shape, "float32")) for n, shape in enumerate(shapes)]
        R.func_ret_value(body(lambda x, lies: R.dist.annotate_sharding(x, mesh, lies), *args))
    rng = np.random.default_rng(0)
    sizes = ([5 if size == "n" else size for size in shape] for shape in shapes)
    return transform.ConvertToDataflow(1)(ws.module), [rng.normal(size=s).astype("float32") for s in sizes]


def mlp(mark, x, up, down, bias):
    return R.nn.relu(R.nn.gelu(x @ mark(up, "S[1]")) @ down + bias)


def layer(mark, x, scale, query, key, value, out, up, down):
    batch, length, width = x.struct_info.shape
    normed = R.nn.layer_norm(x, scale, scale, [2])
    q, k, v = (R.reshape(normed @ w, [batch, length, 4, 2]) for w in (mark(query, "S[1]"), key, value))
    x = x + R.reshape(R.nn.attention(q, k, v, causal_mask="TopLeft"), [batch, length, width]) @ out
    return x + R.nn.silu(R.nn.rms_norm(x, scale, [2]) @ mark(up, "S[1]")) @ down


MODELS = {
    "mlp": (mlp, [("n", 8), (8, 6), (6, 8), (8,)], ["all_reduce"]),
    "uneven mlp": (lambda mark, x, w: mark(x, "S[1]") @ w + R.const(1.0), [(4, 7), (7, 3)], ["all_reduce"]),
    "layer": (layer, [(2, "n", 8), (8,), *[(8, 8)] * 4, (8, 12), (12, 8)], ["all_reduce"] * 2),
    "mean": (lambda mark, x: R.mean(mark(x, "S[0]"), [0]), [("n", 3)], ["all_reduce"]),
    "softmax": (lambda mark, x: R.nn.softmax(mark(x, "S[0]")), [("n", 3)], []),
    "convolution": (
        lambda mark, x, w: R.nn.conv2d(mark(x, "S[1]"), w, padding=1),
        [(2, 4, 5, 5), (3, 4, 3, 3)],
        ["all_reduce"],
    ),
}
ORDERS = {
    "legalised first": lambda module: PropagateSharding()(LegalizeOps()(module)),
    "propagated first": lambda module: LegalizeOps()(PropagateSharding()(module)),
    "fused first": lambda module: PropagateSharding()(fused(module)),
    "fused last": lambda module: fused(PropagateSharding()(module)),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.sliced(second=8)
def test_kernels_need_the_collectives_that_their_operators_do(model, order, apply_pass):
    body, shapes, expected = MODELS[model]
    module, args = program(body, *shapes)
    lowered = apply_pass(LowerDistIR(), ORDERS[order](module))
    assert collectives(lowered) == collectives(LowerDistIR()(module)) == expected
    assert set(transform.DeadCodeElimination()(lowered)) == set(lowered)
    whole = wb.interpret(module)["main"](*args)
    for executor in EXECUTORS if order == "fused first" else EXECUTORS[:1]:
        assert_same(executor(lowered)["main"](*args), whole, rtol=1e-3, atol=1e-3)
