"""Every stage of `vm_pipeline()` is well-formed, prints, and gives the corpus's answers."""

import os
import random

import corpus_cases
import pytest

import workbench as wb

WHOLE = os.environ.get("WORKBENCH_SWEEP") == "full"
RUNS = [
    (case, dialect)
    for case in corpus_cases.ALL
    if not case.name.startswith("sharded/")
    for dialect in corpus_cases.DIALECTS
]
SHARDED = [case for case in corpus_cases.ALL if case.name.startswith("sharded/")]


@pytest.mark.parametrize(("case", "dialect"), RUNS if WHOLE else random.Random(4).sample(RUNS, 6), ids=str)
def test_every_prefix_gives_the_answers(case, dialect):
    module = wb.parse(case.text(dialect))
    for each in wb.transform.vm_pipeline().passes:
        before, module = module, each(module)
        if module.functions == before.functions:
            continue
        wb.check_well_formed(module)
        wb.assert_structural_equal(each(module), module)
        reread = wb.parse(module.script())
        wb.assert_structural_equal(reread, module)
        # The two are equal, so each executor takes one, and they swap with the dialect.
        first, second = (module, reread) if dialect == "tvm25" else (reread, module)
        case.check(wb.interpret(first))
        case.check(wb.compile(second))


@pytest.mark.parametrize("case", SHARDED if WHOLE else SHARDED[2:6:3], ids=str)
def test_distributed_calls_stay_and_still_run(case):
    lowered = wb.transform.vm_pipeline()(wb.parse(case.text()))
    wb.check_well_formed(lowered)
    case.check(wb.interpret(lowered))
    case.check(wb.compile(lowered))


def test_the_pipeline_is_flat_and_wholly_enabled():
    passes = wb.transform.vm_pipeline().passes
    assert not any(isinstance(each, wb.transform.Sequential) for each in passes)
    assert all(map(wb.transform.PassContext(opt_level=0).enables, passes))
