"""A number that an operator casts may be rounded, but not truncated, wrapped or overflowed."""

import numpy as np
import pytest

import workbench as wb


def module_of(call, dtype, size=3):
    return wb.parse(
        f'@R.function\ndef main(x: R.Tensor(({size!r},), "{dtype}")):\n    n = T.int64()\n    return {call}'
    )


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        ('R.full((2,), R.const(1.5), "int32")', "int32"),
        ("R.full_like(x, R.const(300))", "int8"),
        ("R.full_like(x, R.const(1e9))", "float16"),
        ("R.nn.pad(x, [1, 1], pad_value=0.5)", "int32"),
        ("R.nn.pad(x, [1, 1], pad_value=-1)", "uint8"),
        ("R.nn.pad(x, [1, 1], pad_value=-1e9)", "float16"),
        ("R.layout_transform(x, lambda i: (i // 2, i % 2), pad_value=300)", "int8"),
        ("R.clip(x, 0.5, 2)", "int32"),
        ("R.clip(x, 200, 300)", "int8"),
        ("R.clip(x, -1e9, -1e8)", "float16"),
        ('R.arange(0, 300, 1, "int8")', "int8"),
        ('R.arange(0, 2.5, 0.5, "int32")', "int32"),
        ("R.one_hot(x, T.int8(300), T.int8(0), 4)", "int32"),
        ('R.argsort(R.tile(x, [100]), dtype="int8")', "float32"),
        ('R.topk(R.tile(x, [100]), dtype="uint8")', "float32"),
        ("R.nn.leakyrelu(x, 1e40)", "float32"),
        (
            "R.image.resize2d(R.reshape(x, (1, 1, 1, 3)), (2, 2), extrapolation_value=-1, "
            'coordinate_transformation_mode="tf_crop_and_resize")',
            "uint8",
        ),
    ],
)
def test_a_number_that_does_not_fit_is_refused(call, dtype):
    with pytest.raises(wb.WorkbenchError, match="does not fit in"):
        module_of(call, dtype)


@pytest.mark.parametrize(
    "call", ['R.arange(0, n, 1, "int8")', 'R.argsort(x, dtype="int8")', "R.clip(x, n, 1000)"]
)
def test_it_is_refused_once_the_sizes_are_known(call):
    main = wb.interpret(wb.transform.LegalizeOps()(module_of(call, "int8", "n")))["main"]
    assert main(np.zeros(100, "int8")).max() >= 99
    with pytest.raises(wb.WorkbenchError, match="does not fit in int8"):
        main(np.zeros(200, "int8"))


@pytest.mark.parametrize(
    ("call", "dtype", "expected"),
    [
        ("R.full_like(x, R.const(2.0))", "int8", [2, 2, 2]),
        ("R.nn.pad(x, [1, 0], pad_value=0.1)", "float16", [0.1, 0, 1, 2]),
        ("R.clip(x, -1e30, 1e30)", "float16", [0, 1, 2]),
        ('R.clip(x, 1.0, T.float64("inf"))', "uint8", [1, 1, 2]),
    ],
)
def test_rounding_and_bounds_that_clip_nothing_are_fine(call, dtype, expected):
    module = module_of(call, dtype)
    for form in (module, wb.transform.LegalizeOps()(module)):
        np.testing.assert_array_equal(
            wb.interpret(form)["main"](np.arange(3, dtype=dtype)), np.array(expected, dtype)
        )
