import pytest
from corpus_cases import ALL, DIALECTS

import workbench as wb


@pytest.mark.parametrize("case", ALL, ids=str)
@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.sliced(first=120, second=50)
def test_gives_tvms_answers(case, dialect, executor):
    case.check(executor(wb.parse(case.text(dialect))))


@pytest.mark.parametrize("case", ALL, ids=str)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_round_trips(case, dialect):
    module = wb.parse(case.text(dialect))
    wb.check_well_formed(module)
    again = wb.parse(module.script())
    wb.assert_structural_equal(again, module)
    assert wb.structural_hash(again) == wb.structural_hash(module)
    assert again.script() == module.script()
    assert not wb.diff(module, again)
