"""Real TVM reads what we print as the module that it printed itself."""

import re

import pytest
import tvm
from corpus_cases import SUPPORTED

import workbench as wb


def without_type_parameters(text):
    """`def main[n]` in TVM's other spelling, which Python 3.11 can parse too."""
    symbols = {name for listed in re.findall(r"def \w+\[(.*?)\]\(", text) for name in listed.split(", ")}
    declarations = "".join(f'{name} = TypeVar("{name}")\n' for name in sorted(symbols))
    return re.sub(r"(def \w+)\[.*?\]\(", r"\1(", text).replace("@I.ir_module", declarations + "@I.ir_module")


@pytest.mark.parametrize("case", [c for c in SUPPORTED if c.spec["reparse"]["tvm27"] == "ok"], ids=str)
def test_tvm_reads_an_equal_module(case):
    theirs = tvm.script.from_source(without_type_parameters(case.text()))
    tvm.ir.assert_structural_equal(tvm.script.from_source(wb.parse(case.text()).script()), theirs)
    wb.assert_structural_equal(wb.parse(theirs.script(show_meta=True)), wb.parse(case.text()))
