import pytest
from corpus_cases import Case

import workbench as wb

TEXT = """
@R.function
def main(x: R.Tensor(("n", 4), "float32")):
    a = R.exp(x)
    b = R.sin(a)
    c = R.nn.softmax(b, axis=1)
    return c
"""


def summary(difference):
    return [
        [change.name for change in part]
        for part in (difference.added, difference.removed, difference.changed)
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("axis=1", "axis=0", [[], [], ["c"]]),
        ("R.sin", "R.cos", [[], [], ["b"]]),
        ("b = R.sin(a)", "extra = R.abs(a)\n    b = R.sin(extra)", [["extra"], [], ["b"]]),
        ("b = R.sin(a)\n    c = R.nn.softmax(b", "c = R.nn.softmax(a", [[], ["b"], ["c"]]),
        ("float32", "float16", [[], [], ["a", "b", "c"]]),
        ("return c", "return b", [[], [], []]),
    ],
)
def test_pasted_modules_align_by_structure(old, new, expected):
    difference = wb.diff(wb.parse(TEXT), wb.parse(TEXT.replace(old, new)))
    assert difference
    assert summary(difference) == expected
    assert any(row.kind != "same" for row in difference.rows)


def test_a_rename_is_no_difference():
    renamed = (
        TEXT.replace("a = ", "first = ")
        .replace("(a)", "(first)")
        .replace("(x", "(y")
        .replace('"n"', '"rows"')
    )
    difference = wb.diff(wb.parse(TEXT), wb.parse(renamed))
    assert not difference
    assert summary(difference) == [[], [], []]
    assert repr(difference) == "no differences"


def test_the_rows_hold_both_listings_whole():
    module = wb.parse(Case("sharded/megatron_mlp_annotated").text())
    difference = wb.diff(module, wb.transform.PropagateSharding()(module))
    assert summary(difference)[:2] == [[], ["columns", "rows"]]
    assert [row.before for row in difference.rows if row.before] == difference.listings[0].lines
    assert [row.after for row in difference.rows if row.after] == difference.listings[1].lines
    assert "\n-         columns: " in repr(difference)
