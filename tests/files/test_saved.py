"""`wb.save` and `wb.load` on the workbench's own format."""

import dataclasses
import hashlib
import json
import os
import random
import struct
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from corpus_cases import ALL, SUPPORTED, Case

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.files.forms import checked_call
from workbench.files.kinds import KINDS
from workbench.ir import Attrs, Origin
from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.script import relax as R
from workbench.script.ir_builder import IRBuilder

FORMATS = Path(__file__).parent / "formats"
IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
HEADER = struct.Struct("<8sQQQ32s")
X = np.arange(6, dtype="float32").reshape(2, 3)
EXPECTED = np.maximum(X @ np.array([[1, -2], [3, 4], [-5, 6]], "float32"), 0)
passes = wb.transform


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def model():
    return wb.load(FORMATS / "model.txt")


def reloaded(value, path):
    wb.save(value, path)
    return wb.load(path)


def returning(*values):
    with IRBuilder() as builder, R.function():
        R.func_name("main")
        R.func_ret_value(values)
    return wb.IRModule({"main": builder.get()})


def origins(module):
    return [
        (b.var.name, [(o.location, o.pass_name, o.reason, len(o.continues)) for o in b.origin.lineage()])
        for name in module
        for b in nested_bindings(module[name])
    ]


def with_index(data, change):
    """The file with another index, and the checksum and lengths to go with it."""
    magic, version, _, length, _ = HEADER.unpack_from(data)
    index = json.loads(data[HEADER.size : HEADER.size + length])
    arrays = data[-(-(HEADER.size + length) // 64) * 64 :]
    change(index)
    text = json.dumps(index).encode()
    text += b" " * (-len(text) % 64)
    total = HEADER.size + len(text) + len(arrays)
    return HEADER.pack(magic, version, total, len(text), hashlib.sha256(text).digest()) + text + arrays


@pytest.mark.parametrize("case", ALL, ids=str)
def test_the_corpus_comes_back_whole(case, path):
    module = wb.parse(case.text())
    loaded = reloaded(module, path)
    wb.assert_structural_equal(loaded, module)
    assert loaded.script() == module.script()
    assert origins(loaded) == origins(module)
    if case in SUPPORTED:
        case.check(wb.interpret(loaded))


@pytest.mark.parametrize("case", SUPPORTED if IS_FULL else SUPPORTED[::8], ids=str)
def test_every_stage_of_a_pipeline_comes_back(case, path):
    trace = wb.trace([passes.LegalizeOps(), passes.FuseOps(), passes.vm_pipeline()], wb.parse(case.text()))
    loaded = reloaded(trace, path)
    assert repr(loaded) == repr(trace)
    assert [repr(step.diff) for step in loaded.steps] == [repr(step.diff) for step in trace.steps]
    assert origins(loaded.modules[-1]) == origins(trace.modules[-1])


def test_the_format_covers_every_field_of_what_it_holds():
    for kind in KINDS:
        if kind.build is None and dataclasses.is_dataclass(kind.cls):
            code = {"made_by", "index_map"}  # a file holds no code, but the verdict that it led to
            assert set(kind.field_names) == {f.name for f in dataclasses.fields(kind.cls) if f.init} - code


def test_the_documented_format_is_the_one_in_use():
    documented = (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    rows = [f"| `{kind.name}` | {', '.join(kind.field_names)} |" for kind in KINDS]
    assert documented.splitlines()[-len(rows) :] == rows


def test_a_module_of_version_1_opens():
    module = wb.load(FORMATS / "module-v1.rwb")
    wb.assert_structural_equal(module, wb.load(FORMATS / "model.txt"))
    np.testing.assert_array_equal(wb.interpret(module)["main"](X), EXPECTED)
    assert str(module["main"].body.bindings[0].origin.location) == "model.txt, line 10"


def test_a_searched_module_of_version_2_opens():
    module = wb.load(FORMATS / "searched-v2.rwb")
    np.testing.assert_allclose(wb.interpret(module)["main"](X), EXPECTED, 1e-6)
    assert "auto_shard chose it: this call takes" in repr(wb.why_sharded(module, "résultat"))


def test_a_trace_of_version_1_opens():
    trace = wb.load(FORMATS / "trace-v1.rwb")
    assert [step.pass_name for step in trace.steps] == ["DeadCodeElimination", "Sigmoid", "LegalizeOps"]
    assert trace.is_checked
    assert (trace.first_divergence.step, trace.first_divergence.binding) == (trace[1], "résultat")
    np.testing.assert_array_equal(trace.first_divergence.expected, EXPECTED)
    np.testing.assert_allclose(wb.interpret(trace.module)["main"](X), trace.first_divergence.actual, 1e-6)
    assert [len(stage) for stage in trace.follow("unused").stages] == [1, 0, 0, 0]


def test_a_trace_keeps_its_error_and_can_be_checked_later(model, path):
    trace = wb.trace([passes.DeadCodeElimination(), passes.BindParams("main", {"y": X})], model, rtol=1e-3)
    loaded = reloaded(trace, path)
    assert not loaded.is_checked
    assert (str(loaded.error), loaded[0].seconds) == (str(trace.error), trace[0].seconds)
    assert loaded.first_divergence.pass_name == "BindParams"


def test_names_and_ill_formed_stages_are_kept_as_they_are(model, path):
    stray = wb.Var("layer.0/weight", wb.TensorStructInfo((2,)))
    body = dataclasses.replace(model["main"].body, body=stray)
    loaded = reloaded(dataclasses.replace(model["main"], body=body), path)
    assert loaded["main"].body.body.name == "layer.0/weight"
    assert not wb.well_formed(loaded)


def test_the_reasons_for_a_sharding_are_kept(path):
    module = wb.parse("""
        @I.ir_module
        class Module:
            I.module_global_infos({"mesh": [R.device_mesh((2,), [1, 0])]})
            @R.function
            def main(x: R.Tensor((4, 2), "float32")):
                rows = R.dist.annotate_sharding(x, "mesh[0]", "S[0]")
                y = R.add(rows, R.const([1, 2], "float32"))
                return y
    """)
    sharded = passes.PropagateSharding()(module)
    loaded = reloaded(sharded, path)
    wb.assert_structural_equal(loaded, sharded)
    assert repr(wb.why_sharded(loaded, "y")) == repr(wb.why_sharded(sharded, "y"))


def test_a_long_ancestry_needs_no_recursion(model, path):
    origin = Origin()
    for _ in range(3000):
        origin = Origin.derived("Again", origin)
    var = wb.Var("y", wb.TupleStructInfo())
    body = wb.SeqExpr((wb.BindingBlock((wb.Binding(var, wb.Tuple(()), origin),)),), var, var.struct_info)
    (binding,) = reloaded(wb.Function((), body, var.struct_info), path)["main"].body.bindings
    assert len(list(binding.origin.lineage())) == 3001


def test_arrays_of_every_kind_come_back(path):
    arrays = [np.arange(6).astype(numpy_dtype(dtype)).reshape(2, 3).T for dtype in DTYPES]
    arrays += [np.zeros((0, 3), "int8"), np.array(np.nan, ml_dtypes.bfloat16), np.zeros(4), np.zeros((2, 2))]
    module = returning(*map(wb.Constant.of, arrays))
    for constant, array in zip(reloaded(module, path)["main"].body.body.fields, arrays, strict=True):
        assert (constant.data.dtype, constant.data.shape) == (array.dtype, array.shape)
        assert constant.data.tobytes() == array.tobytes()
        assert not constant.data.flags.writeable


def test_weights_are_stored_once_and_loaded_without_a_copy(path):
    weights = np.random.default_rng(0).random(1 << 20)
    module = returning(R.const(weights), R.const(weights))
    wb.save(wb.trace([module, returning(R.const(weights))]), path)
    assert path.stat().st_size < 1.01 * weights.nbytes
    tracemalloc.start()
    try:
        loaded = wb.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * weights.nbytes
    finally:
        tracemalloc.stop()
    path.write_bytes(b"")
    np.testing.assert_array_equal(wb.interpret(loaded.module)["main"]()[0], weights)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt, KeyboardInterrupt), (OSError(28, "No space"), wb.WorkbenchError)],
)
def test_a_save_that_stops_leaves_the_earlier_file(fault, raised, model, path, monkeypatch):
    def stop(descriptor):
        raise fault

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", stop)
    with pytest.raises(raised):
        wb.save(model, path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


def test_saving_again_keeps_links_and_permissions(model, path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    wb.save(model, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    wb.assert_structural_equal(wb.load(path), model)


def test_a_path_that_is_no_file_is_named(model, tmp_path):
    for wrong in tmp_path, tmp_path / "no" / "such":
        with pytest.raises(wb.WorkbenchError, match=f"cannot save {wrong}"):
            wb.save(model, wrong)
        with pytest.raises(wb.WorkbenchError, match=f"cannot read {wrong}"):
            wb.load(wrong)


def test_any_cut_or_changed_byte_is_refused_by_name(path):
    data = (FORMATS / "module-v1.rwb").read_bytes()
    for at in [*range(80), *range(80, len(data), 97), *range(len(data) - 90, len(data))]:
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data + data[at:]:
            path.write_bytes(damaged)
            with pytest.raises(wb.WorkbenchError, match=str(path)):
                wb.load(path)


def test_a_newer_file_says_so(path):
    data = (FORMATS / "module-v1.rwb").read_bytes()
    path.write_bytes(data[:8] + b"\x05" + data[9:])
    with pytest.raises(wb.UnsupportedError, match="version 5, which is newer"):
        wb.load(path)


def doubling(index):
    index["entries"] = [["Tuple", []], *(["Tuple", [{"at": at}, {"at": at}]] for at in range(100))]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda index: index["arrays"][0].update(shape=[10**6, 10**6]), "do not fit its length"),
        (lambda index: index["entries"].append(["os.system", "true"]), "unknown kind"),
        (lambda index: index["entries"].append(["Var", "x", 7]), "cannot be this int"),
        (lambda index: index["entries"].append(["Tuple", [{"at": -1}]]), "refers to nothing"),
        (
            lambda index: index["entries"].append(["Op", "mine.triple"]),
            "R.mine.triple, which is not declared",
        ),
        (doubling, "past the limit"),
    ],
)
def test_a_lying_index_is_refused(change, complaint, path):
    path.write_bytes(with_index((FORMATS / "module-v1.rwb").read_bytes(), change))
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.load(path)


def test_a_scrambled_index_raises_only_our_error(path):
    rng, data, refused = random.Random(0), (FORMATS / "trace-v1.rwb").read_bytes(), 0

    def scramble(index):
        entry, other = rng.choices(index["entries"], k=2)
        entry[rng.randrange(len(entry))] = rng.choice([rng.choice(other), None, -1, 10**30, "", [], {}, [[]]])

    for _ in range(rounds := 3000 if IS_FULL else 200):
        path.write_bytes(with_index(data, scramble))
        try:
            wb.load(path)
        except wb.WorkbenchError:
            refused += 1
    assert refused > rounds / 2


def test_corpus_programs_that_version_1_saved_give_their_answers():
    steps = wb.load(FORMATS / "corpus-v1.rwb").steps
    assert len(steps) == 6
    for step in steps:
        Case(step.pass_name.split()[0]).check(wb.interpret(step.after))


def test_an_attribute_that_a_file_lacks_takes_its_default():
    x = wb.Var("x", R.Tensor((2,), "float32"))
    assert checked_call(R.nn.softmax, (x,), Attrs(), ()).attrs == {"axis": -1}
