"""What the view of a struct info says."""

import numpy as np
import pytest
from corpus_cases import SUPPORTED
from widgets.test_views import MARKUP, StaticForm, dtensor

import workbench as wb
from workbench.analysis import typed_values
from workbench.planning.trials import size_names, whole_bytes
from workbench.script import relax as R
from workbench.symbolic import Symbol
from workbench_widgets import StructInfoView
from workbench_widgets.showing import mimebundle

ROWS = R.Tensor(("n", "2 * m"), "float16")


@pytest.mark.parametrize(
    ("struct_info", "expected"),
    [
        (R.Tensor((2, 3, 1024), "float32"), ["dim 0: 2", "dim 2: 1024", "6,144", "24 KiB", "default"]),
        (R.Tensor((), "int8"), ["1 B"]),
        (R.Tensor(ndim=2), ["dim 1: ?", "dtypeunknown", "? B"]),
        (R.Tensor(dtype="float32"), ["rankunknown"]),
        (wb.TensorStructInfo((4,), "float32", wb.VDevice("cuda", 1)), ["cuda 1 global"]),
        (dtensor((4,), "S[0]", "mesh[0]"), ["placementS[0]", "meshmesh[0]"]),
        (R.Tuple(dtensor((8, 64), "S[0], R"), R.Tuple()), ["2 fields, 2 KiB", "S[0], R", "per device 1 KiB"]),
        (wb.FuncStructInfo([ROWS], R.Shape(["n", 4])), ["1 parameter, pure", "returns", "(n, 4)"]),
        (wb.FuncStructInfo(None, wb.ObjectStructInfo(), False), ["any arguments, impure", "any value"]),
        (wb.PrimStructInfo("int64", Symbol.named("n")), ["valuen"]),
        (R.Tuple(*[ROWS] * 1000), ["and 800 more"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_is_spelled_out(struct_info, expected):
    text = StaticForm(StructInfoView(struct_info)).text
    assert [phrase for phrase in expected if phrase not in text] == []


def test_sizes_reach_the_bytes_and_the_inside_of_a_function():
    view = StructInfoView(R.Tuple(ROWS, wb.FuncStructInfo([ROWS], ROWS)), sizes={"n": 8, "elsewhere": 1})
    assert size_names(view.struct_info) == ["m"]
    view.sizes = {"n": 8, "m": 64}
    assert whole_bytes(view.struct_info) == np.empty((8, 128), "float16").nbytes
    assert StaticForm(view).text.count("2 * m = 128") == 3


@pytest.mark.parametrize(
    ("sizes", "message"), [({"n": -1}, "from 0"), ({"n": 1}, "with n = 1"), ({"n": 8, "m": 0}, "m = 0")]
)
def test_a_size_that_makes_no_shape_is_refused(sizes, message):
    view = StructInfoView(R.Tensor(("n - 4", "n // m"), "float32"))
    with pytest.raises(wb.WorkbenchError, match=message):
        view.sizes = sizes
    assert view.sizes == {}


def test_every_type_in_the_corpus_is_drawn():
    functions = (each for case in SUPPORTED for each in wb.parse(case.text()).relax_functions().values())
    types = {value.struct_info for function in functions for value in typed_values(function)}
    for struct_info in types:
        assert StaticForm(StructInfoView(struct_info)).tags <= {"div", "span", "b"}


def test_showing_a_workspace_value_is_no_read_and_its_name_stays_text():
    ws = wb.Workspace()
    with ws.function("main", key="input"):
        x = R.arg(MARKUP, R.Tensor((4, 4), "float32"))
    with ws.function("main", key="look"):
        html = mimebundle(x)[0]["text/html"]
        R.func_ret_value(x)
    with ws.function("main", key="input"):
        R.arg(MARKUP, R.Tensor((8, 4), "float32"))
    assert "64 B" in html and "&lt;img" in html and "<img" not in html
    assert ws.stale == []


def test_anything_else_is_refused():
    with pytest.raises(wb.WorkbenchError, match="not int"):
        StructInfoView(3)
