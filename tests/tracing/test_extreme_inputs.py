"""Faults that show only on extreme values or at special sizes are found, and correct steps are not blamed."""

import numpy as np
import pytest

import workbench as wb
from workbench.tracing.runners import Runner
from workbench.tracing.tolerance import GrossTolerance
from workbench.tracing.workloads import Request, workloads


def function(body, dtype="float32", shape="(16, 64)"):
    return f'@R.function\ndef main(x: R.Tensor({shape}, "{dtype}")):\n    return {body}'


def verdict(before, after, **keywords):
    return wb.trace({"original": before, "Step": after}, **keywords).verdict


@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [
        ("float32", "R.clip(x, 0, 6)", "R.nn.relu(x)"),
        ("float16", "x", "R.clip(x, -500, 500)"),
        ("float32", "R.clip(x * R.const(0.01), -1, 1)", "x * R.const(0.01)"),
        ("float32", "R.minimum(x, R.const(50000.0))", "x"),
        ("float32", "x > R.const(3.0)", "x >= R.const(3.0)"),
        ("float32", "x > R.const(0.0)", "x >= R.const(0.0)"),
        ("float32", "R.nn.softmax(x)", "R.exp(x) / R.sum(R.exp(x), -1, keepdims=True)"),
        ("int32", "x == R.const(50256)", "x == R.const(50257)"),
        ("uint8", "R.astype(x, 'int32')", "R.astype(R.astype(x, 'int8'), 'int32')"),
        ("int16", "x", "R.astype(R.astype(x, 'int8'), 'int16')"),
        ("int8", "R.sum(R.astype(x, 'int32'), 0)", "R.astype(R.sum(x, 0), 'int32')"),
    ],
)
def test_a_fault_beyond_the_usual_values_is_found(dtype, before, after):
    assert verdict(function(before, dtype), function(after, dtype)) == "different"


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(("reduce", "combine"), [("max", "maximum"), ("min", "minimum")])
def test_an_extremum_that_starts_from_zero_is_found(reduce, combine, axis):
    before = f"R.{reduce}(x, {axis})"
    assert verdict(function(before), function(f"R.{combine}({before}, R.const(0.0))")) == "different"


@pytest.mark.parametrize("keywords", [{}, {"atol": 0.02, "rtol": 0}])
@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [
        ("float32", "x * R.sigmoid(x)", "x - x * R.sigmoid(-x)"),
        ("float32", "(x + R.const(1.0)) * (x + R.const(1.0)) - x * x", "x + x + R.const(1.0)"),
        ("float32", "R.sin(x * R.const(0.3) * R.const(7.0))", "R.sin(x * R.const(2.1))"),
        ("float16", "x * R.const(2**-8, 'float16') * x", "x * x * R.const(2**-8, 'float16')"),
    ],
)
def test_what_extreme_values_do_to_rounding_is_no_fault(dtype, before, after, keywords):
    assert verdict(function(before, dtype), function(after, dtype), **keywords) == "same"


@pytest.mark.parametrize(
    ("noise", "moved", "counts"), [(5, 4, False), (5, 100, True), (0.005, 0.04, True), (0, 4, True)]
)
def test_what_rounding_does_to_one_element_of_a_chaotic_result_it_may_do_to_any(noise, moved, counts):
    expected, (first, *_, last) = np.ones(8), np.eye(8)
    found = GrossTolerance(0.01, 0.01).difference(
        expected, expected + moved * last, [expected + noise * first]
    )
    assert bool(found) is counts


def test_extreme_values_are_only_as_large_as_the_original_can_take():
    def peaks(body):
        made = workloads([wb.IRModule({"main": wb.parse(function(body))})], Request(), Runner)
        return [abs(each.args[0]).max() for each in made if each.is_extreme]

    assert peaks("-x")[0] > 500 and 16 < peaks("R.exp(x)")[0] <= 32
    assert peaks("R.asin(x)") == []


TILED = """
@T.prim_func(s_tir=True)
def main(X: T.Buffer(("n",), "float32"), Y: T.Buffer(("n",), "float32")):
    for i in range({0}):
        Y[i] = X[i]
    for j in range(n % {1}):
        Y[{0} + j] = X[{0} + j]
"""


@pytest.mark.parametrize("tile", [8, 32, 256])
def test_a_lost_last_tile_is_found(tile):
    before, after = (TILED.format(f"{count} // {tile} * {tile}", tile) for count in ("n", "(n - 1)"))
    assert verdict(before, after) == "different"


def test_a_fault_at_size_one_is_found_unless_the_size_is_ruled_out():
    before, after = (function(body, shape='("n", 16)') for body in ("R.exp(x)", "R.exp(R.squeeze(x))"))
    assert (verdict(before, after), verdict(before, after, sizes={"n": 4})) == ("different", "same")


def test_a_size_that_empties_a_tensor_is_not_tried():
    module = wb.IRModule({"main": wb.parse(function("R.sum(R.split(x, [2])[1], 0)", shape='("n", 4)'))})
    assert min(len(each.args[0]) for each in workloads([module], Request(), Runner)) > 2
