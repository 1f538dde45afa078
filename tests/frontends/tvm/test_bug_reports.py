"""Shrinking a trace, its standalone script, and its confirmation on TVM's VM."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from tvm import relax

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.script import relax as R

MODEL = wb.parse("""
@I.ir_module
class Model:
    @R.function
    def other(x: R.Tensor((3,), "float32")):
        return R.exp(x)
    @R.function
    def main(x: R.Tensor((1, 9), "float32"), w: R.Tensor((9, 9), "float32"), b: R.Tensor((9,), "float32")):
        R.func_attr({"num_input": 2})
        with R.dataflow():
            hidden = R.tanh(R.matmul(x, w))
            gap = R.subtract(R.matmul(hidden, R.add(w, b)), hidden)
            out = (R.nn.relu(gap), hidden)
            R.output(out)
        return out
""")


def swapping(op):
    @wb.transform.module_pass(name="Swap")
    class Swap(wb.transform.Mutator):
        def visit_call(self, call):
            return op(*reversed(call.args)) if call.op is op else None

    return Swap()


def size_of(module):
    return len(list(nested_bindings(module)))


def standalone(script, tmp_path):
    """What the script says when it ends, in a process that cannot import the workbench."""
    (tmp_path / "workbench.py").write_text("raise ImportError")
    (tmp_path / "report.py").write_text(script, "utf-8")
    return subprocess.run([sys.executable, "report.py"], cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.slow
def test_a_fault_of_tvm_is_shrunk_to_a_script_that_tvm_fails(tmp_path):
    passes = [relax.transform.CanonicalizeBindings(), relax.transform.ExpandMatmulOfSum()]
    small = wb.shrink(wb.trace(passes, MODEL))
    assert [step.pass_name for step in small.steps] == ["ExpandMatmulOfSum"] and small.verdict == "different"
    assert list(small.original) == ["main"] and size_of(small.original) == 2
    assert max(size for param in small.original["main"].params for size in param.struct_info.shape) == 2
    assert small.reproducer() in repr(small)
    assert "after = relax.transform.ExpandMatmulOfSum()(" in small.reproducer()
    assert "Mismatched elements" in standalone(small.reproducer(), tmp_path)


def test_dumps_are_shrunk_with_the_pass_of_their_name():
    after = relax.transform.ExpandMatmulOfSum()(wb.to_tvm(MODEL)).script()
    assert size_of(wb.shrink(wb.trace([("ExpandMatmulOfSum", after)], MODEL)).original) == 2
    with pytest.raises(wb.WorkbenchError, match="only the name of Mine"):
        wb.shrink(wb.trace([("Mine", after)], MODEL))


def test_a_fault_that_only_the_given_inputs_show_keeps_them():
    @wb.transform.module_pass
    class Saturate(wb.transform.Mutator):
        def visit_call(self, call):
            return R.clip(call.args[0], 0, 1000) if call.op is R.nn.relu else None

    assert wb.trace([Saturate()], MODEL).verdict == "same"
    inputs = [np.ones((1, 9), "float32"), np.ones((9, 9), "float32"), np.full(9, 2000, "float32")]
    small = wb.shrink(wb.trace([Saturate()], MODEL, inputs))
    assert size_of(small.original) == 1 and np.min(small.first_divergence.expected) > 1000


def test_an_error_shrinks_to_the_same_error():
    @wb.transform.module_pass
    class Fussy(wb.transform.Mutator):
        def visit_call(self, call):
            if call.op is R.tanh or call.op is R.nn.relu:
                raise wb.WorkbenchError(f"no {call.op.name}")

    small = wb.shrink(wb.trace([Fussy()], MODEL))
    assert "no tanh" in small.error.message and size_of(small.original) == 1


def test_a_script_cannot_hold_a_users_pass_that_raises():
    @tvm.transform.module_pass(opt_level=0)
    def Raises(module, context):
        raise ValueError("no")

    with pytest.raises(wb.UnsupportedError, match="a script cannot name Raises"):
        wb.trace([Raises], MODEL).reproducer()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.sliced(first=1)
def test_tvm_confirms_a_fault_of_any_pass(dtype):
    module = wb.parse(f"""
@R.function
def main(run: R.Tensor(("n", 3), "{dtype}"), pair: R.Tuple(R.Tensor((3,), "{dtype}"), R.Shape(["n"]))):
    return (R.subtract(run, pair[0]), R.shape_of(run))
""")
    confirmation = wb.trace([swapping(R.subtract)], module).confirm()
    assert confirmation and "changes the result" in confirmation.reason
    np.testing.assert_array_equal(confirmation.after[0], -confirmation.before[0])


KERNEL = """
@T.prim_func(s_tir=True)
def total(X: T.Buffer((8,), "float32"), Y: T.Buffer((1,), "float32")):
    Y[0] = T.float32(0)
    for k in LOOP:
        Y[0] = Y[0] + X[k]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loop", "outcome"),
    [("range(7)", "confirmed"), ('T.thread_binding(8, thread="blockIdx.x")', "inconclusive")],
)
@pytest.mark.sliced(first=1)
def test_a_lone_kernel_is_confirmed_where_tvm_can_build_it(loop, outcome):
    trace = wb.trace([KERNEL.replace("LOOP", "range(8)"), KERNEL.replace("LOOP", loop)])
    assert trace.confirm().outcome == outcome


def test_there_is_nothing_to_report_of_a_sound_pass():
    sound = wb.trace([swapping(R.add)], MODEL)
    for ask in wb.shrink, wb.Trace.confirm, wb.Trace.reproducer:
        with pytest.raises(wb.WorkbenchError, match='its verdict is "same"'):
            ask(sound)
