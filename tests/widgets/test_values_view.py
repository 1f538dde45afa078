"""What the values view sends to the page."""

import json

import numpy as np
import pytest
from value_programs import GOES_WRONG, odd_inputs

import workbench as wb
from workbench_widgets import ValuesView

ANYTHING = """
@R.function
def main(x: R.Tensor((), "float64"), empty: R.Tensor((0, 2, 2), "bool"), size: R.Prim("int64")):
    shape = R.shape_of(empty)
    text = R.str("<img src=x>")
    nested = (x, (text, shape), ())
    return nested
"""


def detail(view):
    return json.loads(view._detail)


def test_it_opens_on_the_first_nan_and_a_slice_ends_with_its_variable():
    view = ValuesView(wb.values(wb.parse(GOES_WRONG), odd_inputs()), index=[1])
    assert (view.selection, view.shown.name, detail(view)["sizes"]) == (None, "root", [2])
    assert detail(view)["figures"].count("the first NaN is at [1, 2, 3]") == 2
    view.selection = "main", "pair"
    assert (view.field, view.index) == (1, [])
    view.selection = "elsewhere", "unknown"
    assert (view.shown, detail(view)) == (None, None)


def test_first_nan_leaves_a_slice_that_has_none():
    view = ValuesView(wb.values(wb.parse(GOES_WRONG), odd_inputs()), selection=("main", "root"), index=[0])
    view._answer("jump", "First NaN")
    assert (view.selection, view.index) == (("main", "root"), [])


def test_a_lowered_nan_is_shown_at_the_call_that_wrote_it():
    module = wb.parse('@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return R.log(x)')
    lowered = wb.transform.vm_pipeline()(module)
    view = ValuesView(wb.values(lowered, [-np.ones(2, "float32")]))
    assert "tir_log" in json.dumps(detail(view)["line"][1:3])
    assert "First NaN: alloc, written by tir_log" in view.static_html()


@pytest.mark.parametrize("traits", [{"field": 1}, {"field": -1}, {"index": [2]}, {"index": [0] * 4}])
def test_a_field_or_a_slice_that_is_not_there_is_refused(traits):
    with pytest.raises(wb.WorkbenchError):
        ValuesView(wb.values(wb.parse(GOES_WRONG), odd_inputs()), **traits)


@pytest.mark.parametrize(
    ("module", "inputs"),
    [
        (wb.parse(ANYTHING), [np.array(-1.7e308), np.ones((0, 2, 2), bool), 3]),
        (wb.transform.LowerDistIR()(wb.parse(GOES_WRONG)), odd_inputs()),
    ],
    ids=["whole", "per device"],
)
def test_every_kind_of_value_is_drawn_and_text_stays_text(module, inputs):
    values = wb.values(module, inputs)
    view = ValuesView(values)
    assert [row.name for row in view._answer("page", 0)] == [each.name for each in values]
    for each in values:
        view.selection = each.function, each.name
        for view.field, part in enumerate(each.parts):
            drawn = detail(view)["figures"]
            assert drawn.count("wb-values-device") == len(part.per_device)
            assert "<img src=x>" not in drawn + view.static_html()


def test_a_large_tensor_is_sent_small_with_its_one_nan_and_its_outlier():
    x = np.zeros((3, 700, 900), "float32")
    x[2, 5, 6], x[0, 1, 1] = np.nan, 77
    module = wb.parse('@R.function\ndef main(x: R.Tensor((3, 700, 900), "float32")):\n    return x')
    view = ValuesView(wb.values(module, [x]))
    assert len(view._detail) < 10_000 and "the first NaN is at [2, 5, 6]" in view.static_html()
    (row,) = view._answer("page", 0)
    assert (row.numbers[1], row.bars[-2:], row.non_finite) == ("77", [0, 1], "1 NaN")
