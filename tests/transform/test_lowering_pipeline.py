"""Every stage of `vm_pipeline()` is well-formed, prints, and gives the corpus's answers."""

import os

import corpus_cases
import pytest

import workbench as wb

WHOLE = os.environ.get("WORKBENCH_SWEEP") == "full"
UNSHARDED = [case for case in corpus_cases.ALL if not case.name.startswith("sharded/")]
SHARDED = [case for case in corpus_cases.ALL if case.name.startswith("sharded/")]


@pytest.mark.parametrize("case", UNSHARDED, ids=str)
@pytest.mark.sliced(first=1, second=1)
def test_every_prefix_gives_the_answers(case):
    older, newer = (wb.parse(case.text(dialect)) for dialect in corpus_cases.DIALECTS)
    check_every_prefix(case, newer)
    if not wb.structural_equal(older, newer):
        check_every_prefix(case, older)


def check_every_prefix(case, module):
    for each in wb.transform.vm_pipeline().passes:
        before, module = module, each(module)
        if module.functions == before.functions:
            continue
        wb.check_well_formed(module)
        wb.assert_structural_equal(each(module), module)
        reread = wb.parse(module.script())
        wb.assert_structural_equal(reread, module)
        # The two are equal, so each executor takes one.
        case.check(wb.interpret(reread))
        case.check(wb.compile(module))


@pytest.mark.parametrize("case", SHARDED if WHOLE else SHARDED[2:6:3], ids=str)
def test_distributed_calls_stay_and_still_run(case):
    lowered = wb.transform.vm_pipeline()(wb.parse(case.text()))
    wb.check_well_formed(lowered)
    case.check(wb.interpret(lowered))
    case.check(wb.compile(lowered))


def test_the_pipeline_is_flat_and_wholly_enabled():
    passes = wb.transform.vm_pipeline().passes
    assert not any(isinstance(each, wb.transform.Sequential) for each in passes)
    assert all(map(wb.transform.PassContext().enables, passes))
