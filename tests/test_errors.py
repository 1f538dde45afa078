"""What a notebook shows for an error."""

import pytest

import workbench as wb


def test_the_callers_are_only_the_users(tmp_path):
    def save():
        wb.save(wb.parse("@R.function\ndef main():\n    return R.const(1)"), tmp_path / "missing" / "main.wb")

    with pytest.raises(wb.WorkbenchError) as caught:
        save()
    callers = [line for line in caught.value._render_traceback_() if line.startswith("  from ")]
    assert [__file__ in line for line in callers] == [True]
