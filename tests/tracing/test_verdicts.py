"""A trace is never clean when a stage is wrong, and blames no pass that is right."""

import re

import llms
import numpy as np
import pytest
import tvm
from tvm import relax

import workbench as wb
from workbench import transform
from workbench.runtime import kernels
from workbench.tracing.checking import check
from workbench.tracing.runners import Runner
from workbench.tracing.steps import Step
from workbench.tracing.verdicts.digests import Digests

LOWERING = transform.vm_pipeline()


def traced(original, *stages, **options):
    """A trace of texts or modules, whose passes are named A, B, C and so on."""
    return wb.trace([("original", original), *zip("ABCDE", stages, strict=False)], **options)


def edited(text, old, new):
    text = text if isinstance(text, str) else text.script()
    assert old in text
    return text.replace(old, new)


def assert_clean(trace):
    assert trace.first_divergence is None
    assert not trace.unchecked


def reduction(dtype="float32", init="0", update="Y[a] + X[a, b]", loop="range(8)"):
    start = "" if init is None else f"with T.init():\n                        Y[a] = T.{dtype}({init})"
    return f"""
@I.ir_module
class M:
    @T.prim_func(private=True, s_tir=True)
    def total(X: T.Buffer((4, 8), "{dtype}"), Y: T.Buffer((4,), "{dtype}")):
        for i in range(4):
            for k in {loop}:
                with T.sblock("sum"):
                    a, b = T.axis.remap("SR", [i, k])
                    {start}
                    Y[a] = {update}
    @R.function
    def main(x: R.Tensor((4, 8), "{dtype}")):
        twice = R.concat([x, x])
        turned = R.flip(twice, 0)
        half = R.strided_slice(turned, [0], [0], [4])
        y = R.call_tir(M.total, (half,), R.Tensor((4,), "{dtype}"))
        return R.flip(y, 0)
"""


# Memory that nothing wrote


@pytest.mark.parametrize(
    ("dtype", "init", "update"),
    [
        ("float32", "0", "Y[a] + X[a, b]"),
        ("float16", "-65504", "T.max(Y[a], X[a, b])"),
        ("float32", "-1e30", "T.Select(Y[a] >= X[a, b], Y[a], X[a, b])"),
        ("float32", "1e30", "T.Select(Y[a] <= X[a, b], Y[a], X[a, b])"),
        ("int32", "0", "Y[a] + X[a, b]"),
        ("int32", "1000", "T.min(Y[a], X[a, b])"),
        ("uint8", "0", "T.max(Y[a], X[a, b])"),
        ("bool", "True", "Y[a] and (X[a, b] or b >= 0)"),
    ],
)
def test_a_lost_init_is_named_with_its_kernel_and_buffer(dtype, init, update):
    found = traced(reduction(dtype, init, update), reduction(dtype, None, update)).first_divergence
    assert (found.pass_name, found.binding) == ("A", "y")
    assert "kernel `total`, block `sum`, the buffer `Y` depends on uninitialised memory" in found.reason


def test_a_lost_init_is_recognised_in_a_storage_that_holds_a_stale_tensor():
    right = LOWERING(wb.parse(reduction()))
    wrong = right.with_functions({"total": wb.parse(reduction(init=None))["total"]})
    assert "`Y` depends on uninitialised memory" in traced(right, wrong).first_divergence.reason


def test_the_interpreter_still_zeroes_new_memory():
    x = np.ones((4, 8), "float32")
    assert wb.interpret(wb.parse(reduction(init=None)))["main"](x).tolist() == [8] * 4


PADDED = """
@I.ir_module
class M:
    @T.prim_func(private=True, s_tir=True)
    def double(X: T.Buffer((6,), "DTYPE"), Y: T.Buffer((6,), "DTYPE")):
        padded = T.sblock_alloc_buffer((8,), "DTYPE")
        doubled = T.sblock_alloc_buffer((8,), "DTYPE")
        for i in range(6):
            padded[i] = X[i]
        for i in range(6):
            doubled[i] = padded[i] + padded[i]
        for j in range(6):
            Y[j] = doubled[j]
    @R.function
    def main(x: R.Tensor((6,), "DTYPE")):
        y = R.call_tir(M.double, (x,), R.Tensor((6,), "DTYPE"))
        return R.negative(R.flip(R.negative(y), 0))
"""


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_reading_padding_that_reaches_no_result_is_no_fault(dtype):
    text = PADDED.replace("DTYPE", dtype)
    assert_clean(
        traced(text, edited(text, "range(6):\n            doubled", "range(8):\n            doubled"))
    )


def test_an_original_that_leaves_memory_unwritten_gets_no_pass_blamed():
    text = edited(PADDED.replace("DTYPE", "float32"), "j in range(6)", "j in range(5)")
    trace = wb.trace(LOWERING, wb.parse(text))
    assert trace.first_divergence is None
    assert "uninitialised memory in the original" in trace.blind_spots[0]
    assert traced(text, edited(text, "padded[i] + padded[i]", "padded[i]")).first_divergence.binding == "y"
    assert (
        "uninitialised"
        in traced(text, edited(text, "j in range(5)", "j in range(4)")).first_divergence.reason
    )


def test_the_first_scratch_buffer_to_differ_is_named_in_a_lone_kernel():
    kernel = wb.parse(PADDED.replace("DTYPE", "float32"))["double"].with_attr("global_symbol", "double")
    found = traced(kernel, edited(kernel, "padded[i] + padded[i]", "padded[i] * padded[i]")).first_divergence
    assert (found.function, found.binding) == ("double", "doubled")
    assert "doubled[i] =" in found.location.text


@pytest.mark.parametrize(("reused", "is_wrong"), [("pair[0]", True), ("pair[1]", False)])
def test_an_in_place_call_is_judged_as_tvm_runs_it(reused, is_wrong):
    original = tvm.script.from_source(f"""
@I.ir_module
class M:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():
            t = R.exp(x)
            pair = (t, x)
            u = R.add(t, x)
            q = {reused}
            y = R.multiply(q, u)
            R.output(y)
        return y
""")
    rewritten, x = relax.transform.DataflowUseInplaceCalls()(original), np.ones(4, "float32")
    machines = (relax.VirtualMachine(tvm.compile(each, "llvm"), tvm.cpu()) for each in (original, rewritten))
    assert np.allclose(*(each["main"](tvm.runtime.tensor(x)).numpy() for each in machines)) != is_wrong
    found = traced(original, rewritten, inputs=[x]).first_divergence
    assert (found and found.reason) == (
        "it overwrites `t` in place, while that is still in use" if is_wrong else None
    )


# Accumulators

ACCUMULATING = """
@I.ir_module
class M:
    @T.prim_func(private=True, s_tir=True)
    def total(X: T.Buffer((4,), "float16"), Y: T.Buffer((1,), "float16")):
        acc = T.sblock_alloc_buffer((1,), "float32")
        acc[0] = 0
        for k in range(4):
            acc[0] = acc[0] + X[k]
        Y[0] = T.Cast("float16", acc[0])
    @R.function
    def main(x: R.Tensor((4,), "float16")):
        y = R.call_tir(M.total, (x,), R.Tensor((1,), "float16"))
        return y
"""
NARROWED = edited(ACCUMULATING, '(1,), "float32"', '(1,), "float16"')


@pytest.mark.parametrize(
    "narrowed",
    [
        NARROWED,
        NARROWED.replace("total", "fused_total").replace("acc", "partial"),
        edited(ACCUMULATING, "acc[0] + X[k]", 'T.Cast("float16", acc[0]) + X[k]'),
        edited(ACCUMULATING, "acc[0] + X[k]", 'T.Cast("float16", acc[0] + X[k])'),
    ],
    ids=["the buffer", "renamed", "the addition", "each total"],
)
def test_a_narrowed_accumulator_diverges_even_where_the_inputs_cannot_show_it(narrowed):
    stages = [("original", ACCUMULATING), ("ToMixedPrecision", narrowed)]
    found = wb.trace(stages, inputs=[np.ones(4, "float16")]).first_divergence
    assert "narrowed from float32 to float16" in found.reason
    assert_clean(traced(narrowed, ACCUMULATING))


PRODUCT = """
@R.function
def main(x: R.Tensor((2, 4096), "float16"), w: R.Tensor((4096, 2), "float16")):
    wide = R.matmul(x, w, out_dtype="float32")
    y = R.astype(wide, "float16")
    return y
"""
NARROW_PRODUCT = edited(PRODUCT, ', out_dtype="float32"', "")


def test_an_operator_that_loses_its_wide_result_diverges():
    assert traced(PRODUCT, NARROW_PRODUCT).first_divergence.binding == "wide"


def test_legalising_a_narrow_sum_is_rounding_of_the_size_that_tvm_shows():
    inputs = [np.ones((2, 4096), "float16"), np.ones((4096, 2), "float16")]
    original = wb.to_tvm(wb.IRModule({"main": wb.parse(NARROW_PRODUCT)}))
    legalised = relax.transform.LegalizeOps()(original)
    machine = relax.VirtualMachine(tvm.compile(legalised, "llvm"), tvm.cpu())
    assert machine["main"](*map(tvm.runtime.tensor, inputs)).numpy()[0, 0] == 4096 / 2
    trace = traced(original, legalised, inputs=inputs)
    assert_clean(trace)
    assert re.fullmatch(r"sums now accumulate in float16, .* from 0% to 50%", trace.rounding[trace[0]])


def test_a_narrowing_is_found_beside_sums_that_were_narrow_already():
    text = """
@R.function
def main(x: R.Tensor((2, 8), "float16"), w: R.Tensor((8, 8), "float16")):
    product = R.matmul(x, w)
    normed = R.nn.rms_norm(product, R.ones((8,), "float16"), axes=[1])
    return normed
"""
    legalised = relax.transform.LegalizeOps()(wb.to_tvm(wb.IRModule({"main": wb.parse(text)})))
    assert_clean(traced(text, legalised))
    narrowed = re.sub(r"(alloc_buffer\(\(.*\))\)", r'\1, "float16")', legalised.script())
    narrowed = re.sub(r"(def |cls\.)rms_norm", r"\1fused", narrowed.replace("float32", "float16"))
    found = traced(legalised, narrowed).first_divergence
    assert (found.binding, "kernel `fused` is narrowed" in found.reason) == ("normed", True)


# Races

BOUND = 'T.thread_binding(8, thread="blockIdx.x")'


@pytest.mark.parametrize("loop", [BOUND, "T.parallel(8)"])
def test_a_race_is_laid_on_the_pass_that_brings_it(loop):
    found = traced(reduction(), reduction(loop="T.unroll(8)"), reduction(loop=loop)).first_divergence
    assert (found.pass_name, found.function) == ("B", "total")
    assert "`Y" in found.reason


def test_a_race_in_the_original_is_a_blind_spot():
    racing = reduction(loop=BOUND)
    trace = traced(racing, racing.replace("total", "renamed").replace("Y[a] + X[a, b]", "X[a, b] + Y[a]"))
    assert trace.first_divergence is None
    assert "`total` races in the original" in trace.blind_spots[0]


# Logic and rounding

MLP = """
@I.ir_module
class M:
    @R.function
    def main(x: R.Tensor((8, 64), "DTYPE"), v: R.Tensor((64, 64), "DTYPE"), w: R.Tensor((64, 64), "DTYPE")):
        with R.dataflow():
            a = R.matmul(x, v)
            h = R.nn.gelu(a)
            s = R.multiply(h, R.const(0.25, "DTYPE"))
            y = R.matmul(s, w)
            out = R.add(y, x)
            R.output(out)
        return out
"""


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("old", "new", "binding"), [("gelu", "relu", "h"), ("0.25", "0.2625", "s")])
def test_gross_faults_in_narrow_floats_are_located(dtype, old, new, binding):
    text = MLP.replace("DTYPE", dtype)
    assert traced(text, edited(text, old, new)).first_divergence.binding == binding


def test_a_small_fault_is_found_after_memory_is_planned():
    lowered = LOWERING(wb.parse(MLP.replace("DTYPE", "float16")))
    found = traced(lowered, edited(lowered, "0.7071", "0.7091")).first_divergence
    assert "kernel `gelu`" in found.reason


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_another_order_of_rounding_is_no_fault_even_before_a_floor(dtype):
    text = edited(MLP.replace("DTYPE", dtype), "R.add(y, x)", "R.floor(y)")
    assert_clean(
        traced(
            text,
            edited(
                text, "R.matmul(s, w)", f'R.matmul(h, w * R.const(0.75, "{dtype}")) / R.const(3, "{dtype}")'
            ),
        )
    )


def test_widening_keeps_the_meaning_of_bits():
    text = """
@T.prim_func(s_tir=True)
def unpack(Q: T.Buffer((32,), "uint16"), X: T.Buffer((32,), "float16"), Y: T.Buffer((32,), "float16")):
    for i in range(32):
        Y[i] = VALUE * X[i] * T.float16(0.3)
"""
    nibble = "T.bitwise_and(Q[i], T.uint16(15))"
    plain = text.replace("VALUE", f'T.Cast("float16", {nibble})')
    # 0x6400 is 1024.0, whose last bits count in ones.
    trick = f'(T.reinterpret("float16", T.bitwise_or({nibble}, T.uint16(25600))) - T.float16(1024))'
    fast = text.replace("VALUE * X[i] * T.float16(0.3)", f"{trick} * (X[i] * T.float16(0.3))")
    assert_clean(traced(plain, fast))
    assert traced(plain, edited(fast, "0.3", "0.303")).first_divergence.binding == "Y"


def test_rounding_by_integer_arithmetic_is_unchecked_and_not_blamed():
    legalised = relax.transform.LegalizeOps()(tvm.script.from_source(MLP.replace("DTYPE", "bfloat16")))
    trace = traced(legalised, tvm.tirx.transform.BF16ComputeLegalize()(legalised))
    assert trace.first_divergence is None
    assert "cannot be widened" in trace.unchecked[trace[0]]


@pytest.mark.parametrize("seed", range(2))
def test_constants_that_tvm_folds_in_float16_are_no_fault(seed):
    random = np.random.default_rng(seed)
    v, w = (random.normal(size=(64, 64)).astype("float16") / 8 for _ in range(2))
    text = edited(
        MLP.replace("DTYPE", "float16"), "R.matmul(s, w)", "R.matmul(s, R.matmul(R.tanh(v), w) - v)"
    )
    bound = wb.to_tvm(transform.BindParams("main", {"v": v, "w": w})(wb.parse(text)))
    folded = wb.from_tvm(relax.transform.FoldConstant()(bound))
    assert_clean(traced(bound, folded))
    assert traced(bound, edited(folded, "R.nn.gelu", "R.nn.relu")).first_divergence.binding == "h"


def test_a_temporary_whose_name_tvm_reuses_is_not_blamed():
    original = tvm.script.from_source("""
@I.ir_module
class M:
    @R.function
    def main(x: R.Tensor((4, 4), "float32"), a: R.Tensor((4, 4), "float32"), b: R.Tensor((4,), "float32")):
        with R.dataflow():
            y = R.matmul(x, R.add(a, b))
            z = R.tanh(R.add(y, x))
            R.output(z)
        return z
""")
    assert traced(original, relax.transform.ExpandMatmulOfSum()(original)).first_divergence.binding == "y"


def test_an_overflow_that_a_pass_brings_diverges():
    text = """
@R.function
def main(x: R.Tensor((2, 4), "float16")):
    y = R.nn.softmax(x)
    return y
"""
    naive = edited(text, "R.nn.softmax(x)", "R.exp(x) / R.sum(R.exp(x), [1], keepdims=True)")
    found = traced(text, naive, inputs=[np.arange(8, 16, dtype="float16").reshape(2, 4)]).first_divergence
    assert (found.binding, found.reason.split(":")[0]) == ("y", "it overflows in float16")


@pytest.mark.parametrize(("name", "out_dtype"), [("Unnamed", "float32"), ("ToMixedPrecision", "float16")])
def test_mixed_precision_is_rounding_but_a_fault_inside_it_is_found(name, out_dtype):
    original = tvm.script.from_source(MLP.replace("DTYPE", "float32"))
    mixed = relax.transform.ToMixedPrecision(out_dtype)(original)
    trace = wb.trace(
        [("original", original), (name, mixed), ("LegalizeOps", relax.transform.LegalizeOps()(mixed))]
    )
    assert_clean(trace)
    assert "float16 on purpose" in trace.rounding[trace[0]]
    wrong = edited(mixed, "R.nn.gelu(", "R.nn.gelu_tanh(R.nn.relu(").replace(
        "R.nn.gelu_tanh(R.nn.relu(", "R.nn.silu("
    )
    assert wb.trace([("original", original), (name, wrong)]).first_divergence.pass_name == name


def test_a_stated_tolerance_also_binds_a_pass_that_means_to_round():
    original = tvm.script.from_source(MLP.replace("DTYPE", "float32"))
    stages = [("original", original), ("ToMixedPrecision", relax.transform.ToMixedPrecision()(original))]
    assert wb.trace(stages, rtol=1e-6, atol=1e-6).first_divergence
    assert_clean(wb.trace(stages, rtol=0.1, atol=0.1))


# What cannot be checked

CALLING = """
@I.ir_module
class M:
    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32")):
        HOOK
        y = R.exp(x)
        return y
    @R.function
    def other(x: R.Tensor((4,), "float32")):
        z = R.sin(x)
        return z
"""
RUNNABLE = CALLING.replace("HOOK", "")
LACKING = CALLING.replace("HOOK", 'handle = R.call_packed("vendor.missing", x, ty_args=(R.Any,))')


def test_a_divergence_after_unchecked_stages_names_them_all():
    modules = [wb.parse(text) for text in (RUNNABLE, LACKING, RUNNABLE.replace("exp", "tanh"), RUNNABLE)]
    steps = [
        Step("A", modules[0], modules[1]),
        Step("B", modules[1], modules[1], unread="it is cut short"),
        Step("C", modules[1], modules[2]),
        Step("D", modules[2], modules[3]),
    ]
    findings = check(modules[0], steps)
    found = findings.divergence
    assert (found.pass_name, found.binding) == ("A or B or C", "y")
    assert (found.suspects, found.step) == (tuple(steps[:2]), steps[2])
    assert list(findings.verdicts(steps).values()) == ["unchecked", "unchecked", "different", "unchecked"]


def test_a_stage_that_agrees_clears_the_unchecked_ones_before_it():
    trace = traced(RUNNABLE, LACKING, RUNNABLE, RUNNABLE.replace("exp", "tanh"))
    assert (list(trace.unchecked), trace.first_divergence.pass_name) == ([trace[0]], "C")


def test_a_function_that_cannot_run_leaves_the_others_checked():
    assert traced(RUNNABLE, LACKING, LACKING.replace("sin", "cos")).first_divergence.pass_name == "B"
    trace = traced(
        LACKING, LACKING.replace("R.sin(x)", "R.negative(R.sin(-x))"), LACKING.replace("exp", "tanh")
    )
    assert (trace.first_divergence, list(trace.unchecked)) == (None, [trace[1]])


def test_a_fault_that_only_a_cache_keeps_is_located():
    text = """
@I.ir_module
class M:
    @R.function
    def start():
        rows = R.zeros((4, 2), "float32")
        size = R.shape([4, 2])
        return R.call_pure_packed("vm.builtin.attention_kv_cache_create", rows, size, 0, ty_args=R.Any)
    @R.function
    def note(row: R.Tensor((1, 2), "float32"), cache: R.Any):
        kept = R.exp(row)
        grown = R.call_pure_packed("vm.builtin.attention_kv_cache_append", cache, kept, ty_args=R.Any)
        return row
"""
    found = traced(text, edited(text, "R.exp", "R.sin")).first_divergence
    assert (found.function, found.binding) == ("note", "kept")


def test_a_changed_kernel_that_no_run_reaches_is_checked_alone():
    text = edited(
        PADDED.replace("DTYPE", "float32"),
        '"float32")):\n        y =',
        '"float32"), on: R.Tensor((), "bool")):\n        if on:\n            y =',
    )
    text = edited(text, "        return R.neg", "        else:\n            y = x\n        return R.neg")
    inputs = [np.ones(6, "float32"), np.array(False)]
    found = traced(text, edited(text, "padded[i] + padded[i]", "padded[i]"), inputs=inputs).first_divergence
    assert (found.function, found.binding) == ("double", "doubled")
    opaque = edited(text, "padded[i] + padded[i]", 'T.call_extern("float32", "vendor_double", padded[i])')
    trace = traced(text, opaque, inputs=inputs)
    assert trace.first_divergence is None
    assert "`double`, which no run reached" in trace.unchecked[trace[0]]


def test_the_kernels_of_a_paged_cache_are_not_taken_on_trust():
    original = wb.from_tvm(llms.exported("paged_cache")[0])

    def with_edit(name, old, new):
        text = original.script()
        start = text.index(f"def {name}(")
        return wb.trace([original, text[:start] + edited(text[start:], old, new)], function="decode")

    broken = with_edit("tir_kv_cache_transpose_append", "= k_data[", "= v_data[")
    assert broken.first_divergence.function == "tir_kv_cache_transpose_append"
    assert "its own kernels were not run" in broken.blind_spots[0]
    rewired = with_edit(
        "create_cache", "cls.tir_kv_cache_transpose_append,", "cls.tir_kv_cache_debug_get_kv,"
    )
    assert (rewired.verdict, rewired.first_divergence) == ("unchecked", None)


def test_a_kernel_runs_once_for_all_the_stages_that_share_it(monkeypatch):
    calls, run = [], kernels.Kernel.run
    monkeypatch.setattr(
        kernels.Kernel, "run", lambda self, *args: calls.append(self.name) or run(self, *args)
    )
    texts = [module.script() for module in wb.trace(LOWERING, wb.parse(reduction())).modules]
    assert_clean(wb.trace(texts, inputs=[np.ones((4, 8), "float32")]))
    assert calls.count("total") == 1


def test_a_kernel_that_writes_all_of_its_integers_needs_no_stage_to_run_again(monkeypatch):
    runs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda self, *args: runs.append(self.mode.fill) or run(self, *args))
    assert_clean(wb.trace(LOWERING, wb.parse(reduction("int32")), [np.ones((4, 8), "int32")]))
    assert set(runs) == {"nan"}


def test_a_mask_that_nothing_wrote_is_found_although_the_first_fill_is_right():
    text = """
@I.ir_module
class M:
    @T.prim_func(private=True, s_tir=True)
    def ones(Y: T.Buffer((4,), "bool")):
        for i in range(4):
            Y[i] = T.bool(True)
    @T.prim_func(private=True, s_tir=True)
    def count(X: T.Buffer((4,), "bool"), Y: T.Buffer((4,), "int32")):
        for i in range(4):
            Y[i] = T.Cast("int32", X[i])
    @R.function(pure=False)
    def main():
        mask = R.builtin.alloc_tensor(R.shape([4]), "bool", 0)
        counts = R.builtin.alloc_tensor(R.shape([4]), "int32", 0)
        M.ones(mask)
        M.count(mask, counts)
        return counts
"""
    for wrong in edited(text, "M.ones(mask)", ""), text.replace("range(4)", "range(3)", 1):
        assert "uninitialised" in traced(text, wrong).first_divergence.reason


def test_a_digest_does_not_outlive_its_array():
    digests, memory = Digests(), np.zeros(1024, "float32")
    digests.freeze(frozen := memory[:])
    before = digests.of(frozen)
    del frozen
    memory[-1] = 1
    assert digests.of(memory) != before


# Sharded programs

SHARDED = """
@R.function
def main(x: R.Tensor((4, 4), "float32")):
    shifted = R.add(x, R.const(1.0, "float32"))
    logged = R.log(shifted)
    rooted = R.sqrt(logged)
    return rooted
"""
SHARDING = transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})


def test_a_fault_in_a_per_device_function_is_located():
    lowered = transform.LowerDistIR()(SHARDING(wb.parse(SHARDED)))
    found = traced(lowered, edited(lowered, "R.log", "R.exp")).first_divergence
    assert (found.function, found.binding) == ("main_per_device", "logged")


def test_the_first_nan_is_the_same_in_every_form():
    x = np.ones((4, 4), "float32")
    x[0, 0], x[3, 1] = -0.5, -5  # the first device has its first NaN later than the second
    module = wb.parse(SHARDED)
    allocated = transform.CallTIRRewrite()(transform.LegalizeOps()(module))
    for form in module, SHARDING(module), transform.LowerDistIR()(SHARDING(module)), allocated:
        assert wb.values(form, [x]).first_nan.name == "logged"
    assert "logged =" in wb.values(LOWERING(module), [x]).first_nan.location.text
