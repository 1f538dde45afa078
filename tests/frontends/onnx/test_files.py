"""A model as a whole: its files, its weights, its signature, and the report of what is refused."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from downloads import LFS_POINTER, as_in_a_cache
from frontends.onnx.onnx_models import model_of, on_runtime

import workbench as wb

X = np.arange(6, dtype="float32").reshape(3, 2)


def layer():
    model = model_of(
        """g (float[n, 2] x) => (float[] y)
           <float[2, 2] w = {1, -2, 3, 4}, float[2] b = {5, 6}, float half = {0.5}, int64[1] flat = {-1}> {
               p = MatMul(x, w) q = Add(p, b) r = Mul(q, half) y = Reshape(r, flat)
           }""",
        13,
    )
    for node in model.graph.node:
        node.name = f"/layer.0/{node.op_type}"
    for tensor in model.graph.initializer:  # only raw data is moved to other files
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    return model


def assert_is_the_layer(module, **weights):
    np.testing.assert_allclose(wb.interpret(module)["main"](X, **weights), on_runtime(layer(), [X]))


def test_weights_become_parameters_on_request():
    module, weights = wb.from_onnx(layer(), weights="parameters"), wb.onnx_weights(layer())
    assert [param.name for param in module["main"].params] == ["x", *weights] == ["x", "w", "b"]
    assert_is_the_layer(module, **weights)


def test_sizes_can_be_fixed():
    assert wb.from_onnx(layer(), sizes={"n": 3})["main"].ret_struct_info.dims == (6,)
    with pytest.raises(wb.WorkbenchError, match="no input has a dimension named 'batch'"):
        wb.from_onnx(layer(), sizes={"batch": 3})


@pytest.mark.parametrize("size", [-1, 2.5, "3", None])
def test_a_fixed_size_is_a_natural_number(size):
    with pytest.raises(wb.WorkbenchError, match="the size of 'n'"):
        wb.from_onnx(layer(), sizes={"n": size})


def test_origins_hold_the_node_names_through_passes():
    def names(module):
        bindings = [binding for block in module["main"].body.blocks for binding in block.bindings]
        return {
            each.location.source for binding in bindings for each in binding.origin.lineage() if each.location
        }

    T, module = wb.transform, wb.from_onnx(layer())
    fused = T.Sequential([T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()])(module)
    sharded = T.PropagateSharding()(T.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})(module))
    assert "fused_" in fused.script()
    for each in (module, fused, T.vm_pipeline()(fused), sharded):
        assert names(each) == {node.name for node in layer().graph.node}


@pytest.fixture
def path(tmp_path):
    """Of a model whose weights are in `weights.bin` beside it."""
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        layer(), folder / "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    return folder / "m.onnx"


def point_at(path, location):
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = str(location)
    path.write_bytes(model.SerializeToString())


def test_weights_load_from_inside_the_models_folder(path):
    assert_is_the_layer(wb.from_onnx(path))
    (path.parent / "data").mkdir()
    (path.parent / "weights.bin").rename(path.parent / "data/weights.bin")
    point_at(path, "data/weights.bin")
    assert_is_the_layer(wb.from_onnx(str(path), weights="parameters"), **wb.onnx_weights(path))


def test_weights_load_through_the_links_of_a_cache(path, tmp_path):
    as_in_a_cache(path.parent, tmp_path / "blobs")
    assert_is_the_layer(wb.from_onnx(path))
    assert_is_the_layer(wb.from_onnx(path, weights="parameters"), **wb.onnx_weights(path))


def test_weights_load_from_beside_the_model_that_a_link_leads_to(path, tmp_path):
    (link := tmp_path / "latest.onnx").symlink_to(path)
    assert_is_the_layer(wb.from_onnx(link))


def test_a_pointer_is_not_read_as_weights(path):
    (path.parent / "weights.bin").write_text(LFS_POINTER)
    with pytest.raises(wb.WorkbenchError, match=r"weights\.bin: it is a Git LFS pointer"):
        wb.from_onnx(path)


def test_a_model_above_2_gib_imports(tmp_path):
    """Its weights are a file with a hole, which takes no room. Only the whole sweep reads them."""
    rows = 2**21 + 1
    model = model_of(
        """g (int64[n] at) => (float[n, 256] y) { rows = Gather(table, at) y = own.Twice(rows) }
           <domain: "own", opset_import: ["" : 17]> Twice (a) => (b) { b = Add(a, a) }""",
        17,
    )
    model.opset_import.add(domain="own", version=1)
    table = model.graph.initializer.add(name="table", dims=[rows, 256], data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek((rows - 1) * 1024)
        file.write(np.arange(256, dtype="float32").tobytes())
    assert wb.from_onnx(path, weights="parameters")["main"].params[1].struct_info.dims == (rows, 256)
    if os.environ.get("WORKBENCH_SWEEP") == "full":
        for source in path, onnx.load(path):
            found = wb.interpret(wb.from_onnx(source))["main"](np.array([0, -1]))
            np.testing.assert_array_equal(found, np.outer([0, 2], np.arange(256)))


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("way", ["relative", "absolute", "linked file", "linked folder", "hard link"])
def test_weights_outside_the_models_folder_are_refused(path, tmp_path, way, is_cached):
    outside = (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    os.link(outside, path.parent / "hard.bin")
    ways = {
        "relative": "../weights.bin",
        "absolute": outside,
        "linked file": "link.bin",
        "hard link": "hard.bin",
    }
    point_at(path, ways.get(way, "up/weights.bin"))
    if is_cached:
        (tmp_path / "blobs").mkdir()
        path.symlink_to(path.rename(tmp_path / "blobs/0000"))
    with pytest.raises(wb.WorkbenchError, match=r"cannot read.* out of (its|the) folder"):
        wb.from_onnx(path)


@pytest.mark.parametrize("kept", [None, 0, 10])
def test_missing_or_cut_weights_are_refused(path, kept):
    weights = path.parent / "weights.bin"
    weights.unlink() if kept is None else weights.write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(wb.WorkbenchError, match="cannot read"):
        wb.from_onnx(path)


def test_a_proto_never_makes_the_importer_read_a_file(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model = onnx.load(path, load_external_data=False)
    with pytest.raises(wb.WorkbenchError, match="Pass its path"):
        wb.from_onnx(model)
    in_a_node = model_of("g () => (float[2, 2] y) { y = Constant<value = float {0}>() }", 13)
    in_a_node.graph.node[0].attribute[0].t.CopyFrom(model.graph.initializer[0])
    with pytest.raises(wb.WorkbenchError, match="Pass its path"):
        wb.from_onnx(in_a_node)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole, path = layer().SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(wb.WorkbenchError):
            wb.from_onnx(path)


def test_a_damaged_file_imports_or_is_refused(tmp_path):
    whole, path, rng = layer().SerializeToString(), tmp_path / "m.onnx", np.random.default_rng(0)
    refused = 0
    for position, byte in zip(rng.integers(len(whole), size=600), rng.integers(256, size=600), strict=True):
        path.write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
        try:
            wb.check_well_formed(wb.from_onnx(path, weights="parameters" if byte % 2 else "constants"))
            wb.onnx_weights(path)
        except wb.WorkbenchError:
            refused += 1
    assert 0 < refused < 600


def test_what_is_not_onnx_is_refused(tmp_path):
    (text := tmp_path / "notes.onnx").write_text("These are not the weights.")
    for source in (text, tmp_path, tmp_path / "missing.onnx", 3):
        with pytest.raises(wb.WorkbenchError, match=r"cannot read|takes a path"):
            wb.from_onnx(source)


def test_one_error_lists_everything_that_is_refused():
    model = model_of(
        """g (float[n] x) => (float[n] y) {
               a = StringNormalizer(x) b = Relu<slope=1>(a) c = Gelu<approximate="fast">(b) y = my.Own(c)
           }""",
        20,
    )
    model.opset_import.add(domain="my", version=1)
    with pytest.raises(wb.UnsupportedError) as caught:
        wb.from_onnx(model)
    for word in ("StringNormalizer_0", "`slope`", "Relu_1", '"fast"', "Gelu_2", 'domain "my"', "Own_3"):
        assert word in str(caught.value)


def wide_layer(dtype="float32"):
    """Its weight is large enough to be read straight from the file."""
    weight = np.arange(2 * 9000).reshape(2, 9000).astype(dtype)
    model = model_of("g (float[n, 2] x) => (float[] y) { c = Cast<to = 1>(w) y = MatMul(x, c) }", 13)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def delimited(number, contents):
    """A field of protobuf's wire format, with a length that takes more bytes than it needs."""
    length = [len(contents) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, 0]) + contents


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize(
    "unknown", [b"", b"\xf8\x07\x81\x01", b"\xfd\x07" + bytes(4), b"\xf9\x07" + bytes(8), b"\xfb\x07\xfc\x07"]
)
def test_a_file_gives_the_weights_that_protobuf_finds_in_it(tmp_path, dtype, unknown):
    """The graph comes in two parts, the data comes twice, and there are fields of a later version."""
    model = wide_layer(dtype)
    tensor = model.graph.initializer.pop()
    stored = delimited(9, bytes(40_000)) + unknown + tensor.SerializeToString()
    data = model.SerializeToString() + delimited(7, delimited(5, stored) + unknown) + unknown
    (path := tmp_path / "model.onnx").write_bytes(data)
    (expected,) = onnx.load(path).graph.initializer
    np.testing.assert_array_equal(
        wb.onnx_weights(path)["w"], onnx.numpy_helper.to_array(expected), strict=True
    )


def test_a_large_weight_that_is_cut_or_does_not_fit_its_shape_is_refused(tmp_path):
    model, path = wide_layer(), tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString()[:50_000])
    with pytest.raises(wb.WorkbenchError, match="as an ONNX model"):
        wb.from_onnx(path)
    model.graph.initializer[0].dims[1] += 1
    onnx.save(model, path)
    with pytest.raises(wb.WorkbenchError, match="the tensor `w` is damaged"):
        wb.from_onnx(path)


def test_importing_holds_the_weights_once(tmp_path):
    model = wide_layer()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((2, 2**20), "float32"), "w"))
    onnx.save(model, path := tmp_path / "model.onnx")
    wb.onnx_weights(path)  # which loads the importer
    tracemalloc.start()
    weights = wb.onnx_weights(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.1 * weights["w"].nbytes
