"""Fourier transforms against NumPy, and windows and mel filters against ONNX Runtime."""

import numpy as np
import pytest
from frontends.onnx.onnx_models import assert_node, node_model

import workbench as wb


def by_numpy(transform, length, axis):
    def reference(_, fed):
        x = fed[0].astype("float64")
        result = transform(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0], length, axis)
        parts = [result.real, result.imag] if result.dtype.kind == "c" else [result]
        return np.stack(parts, -1).astype(fed[0].dtype)

    return reference


@pytest.mark.sliced(first=6, second=2)
@pytest.mark.parametrize("symbolic", [None, {0: "n"}])
@pytest.mark.parametrize(
    ("size", "length"), [(1, 1), (7, None), (9, 4), (5, 8), (400, None), (257, None), (300, 2 * 263)]
)
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_transforms(name, size, length, symbolic, normal):
    x, given = normal(size, 2, 1 if name == "rfft" else 2), length and np.array(length)
    options = {"inverse": int(name.startswith("i")), "onesided": int("r" in name), "symbolic": symbolic}
    reference = by_numpy(getattr(np.fft, name), length, 0)
    assert_node(
        "DFT",
        [x, given, np.array(0)],
        constants=[1, 2] if length else [2],
        reference=reference,
        atol=5e-5,
        **options,
    )


@pytest.mark.parametrize("size", [2**17, 20011])
def test_a_long_transform_needs_no_square_matrix(size, normal):
    model, fed = node_model("DFT", [normal(1, size, 1)])
    result = wb.interpret(wb.from_onnx(model))["main"](*fed)
    np.testing.assert_allclose(result, by_numpy(np.fft.fft, None, 1)(model, fed), atol=2e-3)


def test_an_axis_that_is_data(normal):
    model, (x, _) = node_model("DFT", [normal(2, 3, 4, 2), None, np.array(0)])
    main = wb.interpret(wb.from_onnx(model))["main"]
    for axis in 0, 1, -2:
        expected = by_numpy(np.fft.fft, None, axis % 4)(model, [x])
        np.testing.assert_allclose(main(x, np.array(axis)), expected, atol=1e-5)
    with pytest.raises(wb.WorkbenchError, match="the_axis_can_be_transformed"):
        main(x, np.array(3))


@pytest.mark.parametrize(("has_window", "onesided"), [(True, 1), (False, 0)])
def test_short_time_transform(has_window, onesided, normal):
    given = [normal(2, 41, 1), np.array(5), normal(12) if has_window else None, np.array(12)]
    assert_node("STFT", given, constants=[1, 3], symbolic={0: "batch samples"}, onesided=onesided, atol=5e-5)


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
def test_windows(name, periodic):
    assert_node(f"{name}Window", [np.array(9)], periodic=periodic, constants=[0] * periodic)


@pytest.mark.parametrize(("mels", "length"), [(80, 400), (12, 16)])
def test_mel_filters(mels, length):
    given = [np.array(mels), np.array(length), np.array(16000), *map(np.array, np.float32([20, 7600]))]
    assert_node("MelWeightMatrix", given, constants=range(5))
