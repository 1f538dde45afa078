"""TVM lowers each program of the corpus to its VM's last stage, and our run of that gives TVM's answers."""

import pytest
from runtime.builtins.test_programs import LOWERING, lowered
from transform.test_lowering_against_tvm import CASES

import workbench as wb


@pytest.mark.sliced(first=3, second=2)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_last_stage_gives_tvms_answers(case):
    module = lowered(case.text(), ("RealizeVDevice", "LambdaLift", "DispatchSortScan", *LOWERING))
    for executor in (wb.interpret, wb.compile):
        case.check(executor(module))
