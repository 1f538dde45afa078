"""Generated programs with branches, calls, closures and casts, as real TVM prints them."""

import pytest
from corpus_cases import assert_same
from function_programs import program_with

import workbench as wb


@pytest.mark.parametrize("seed", range(200))
@pytest.mark.sliced(first=3, second=2)
def test_we_read_and_run_what_tvm_prints(seed):
    program = program_with(["local", "private"][seed % 2], seed)
    ours = wb.parse(wb.to_tvm(program.module).script(show_meta=True))
    wb.assert_structural_equal(program.module, ours)
    wb.assert_structural_equal(wb.parse(ours.script()), ours)
    for executor in (wb.interpret, wb.compile):
        assert_same(executor(ours)["main"](*program.inputs), program.result, 1e-3, 1e-3)
