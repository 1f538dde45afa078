"""Graphs in which a likely shortcut gives another answer than ONNX Runtime's."""

import numpy as np
import pytest
from frontends.onnx.onnx_models import assert_as_runtime, model_of

import workbench as wb


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def test_a_branchs_initializer_hides_an_outer_one():
    graph = """g (bool c, float[2] x) => (float[2] y) <float[2] w = {1, 1}> {
        z = Add(x, w)
        y = If<then_branch = t () => (float[2] a) <float[2] w = {10, 10}> { a = Add(z, w) },
               else_branch = e () => (float[2] b) { b = Neg(z) }>(c)
    }"""
    assert_as_runtime(model_of(graph, 13), [np.array(True), ramp(2)])


def test_one_sliced_row_is_broadcast():
    graph = """g (float[n] x) => (float[m] y) <int64[1] a = {1}, int64[1] b = {2}, int64[1] e = {1000000}> {
        row = Slice(x, a, b)
        rest = Slice(x, a, e)
        y = Sub(rest, row)
    }"""
    assert_as_runtime(model_of(graph, 13), [ramp(2)], [ramp(5)])


def test_a_scale_that_float32_cannot_hold_gives_the_runtimes_size():
    graph = """g (float[1, 1, 1, n] x) => (float[1, 1, 1, m] y) <float[4] s = {1, 1, 1, 1.3}> {
        y = Resize<mode = "linear">(x, , s)
    }"""
    assert_as_runtime(model_of(graph, 13), [ramp(1, 1, 1, 10)], [ramp(1, 1, 1, 90)], atol=1e-3)


def test_a_split_of_a_symbolic_axis_drops_no_element():
    module = assert_as_runtime(
        model_of("g (float[n] x) => (float[a] y, float[b] z) { y, z = Split(x) }", 13), [ramp(4)]
    )
    with pytest.raises(wb.WorkbenchError, match="is 5"):
        wb.interpret(module)["main"](ramp(5))
