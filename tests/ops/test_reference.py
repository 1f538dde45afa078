"""The pages about operators say what the code does."""

import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_the_reference_page_is_current() -> None:
    tool = runpy.run_path(str(ROOT / "tools" / "operator_reference.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/operator_reference.py"
