import pytest

import workbench as wb


@pytest.fixture
def apply_pass():
    """Runs a pass, and checks for an untouched input and a well-formed result that prints."""

    def apply(each, module):
        text = module.script()
        result = each(module)
        assert module.script() == text
        wb.check_well_formed(result)
        wb.assert_structural_equal(wb.parse(result.script()), result)
        wb.assert_structural_equal(each(result), result)
        return result

    return apply
