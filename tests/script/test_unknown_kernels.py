"""What is not understood in a kernel is kept, and fails only when it is reached."""

import dataclasses
import pickle

import numpy as np
import pytest
import tvm

import workbench as wb

MODULE = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def odd(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        T.func_attr({"tirx.noalias": True})
        STATEMENT

    @R.function
    def plain(x: R.Tensor((4,), "float32")):
        return R.add(x, x)

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return R.call_tir(Module.odd, (x,), out_ty=R.Tensor((4,), "float32"))
"""
SCALABLE = "B[T.Ramp(0, 1, T.vscale() * 4)] = T.Broadcast(A[0], T.vscale() * 4)"
TVM_HEADER = "# from tvm.tirx.layout import Axis\n"
ONES = np.ones(4, "float32")


def with_statement(statement, header=""):
    return wb.parse(header + MODULE.replace("STATEMENT", statement))


@pytest.mark.parametrize(
    ("statement", "is_text"),
    [
        ('B[0] = T.call_extern("float32", "mystery", A[0])', False),
        ("B[0] = T.tirx.mystery(A[0]) + T.float32(1.0)", False),
        ('T.mystery(B.data, "fast", mode=2)', False),
        ("T.ptx.cp_async.commit_group()", False),
        (SCALABLE, True),
        ('C = T.alloc_buffer((4,), "float4_e2m1fn")', True),
        ("with T.mystery():\n            B[0] = A[0]", True),
    ],
)
def test_it_opens_prints_saves_and_fails_only_when_reached(statement, is_text, tmp_path):
    module = with_statement(statement)
    assert bool(module["odd"].unparsed) == is_text
    assert module["odd"].attrs["tirx.noalias"]
    assert statement.partition("\n")[0] in module.script().replace("'", '"')
    wb.save(module, tmp_path / "saved.wb")
    for copy in (
        wb.parse(module.script()),
        wb.load(tmp_path / "saved.wb"),
        pickle.loads(pickle.dumps(module)),
    ):
        wb.assert_structural_equal(copy, module)
    program = wb.interpret(module)
    assert program["plain"](ONES).tolist() == [2] * 4
    with pytest.raises(wb.UnsupportedError) as raised:
        program["main"](ONES)
    assert raised.value.location.line == 7


def test_tvm_reads_a_kept_kernel_with_the_attributes_that_it_has_gained():
    theirs = tvm.script.from_source(MODULE.replace("STATEMENT", SCALABLE))
    ours = wb.transform.AnnotateTIROpPattern()(wb.parse(theirs.script()))
    expected = theirs["odd"].with_attr("op_pattern", 8)
    tvm.ir.assert_structural_equal(tvm.script.from_source(ours.script())["odd"], expected)


def test_a_change_in_kept_text_shows_in_a_diff():
    before, after = with_statement(SCALABLE), with_statement(SCALABLE.replace("A[0]", "A[1]"))
    assert "A[1]" in str(wb.diff(before, after))


def test_a_call_of_a_kept_kernel_is_checked():
    text = MODULE.replace("STATEMENT", SCALABLE).replace("out_ty=R.Tensor((4,)", "out_ty=R.Tensor((5,)")
    with pytest.raises(wb.WorkbenchError, match="odd"):
        wb.parse(text)


def test_an_ill_formed_kernel_is_kept_only_if_tvm_printed_it():
    statement = "n = T.int32()\n        B[n] = A[0]"
    with pytest.raises(wb.WorkbenchError, match="nothing defines it"):
        with_statement(statement)
    module = with_statement(statement, TVM_HEADER)
    assert "nothing defines it" in module["odd"].unparsed.reason
    wb.assert_structural_equal(wb.parse(module.script()), module)


@pytest.mark.parametrize("header", ["", TVM_HEADER])
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("B[0] = missing", "`missing` is not defined"),
        (f"{SCALABLE}\n        B[0] = missing", "`missing` is not defined"),
        (f"{SCALABLE}\n        B[0] = T.sqrtt(A[0])", "Did you mean T.sqrt"),
        ("for i in range(4): pass\n        B[i] = A[0]", "`i` is not defined"),
        ("import os", "no Import statements"),
        (f"{SCALABLE}\n        T.builder.ir.inspect.getcwd()", "fixed length"),
        (f"{SCALABLE}\n        print(A.__class__)", "`print` is not defined"),
    ],
)
def test_text_that_is_not_tvmscript_is_never_kept(statement, message, header):
    with pytest.raises(wb.WorkbenchError, match=message):
        with_statement(statement, header)


def test_a_file_cannot_hold_other_python_as_a_kept_kernel(tmp_path):
    kernel = with_statement(SCALABLE)["odd"]
    changed = dataclasses.replace(kernel, body=(dataclasses.replace(kernel.unparsed, lines=("import os",)),))
    with pytest.raises(wb.WorkbenchError, match="not TVMScript"):
        wb.save(wb.IRModule({"odd": changed}), tmp_path / "saved.wb")
