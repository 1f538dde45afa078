"""Kernels as dlight schedules them and as TVM lowers them: each has NumPy's numbers, and no race."""

from functools import cache

import numpy as np
import pytest
import tvm
import tvm_ffi
from runtime.kernels.running import FULL_SWEEP, arguments, on_jax, poisoned, race_in
from tvm import te, tirx, topi
from tvm.relax.backend import gpu_generic
from tvm.s_tir.dlight import gpu

import workbench as wb
from workbench.runtime.kernels.inlining import with_inlined_kernels

CUDA = tvm.target.Target("nvidia/nvidia-a100", host="llvm")
N = tirx.Var("n", "int64")


def tensor(name, *shape, dtype="float32"):
    return te.placeholder([size if size is N else tirx.const(size, "int64") for size in shape], dtype, name)


def product(rows, columns, inner, dtype="float32", total=None):
    a, b, total = (
        tensor("a", 1, rows, inner, dtype=dtype),
        tensor("b", columns, inner, dtype=dtype),
        total or dtype,
    )
    k = te.reduce_axis((0, a.shape[2]), "k")
    c = te.compute(
        (*a.shape[:2], b.shape[0]),
        lambda z, i, j: te.sum(a[z, i, k].astype(total) * b[j, k].astype(total), k),
        "c",
    )
    return [a, b, c], lambda a, b: np.float64(a) @ np.float64(b).T


def unary(build, expected, *shape):
    return [x := tensor("x", *shape), build(x)], expected


def rms_norm():
    x, weight = tensor("x", 1, N, 64, dtype="float16"), tensor("weight", 64, dtype="float16")
    k = te.reduce_axis((0, x.shape[2]), "k")
    wide = te.compute(x.shape, lambda *at: x[at].astype("float32"), "wide")
    squares = te.compute(x.shape, lambda *at: wide[at] * wide[at], "squares")
    total = te.compute(x.shape[:2], lambda b, i: te.sum(squares[b, i, k], k), "total")
    scale = te.compute(x.shape[:2], lambda b, i: te.rsqrt(total[b, i] / 64), "scale")
    factor = te.compute(weight.shape, lambda j: weight[j].astype("float32"), "factor")
    normed = te.compute(x.shape, lambda b, i, j: scale[b, i] * wide[b, i, j] * factor[j], "normed")
    out = te.compute(x.shape, lambda *at: normed[at].astype("float16"), "out")
    return [x, weight, out], lambda x, w: x / np.sqrt((np.float64(x) ** 2).mean(-1, keepdims=True)) * w


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


RULES = {
    "matmul": (gpu.Matmul(), lambda: product(N, 40, 24)),
    "matmul on tensor cores": (gpu.Matmul(), lambda: product(N, 128, 128, "float16", "float32")),
    "int8 matmul on tensor cores": (gpu.Matmul(), lambda: product(128, 128, 128, "int8", "int32")),
    "gemv": (gpu.GEMV(), lambda: product(1, 64, 256)),
    "low-batch gemv": (gpu.LowBatchGEMV(4), lambda: product(N, 64, 256)),
    "inner reduction": (gpu.Reduction(), lambda: unary(lambda x: topi.sum(x, 1), lambda x: x.sum(1), 3, 300)),
    "outer reduction": (gpu.Reduction(), lambda: unary(lambda x: topi.sum(x, 0), lambda x: x.sum(0), 50, 32)),
    "softmax": (gpu.GeneralReduction(), lambda: unary(topi.nn.softmax, softmax, 3, N)),
    "argmax": (
        gpu.GeneralReduction(),
        lambda: unary(lambda x: topi.argmax(x, 1), lambda x: x.argmax(1), 3, N),
    ),
    "rms norm": (gpu.RMSNorm(), rms_norm),
    "transpose": (gpu.Transpose(), lambda: unary(topi.transpose, np.transpose, 48, 80)),
    "fallback": (gpu.Fallback(), lambda: unary(lambda x: topi.max(x, 0), lambda x: x.max(0), 5, N)),
}
if not FULL_SWEEP:  # TVM is very slow the first time that it tensorises
    RULES = {name: rule for name, rule in RULES.items() if "tensor cores" not in name}


@cache
def scheduled(name):
    rule, build = RULES[name]
    tensors, expected = build()
    start = te.create_prim_func(tensors).with_attr("global_symbol", "main")
    with CUDA:
        return start, rule.apply(start, CUDA, False), expected


def assert_right(function, expected, earlier=None, run=poisoned, n=37, **given):
    args = arguments(function, {"n": n}, **given)
    tolerance = 2e-3 if args[0].dtype == np.float16 else 1e-4
    np.testing.assert_allclose(run(function, args)[-1], expected(*args[:-1]), rtol=tolerance, atol=tolerance)
    assert race_in(function, args, earlier) is None


@pytest.mark.sliced(first=6, second=1)
@pytest.mark.parametrize("name", RULES)
def test_a_rule_of_dlight(name):
    _, schedule, expected = scheduled(name)
    assert_right(wb.from_tvm(schedule.mod)["main"], expected)


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize("name", RULES)
def test_a_rule_of_dlight_on_jax(name):
    _, schedule, expected = scheduled(name)
    assert_right(wb.from_tvm(schedule.mod)["main"], expected, run=on_jax)


def assert_each_right(modules, expected, **options):
    earlier = None
    for number, module in enumerate(modules):
        if not number or not tvm_ffi.structural_equal(module, modules[number - 1]):
            function = with_inlined_kernels(wb.from_tvm(module))["main"]
            assert_right(function, expected, earlier, **options)
            earlier = function


@pytest.mark.sliced(first=1, second=0)
@pytest.mark.parametrize("name", RULES if FULL_SWEEP else ["inner reduction", "softmax", "gemv"])
def test_each_step_of_a_schedule(name):
    start, schedule, expected = scheduled(name)
    replay, modules = tvm.s_tir.Schedule(start), []

    def before_each(instruction, inputs, attrs, decision):
        modules.append(replay.mod.clone())
        return decision

    schedule.trace.apply_to_schedule(replay, False, before_each)
    assert_each_right(modules, expected)


def lowering_of(module):
    """The module after each pass of TVM's kernel build, until the host's half takes packed arguments."""
    names, modules = [], []

    @tvm.instrument.pass_instrument
    class Recorder:
        def run_after_pass(self, module, info):
            names.append(info.name)
            modules.append(module.clone())

    with CUDA, tvm.transform.PassContext(instruments=[Recorder()]):
        tirx.get_tir_pipeline("s_tir")[0](tirx.transform.BindTarget(CUDA)(module))
    return modules[: next(at for at, name in enumerate(names) if name.endswith("MakePackedAPI"))]


@pytest.mark.sliced(first=1, second=0)
@pytest.mark.parametrize("name", RULES if FULL_SWEEP else ["inner reduction", "outer reduction"])
def test_each_stage_of_lowering(name):
    _, schedule, expected = scheduled(name)
    assert_each_right(lowering_of(schedule.mod), expected)


@pytest.mark.parametrize(
    ("build", "expected", "n"),
    [
        (topi.gpu.sort, np.sort, 200),
        (topi.gpu.argsort, np.argsort, 9),
        (lambda x: topi.gpu.cumsum(x, 1), lambda x: x.cumsum(1), 21),
    ],
)
def test_a_sort_or_a_scan_for_the_gpu(build, expected, n):
    with CUDA:
        tensors, _ = unary(build, expected, 2, N)
    assert_right(wb.from_tvm(te.create_prim_func(tensors)), expected, n=n)


@pytest.mark.parametrize("run", [poisoned, on_jax])
def test_a_sort_for_the_cpu_calls_the_runtime(run):
    tensors, expected = unary(lambda x: topi.argsort(x, None, 0, False), lambda x: np.argsort(-x, 0), N, 3)
    assert_right(wb.from_tvm(te.create_prim_func(tensors)), expected, run=run)


@pytest.mark.parametrize("load", [wb.interpret, wb.compile])
def test_a_legalised_inspection_reads_the_tensors_fields(load):
    module = wb.parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(dtype="float16", ndim=3), axis: R.Prim("int64")):
        return (
            R.inspect.tensor_shape_i(x, axis), R.inspect.tensor_stride_i(x, axis),
            R.inspect.tensor_ndim(x), R.inspect.tensor_dtype_bits(x), R.inspect.tensor_elem_offset(x),
        )
""")
    legalised = wb.from_tvm(tvm.relax.transform.LegalizeOps()(wb.to_tvm(module)))
    assert "tvm_struct_get" in legalised.script()
    assert load(legalised)["main"](np.zeros((2, 5, 7), "float16"), 1) == (5, 7, 3, 16, 0)


def test_the_cumsum_of_long_rows():
    function = wb.from_tvm(gpu_generic.gpu_2d_continuous_cumsum())
    args = arguments(function, {"m": 2, "n": 1100})
    np.testing.assert_array_equal(poisoned(function, args)[1], args[0].cumsum(1))
    assert race_in(function, args) is None


def test_sampling_from_uniform_numbers():
    function, rows = wb.from_tvm(gpu_generic.gpu_multinomial_from_uniform()), [0, 1, 1]
    chances, draws = softmax(np.random.default_rng(0).normal(size=(2, 700))), np.array([[0.1], [0.95], [0.5]])
    args = [np.float32(chances), np.float32(draws), np.array(rows)[:, None], np.zeros((3, 1), "int64")]
    np.testing.assert_array_equal(poisoned(function, args)[3][:, 0], (chances[rows].cumsum(1) < draws).sum(1))
    assert race_in(function, args) is None
