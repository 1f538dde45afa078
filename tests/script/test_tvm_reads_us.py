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
