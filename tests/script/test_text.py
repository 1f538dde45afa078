import textwrap

import ml_dtypes
import numpy as np
import pytest
from corpus_cases import Case

import workbench as wb
from workbench.script import ir as I, relax as R, tir as T
from workbench.script.ir_builder import IRBuilder


def function_of(body, params='x: R.Tensor((2,), "float32")'):
    return f"@R.function\ndef main({params}):\n{textwrap.indent(body, '    ')}\n"


def round_trip(node):
    again = wb.parse(node.script())
    wb.assert_structural_equal(again, node)
    return again


@pytest.mark.parametrize("name", ["graph/embedded_constants", "dynamic/shape_arithmetic"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: textwrap.indent(text, "    "),
        lambda text: text.replace("# from", "from") + "\n# d\u00e9j\u00e0 vu",
    ],
)
def test_text_as_people_save_it(name, save):
    text = Case(name).text()
    wb.assert_structural_equal(wb.parse(save(text)), wb.parse(text))


@pytest.mark.parametrize(
    ("body", "complaint", "marked"),
    [
        ("y = R.add(x, missing)\nreturn y", "`missing` is not defined", "missing"),
        ("\u00e9 = R.no_such_op(x)\nreturn x", "R.no_such_op is missing", "R.no_such_op"),
        (
            "y = R.matmul(x, R.zeros((3,), 'float32'))\nreturn y",
            "is 2, but",
            "R.matmul(x, R.zeros((3,), 'float32'))",
        ),
        ("y: R.Tensor((3,), 'float32') = R.exp(x)\nreturn y", "annotation", "R.exp(x)"),
        ("with R.dataflow():\n    y = R.exp(x)\nreturn y", "local to its dataflow block", "y"),
        ("y = metadata['ir.GenericConst'][-1]\nreturn y", "from 0", "metadata['ir.GenericConst'][-1]"),
        ("y = = 1\nreturn y", "syntax error", "="),
    ],
)
def test_an_error_marks_its_place(body, complaint, marked):
    with pytest.raises(wb.WorkbenchError, match=complaint) as raised:
        wb.parse(function_of(body))
    *_, line, carets = str(raised.value).splitlines()
    assert line[carets.index("^") : len(carets)] == marked


@pytest.mark.parametrize(
    "expression",
    [
        "open({path!r}, 'w')",
        "__import__('pathlib').Path({path!r}).touch()",
        "R.builtins.open({path!r}, 'w')",
        "R.const.__globals__['np'].save({path!r}, 1)",
        "R.const(1).data.tofile({path!r})",
        "I.warnings.warn({path!r})",
        "R.nn._extras",
        "[0] * 10 ** 12",
        "9 ** 9 ** 9",
    ],
)
def test_text_never_runs_as_python(expression, tmp_path):
    with pytest.raises(wb.WorkbenchError):
        wb.parse(function_of(f"y = {expression.format(path=str(tmp_path / 'made'))}\nreturn x"))
    assert not list(tmp_path.iterdir())


def test_printing_loses_no_constant():
    values = [float("inf"), -float("inf"), float("nan"), -0.0, 0.1, 1e-40]
    constants = [
        R.const(value, dtype) for value in values for dtype in ("float16", "float32", "float64", "bfloat16")
    ]
    constants += [
        R.const(2**63 - 1, "int64"),
        R.const(2**64 - 1, "uint64"),
        R.const(True),
        R.const(np.zeros((0, 2))),
    ]
    constants += [R.const(np.arange(6).reshape(2, 3).T.astype(ml_dtypes.bfloat16))]
    scalars = [T.int32(1), T.float32("nan"), T.uint8(3), True, 2.5, R.str("\"\n\\\x00'"), R.dtype("int8")]
    with IRBuilder() as builder, R.function():
        R.func_name("main")
        R.func_attr({"nested": {"list": [1, 2.5, float("inf"), None, T.int64(3)], "text": '"""'}})
        R.func_ret_value((*constants, *scalars))
    round_trip(builder.get())


def test_awkward_names_survive():
    names = [
        "class",
        "R",
        "input.1",
        "input_1",
        "1st",
        "n",
        "n",
        "\ufb01",
        "fi",
        "a b\n",
        "__x",
        "cls",
        "metadata",
    ]
    with IRBuilder() as builder, I.ir_module():
        for name in ("my-function", "my_function", "R"):
            with R.function():
                R.func_name(name)
                R.func_ret_value([R.arg(param, R.Tensor(("n",), "int8")) for param in names])
    assert set(round_trip(builder.get())) == {"my-function", "my_function", "R"}


def test_every_kind_of_struct_info_survives():
    params = """s: R.Shape(ndim=2), a: R.Tensor(s, "int8"), b: R.Tensor, c: R.Tensor(ndim=2),
        d: R.Tensor(("n * 2", "k")),
        e: R.Shape(["n"]), k: R.Prim("int64"), v: R.Prim(value="m"), f: R.Object, g: R.Tuple(), h: R.Callable,
        i: R.Callable((R.Tensor(("j",), "int8"),), R.Tensor(("j + 1",), "int8"), False), r: T.float32"""
    function = round_trip(
        wb.parse(function_of("t = k * 2\nreturn (R.add(a, a), R.shape([t + 1]), r)", params))
    )
    assert function.body.body.struct_info.fields[0].shape is function.params[0]


def test_tvm_reads_our_sharded_constants():
    import tvm

    with IRBuilder() as builder, I.ir_module():
        I.module_global_infos({"mesh": [R.device_mesh((2, 1), [1, 0])]})
        with R.function():
            R.func_name("main")
            R.func_ret_value(R.dist.const(np.arange(4), R.DTensor((4,), "int8", "mesh[0]", "S[0], R")))
    theirs = tvm.script.from_source(round_trip(builder.get()).script())["main"].body.body
    assert theirs.value.numpy().tolist() == [0, 1, 2, 3]
    assert list(theirs.ty.device_mesh.device_ids) == [1, 0]
    tvm.ir.assert_structural_equal(theirs.ty.placement, tvm.relax.distributed.Placement.from_text("S[0], R"))


def test_decorators_see_the_python_around_them():
    width, bias = 3, np.arange(3, dtype="float32")

    @I.ir_module
    class Model:
        I.module_global_infos({"vdevice": [I.vdevice("llvm")]})

        @R.function
        def main(x: R.Tensor(("n", width), "float32", "llvm")):
            n = T.int64()
            with R.dataflow():
                doubled = Model.double(x) + R.const(bias)
                R.output(doubled)
            return R.reshape(doubled, (n * width,))

        @R.function(private=True)
        def double(t: R.Tensor(("m", width), "float32")):
            return t + t

    @R.function(pure=False)
    def lone(x: R.Tensor((width,), "float32")):
        first, _, _ = R.split(x, 3)
        return first

    assert wb.interpret(round_trip(Model))["main"](np.ones((2, 3), "float32")).tolist() == [2, 3, 4] * 2
    assert wb.interpret(lone)["lone"](bias).tolist() == [0]
    assert Model["double"].is_private and not lone.is_pure


@pytest.mark.parametrize(("dtype", "number"), [("int32", "3"), ("int64", "T.int64(3)"), ("float32", "3.0")])
def test_a_scalar_beside_a_tensor_keeps_its_width(dtype, number):
    import tvm

    text = function_of(f"return R.add(x, {number})", f'x: R.Tensor((2,), "{dtype}")')
    function = round_trip(wb.parse(text))
    tvm.ir.assert_structural_equal(tvm.script.from_source(function.script()), tvm.script.from_source(text))
    printed_by_tvm = wb.parse(tvm.script.from_source(text).script())
    assert wb.compile(printed_by_tvm)["main"](np.ones(2, dtype)).tolist() == [4, 4]


def test_an_annotation_that_is_written_twice_follows_its_names():
    text = """
@R.function
def main(x: R.Tensor((4,), "float32"), y: R.Tensor((5,), "float32")):
    k = T.meta_var(4)
    a: R.Tensor((k,), "float32") = R.exp(x)
    k = T.meta_var(5)
    b: R.Tensor((k,), "float32") = R.exp(y)
    return (a, b)
"""
    assert [each.shape for each in wb.parse(text).ret_struct_info.fields] == [(4,), (5,)]
    with pytest.raises(wb.WorkbenchError, match="does not fit its annotation") as raised:
        wb.parse(text.replace("R.exp(y)", "R.exp(x)"))
    assert raised.value.location.line == 7
