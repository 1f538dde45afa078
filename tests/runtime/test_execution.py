import subprocess
import sys
import textwrap

import jax
import numpy as np
import pytest
from corpus_cases import Case, assert_same

import workbench as wb
from workbench.script import relax as R

both_executors = pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
VECTOR = 'R.Tensor(("n",), "float32")'
X = np.arange(4, dtype="float32")


def module_of(params, *lines, infos="{}", options=""):
    body = "".join(f"        {line}\n" for line in lines)
    head = f"@I.ir_module\nclass Module:\n    I.module_global_infos({infos})\n"
    return wb.parse(f"{head}    @R.function({options})\n    def main({params}):\n{body}")


def in_a_new_process(code):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_shards_are_on_the_meshs_devices_in_its_order():
    main = wb.compile(wb.parse(Case("sharded/permuted_device_ids").text()), results="jax")["main"]
    x = np.arange(24, dtype="float32").reshape(4, 6)
    held = {
        shard.device: np.asarray(shard.data) for shard in main(x, np.zeros(6, "float32")).addressable_shards
    }
    for (row, column), device in np.ndenumerate([[2, 0], [3, 1]]):  # the result is "S[1], S[0]"
        expected = (x * x).T[column * 3 : column * 3 + 3, row * 2 : row * 2 + 2]
        np.testing.assert_array_equal(held[jax.devices()[device]], expected)


def test_two_axes_on_one_dimension_put_the_first_one_major():
    infos = '{"mesh": [R.device_mesh((2, 2), [7, 5, 6, 4])]}'
    module = module_of('x: R.DTensor((4,), "float32", "mesh[0]", "S[0], S[0]")', "return x", infos=infos)
    shards = wb.compile(module, results="jax")["main"](X).addressable_shards
    assert {shard.device.id: shard.data.item() for shard in shards} == {7: 0, 5: 1, 6: 2, 4: 3}


@pytest.mark.parametrize(
    ("name", "devices"), [("sharded/two_mesh_pipeline", {2, 3}), ("devices/list_order_not_ids", {1})]
)
def test_a_result_ends_where_its_struct_info_says(name, devices):
    case = Case(name)
    result = wb.compile(wb.parse(case.text()), results="jax")["main"](
        *map(case.value, case.spec["calls"][0]["args"])
    )
    assert {device.id for device in result.devices()} == devices


def test_an_uneven_split_gives_the_right_numbers_and_a_warning():
    infos = '{"mesh": [R.device_mesh((4,), I.Range(0, 4))]}'
    module = module_of(
        'x: R.DTensor(("n",), "float32", "mesh[0]", "S[0]")', "return R.mean(x * x)", infos=infos
    )
    with pytest.warns(UserWarning, match="does not split evenly"):
        assert wb.compile(module)["main"](np.full(7, 3, "float32")) == pytest.approx(9)


def test_the_users_mesh_is_set_aside_and_their_settings_stay():
    case = Case("sharded/mesh_2d_propagated")
    program = wb.compile(wb.parse(case.text()))
    with jax.set_mesh(jax.make_mesh((2,), ("other",))):
        case.check(program)
    assert jax.numpy.asarray(np.int64(1)).dtype == np.int32


@both_executors
@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ((X,), r"takes 3 arguments \(x, y, k\), but 1"),
        ((X, X[:1], 0), "dimension 0 of `y` is 1, but must be n = 4, as in dimension 0 of `x`"),
        ((X, X.astype("float64"), 0), "`y` is float64, but must be float32"),
        ((X[None], X, 0), "must have rank 1"),
        ((X, list(X), 0), "`y` must be an array"),
        ((X, X, 0.5), "`k` must be a number of type int8"),
        ((X, X, 300), "does not fit in int8"),
    ],
)
def test_arguments_are_checked(executor, args, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        executor(module_of(f"x: {VECTOR}, y: {VECTOR}, k: T.int8", "return x + y"))["main"](*args)


@both_executors
def test_what_inference_could_not_decide_is_checked_at_its_line(executor):
    main = executor(module_of(f'x: {VECTOR}, y: R.Tensor(("m",), "float32")', "z = x @ y", "return z"))[
        "main"
    ]
    assert main(X, y=X) == 14
    with pytest.raises(wb.WorkbenchError, match=r"`x` is 4, but dimension 0 of `y` is 3(.|\n)*z = x @ y"):
        main(X, X[:3])


@both_executors
def test_a_stray_index_raises(executor):
    main = executor(module_of(f'x: {VECTOR}, i: R.Tensor((1,), "int64")', "return R.take(x, i)"))["main"]
    with pytest.raises(wb.WorkbenchError, match=r"R\.take\(x, i\)"):
        main(X, np.array([4]))


@pytest.mark.parametrize(
    "executor", [wb.interpret, wb.compile, lambda module: wb.compile(module, results="jax")]
)
def test_a_result_never_shares_memory_with_an_argument(executor):
    x = np.zeros(1 << 16, "float32")
    x = x[-x.ctypes.data % 64 // 4 :]  # JAX borrows only aligned memory
    result = executor(module_of(f"x: {VECTOR}", "return x"))["main"](x)
    x += 1
    assert not np.asarray(result).any()


@both_executors
def test_a_callbacks_exception_arrives_as_itself(executor):
    mine = LookupError("mine")

    def fail(x):
        assert not x.flags.writeable
        raise mine

    wb.register_func("fail", fail)
    module = module_of(
        f"x: {VECTOR}", 'return R.call_py_func("fail", -x, out_ty=R.Object)', options="pure=False"
    )
    with pytest.raises(LookupError) as raised:
        executor(module)["main"](X)
    assert raised.value is mine


@both_executors
def test_effects_happen_in_order_on_every_call(executor, capsys):
    lines = (
        'R.print(x, format="x is {}")',
        'R.assert_op(R.sum(x) > R.const(0.0), [R.sum(x)], "sum {}")',
        "R.print(-x)",
        "return x",
    )
    main = executor(module_of(f"x: {VECTOR}", *lines, options="pure=False"))["main"]
    main(X[1:2])
    with pytest.raises(wb.WorkbenchError, match=r"assertion failed: sum -1\.0"):
        main(-X[1:2])
    assert capsys.readouterr().out == "x is [1.]\n[-1.]\nx is [-1.]\n"


@both_executors
def test_recursion_goes_deeper_than_pythons(executor):
    count = 'R.Tensor((), "int32")'
    module = wb.parse(f"""
@I.ir_module
class Module:
    @R.function
    def main(k: {count}) -> {count}:
        if k > R.const(0):
            out = Module.main(k - R.const(1)) + k
        else:
            out = k
        return out""")
    assert executor(module)["main"](np.int32(1200)) == 1200 * 1201 // 2


def test_a_plain_model_is_one_program_and_a_long_one_is_cut():
    def programs(module):
        return sum(
            hasattr(step, "run") for step in wb.compile(module)["main"]._driver.steps(module["main"].body)
        )

    assert programs(wb.parse(Case("graph/llama_decoder_layer").text())) == 1
    assert programs(wb.parse(Case("graph/nested_tuples").text())) == 1
    long = module_of(f"x: {VECTOR}", *["x = -x"] * 1601, "return x")
    assert programs(long) == 2
    np.testing.assert_array_equal(wb.compile(long)["main"](X), -X)


@pytest.mark.parametrize(
    ("struct_info", "options", "complaint"),
    [
        (
            'R.DTensor((4,), "float32", "mesh[0]", "R")',
            {},
            r"needs 64 cpu devices.*wb\.set_cpu_devices\(64\)",
        ),
        ('R.Tensor((4,), "float32", "cuda")', {}, "needs a GPU.*UpdateVDevice"),
        ('R.Tensor((4,), "float32", "metal")', {}, 'target "metal".*UpdateVDevice'),
        (VECTOR, {"platform": "tpu"}, 'needs a TPU.*platform="cpu"'),
        (VECTOR, {"platform": "abacus"}, "one of cpu, gpu, tpu"),
    ],
)
def test_missing_hardware_says_what_to_do(struct_info, options, complaint):
    infos = (
        '{"mesh": [R.device_mesh((64,), I.Range(0, 64))], "vdevice": [I.vdevice("cuda"), I.vdevice("metal")]}'
    )
    module = module_of(f"x: {struct_info}", "return -x", infos=infos)
    np.testing.assert_array_equal(wb.interpret(module)["main"](X), -X)
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.compile(module, **options)


def test_importing_is_light_and_the_device_count_can_be_set_until_jax_starts():
    printed = in_a_new_process("""
        import sys
        import workbench as wb
        from workbench import *
        print({"jax", "anywidget", "ipywidgets", "IPython", "tvm"} & set(sys.modules))
        wb.set_cpu_devices(12)
        import jax
        print(wb.compile(wb.IRModule()).platform, jax.device_count())
        wb.set_cpu_devices(12)
        try:
            wb.set_cpu_devices(16)
        except wb.WorkbenchError as error:
            print(error)
    """)
    assert printed.startswith("set()\ncpu 12\nJAX has already started with 12")


def test_a_function_composes_with_jit_grad_and_vmap():
    main = wb.compile(module_of(f"x: {VECTOR}", "return R.sum(R.sin(x) * R.const(2.0))"))["main"]
    np.testing.assert_allclose(jax.jit(jax.grad(main))(X), 2 * np.cos(X), rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(main)(np.stack([X, -X])), [main(X), main(-X)], rtol=1e-6)
    assert jax.numpy.asarray(np.int64(1)).dtype == np.int32


def test_composing_never_narrows_64_bit_values_silently():
    main = wb.compile(module_of(f"x: {VECTOR}", 'return R.astype(x, "int64") + R.const(2**40, "int64")'))[
        "main"
    ]
    with pytest.raises(wb.WorkbenchError, match="jax_enable_x64"):
        jax.jit(main)(X)
    with jax.enable_x64(True):
        assert jax.jit(main)(X)[1] == 2**40 + 1


def test_a_sharded_function_composes_too():
    case = Case("sharded/megatron_mlp_annotated")
    main = wb.compile(wb.parse(case.text()))["main"]
    args = [case.value(arg) for arg in case.spec["calls"][0]["args"]]
    np.testing.assert_allclose(jax.jit(main)(*args), main(*args), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
@pytest.mark.parametrize("name", ["graph/mlp_classifier", "sharded/mesh_2d_propagated"])
def test_stablehlo_needs_no_hardware_and_asks_for_full_precision(name, platform):
    module = wb.parse(Case(name).text())
    args = [jax.ShapeDtypeStruct(param.struct_info.shape, "float32") for param in module["main"].params]
    products = [
        line
        for line in wb.compile(module)["main"].stablehlo(*args, platform=platform).splitlines()
        if "dot_general" in line
    ]
    assert products and all("HIGHEST" in line for line in products)


def test_a_user_declared_operator_prints_parses_and_runs():
    from workbench.ops import operator
    from workbench.ops.parameters import Float, Tensor
    from workbench.ops.rules import like_input

    @operator("example.scale", infer=like_input)
    def scale(xp, data: Tensor, by: Float = 2.0):
        return data * xp.asarray(by, data.dtype)

    try:
        module = module_of(f"x: {VECTOR}", "return R.example.scale(x, 3)")
        assert R.example.scale is scale and "R.example.scale(x, by=3.0)" in module.script()
        np.testing.assert_array_equal(wb.compile(module)["main"](X), 3 * X)
    finally:
        del scale.registry[scale.name]


@pytest.mark.parametrize("name", ["control/if_on_data", "control/local_closures", "kernels/stencil_edges"])
def test_branches_closures_and_kernels_compose(name):
    case = Case(name)
    case.check({"main": lambda *args: np.asarray(jax.jit(wb.compile(wb.parse(case.text()))["main"])(*args))})


def test_a_recursion_on_data_is_refused_inside_a_trace():
    case = Case("control/mutual_recursion")
    with pytest.raises(wb.UnsupportedError, match="recursion"):
        jax.jit(wb.compile(wb.parse(case.text()))["main"])(*map(case.value, case.spec["calls"][0]["args"]))


def test_a_view_has_a_gradient():
    main = wb.compile(module_of(f"x: {VECTOR}", "return R.sum(R.memory.view(x, [2], None, 4))"))["main"]
    assert jax.grad(main)(X).tolist() == [0, 1, 1, 0]


@both_executors
def test_what_tvm_legalizes_into_packed_calls_runs(executor, capsys):
    import tvm

    lines = (
        'R.print(x, format="x is {}")',
        'R.assert_op(R.const(True), [x], "{}")',
        "return R.unique(x, return_counts=True), R.nonzero(x), R.shape_to_tensor(R.shape_of(x))",
    )
    module = module_of(f"x: {VECTOR}", *lines, options="pure=False")
    legalized = tvm.relax.transform.LegalizeOps()(tvm.script.from_source(module.script())).script(
        show_meta=True
    )
    assert "relax.run.unique" in legalized
    result = executor(wb.parse(legalized))["main"](X)
    assert capsys.readouterr().out == "x is [0. 1. 2. 3.]\n"
    assert_same(result, wb.interpret(module)["main"](X))


def test_a_large_table_of_indices_is_compiled_in():
    main = wb.compile(module_of(f"x: {VECTOR}", 'return R.nn.pad(x, [2, 2], "reflect")'))["main"]
    x = np.arange(1000, dtype="float32")
    for _ in range(2):  # a repeated call takes a shorter way
        np.testing.assert_array_equal(main(x), np.pad(x, 2, "reflect"))


@pytest.mark.parametrize("rows", [2, 6])
def test_an_uneven_size_may_share_a_factor_with_the_mesh(rows):
    infos = '{"mesh": [R.device_mesh((4,), I.Range(0, 4))]}'
    module = module_of('x: R.DTensor(("n", 2), "float32", "mesh[0]", "S[0]")', "return -x", infos=infos)
    x = np.arange(rows * 2, dtype="float32").reshape(rows, 2)
    with pytest.warns(UserWarning, match="does not split evenly"):
        np.testing.assert_array_equal(wb.compile(module)["main"](x), -x)


def test_subnormals_are_kept_where_xla_can_keep_them():
    tiny = np.full(4, 1e-40, "float32")
    doubled = wb.compile(module_of(f"x: {VECTOR}", "return x + x"))["main"](tiny)
    assert (doubled == tiny + tiny).all() or jax.__version_info__ < (0, 12, 2)
