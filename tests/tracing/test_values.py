"""`wb.values` keeps what each binding held, whole and on each device."""

import numpy as np
import pytest
from corpus_cases import assert_same
from value_programs import GOES_WRONG, odd_inputs

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.tracing.parts import first_non_finite_index
from workbench.tracing.statistics import Statistics, histogram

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


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int32", "bool"])
def test_statistics_of_many_pieces_are_numpys(dtype):
    array = np.random.default_rng(0).normal(50, 20, (300, 700)).astype(numpy_dtype(dtype)).T[::2]
    wide = array.astype("float64")
    expected = wide.min(), wide.max(), wide.mean(), wide.std(), 0, 0, (wide == 0).sum(), wide.size
    assert Statistics.of(array[:9], array[9:]) == pytest.approx(expected)
    counts, _ = np.histogram(wide, 8)
    assert histogram([array], wide.min(), wide.max(), 8) == pytest.approx(counts, abs=wide.size / 100)


def test_statistics_without_a_finite_element():
    assert Statistics.of(np.array([np.nan, np.inf, -np.inf])) == (None, None, None, None, 1, 2, 0, 3)
    assert Statistics.of(np.ones((0, 2))) == (None, None, None, None, 0, 0, 0, 0)


def test_the_first_nan_may_follow_the_first_infinity():
    values = wb.values(wb.parse(GOES_WRONG), odd_inputs())
    assert (values.first_non_finite.name, values.first_nan.name) == ("inverse", "root")
    assert first_non_finite_index(values["root"].value) == (1, 2, 3)


def test_a_tuple_of_dtensors_is_taken_apart_by_field_slice_and_device():
    x, at = odd_inputs()
    twice, root = wb.values(wb.parse(GOES_WRONG), [x, at])["pair"].parts
    assert (twice.fields, root.fields) == ((0,), (1,))
    cut = twice.sliced([1, None, 4])
    assert_same(cut.value, 2 * x[1:, :, 4:5])
    assert cut.spans == {2: [range(1, 2), range(4), range(4, 5)]}
    assert_same(cut.per_device[2], cut.value)
    with pytest.raises(wb.WorkbenchError, match="has no slice"):
        twice.sliced([2])


def test_a_name_that_is_bound_twice_is_found_as_it_is_printed():
    module = wb.parse(TEXT.replace("total", "doubled"))
    values = wb.values(module, [X, AT])
    first, second = list(values)[2:4]
    assert first.name != second.name and f"{second.name}: " in module.script()
    assert_same(values["main", second.name].value, 2 * X.sum(0))


def test_a_run_keeps_its_values_when_the_caller_reuses_an_array():
    text = """
@R.function
def main(x: R.Tensor((4,), "float32"), pair: R.Tuple(R.Tensor((4,), "float32"))):
    y = R.reshape(x, (2, 2))
    z = pair[0]
    return (y, z)
"""
    module, other = wb.parse(text), wb.parse(text.replace("R.reshape(x", "R.reshape(R.exp(x)"))
    x, field = np.ones(4, "float32"), np.ones(4, "float32")
    values, trace = (
        wb.values(module, {"x": x, "pair": [field]}),
        wb.trace([module, other], inputs=[x, [field]]),
    )
    x[:] = field[:] = 9
    assert all((array == 1).all() for array in (*values.result, trace.first_divergence.expected))
    for array in values.result:
        array[:] = 7
    assert [each.statistics.maximum for each in values] == [1] * 4


IN_PLACE = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def root(a: T.Buffer((2,), "float32")):
        for i in range(2):
            a[i] = T.sqrt(a[i])

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        cls = Module
        logged = R.log(x)
        rooted = R.call_tir_inplace(cls.root, (logged,), [0], R.Tensor((2,), "float32"))
        return R.exp(rooted)
"""


@pytest.mark.parametrize(
    ("element", "kernel", "line"), [(-1, "tir_log", "logged ="), (0.5, "root", "rooted =")]
)
def test_after_lowering_the_first_nan_names_the_kernel_that_wrote_it(element, kernel, line):
    lowered = wb.transform.vm_pipeline()(wb.parse(IN_PLACE))
    values = wb.values(lowered, [np.array([2, element], "float32")])
    first = values.first_nan
    assert (first.writer.value.op.name, np.isnan(first.value).tolist()) == (kernel, [False, True])
    assert line in first.location.text
    assert repr(values).endswith(f"`{first.name}`, written by {kernel}.")
