"""What a plan moves and holds once calls are fused, against counts made by hand."""

import numpy as np
import pytest
from planning.typed_modules import module_of

import workbench as wb
from workbench.extend import Tensor, like_input, operator, per_input_element
from workbench.frontends.common.packing import unpacked
from workbench.script import relax as R
from workbench.transform import AnnotateSharding, AnnotateTIROpPattern, FuseOps, FuseTIR, LegalizeOps

ROWS, IN, OUT = 2, 256, 512


def moved(plan):
    return sum(getattr(step, "touched_bytes", 0) for step in plan.steps)


def stored(plan):
    return [tensor.bytes for tensor in plan.devices[0].tensors if tensor.role in ("value", "scratch")]


def four_bits(w, scales):
    codes = R.reshape(R.astype(unpacked(w, 4, IN), "float16"), (OUT, IN // 32, 32))
    return R.reshape((codes - R.const(8, "float16")) * R.expand_dims(scales, -1), (OUT, IN))


def stacked_halves(w):
    halves = R.bitwise_and(w, R.const(15, "uint8")), R.right_shift(w, R.const(4, "uint8"))
    return R.astype(R.reshape(R.stack(halves, -1), (OUT, IN)), "float16")


CODEBOOK = R.const(np.linspace(-1, 1, 256, dtype="float16"))
WEIGHTS = {
    "transposed": (lambda w: w, {"w": (OUT, IN, "float16")}, 2 * OUT * IN),
    "int8": (lambda w: R.astype(w, "float16"), {"w": (OUT, IN, "int8")}, OUT * IN),
    "narrowed": (lambda w: R.astype(w, "float16"), {"w": (OUT, IN, "float32")}, 4 * OUT * IN),
    "sliced": (lambda w: R.strided_slice(w, [0], [0], [OUT]), {"w": (3 * OUT, IN, "float16")}, 2 * OUT * IN),
    "dequantized": (
        lambda w, scales: R.dequantize(w, scales, R.const(0, "int8"), 0, "float16"),
        {"w": (OUT, IN, "int8"), "scales": (OUT, "float16")},
        OUT * IN + 2 * OUT + 1,
    ),
    "four bits": (
        four_bits,
        {"w": (OUT, IN // 2, "uint8"), "scales": (OUT, IN // 32, "float16")},
        OUT * IN // 2 + 2 * OUT * IN // 32 + 2 + 1 + 2,  # and the shifts, the mask and the zero point
    ),
    "stacked halves": (stacked_halves, {"w": (OUT, IN // 2, "uint8")}, OUT * IN // 2 + 2),
    "zero point first": (
        lambda w: R.astype(w - R.const(3, "int8"), "float16"),
        {"w": (OUT, IN, "int8")},
        OUT * IN + 1,
    ),
    "codebook": (lambda w: R.take(CODEBOOK, R.astype(w, "int32")), {"w": (OUT, IN, "uint8")}, OUT * IN + 512),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_product_reads_its_weight_as_that_is_stored_and_takes_in_its_epilogue(name):
    decode, types, weight_bytes = WEIGHTS[name]
    module = module_of(
        lambda x, b, *w: R.nn.gelu(R.linear(x, decode(*w), b)),
        x=(ROWS, IN, "float16"),
        b=(OUT, "float16"),
        **types,
    )
    plan = wb.plan(module)
    (kernel,) = (step for step in plan.steps if not step.is_fused)
    assert kernel.touched_bytes == moved(plan) == weight_bytes + 2 * (ROWS * IN + OUT + ROWS * OUT)
    assert stored(plan) == [2 * ROWS * OUT]


DECODING = f"""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def dequantize(
        packed: T.Buffer(({OUT}, {IN // 8}), "uint32"), scales: T.Buffer(({OUT}, {IN // 32}), "float16"),
        weight: T.Buffer(({OUT}, {IN}), "float16"),
    ):
        codes = T.alloc_buffer(({OUT}, {IN}), "float16")
        for i0, i1 in T.grid({OUT}, {IN}):
            with T.block("codes"):
                i, j = T.axis.remap("SS", [i0, i1])
                shifted = T.shift_right(packed[i, j // 8], T.Cast("uint32", j % 8 * 4))
                codes[i, j] = T.Cast("float16", T.bitwise_and(shifted, T.uint32(15)))
        for i0, i1 in T.grid({OUT}, {IN}):
            with T.block("weight"):
                i, j = T.axis.remap("SS", [i0, i1])
                weight[i, j] = (codes[i, j] - T.float16(7)) * scales[i, j // 32]
    @R.function
    def main(
        x: R.Tensor(({ROWS}, {IN}), "float16"), packed: R.Tensor(({OUT}, {IN // 8}), "uint32"),
        scales: R.Tensor(({OUT}, {IN // 32}), "float16"),
    ):
        with R.dataflow():
            weight = R.call_tir(Module.dequantize, (packed, scales), R.Tensor(({OUT}, {IN}), "float16"))
            y = R.linear(x, weight)
            R.output(y)
        return y
"""


def test_a_kernel_that_unpacks_weights_costs_their_packed_bytes_at_each_stage():
    module = wb.parse(DECODING)
    kernels = LegalizeOps()(module)
    for stage in (module, kernels, FuseTIR()(FuseOps()(AnnotateTIROpPattern()(kernels)))):
        plan = wb.plan(stage)
        assert moved(plan) == OUT * IN // 2 + 2 * (OUT * IN // 32 + ROWS * IN + ROWS * OUT)
        assert stored(plan) == [2 * ROWS * OUT]


N = 64 * 64
CHAINS = {
    "chain": (lambda x, y: R.tanh(x * y + x), 3 * N, [N]),
    "reduced": (lambda x, y: R.sqrt(R.sum(R.square(x - y), 1)), 2 * N + 64, [64]),
    "softmax": (lambda x, y: R.nn.softmax(x + y) * y, 3 * N, [N]),
    "two results": (lambda x, y: R.tuple(total := x + y, R.exp(total)), 4 * N, [N, N]),
    "two passes": (lambda x, y: x / R.sum(x, 1, True), (N + 64) + (N + 64 + N), [64, N]),
    "part": (lambda x, y: R.strided_slice(R.exp(x), [0], [0], [2]), 2 * 128, [128]),
    "not into a product": (lambda x, y: R.exp(x) @ y, 2 * N + 3 * N, [N, N]),
    "not past a product": (lambda x, y: R.exp(x @ x) * (y @ y), 2 * N + 3 * N, [N, N]),
    "opaque": (lambda x, y: R.exp(R.cumsum(x + y, 0)), 3 * N + 2 * N + 2 * N, [N, N, N]),
    "filled": (lambda x, y: R.ones_like(x) + y, 2 * N, [N]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_only_what_leaves_a_kernel_is_moved_and_held(name):
    body, elements, held = CHAINS[name]
    for rows in (64, "n")[: 1 if "product" in name or name == "part" else 2]:
        module = module_of(body, x=(rows, 64, "float32"), y=(rows, 64, "float32"))
        plan = wb.plan(module, sizes={} if rows == 64 else {"n": 64})
        assert (moved(plan), stored(plan)) == (4 * elements, [4 * each for each in held])


def test_gathered_experts_are_stored_because_no_product_gathers():
    types = {"x": (8, 1, 32, "float32"), "experts": (4, 32, 32, "float32"), "chosen": (8, "int32")}
    plan = wb.plan(module_of(lambda x, experts, chosen: x @ R.take(experts, chosen, 0), **types))
    assert stored(plan) == [4 * 8 * 32 * 32, 4 * 8 * 32]


def test_a_users_operator_says_how_it_fuses():
    def declared(fusion):
        @operator("test.centred", infer=like_input, flops=per_input_element(2), fusion=fusion)
        def centred(xp, x: Tensor):
            return x - x.mean(-1, keepdims=True)

        return module_of(lambda x: centred(R.exp(x)), x=(64, 64, "float32"))

    try:
        assert [moved(wb.plan(declared(fusion))) for fusion in (None, "reduction")] == [16 * N, 8 * N]
        with pytest.raises(wb.WorkbenchError, match="`fusion` is one of elementwise"):
            declared("fused")
    finally:
        del wb.ir.Op.registry["test.centred"]


def adam(w, m, v, gradient):
    half = R.const(0.5)
    m, v = half * m + half * gradient, half * v + half * R.square(gradient)
    return R.tuple(w - m / R.sqrt(v), m, v)


def test_an_optimizers_update_is_one_kernel_in_the_memory_of_its_state():
    module = module_of(adam, **dict.fromkeys(["w", "m", "v", "gradient"], (64, 64, "float32")))
    copying, donating = wb.plan(module), wb.plan(module, donate=["[wmv]"])
    assert moved(copying) == moved(donating) == pytest.approx(4 * 7 * N, abs=16)
    assert (copying.peak_bytes, donating.peak_bytes) == (4 * 7 * N + 4, 4 * 4 * N + 4)
    assert donating.donated == ("w", "m", "v") and not donating.unplanned


CACHE = {"cache": (64, 64, "float32"), "at": (1, 1, "int32"), "row": (1, 64, "float32")}
SMALL = 4 + 4 * 64


@pytest.mark.parametrize("devices", [1, 4])
def test_a_token_neither_copies_a_donated_cache_nor_holds_it_twice(devices):
    module = module_of(R.scatter_nd, **CACHE)
    module = AnnotateSharding(wb.DeviceMesh((devices,), range(devices)), {"cache": "S[1]"})(module)
    cache, row = 4 * N // devices, 4 * 64 // devices
    copying, donating = wb.plan(module), wb.plan(module, donate="cache")
    assert (moved(copying), copying.peak_bytes) == (2 * cache + 2 * row + 4, 2 * cache + row + 4)
    assert (moved(donating), donating.peak_bytes) == (2 * row + 4, cache + row + 4)


def test_a_cache_that_is_read_after_its_update_is_copied():
    def body(cache, at, row):
        new = R.emit(R.scatter_nd(cache, at, row))
        return R.tuple(new, R.sum(cache))

    assert wb.plan(module_of(body, **CACHE), donate="cache").peak_bytes == 2 * 4 * N + SMALL + 4


def test_a_growing_cache_is_said_to_be_donated_in_vain():
    plan = wb.plan(module_of(lambda cache, at, row: R.concat([cache, row]), **CACHE), donate="cache")
    assert plan.peak_bytes == 4 * N + SMALL + 4 * (N + 64)
    assert ["donated in vain" in gap.reason for gap in plan.unplanned] == [True]
