"""What the view of a trace shows, its static form, and its heat maps."""

import base64
import re
import struct
import zlib

import numpy as np
import pytest
from widgets.compared import LAYER, MARKUP, Refuse, T, marked_up_trace, miscompiled, static_text

import workbench as wb
from workbench.script import relax as R
from workbench.tracing.mismatches import mismatches
from workbench_widgets import DiffView, TraceView
from workbench_widgets.heat_map import HEIGHT, WIDTH, Scale, heat_map, legend
from workbench_widgets.showing import mimebundle
from workbench_widgets.trace.timeline import stages
from workbench_widgets.trace.verdict import verdict

X, W = np.arange(24, dtype="float32").reshape(6, 4), 2 * np.eye(4, dtype="float32")


def pixels_of(html):
    png = base64.b64decode(re.search(r"base64,([^\"]+)", html)[1])
    width, height = struct.unpack(">II", png[16:24])
    rows = np.frombuffer(zlib.decompress(png[41:-16]), "uint8").reshape(height, -1)
    return rows[:, 1:].reshape(height, width, 3)


def test_showing_or_saving_a_trace_does_not_run_it(tmp_path):
    trace = miscompiled()
    view = TraceView(trace)
    trace.save_html(tmp_path / "trace.html")
    assert not trace.is_checked
    assert view.compared == (2, 3)
    text = static_text(view)
    assert "not compared yet" in text
    assert "No change: FoldConstant, DeadCodeElimination" in text


def test_a_trace_and_a_step_show_their_views():
    trace = miscompiled()
    assert "7 steps, 5 with an effect" in mimebundle(trace)[0]["text/html"]
    assert mimebundle(trace["FuseOps"])[0]["text/plain"] == repr(trace["FuseOps"])
    assert static_text(DiffView(trace["SwapOperands"])).startswith("SwapOperands 1 changed")


def test_a_checked_trace_opens_at_its_divergence_with_both_values():
    view = TraceView(miscompiled(inputs=[X, W]))
    assert (view.compared, view.selection, view.selected.name) == ((2, 3), ("main", "gap"), "gap")
    text = static_text(view)
    for phrase in "SwapOperands changes the values, at gap", "min 0, max 23", "min -46, max 0", "[5, 3]":
        assert phrase in text
    assert view.static_html().count('alt="a heat map') == 3


@T.module_pass
class CallVendor(T.Mutator):
    def visit_call(self, call):
        if call.op is R.subtract:
            return R.call_pure_packed("vendor.subtract", *call.args, ty_args=call.struct_info)
        return None


def test_a_trace_with_an_unchecked_step_is_not_shown_as_agreeing():
    trace = wb.trace([CallVendor()], LAYER)
    assert verdict(trace).state == "pending" and trace.verdict == verdict(trace).state == "unchecked"


def test_nested_passes_are_shown_under_their_parent():
    inner = T.Sequential([T.LegalizeOps(), T.ToNonDataflow()], name="lowering")
    trace = wb.trace([T.Sequential([inner, T.FoldConstant()])], LAYER)
    assert [stage.parents for stage in stages(trace)] == [(), ("lowering",), ("lowering",), ()]
    assert "lowering" in static_text(TraceView(trace))


def test_the_timeline_has_a_pass_that_raised_and_a_step_that_was_not_compared():
    trace = wb.trace([T.FoldConstant(), CallVendor(), Refuse()], LAYER)
    assert [stage.state for stage in stages(trace)] == ["original", "idle", "changed", "raised"]
    assert trace.first_divergence.pass_name == "Refuse"
    assert [stage.state for stage in stages(trace)] == ["original", "idle", "unchecked", "raised"]
    assert f"no {MARKUP}" in static_text(TraceView(trace))


def test_a_trace_without_steps_is_shown(tmp_path):
    view = TraceView(wb.trace([], LAYER))
    view.pin("gap")
    view.save_html(tmp_path / "trace.html")
    assert (view.compared, bool(view.diff)) == ((0, 0), False)


def test_any_two_modules_are_compared():
    trace = miscompiled()
    view = TraceView(trace, compared=(0, -1))
    assert view.compared == (0, 7)
    assert (view.diff.before, view.diff.after) == (trace.original, trace.module)
    with pytest.raises(wb.WorkbenchError, match="8 modules, and none at 8"):
        view.compared = (0, 8)


def test_a_pinned_binding_is_followed_both_ways():
    view = TraceView(miscompiled(), pinned=("main", "gap", 3))
    followed = static_text(view).partition("Following gap")[2]
    assert re.search(r"subtract\(product, x\).*subtract\(x, product\).*FuseTIR.*cls\.fused_", followed)
    view.pin("product")
    assert view.pinned == ("main", "product", 0)
    with pytest.raises(wb.WorkbenchError, match="a parameter is not one"):
        view.pin("x")
    with pytest.raises(wb.WorkbenchError, match="no binding `gap`"):
        view.pinned = ("main", "gap", -1)


def test_markup_in_a_trace_stays_text():
    trace = marked_up_trace()
    assert trace.first_divergence.pass_name == MARKUP
    view = TraceView(trace)
    assert MARKUP not in view.static_html()
    assert f"{MARKUP} changes the values" in static_text(view)


def test_a_view_of_a_trace_refuses_anything_else():
    with pytest.raises(wb.WorkbenchError, match="not Function"):
        TraceView(LAYER)


def test_mismatches_lead_to_the_field_and_to_its_worst_elements():
    before = np.array([[1, np.nan, np.inf], [4, 5, 6]], "float32")
    after = np.array([[2, np.nan, np.inf], [np.nan, 5, 3]], "float32")
    (found,) = mismatches((X, (1, before)), (X * np.float32(1 + 1e-7), (1, after)))
    assert found.fields == (1, 1)
    assert found.largest(9) == [(1, 0), (1, 2), (0, 0)]
    (reshaped,) = mismatches(X, X.T)
    assert (reshaped.error, reshaped.largest(1)) == (None, [])


@pytest.mark.parametrize("outlier", [-3.0, 3.0])
def test_one_element_of_a_large_array_shows_where_it_is(outlier):
    array = np.zeros((4, HEIGHT, 10 * WIDTH), "float32")
    array[2, 0, 55] = outlier
    pixels = pixels_of(heat_map(array, Scale.of(array), "a map"))
    assert np.argwhere((pixels != pixels[0, 0]).any(axis=-1)).tolist() == [[HEIGHT // 2, 5]]
    assert "NaN" not in legend(Scale.of(array))


def test_a_lone_nan_and_each_infinity_have_a_mark_of_their_own():
    marks = set()
    for odd in np.nan, np.inf, -np.inf:
        array = np.zeros((4, HEIGHT, 10 * WIDTH), "float32")
        array[0, 0, 0] = odd
        is_black = (pixels_of(heat_map(array, Scale.of(array), "a map")) == 0).all(axis=-1)
        assert is_black.sum() == is_black[:7, :7].sum() >= 5 and "NaN" in legend(Scale.of(array))
        marks.add(is_black.tobytes())
    assert len(marks) == 3


@pytest.mark.parametrize("array", [np.float16(2), np.array([True, False]), np.arange(3), np.ones((1, 1, 1))])
def test_any_small_array_has_a_heat_map(array):
    assert pixels_of(heat_map(array, Scale.of(array), "a map")).shape == (24, 24 * array.size, 3)


def test_an_empty_array_has_no_heat_map():
    assert "no elements" in heat_map(np.ones((0, 3)), Scale.of(np.ones((0, 3))), "a map")
