"""Weights from files that the `safetensors` package wrote."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from downloads import LFS_POINTER, as_in_a_cache
from frontends.onnx.onnx_models import model_of
from safetensors import safe_open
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


@pytest.fixture
def index(tmp_path):
    (folder := tmp_path / "snapshots/main").mkdir(parents=True)
    save_file({"fc.w": W, "other": W + 1}, folder / "1.safetensors")
    save_file({"b": B}, folder / "2.safetensors")
    shards = {"fc.w": "1.safetensors", "other": "1.safetensors", "b": "2.safetensors"}
    (index := folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return index


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_sharded_checkpoint_is_read_through_its_index(is_cached, index, module, tmp_path):
    if is_cached:
        as_in_a_cache(index.parent, tmp_path / "blobs")
    assert list(wb.load_weights(index, {"b": "bias"})) == ["bias", "fc.w", "other"]
    np.testing.assert_allclose(wb.interpret(BindParams("main", index)(module))["main"](X), X @ W + B, 1e-5)


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("1.safetensors", "`b` is in 1.safetensors, which lacks it"),
        ("3.safetensors", "3.safetensors: No such file"),
        ("../../outside", "leads out of its folder"),
        ("link", "leads out of its folder"),
        ("pointer", "pointer: it is a Git LFS pointer"),
        (2, "the name of a file"),
    ],
)
def test_a_wrong_shard_is_named(shard, cause, index, tmp_path):
    save_file({"b": B}, tmp_path / "outside")
    (index.parent / "link").symlink_to(tmp_path / "outside")
    (index.parent / "pointer").write_text(LFS_POINTER)
    index.write_text(json.dumps({"weight_map": {"b": shard}}))
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load_weights(index)


def test_each_reader_names_the_one_for_another_kind_of_file(module, path, index, tmp_path):
    wb.save(module, saved := tmp_path / "saved")
    (text := tmp_path / "text").write_text(TEXT)
    (pointer := tmp_path / "pointer").write_text(LFS_POINTER)
    onnx.save(model_of("g (float[2] x) => (float[2] y) { y = Relu(x) }", 17), model := tmp_path / "model")
    readers = {
        saved: wb.load,
        text: wb.load,
        path: wb.load_weights,
        index: wb.load_weights,
        model: wb.from_onnx,
    }
    for reader in wb.load, wb.load_weights, wb.from_onnx:
        with pytest.raises(wb.WorkbenchError, match="Git LFS pointer"):
            reader(pointer)
        for file, right in readers.items():
            if right is not reader:
                with pytest.raises(wb.WorkbenchError, match=rf"with wb\.{right.__name__}\.$"):
                    reader(file)


def test_a_slice_that_safetensors_cannot_read_says_what_can(tmp_path):
    text = '@R.function\ndef main(w: R.Tensor((4,), "float8_e4m3fn")):\n    return R.astype(w, "float32")'
    main = wb.compile(wb.parse(text))["main"]
    save_file({"w": np.arange(4).astype(ml_dtypes.float8_e4m3fn)}, path := tmp_path / "w")
    with pytest.raises(wb.WorkbenchError, match=r"wb\.load_weights"):
        main.place(w=safe_open(path, "numpy").get_slice("w"))
    assert main(**main.place(**wb.load_weights(path))).tolist() == [0, 1, 2, 3]
