"""Modules and values cross between TVM and the workbench, judged by TVM's own equality and by NumPy."""

import gc
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import tvm
import tvm_ffi
from corpus_cases import ALL
from tvm import relax

import workbench as wb
from workbench.script import relax as R

MODEL = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def double(A: T.Buffer((2, 3), "float32"), B: T.Buffer((2, 3), "float32")):
        for i, j in T.grid(2, 3):
            B[i, j] = A[i, j] * T.float32(2)

    @R.function
    def main(x: R.Tensor((2, 3), "float32"), size: R.Shape(["n"]), pair: R.Tuple(R.Tensor((3,), "float32"))):
        n = T.int64()
        twice = R.call_tir(Module.double, (x,), R.Tensor((2, 3), "float32"))
        total = R.add(R.add(twice, pair[0]), R.const([1.0, 2.0, 4.0], "float32"))
        return R.reshape(total, (n, 6 // n))
"""
X, BIAS = np.arange(6, dtype="float32").reshape(2, 3), np.array([0.5, 0.25, 0.125], "float32")
EXPECTED = (X * 2 + BIAS + [1, 2, 4]).reshape(3, 2)


def their_arguments():
    return [tvm.runtime.tensor(X), tvm_ffi.Shape([3]), tvm_ffi.convert([tvm.runtime.tensor(BIAS)])]


def returning(*values):
    """A module of TVM's whose `main` returns these."""
    builder = relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output(builder.emit(relax.Tuple(list(values))))
    return builder.get()


def assert_survives(theirs):
    back = wb.to_tvm(wb.from_tvm(theirs))
    assert not back.same_as(theirs)
    tvm.ir.assert_structural_equal(back, theirs, map_free_vars=True)
    assert back.script()


@pytest.mark.sliced(first=6, second=2)
@pytest.mark.parametrize("case", ALL, ids=str)
def test_a_program_goes_there_and_back(case):
    ours = wb.parse(case.text())
    wb.assert_structural_equal(wb.from_tvm(wb.to_tvm(ours)), ours)


def test_lone_functions_stay_lone():
    theirs = tvm.script.from_source(MODEL)
    assert_survives(theirs)
    assert_survives(theirs["double"])
    assert_survives(returning(relax.const([1, 2], "int8"))["main"])
    assert isinstance(wb.from_tvm(theirs["double"]), wb.PrimFunc)


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "uint64", "int8"]
)
def test_constants_keep_every_bit(dtype):
    random, kind = np.random.default_rng(0), np.dtype(getattr(ml_dtypes, dtype, dtype))
    shapes = [(5,), (2, 3), (0, 1), (1, 2, 3), (0,), (2, 3)]
    arrays = [
        np.frombuffer(random.bytes(np.prod(each) * kind.itemsize), kind).reshape(each) for each in shapes
    ]
    arrays += [np.array(0.1).astype(kind), np.array(-0.0).astype(kind)]
    theirs = returning(*(relax.const(tvm.runtime.tensor(array.copy())) for array in arrays))
    for found, array in zip(wb.interpret(wb.from_tvm(theirs))["main"](), arrays, strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert_survives(theirs)


def test_a_constant_is_a_copy():
    tensor = tvm.runtime.tensor(BIAS)
    ours = wb.from_tvm(returning(relax.const(tensor)))
    tensor.copyfrom(np.zeros(3, "float32"))
    np.testing.assert_array_equal(wb.interpret(ours)["main"]()[0], BIAS)


def test_the_width_of_an_integer_survives_though_tvm_does_not_print_it():
    operands = ", ".join(f"R.prim_value(T.{dtype}(1))" for dtype in ("int32", "int64", "uint8", "int16"))
    body = f'y = R.call_pure_packed("f", {operands}, ({operands}), ty_args=R.Any)'
    assert_survives(tvm.script.from_source(f"@R.function\ndef main():\n    {body}\n    return y"))


def test_weights_in_attributes_go_there_and_back():
    theirs = tvm.script.from_source(MODEL)
    theirs["main"] = theirs["main"].with_attr("params", [tvm.runtime.tensor(BIAS)])
    _, weights = relax.frontend.detach_params(wb.to_tvm(wb.from_tvm(theirs)))
    np.testing.assert_array_equal(weights["main"][0].numpy(), BIAS)
    np.testing.assert_array_equal(theirs["main"].attrs["params"][0].numpy(), BIAS)


def test_constants_keep_their_mesh_and_their_device():
    text = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))], "vdevice": [I.vdevice("llvm")]})

    @R.function
    def main():
        y = R.dist.const([[[1.0, 2.0]]], R.DTensor((1, 1, 2), "float32", "mesh[0]", "S[2]"))
        return y

    @R.function
    def placed(x: R.Tensor((2,), "float32", "llvm")):
        return R.add(x, R.const([1.0, 2.0], "float32"))
"""
    theirs = relax.transform.RealizeVDevice()(tvm.script.from_source(text))
    wb.assert_structural_equal(wb.from_tvm(theirs), wb.parse(theirs.script(show_meta=True)))
    assert_survives(theirs)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_tvms_module_runs_on_tvms_values(executor):
    main = executor(tvm.script.from_source(MODEL))["main"]
    x, size, pair = their_arguments()
    np.testing.assert_array_equal(main(x, size, pair), EXPECTED)
    np.testing.assert_array_equal(main(x, size=size, pair=[pair[0]]), EXPECTED)


def test_tvms_objects_go_wherever_ours_do(tmp_path):
    theirs, ours = tvm.script.from_source(MODEL), wb.parse(MODEL)
    assert wb.structural_equal(theirs, ours) and not wb.diff(theirs, ours)
    np.testing.assert_array_equal(wb.values(theirs, their_arguments())["twice"].value, X * 2)
    assert repr(wb.plan(theirs, sizes={"n": 3})) == repr(wb.plan(wb.from_tvm(theirs), sizes={"n": 3}))
    assert repr(wb.graph(theirs)) == repr(wb.graph(wb.from_tvm(theirs)))
    wb.save(theirs, tmp_path / "model")
    wb.assert_structural_equal(wb.load(tmp_path / "model"), ours)
    wb.assert_structural_equal(wb.transform.LegalizeOps()(theirs), wb.transform.LegalizeOps()(ours))
    wb.assert_structural_equal(wb.IRModule({"double": theirs["double"]})["double"], ours["double"])
    np.testing.assert_array_equal(R.const(tvm.runtime.tensor(BIAS)).data, BIAS)

    x, size, pair = their_arguments()
    bound = wb.transform.BindParams("main", {theirs["main"].params[0]: x, "size": size, "pair": pair})(theirs)
    np.testing.assert_array_equal(wb.interpret(bound)["main"](), EXPECTED)


def test_nothing_outlives_the_module():
    ours = wb.from_tvm(tvm.script.from_source(MODEL))
    traced = wb.trace(relax.get_pipeline("zero"), ours)
    references = [weakref.ref(each) for each in traced.modules]
    del ours, traced
    gc.collect()
    assert not any(reference() for reference in references)


@pytest.mark.parametrize(
    ("convert", "complaint"),
    [
        (lambda: wb.from_tvm(MODEL), "not str. Read text with wb.parse"),
        (lambda: wb.from_tvm(tvm.runtime.tensor(X)), "takes a module or a function"),
        (lambda: wb.to_tvm(3), "expected an IRModule"),
        (lambda: wb.to_tvm(wb.parse(repr(wb.parse(MODEL)))), "printed without its constants"),
    ],
)
def test_what_cannot_cross_is_named(convert, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        convert()


def test_without_tvm_the_bridge_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("workbench.frontends.tvm.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "tvm", None)
    ours = wb.parse(MODEL)
    for use in (lambda: wb.to_tvm(ours), lambda: wb.from_tvm(ours), wb.tvm_recorder):
        with pytest.raises(wb.WorkbenchError, match=r"pip install .relax-workbench\[tvm\]"):
            use()
    assert wb.trace(wb.transform.LegalizeOps(), ours, [X, wb.Shape([3]), [BIAS]]).verdict == "same"
