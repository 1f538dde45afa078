import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(example, namespace)
    return namespace


def test_the_readmes_example_runs():
    assert (run_examples("README.md")["result"] == 8).all()


def test_the_examples_of_frames_run():
    namespace = run_examples("docs/workspace.md")
    assert "hidden" in namespace["ws"].module.script() and "main" in namespace["module"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_examples_of_traces_and_diffs_run():
    assert run_examples("docs/traces.md")["found"].function == "main"
    assert run_examples("docs/diffs.md")["difference"]


def test_the_examples_of_sharding_run():
    assert "R.dist.all_reduce" in run_examples("docs/sharding.md")["lowered"].script()


def test_the_examples_of_the_search_run():
    found = run_examples("docs/search.md")
    assert found["search"].best.plan.peak_bytes <= 40 * 2**20
