"""Weights from files that the `safetensors` package wrote."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import workbench as wb
from workbench.transform import BindParams

RNG = np.random.default_rng(0)
X, W, B = (RNG.random(shape, "float32") for shape in [(2, 1024), (1024, 512), (512,)])
TEXT = """
@R.function
def main(
    x: R.Tensor((2, 1024), "float32"), fc_w: R.Tensor((1024, "n"), "float32"), b: R.Tensor(("n",), "float32")
):
    return R.add(R.matmul(x, fc_w), b)
"""


@pytest.fixture
def module():
    return wb.IRModule({"main": wb.parse(TEXT)})


@pytest.fixture
def path(tmp_path):
    save_file(
        {"fc.w": W, "bias": B, "other": W + 1}, path := tmp_path / "model.safetensors", {"format": "pt"}
    )
    return path


def test_every_dtype_is_read(tmp_path):
    dtypes = ["bool", "uint8", "int16", "uint32", "int64", "float16", "float64", ml_dtypes.bfloat16]
    arrays = {np.dtype(dtype).name: np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes}
    arrays |= {"scalar": np.array(3.0), "empty": np.zeros((0, 2))}
    save_file(arrays, tmp_path / "all")
    weights = wb.load_weights(tmp_path / "all")
    assert weights.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(weights[name], array, strict=True)


@pytest.mark.parametrize("names", [{"bias": "b"}, lambda name: name.removesuffix("ias")])
def test_binding_reads_only_what_it_needs_and_copies_nothing(names, module, path):
    tracemalloc.start()
    try:
        bound = BindParams("main", wb.load_weights(path, names))(module)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * W.nbytes
    finally:
        tracemalloc.stop()
    path.unlink()
    np.testing.assert_allclose(wb.interpret(bound)["main"](X), X @ W + B, rtol=1e-5)


def test_a_path_binds_the_parameters_that_the_file_has(module, path):
    assert [param.name for param in BindParams("main", str(path))(module)["main"].params] == ["x", "b"]


def test_what_is_missing_is_listed(module, path):
    with pytest.raises(wb.WorkbenchError, match=r"no tensor for `b`\. Its unused tensors: `bias`, `other`"):
        BindParams("main", path)(module["main"].with_attr("num_input", 1))
    with pytest.raises(wb.WorkbenchError, match="no tensor for `x`, `fc_w`, `b`"):
        BindParams("main", wb.load_weights(path, str.upper))(module)
    with pytest.raises(wb.WorkbenchError, match="lacks `bais`"):
        wb.load_weights(path, {"bais": "b"})
    with pytest.raises(wb.WorkbenchError, match="one name: `other`"):
        wb.load_weights(path, {"bias": "other"})


def test_a_file_that_changed_is_not_read_by_its_old_header(path):
    weights = wb.load_weights(path)
    save_file({"bias": W}, path)
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        weights["bias"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:5],
        lambda data: data[:-1],
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: data.replace(b"[1024,512]", b"[9999,999]"),
        lambda data: data.replace(b"data_offsets", b"data-offsets"),
    ],
)
def test_a_damaged_file_is_refused_by_name(damage, path):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(wb.WorkbenchError, match=f"{path} is cut, damaged"):
        wb.load_weights(path)
