"""The notebook on PyTorch runs in a real kernel, in the sweep only, since it takes a real checkpoint."""

import pytest
from test_notebooks import run_with_checks

CHECKS = """
assert str(sharded["main"].params[2].struct_info.placement) == "S[0]"
assert [collective.kind for collective in wb.plan(sharded).collectives] == ["all_reduce"] * 60
"""


@pytest.mark.slow
@pytest.mark.sliced(first=0)
def test_from_a_name_to_a_sharded_run_and_its_plan():
    outputs = run_with_checks("pytorch.ipynb", CHECKS)
    assert outputs["run"][-1].data["text/plain"] == "' Paris'"
    for cell in ("import", "plan"):  # a progress bar may come first
        assert any("wb-static" in each.get("data", {}).get("text/html", "") for each in outputs[cell])
