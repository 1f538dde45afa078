"""The published figures are those that the benchmarks wrote."""

from benchmarks import pages
from benchmarks.families import FAMILIES, ROOT


def test_the_readme_repeats_the_manuals_figures():
    readme = pages.README.read_text("utf-8")
    assert pages.with_current_headlines(readme) == readme
    assert "unmeasured |" not in readme


def test_every_family_is_run_and_has_its_table():
    sources = (ROOT / "benchmarks").glob("*.py")
    assert {path.stem for path in sources if "\ndef rows(" in path.read_text("utf-8")} == set(FAMILIES)
    assert [
        name for name in FAMILIES if f"<!-- {name} -->\nMeasured on" not in pages.PAGE.read_text("utf-8")
    ] == []


def test_writing_a_table_leaves_the_rest_of_the_page():
    page = "<!-- a -->\n{}<!-- end -->\nIts method.\n<!-- b -->\n<!-- end -->\n"
    assert pages.with_tables(page.format(""), "a", "new") == page.format("new\n")
    assert pages.with_tables(page.format("old\n"), "a", "new") == page.format("new\n")
