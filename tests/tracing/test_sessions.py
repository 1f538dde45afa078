"""Models that keep a cache are checked on a sequence of calls, so that the cache is really read."""

from itertools import zip_longest

import llms
import numpy as np
import pytest
import tvm
import tvm_ffi

import workbench as wb
from workbench.tracing.runners import Runner
from workbench.tracing.workloads import Request, kernel_workloads, workloads

RUNNING_SUM = """
@I.ir_module
class Module:
    @R.function
    def start() -> R.Any:
        empty = R.zeros((4, 2), "float32")
        return R.call_pure_packed(
            "vm.builtin.attention_kv_cache_create", empty, R.shape([4, 2]), 0, ty_args=R.Any
        )

    @R.function
    def feed(x: R.Tensor(("n", 2), "float32"), seen: R.Shape(["past"]), cache: R.Any):
        n, past = T.int64(), T.int64()
        grown = R.call_pure_packed("vm.builtin.attention_kv_cache_append", cache, x, ty_args=R.Any)
        rows = R.call_pure_packed(
            "vm.builtin.attention_kv_cache_view", grown, R.shape([past + n, 2]),
            ty_args=R.Tensor((past + n, 2), "float32"),
        )
        return R.sum(rows, axis=[0])

    @R.function
    def note(row: R.Tensor((1, 2), "float32"), cache: R.Any):
        kept = R.exp(row)
        grown = R.call_pure_packed("vm.builtin.attention_kv_cache_append", cache, kept, ty_args=R.Any)
        return row
"""
FORGETFUL = RUNNING_SUM.replace(
    "R.sum(rows, axis=[0])", "R.sum(R.strided_slice(rows, [0], [past], [past + n]), axis=[0])"
)
X = np.arange(6, dtype="float32").reshape(3, 2)


def usual_workloads(module):
    return [each for each in workloads([module], Request(), Runner) if not each.is_extreme]


def test_a_session_creates_fills_and_reads_the_cache():
    module = wb.parse(RUNNING_SUM)
    session, extreme = workloads([module], Request(), Runner)
    first, second, third, last = session.turns
    assert [turn.function for turn in session.turns] == ["feed", "feed", "feed", "note"]
    assert [len(turn.args[0]) for turn in (first, second, third)] == [35, 32, 1]
    assert abs(first.args[0]).max() < 10 < abs(extreme.turns[0].args[0]).max()
    assert (first.args[1], second.args[1]) == ((0,), (len(first.args[0]),))
    rows = np.concatenate([first.args[0], second.args[0], third.args[0]])
    for _ in range(2):
        _, _, total, _, ((held,),) = session.run(Runner(module))
        np.testing.assert_allclose(total, rows.sum(0), rtol=1e-5)
        np.testing.assert_allclose(held, np.concatenate([rows, np.exp(last.args[0])]), rtol=1e-6)


@pytest.mark.parametrize(
    ("broken", "function"),
    [(FORGETFUL, "feed"), (RUNNING_SUM.replace("R.exp", "R.sin"), "note")],
    ids=["read", "write"],
)
def test_a_fault_that_only_the_cache_shows_is_found(broken, function):
    assert wb.trace([RUNNING_SUM, broken]).first_divergence.function == function


def test_a_function_that_cannot_run_leaves_the_others_checked():
    original, broken = (
        text.replace(
            "R.exp(row)", 'R.call_pure_packed("vendor.absent", row, ty_args=R.Tensor((1, 2), "float32"))'
        )
        for text in (RUNNING_SUM, FORGETFUL)
    )
    assert wb.trace([original, broken]).first_divergence.function == "feed"


def script(vm):
    cache = vm["start"]()
    vm["feed"](tvm.runtime.tensor(X), tvm_ffi.Shape([0]), cache)
    vm["feed"](X[:1], wb.Shape([3]), cache)


def given_cache(form):
    cache = wb.interpret(wb.parse(RUNNING_SUM))["start"]()
    wb.get_global_func("vm.builtin.attention_kv_cache_append")(cache, X)
    args = [X, wb.Shape([3]), cache]
    by_function = {"note": [X[:1], cache], "feed": [X, wb.Shape([4]), cache]}
    return cache, {"inputs": args, "function": "feed"} if form == "list" else {"inputs": by_function}


@pytest.mark.parametrize("form", ["list", "by function", "script"])
def test_the_user_gives_the_calls(form):
    cache, keywords = (None, {"inputs": script}) if form == "script" else given_cache(form)
    legalized = wb.transform.LegalizeOps()(wb.parse(RUNNING_SUM))
    trace = wb.trace([RUNNING_SUM, legalized, FORGETFUL], **keywords)
    assert (trace.first_divergence.step, trace.first_divergence.function) == (trace[1], "feed")
    assert not trace.unchecked
    assert cache is None or cache.contents()[0].shape == X.shape


@pytest.mark.parametrize("name", ["tensor_cache", "paged_cache"])
def test_an_llm_is_prefilled_and_decoded_with_logits_in_range(name):
    module = wb.from_tvm(llms.exported(name)[0])
    *others, session = usual_workloads(module)
    assert {each.function for each in others} == ({"embed"} if name == "paged_cache" else set())
    assert [turn.function for turn in session.turns] == ["prefill"] * 3 + ["decode"]
    *results, caches = session.run(Runner(module))
    assert all(0.3 < logits.std() < 3 for logits, _ in results)
    tokens = sum(turn.batch[0] for turn in session.turns)
    assert tokens > 32 and all(tokens in array.shape for cache in caches for array in cache)


def test_a_changed_kernel_of_the_paged_cache_is_checked_alone():
    module = wb.from_tvm(llms.exported("paged_cache")[0])
    name = "batch_decode_paged_kv_cpu"
    broken = wb.parse(module[name].script().replace("page_table_indptr[b + 1]", "page_table_indptr[b] + 1"))
    (workload,) = kernel_workloads([module], name, Runner)
    expected, actual = (
        workload.run(Runner(each)) for each in (module, module.with_functions({name: broken}))
    )
    assert np.isfinite(expected[0]).all() and not np.allclose(expected[0], actual[0], atol=0.01)


class Batched(llms.PagedCacheModel):
    """The batched functions of MLC-LLM, under other names."""

    def many(self, embedded, positions, cache):
        return llms.op.take(self.step(embedded, cache)[0], positions, axis=1), cache

    def step(self, embedded, cache):
        qkv = llms.op.reshape(embedded, (*embedded.shape[:2], llms.HEADS + 2 * llms.KV_HEADS, llms.HEAD))
        return cache.attention_with_fused_qkv(0, qkv, llms.HEADS, sm_scale=0.25), cache

    def get_default_spec(self):
        spec, plain = llms.nn.spec, {"$": {"param_mode": "none", "effect_mode": "none"}}
        rest = {"cache": spec.Object(object_type=llms.kv_cache.PagedKVCache), **plain}
        rows, positions = spec.Tensor((1, "length", 128), "float16"), spec.Tensor(("batch",), "int32")
        methods = {
            "many": {"embedded": rows, "positions": positions, **rest},
            "step": {"embedded": spec.Tensor(("batch", 1, 128), "float16"), **rest},
            "create_cache": dict.fromkeys(("sequences", "tokens", "chunk", "page", "slides"), int) | plain,
        }
        return spec.ModuleSpec.from_raw(methods, self)


def test_batches_drive_several_sequences():
    model = Batched(llms.TARGETS["llvm"])
    module = wb.from_tvm(model.export_tvm(model.get_default_spec())[0])
    (session,) = usual_workloads(module)
    assert [(turn.function, len(turn.batch)) for turn in session.turns] == [
        ("many", 3),
        ("many", 3),
        ("many", 1),
        ("step", 3),
    ]
    keys = session.run(Runner(module))[-1][0][::2]
    added = zip_longest(*(turn.batch for turn in session.turns), fillvalue=0)
    assert [each.shape[1] for each in keys] == list(map(sum, added))


def test_the_values_of_one_run_take_no_script():
    with pytest.raises(wb.WorkbenchError, match="only one call"):
        wb.values(wb.parse(RUNNING_SUM), script)


def test_a_script_may_write_to_its_results_and_to_an_array_that_it_passes_again():
    text = '@R.function\ndef main(x: R.Tensor((2048,), "float32")):\n    return R.negative(x)'
    seen = []

    def edit(vm):
        x = np.ones(2048, "float32")
        for x[1] in (2, 3):  # no sample of the array has this element
            result = vm["main"](x)
            seen.append(float(result[1]))
            result[1] = 0

    assert wb.trace(wb.transform.vm_pipeline(), wb.parse(text), edit).verdict == "same"
    assert seen == [-2, -3] * (len(seen) // 2)
