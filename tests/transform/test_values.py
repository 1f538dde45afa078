"""`wb.values` keeps what each binding held, whole and on each device."""

import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb

TEXT = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [5, 2])]})

    @R.function
    def main(x: R.DTensor((3, 4), "float32", "mesh[0]", "S[0]"), at: R.Tensor((1,), "int64")):
        doubled = R.add(x, x)
        total = R.sum(doubled, axis=[0])
        root = R.sqrt(total)
        return R.take(root, at)
"""
X = np.arange(12, dtype="float32").reshape(3, 4) - 5
AT = np.array([3])


def test_statistics_and_the_first_nan():
    values = wb.values(wb.parse(TEXT), {"x": X, "at": AT})
    assert [each.name for each in values][:5] == ["x", "at", "doubled", "total", "root"]
    assert values["doubled"].statistics == pytest.approx((-10, 12, 1, (2 * X).std(), 0, 0, 1, 12))
    assert (values.first_non_finite.name, values["root"].statistics.nans) == ("root", 1)
    assert "root = R.sqrt" in values.first_non_finite.location.text
    assert_same(values.result, np.sqrt(2 * X.sum(0)[AT]))


def test_a_device_has_its_part_of_a_dtensor():
    values = wb.values(wb.parse(TEXT), [X, AT])
    assert_same(values.on_device(5)["doubled"], 2 * X[:2])
    assert_same(values.on_device(2)["doubled"], 2 * X[2:])
    with pytest.raises(wb.WorkbenchError, match="has device 0"):
        values.on_device(0)


def test_a_simulated_device_shows_its_padding_and_its_partial_sum():
    held = wb.values(wb.transform.LowerDistIR()(wb.parse(TEXT)), [X, AT]).on_device(2)
    assert_same(held["doubled"], 2 * X[[2, 2]])
    assert_same(held["total_partial"], 2 * X[2])


def test_a_lowered_tensor_has_the_value_that_its_kernel_wrote():
    plain = TEXT.replace('R.DTensor((3, 4), "float32", "mesh[0]", "S[0]")', 'R.Tensor((3, 4), "float32")')
    values = wb.values(wb.transform.vm_pipeline()(wb.parse(plain)), [X, AT])
    assert_same(values["alloc"].value, 2 * X)


def test_the_values_before_an_error_are_kept_but_wrong_arguments_raise():
    values = wb.values(wb.parse(TEXT), [X, np.array([9])])
    assert "R.take" in str(values.error)
    assert_same(values["total"].value, 2 * X.sum(0))
    with pytest.raises(wb.WorkbenchError, match="takes 2 arguments"):
        wb.values(wb.parse(TEXT), [X])
