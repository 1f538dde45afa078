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


def test_a_lone_function_and_a_class_of_passes_say_what_they_are():
    function = wb.parse('@R.function\ndef main(x: R.Tensor((2,), "float32")): return x')
    with pytest.raises(wb.WorkbenchError, match="only a module has a function 'main'; this is a Function"):
        function["main"]

    @wb.transform.module_pass
    class Idle(wb.transform.Mutator):
        pass

    with pytest.raises(wb.WorkbenchError, match=r"write Idle\(\)\(mod\)"):
        Idle(function)
