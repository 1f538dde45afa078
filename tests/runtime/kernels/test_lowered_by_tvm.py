"""TVM legalizes and fuses a generated program. Our run of the text that it prints agrees with its own run."""

import pytest
import tvm
from corpus_cases import assert_same
from tir.programs import Program, run_on_tvm

import workbench as wb


@pytest.mark.parametrize("seed", range(300))
@pytest.mark.sliced(first=4, second=2)
def test_our_run_agrees_with_tvms(seed):
    program = Program(seed)
    lowered = program.lowered()
    expected = run_on_tvm(lowered, program.input)
    text = lowered.script(show_meta=True)
    module = wb.parse(text)
    for executor in (wb.interpret, wb.compile):
        assert_same(executor(module)["main"](program.input), expected, rtol=2e-4, atol=2e-4)
    wb.assert_structural_equal(wb.parse(module.script()), module)
    assert [row for row in wb.kernel_tiers(module) if row.tier == "loop"] == []
    if program.dtype != "float64":  # TVM cannot read the least float64, even in its own text
        ours, theirs = map(tvm.script.from_source, (module.script(), text))
        # Fusion can leave an attribute naming a buffer that is gone, which is then a free variable.
        tvm.ir.assert_structural_equal(ours, theirs, map_free_vars=True)
