"""What TVM's Relax passes print opens, prints, saves and diffs, and TVM reads it back."""

import pickle
import re

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import transform
from tvm.relax.dpl import is_op, wildcard

import workbench as wb
from workbench.errors import UnsupportedError

MLP = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), w: R.Tensor((2, 3), "float32")):
        R.func_attr({"num_input": 1})
        with R.dataflow():
            y = R.matmul(x, R.permute_dims(w))
            R.output(y)
        return y
"""
CLASSIFIER = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 4, 4, 4), "float32"), i: R.Tensor((3,), "int64"), t: R.Tensor((2,), "int64")):
        with R.dataflow():
            kept = R.grad.start_checkpoint(x)
            pooled = R.grad.end_checkpoint(R.tanh(R.nn.max_pool2d(kept, (2, 2), (2, 2))))
            scores = R.take(R.sum(R.nn.avg_pool2d(pooled, (2, 2)), axis=[2, 3]), i, axis=1)
            loss = R.nn.nll_loss(scores, t)
            R.output(loss)
        return loss
"""
PRINTED = "# from tvm.script import relax as R\n"


def module_of(signature, *lines, header=""):
    body = "".join(f"        {line}\n" for line in lines)
    main = f"    @R.function(pure=False)\n    def main({signature}):\n{body}"
    return f"{header}@I.ir_module\nclass Module:\n{main}"


def read_by_tvm(module):
    return tvm.script.from_source(module.script(), check_well_formed=False)


def opened(text, folder):
    """The module of `text`, which must survive every way of writing it down."""
    module = wb.parse(text)
    wb.save(module, folder / "module")
    for copy in wb.parse(module.script()), wb.load(folder / "module"), pickle.loads(pickle.dumps(module)):
        wb.assert_structural_equal(copy, module)
        assert not wb.diff(module, copy)
    return module


def without_names(function):
    """TVM's parser makes up some names, and binds an empty tuple once more."""
    text = re.sub(r"\b(_|[gl]v)\d*(_\d+)?\b", "v", function.script())
    return re.sub(r"\n *(v: R.Tuple|(return )?R.tuple\(\)|return v)$", "", text, flags=re.MULTILINE)


def on_tvm(module, name, *args):
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return machine[name](*(tvm.runtime.tensor(x) if isinstance(x, np.ndarray) else x for x in args))


def offloaded(module):
    @tvm.register_global_func("relax.ext.tested", override=True)
    def compile_functions(functions, options, names):
        return [tvm.get_global_func("runtime.CSourceModuleCreate")("", "c", [], []) for _ in functions]

    patterns = [("tested.matmul", is_op("relax.matmul")(wildcard(), wildcard()))]
    module = transform.FoldConstant()(transform.BindParams("main", {"w": np.ones((2, 3), "float32")})(module))
    return transform.FuseOpsByPattern(patterns, annotate_codegen=True)(module)


LIFT = transform.LiftTransformParams()
PIPELINES = {
    "composite": [offloaded],
    "codegen": [offloaded, transform.RunCodegen()],
    "lazy input": [LIFT, transform.LazyGetInput()],
    "lazy output": [LIFT, transform.LazySetOutput()],
    "lazy transform": [LIFT, transform.LazyTransformParams()],
    "shape heap in a pure function": [transform.VMShapeLower()],
    "kills in a dataflow block": [transform.KillAfterLastUse()],
}


@pytest.mark.parametrize("name", PIPELINES)
def test_the_output_of_a_pass_comes_back_to_tvm(name, tmp_path):
    theirs = tvm.script.from_source(MLP)
    for each in PIPELINES[name]:
        theirs = each(theirs)
    back = read_by_tvm(opened(theirs.script(show_meta=True), tmp_path))
    for key, function in theirs.functions_items():
        assert without_names(back[key.name_hint]) == without_names(function)
    assert back.script().count("metadata[") == theirs.script().count("metadata[")
    wb.parse(theirs.script())


def test_weights_in_attributes_stay_bare_tensors(tmp_path):
    theirs, weight = tvm.script.from_source(MLP), np.arange(6, dtype="float32").reshape(2, 3)
    theirs["main"] = theirs["main"].with_attr("params", [tvm.runtime.tensor(weight)])
    module = opened(theirs.script(show_meta=True), tmp_path)
    np.testing.assert_array_equal(module["main"].attrs["params"][0].data, weight)
    np.testing.assert_array_equal(read_by_tvm(module)["main"].attrs["params"][0].numpy(), weight)


def test_a_side_effect_in_a_dataflow_block_is_kept_only_in_printed_text():
    lines = "with R.dataflow():", '    y = R.call_packed("twice", x)', "    R.output(y)", "return y"
    with pytest.raises(wb.WorkbenchError, match="cannot be called in a dataflow block"):
        wb.parse(module_of("x: R.Tensor", *lines))
    module = wb.parse(module_of("x: R.Tensor", *lines, header=PRINTED))
    assert not wb.analysis.well_formed(module)
    wb.register_func("twice", lambda x: x * 2)
    assert wb.interpret(module)["main"](np.float32([3])) == 6


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_a_size_that_a_pass_left_undefined_fails_when_it_is_reached(executor):
    lines = "m = T.int64()", 'y = R.zeros(R.shape([m]), "float32")', "return y"
    module = wb.parse(module_of("x: R.Tensor", *lines, header=PRINTED))
    with pytest.raises(wb.WorkbenchError, match="`m`"):
        executor(module)["main"](np.float32([3]))


def test_a_gradient_gives_tvms_numbers(tmp_path):
    forward = tvm.script.from_source(CLASSIFIER)
    theirs = transform.Gradient("main", [forward["main"].params[0]])(forward)
    module = opened(theirs.script(show_meta=True), tmp_path)
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 4)).astype("float32")
    args = x, np.int64([3, 0, 3]), np.int64([2, 1])
    _, (expected,) = on_tvm(read_by_tvm(module), "main_adjoint", *args)
    _, (actual,) = wb.interpret(module)["main_adjoint"](*args)
    assert np.count_nonzero(actual) == 8
    np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-5)


def test_suppression_gives_tvms_rows_although_tvm_states_their_upper_bound(tmp_path):
    theirs = tvm.script.from_source(
        module_of(
            'b: R.Tensor((1, 3, 4), "float32"), s: R.Tensor((1, 2, 3), "float32")',
            "found = R.vision.all_class_non_max_suppression(b, s, R.const(1), R.const(0.5), R.const(0.1))",
            "rows = found[0]",
            "return rows",
        )
    )
    assert "R.Tensor((6, 3)" in theirs.script()
    module = opened(theirs.script(), tmp_path)
    args = (
        np.float32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3]]]),
        np.float32([[[0.5, 0.9, 0.3], [0, 0, 0.2]]]),
    )
    expected = on_tvm(read_by_tvm(module), "main", *args).numpy()
    assert wb.compile(module)["main"](*args).tolist() == expected.tolist() == [[0, 0, 1], [0, 1, 2]]


# Scalars

SCALARS = module_of(
    'x: R.Tensor(("n",), "float32"), pair: R.Tuple(R.Prim("int64"), R.Any), f: T.float32',
    "n = T.int64()",
    "k = pair[0]",
    "j = R.match_cast(pair[1], T.int64)",
    'R.assert_op(R.prim_value(k < n), [k, j], format="{} and {}")',
    "a = n * 2 + k",
    "b = a * a - j",
    "small: T.int32 = 3",
    "if b > 100 and n > 1:",
    "    c = a + 1",
    "else:",
    "    c = a - 1",
    "with R.dataflow():",
    "    d = c // 2",
    "    R.output(d)",
    'z = R.zeros(R.shape([d + 1]), "float32")',
    "return (z, b, T.max(d, 3), f * T.float32(2), small, T.int32(4))",
)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
@pytest.mark.parametrize("passes", [[], ["ComputePrimValue"]], ids=["as written", "computed by kernels"])
def test_scalars_take_part_in_sizes_arithmetic_and_assertions(passes, executor, tmp_path):
    theirs = tvm.script.from_source(SCALARS)
    for name in passes:
        theirs = getattr(transform, name)()(theirs)
    module = opened(theirs.script(), tmp_path)
    wb.analysis.check_well_formed(module)
    main = executor(module)["main"]
    for n, b, d in (4, 76, 4), (5, 116, 6):
        z, *scalars = main(np.ones(n, "float32"), (1, 5), 1.5)
        assert (z.shape, *scalars) == ((d + 1,), b, d, 3.0, 3, 4)
    with pytest.raises(wb.WorkbenchError, match="assertion failed: 9 and 5"):
        main(np.ones(4, "float32"), (9, 5), 1.5)
    assert read_by_tvm(module)["main"].ret_ty == theirs["main"].ret_ty


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_binary_operators_take_two_scalars(executor, tmp_path):
    lines = "c = R.add(a, b)", "d = R.divide(c, b)", 'z = R.zeros(R.shape([-d]), "int8")', "e = R.less(c, d)"
    theirs = tvm.script.from_source(module_of("a: T.int64, b: T.int64", *lines, "return (z, c, d, e)"))
    module = opened(theirs.script(), tmp_path)
    assert read_by_tvm(module)["main"].ret_ty == theirs["main"].ret_ty
    z, *scalars = executor(wb.transform.LegalizeOps()(module))["main"](-7, 2)
    assert (z.shape, *scalars) == ((2,), -5, -2, True)


def test_arithmetic_that_a_pass_left_unfolded_keeps_its_width():
    theirs = tvm.script.from_source(
        module_of('x: R.Tensor(("n",))', "n = T.int64()", "a = n * 2", "return a")
    )
    module = wb.parse(transform.BindSymbolicVars({"n": 4})(theirs).script())
    assert read_by_tvm(module)["main"].ret_ty == theirs["main"].ret_ty
    assert wb.interpret(wb.parse(module.script()))["main"](np.ones(4)) == 8


@pytest.mark.parametrize("name", ["CanonicalizeBindings", "KillAfterLastUse"])
def test_a_scalar_that_is_used_after_its_dataflow_block_stays_an_output(name):
    module = getattr(wb.transform, name)()(wb.parse(tvm.script.from_source(SCALARS).script()))
    back = wb.parse(read_by_tvm(module).script())
    assert wb.interpret(back)["main"](np.ones(4, "float32"), (1, 5), 1.5)[1:3] == (76, 4)


def test_a_scalar_that_is_no_output_does_not_hide_an_outer_one():
    block = "with R.dataflow():", "    d: T.int64 = d + 1", "    e: T.int64 = d * 2", "    R.output(e)"
    assert wb.interpret(wb.parse(module_of("d: T.int64", *block, "return e + d")))["main"](3) == 11


def test_a_chain_of_scalars_prints_as_it_was_read():
    squares = [f"s{i + 1}: T.int64 = s{i} * s{i}" for i in range(40)]
    script = wb.parse(module_of("s0: T.int64", *squares, "return s40")).script()
    assert all(line in script for line in squares)


def test_tvm_reads_scalars_where_it_cannot_read_its_own_text(tmp_path):
    text = module_of(
        'x: R.Tensor((2, 3), "float32"), f: R.Callable((T.int64, T.int32, T.bool), T.int64, False)',
        "size: T.int64 = R.inspect.tensor_shape_i(x, 1)",
        "a: T.int64 = f(1, 2, 1)",
        'b: T.int64 = R.call_packed("g", a, 3, False, ty_args=(T.int64,))',
        "R.print(b, 3)",
        'c = R.call_inplace_packed("h", x, 1, inplace_indices=[0], ty_args=(R.Any,))',
        "d = R.invoke_pure_closure(c, (x,), ty_args=(R.Any, R.Tuple))",
        'e = R.call_builtin_with_ctx("i", (c, 2), ty_args=(R.Any,))',
        "return (size, b)",
    )
    module = opened(text, tmp_path)
    wb.assert_structural_equal(wb.parse(read_by_tvm(module).script()), module)


def test_a_local_view_call_takes_tir_vars():
    text = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @T.prim_func(private=True)
    def shifted(A: T.Buffer((2,), "int64"), B: T.Buffer((2,), "int64"), by: T.int64):
        for i in range(2):
            B[i] = A[i] + by

    @R.function
    def main(x: R.DTensor((4,), "int64", "mesh[0]", "S[0]"), s: R.Shape(["n"])):
        cls = Module
        y = R.dist.call_tir_local_view(
            cls.shifted, (x,), out_sinfo=R.DTensor((4,), "int64", "mesh[0]", "S[0]"), tir_vars=R.shape([n])
        )
        return y
"""
    module = wb.parse(wb.parse(text).script())
    for executor in wb.interpret, wb.compile:
        assert executor(module)["main"](np.arange(4), (10,)).tolist() == [10, 11, 12, 13]


# What is kept and not run

EXTERNAL = '''
@I.ir_module
class Module(BasePyModule):
    I.module_attrs({"version": 2}, allow_overwrite=True)
    library = R.ExternFunc("library.double")

    @I.pyfunc
    def helper(self, x, scale=1 / 0):
        """Two
        lines."""
        # This must never run.
        raise SystemExit

    @R.function(pure=False)
    def main(x: R.Tensor((2,), "float32")):
        cls = Module
        y = cls.library(x, ty_args=(R.Tensor((2,), "float32"),))
        return y

    @R.function
    def calls_python(x: R.Tensor((2,), "float32")):
        cls = Module
        y = R.call_dps_packed(cls.helper, (x,), R.Tensor((2,), "float32"))
        return y
'''


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_external_and_python_functions_are_kept_and_never_run(executor, tmp_path):
    module = opened(EXTERNAL, tmp_path)
    assert "        # This must never run.\n        raise SystemExit\n" in module.script()
    assert isinstance(read_by_tvm(module)["helper"], relax.ExternFunc)
    assert read_by_tvm(module)["library"].global_symbol == "library.double"
    assert wb.diff(module, wb.parse(EXTERNAL.replace("SystemExit", "KeyError")))
    lowered = wb.transform.Sequential([wb.transform.DeadCodeElimination(), wb.transform.FuseTIR()])(module)
    assert set(lowered) == set(module)
    wb.register_func("library.double", lambda x: x * 2)
    assert executor(module)["main"](np.float32([1, 2])).tolist() == [2, 4]
    with pytest.raises(wb.WorkbenchError, match='no function is registered as "helper"'):
        executor(module)["calls_python"](np.float32([1, 2]))
    with pytest.raises(wb.WorkbenchError, match="`helper`"):
        executor(module)["helper"](np.float32([1, 2]))


UNKNOWN = module_of(
    'x: R.Tensor((2,), "float32"), c: R.Tensor((), "bool")',
    "with R.dataflow():",
    "    e = R.exp(x)",
    "    R.output(e)",
    "if c:",
    "    R.fork.log(e, level=2)",
    "    with R.dataflow():",
    '        z: R.Tensor((2,), "float32") = R.fork.mix(e, R.const(1.0), 3, axes=[0], how="fast")',
    '        w: R.Tensor((2,), "float32") = R.fork.mix(R.const([1.0, 2.0]), axes=[0], how="fast")',
    "        R.output(z, w)",
    "    y = R.add(z, w)",
    "else:",
    "    y = e",
    "return y",
    header=PRINTED,
)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_an_unknown_operator_is_kept_and_fails_only_when_it_is_reached(executor, tmp_path):
    module = opened(UNKNOWN, tmp_path)
    assert wb.diff(module, wb.parse(UNKNOWN.replace('"fast"', '"slow"')))
    names = (
        "FoldConstant",
        "EliminateCommonSubexpr",
        "LegalizeOps",
        "FuseOps",
        "FuseTIR",
        "DeadCodeElimination",
    )
    after = wb.transform.Sequential([getattr(wb.transform, name)() for name in names])(module)
    assert "R.fork.log(e, level=2)" in after.script()
    assert (
        'z: R.Tensor((2,), dtype="float32") = R.fork.mix(e, R.const(1.0, "float32"), 3, axes=[0]'
        in after.script()
    )
    main = executor(after)["main"]
    assert main(np.float32([0, 0]), np.False_).tolist() == [1, 1]
    with pytest.raises(UnsupportedError, match=r"R.fork.log is missing(.|\n)*line 10"):
        main(np.float32([0, 0]), np.True_)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_a_dtype_that_no_array_has_fails_only_when_it_is_reached(executor, tmp_path):
    lines = (
        "if c:",
        '    q = R.astype(x, "float4_e2m1fn")',
        '    y = R.astype(q, "float32")',
        "else:",
        "    y = x",
    )
    text = module_of('x: R.Tensor((2,), "float32"), c: T.bool', *lines, "return y")
    module = opened(tvm.script.from_source(text).script(), tmp_path)
    assert "float4_e2m1fn" in read_by_tvm(module).script()
    main = executor(module)["main"]
    assert main(np.float32([1, 2]), False).tolist() == [1, 2]
    with pytest.raises(UnsupportedError, match="float4_e2m1fn"):
        main(np.float32([1, 2]), True)


def test_a_constant_on_a_range_of_devices_stays_on_the_modules_mesh():
    module = wb.parse("""
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(2, 4))]})

    @R.function
    def main():
        y = R.dist.const([1, 2], R.DTensor((2,), "int32", "mesh[0]", "S[0]"))
        return y
""")
    theirs = read_by_tvm(wb.parse(module.script()))
    constant = theirs["main"].body.blocks[0].bindings[0].value
    tvm.ir.assert_structural_equal(constant.ty.device_mesh, theirs.global_infos["mesh"][0])


@pytest.mark.parametrize(
    ("header", "line", "says"),
    [
        ("", "y: R.Tensor = R.nn.rellu(x)", "Did you mean R.nn.relu"),
        ("", "y = R.fork.mix(x)", "R.fork is missing"),
        ("", "R.fork.log(x)", "R.fork is missing"),
        (PRINTED, "y = R.nn.rellu(x)", "Did you mean R.nn.relu"),
        (PRINTED, "y: R.Tensor = R.exp(R.nn.rellu(x))", "Did you mean R.nn.relu"),
        (PRINTED, "y: R.Tensor = R.exp(x, axis=1)", "unexpected keyword argument 'axis'"),
    ],
)
def test_a_misspelt_call_is_still_refused(header, line, says):
    with pytest.raises(wb.WorkbenchError, match=says):
        wb.parse(module_of("x: R.Tensor", line, "return x", header=header))
