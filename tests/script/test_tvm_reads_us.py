"""Real TVM reads what we print as the module that it printed itself."""

import pytest
import tvm
from corpus_cases import SUPPORTED
from tvm_oracle import without_type_parameters

import workbench as wb


@pytest.mark.parametrize("case", [c for c in SUPPORTED if c.spec["reparse"]["tvm27"] == "ok"], ids=str)
@pytest.mark.sliced(first=10)
def test_tvm_reads_an_equal_module(case):
    theirs = tvm.script.from_source(without_type_parameters(case.text()))
    tvm.ir.assert_structural_equal(tvm.script.from_source(wb.parse(case.text()).script()), theirs)
    wb.assert_structural_equal(wb.parse(theirs.script(show_meta=True)), wb.parse(case.text()))


@pytest.mark.parametrize("size", ["n", "T.Select(n == 1, 3, n)"])
def test_a_body_may_bind_a_size_that_another_signature_has(size):
    module = wb.parse(f"""
@I.ir_module
class M:
    @R.function(private=True)
    def f(x: R.Tensor(("n",), "float32")):
        return R.exp(x)
    @R.function
    def main(x: R.Tensor(dtype="float32", ndim=1)):
        n = T.int64()
        y = R.match_cast(x, R.Tensor((n,), "float32"))
        return R.broadcast_to(M.f(y), R.shape([{size}]))
""")
    wb.assert_structural_equal(wb.from_tvm(wb.to_tvm(module)), module)
