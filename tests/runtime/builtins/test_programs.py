"""Programs that call builtins, on both executors. Most are lowered by TVM's own passes."""

from functools import cache

import jax
import numpy as np
import pytest
import tvm
from tvm import relax

import workbench as wb
from workbench.ops.externs import registered_for_now

executors = pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
X = np.arange(8, dtype="float32").reshape(2, 4)
LOWERING = (
    *("LegalizeOps", "RewriteDataflowReshape", "ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite"),
    *("StaticPlanBlockMemory", "RewriteCUDAGraph", "LowerAllocTensor", "KillAfterLastUse"),
    *("LowerRuntimeBuiltin", "ComputePrimValue", "VMShapeLower"),
)


def program(*lines, params='x: R.Tensor((2, 4), "float32")', pure=False):
    body = "".join(f"        {line}\n" for line in lines)
    return f"@I.ir_module\nclass Module:\n    @R.function({pure=})\n    def main({params}):\n{body}"


@cache
def lowered(text, passes=LOWERING, cuda_graph=False):
    module = wb.to_tvm(wb.parse(text))
    with (
        tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": cuda_graph}),
        tvm.target.Target("llvm"),
    ):
        for name in passes:
            module = getattr(relax.backend if name.startswith("Dispatch") else relax.transform, name)()(
                module
            )
    return wb.from_tvm(module)


ROUTES = [
    'R.call_packed("NAME", x, ty_args=R.Tensor((2, 4), "float32"))',
    'R.call_pure_packed("NAME", x, ty_args=R.Tensor((2, 4), "float32"))',
    'R.call_inplace_packed("NAME", x, inplace_indices=[0], ty_args=R.Tensor((2, 4), "float32"))',
    'R.call_dps_packed("NAME", (x,), R.Tensor((2, 4), "float32"))',
    'R.call_builtin_with_ctx("NAME", (x,), ty_args=R.Tensor((2, 4), "float32"))',
    'R.call_py_func("NAME", x, out_ty=R.Tensor((2, 4), "float32"))',
]


@executors
@pytest.mark.parametrize("call", ROUTES)
def test_a_missing_function_is_unsupported_only_when_it_is_called(executor, call):
    lines = (
        'passed_on = (R.ExternFunc("my.absent"),)',
        "if flag:",
        f"    y = {call}",
        "else:",
        "    y = x",
        "return y",
    )
    text = program(*lines, params='x: R.Tensor((2, 4), "float32"), flag: R.Tensor((), "bool")')
    main = executor(wb.parse(text.replace("NAME", "vm.builtin.absent")))["main"]
    np.testing.assert_array_equal(main(X, np.False_), X)
    with pytest.raises(wb.UnsupportedError, match=r"(?s)vm\.builtin\.absent.*line 7"):
        main(X, np.True_)


@executors
def test_a_registered_function_wins_over_a_builtin(executor):
    module = wb.parse(program(f"y = {ROUTES[0].replace('NAME', 'vm.builtin.copy')}", "return R.add(y, y)"))
    np.testing.assert_array_equal(executor(module)["main"](X), 2 * X)
    with registered_for_now({"vm.builtin.copy": np.negative}):
        assert wb.get_global_func("vm.builtin.copy") is np.negative
        np.testing.assert_array_equal(executor(module)["main"](X), -2 * X)


@executors
def test_a_builtin_writes_to_a_tensor_under_all_its_names_but_not_to_the_callers(executor):
    lines = "alias = x", 'R.call_packed("tvm.contrib.sort.sort", x, x, 1, 0, ty_args=R.Tuple)', "return alias"
    given = X.copy()
    np.testing.assert_array_equal(executor(wb.parse(program(*lines)))["main"](given), X[:, ::-1])
    np.testing.assert_array_equal(given, X)


SYMBOLIC = program(
    "n, m = T.int64(), T.int64()",
    "doubled = R.concat((x, y))",
    'cast = R.match_cast(R.reshape(doubled, R.shape([n * 8])), R.Tensor((m,), "float32"))',
    'return R.add(R.exp(cast), R.ones(R.shape([m]), "float32"))',
    params='x: R.Tensor(("n", 4), "float32"), y: R.Tensor(("n", 4), "float32")',
    pure=True,
)


@executors
def test_the_shape_heap_gives_each_call_its_sizes(executor):
    module = lowered(SYMBOLIC)
    assert all(name in module.script() for name in ("alloc_shape_heap", "shape_func", "make_shape"))
    main = executor(module)["main"]
    for x in (X, X[:1], X):
        np.testing.assert_allclose(main(x, -x), np.exp([x, -x]).ravel() + 1, rtol=1e-6)


def test_the_shape_heap_works_under_the_users_jit():
    main = wb.compile(lowered(SYMBOLIC))["main"]
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(main)(X, -X), np.exp([X, -X]).ravel() + 1, rtol=1e-6)


@executors
def test_a_wrong_size_in_the_heap_fails_tvms_check(executor):
    text = lowered(SYMBOLIC).script()
    stores, compares = (
        '"vm.builtin.match_shape", x, shape_heap, 2, 1, 0',
        '"vm.builtin.match_shape", x, shape_heap, 2, 3, 0',
    )
    assert stores in text
    with pytest.raises(
        wb.WorkbenchError, match=r"param=x.*shape\[0\] mismatch to a previous populated value"
    ):
        executor(wb.parse(text.replace(stores, compares)))["main"](X, X)


def test_loading_sizes_does_not_split_a_compiled_program(compilations):
    lines = [f"x{n + 1} = R.exp(R.reshape(x{n}, (-1, {2 + n % 2 * 2})))" for n in range(4)]
    module = lowered(program(*lines, "return x4", params='x0: R.Tensor(("n", 4), "float32")', pure=True))
    wb.compile(module)["main"](-X)
    assert len(compilations) == 1


@executors
def test_a_cuda_graph_runs_its_function_at_every_call(executor):
    lines = [f"x{n + 1} = R.add(x{n}, w)" for n in range(5)]
    params = 'x0: R.Tensor((2, 4), "float32"), w: R.Tensor((2, 4), "float32")'
    text = program('R.func_attr({"num_input": 1})', *lines, "return x5", params=params, pure=True)
    module = lowered(text, cuda_graph=True)
    assert all(f"cuda_graph.{name}" in module.script() for name in ("get_cached_alloc", "run_or_capture"))
    main = executor(module)["main"]
    for x in (X, -X):
        np.testing.assert_array_equal(main(x, X), x + 5 * X)


COLLECTIVES = (
    "part = R.ccl.scatter_from_worker0(x, 2, axis=1)",
    'total = R.ccl.allreduce(part, "sum")',
    'most = R.ccl.allreduce(part, "max")',
    "return (total, most, R.ccl.allgather(R.add(part, R.ccl.broadcast_from_worker0(part)), 2))",
)


@executors
@pytest.mark.parametrize("passes", [LOWERING[:1], LOWERING], ids=["legalized", "lowered"])
def test_disco_functions_are_the_collectives(executor, passes):
    module, (left, right) = lowered(program(*COLLECTIVES, pure=True), passes), np.split(X, 2, axis=1)
    assert "R.ccl" not in module.script()
    expected = left + right, right, np.concatenate([left + left, right + left])
    for found, wanted in zip(executor(module)["main"](X), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@executors
def test_each_worker_knows_its_number(executor):
    lines = (
        "part = R.dist.redistribute_replica_to_shard(x, 2, 0)",
        "return R.ccl.allgather(R.add(part, part), 2)",
    )
    module = lowered(program(*lines, pure=True), LOWERING[:1])
    assert "runtime.disco.worker_id" in module.script()
    np.testing.assert_array_equal(executor(module)["main"](X), 2 * X)


@executors
def test_with_no_mesh_there_is_one_worker(executor):
    module = lowered(program('return R.ccl.allreduce(x, "sum")', pure=True), LOWERING[:1])
    np.testing.assert_array_equal(executor(module)["main"](X), X)
    stacked = executor(wb.per_worker(module, num_workers=2))["main_per_worker"](np.stack([X, 2 * X]))
    np.testing.assert_array_equal(stacked, [3 * X, 3 * X])


@executors
def test_a_cache_passes_in_and_out_as_an_object(executor):
    lines = (
        'same = R.call_packed("vm.builtin.copy", cache, ty_args=R.Object)',
        'R.call_packed("vm.builtin.attention_kv_cache_append", same, R.add(x, x), ty_args=R.Object)',
        "return (R.exp(x), same)",
    )
    main = executor(wb.parse(program(*lines, params='x: R.Tensor((2, 4), "float32"), cache: R.Object')))[
        "main"
    ]
    for _ in range(2):  # a compiled program must not remember the first cache
        cache = wb.get_global_func("vm.builtin.attention_kv_cache_create")(X, [2, 4], -1)
        assert main(X, cache)[1] is cache
        np.testing.assert_array_equal(cache.contents()[0], np.concatenate([X, 2 * X]))
