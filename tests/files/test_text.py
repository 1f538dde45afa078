"""TVMScript as people save it, and as it is printed without its constants."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
import tvm
from corpus_cases import ALL, DIALECTS

import workbench as wb
from workbench.script import relax as R
from workbench.script.ir_builder import IRBuilder

TEXT = (Path(__file__).parent / "formats" / "model.txt").read_text("utf-8")
X = np.ones((2, 3), "float32")
WITH_CONSTANTS = [case for case in ALL if "metadata[" in case.text()]
IMPORTS = "import tvm\nfrom tvm import relax\nfrom tvm.script import ir as I, relax as R\n"


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: textwrap.indent(text, "    "),
        lambda text: textwrap.indent(text, "\t").strip() if text.startswith("#") else text,
        lambda text: "# pasted\n" + textwrap.indent(text, "  "),
        lambda text: IMPORTS + text,
    ],
)
def test_text_opens_however_it_was_saved(respell, tmp_path):
    module = wb.parse(TEXT)
    for text in TEXT, module.script():
        (path := tmp_path / "model.bin").write_bytes(respell(text).encode())
        wb.assert_structural_equal(wb.load(path), module)


def test_a_lone_function_opens_as_a_module(tmp_path):
    (path := tmp_path / "f.py").write_text(TEXT[TEXT.index("    @R.function") :], "utf-8")
    wb.assert_structural_equal(wb.load(path)["main"], wb.parse(TEXT)["main"])


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (TEXT.replace("R.exp(hidden)", "R.exp(hiden)").encode(), ", line 11"),
        (TEXT.replace("R.exp(hidden)", "= 1").encode(), ", line 11"),
        (TEXT.replace("è", "e").encode("latin-1"), ", line 4"),
        (b"", ""),
    ],
)
def test_an_error_names_the_file_and_the_line(data, place, tmp_path):
    (path := tmp_path / "model.py").write_bytes(data)
    with pytest.raises(wb.WorkbenchError, match=f"at {path}{place}"):
        wb.load(path)


def test_a_file_never_runs_as_python(tmp_path):
    (path := tmp_path / "model.py").write_text(f"open({str(tmp_path / 'made')!r}, 'w')\n{TEXT}", "utf-8")
    with pytest.raises(wb.WorkbenchError):
        wb.load(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("value", [1.5, [1.5, 2]])
def test_a_constant_keeps_its_vdevice(value, tmp_path):
    target = {"kind": "cuda", "arch": "sm_80", "libs": ["cublas"], "host": {"kind": "llvm"}}
    constant = R.const(value, "float32")
    placed = wb.TensorStructInfo(constant.data.shape, "float32", wb.VDevice(target, 1))
    with IRBuilder() as builder, R.function():
        R.func_name("main")
        R.func_ret_value(constant.retyped(placed))
    text = builder.get().script()
    wb.save(builder.get(), tmp_path / "saved")
    for function in wb.parse(text), wb.load(tmp_path / "saved")["main"]:
        assert function.body.body.struct_info == placed
    (theirs,) = tvm.ir.load_json(text.split('"""')[1])["ir.GenericConst"]
    assert (theirs.ty.vdevice.vdevice_id, theirs.ty.vdevice.target.attrs["arch"]) == (1, "sm_80")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("case", WITH_CONSTANTS, ids=str)
def test_text_without_metadata_keeps_its_types(case, dialect):
    text = case.text(dialect)
    whole, bare = wb.parse(text), wb.parse(text[text.index('""")') + 4 :])
    wb.check_well_formed(bare)
    wb.assert_structural_equal(wb.parse(bare.script()), bare)
    for name, function in whole.relax_functions().items():
        types = [[b.var.struct_info for b in each.body.bindings] for each in (function, bare[name])]
        assert types[0] == types[1]
    ours = whole.script(show_meta=False)
    assert wb.parse(ours).script() == ours


@pytest.fixture
def bare():
    return wb.parse(wb.parse(TEXT).script(show_meta=False))


def test_what_needs_the_data_says_what_is_missing(bare, tmp_path):
    for use in wb.interpret, wb.compile, wb.transform.FoldConstant(), lambda m: wb.save(m, tmp_path / "m"):
        with pytest.raises(wb.WorkbenchError, match=r"\[0\] in `main` is missing.*show_meta=True"):
            use(bare)
    assert not list(tmp_path.iterdir())


def test_it_can_be_cleaned_up_compared_and_drawn(bare):
    cleaned = wb.transform.DeadCodeElimination()(bare)
    assert len(wb.diff(bare, cleaned).removed) == 1
    assert not wb.diff(bare, wb.parse(bare.script()))
    assert "matmul" in wb.graph(bare).dot()


def test_a_missing_constant_on_a_mesh_takes_its_annotation():
    text = (
        TEXT[: TEXT.index("    @R.function")]
        + """
    @R.function
    def main(x: R.DTensor((4,), "float32", "mesh[0]", "S[0]")):
        y: R.DTensor((4,), "float32", "mesh[0]", "S[0]") = R.add(x, metadata["ir.GenericConst"][0])
        z: R.DTensor((4,), "float32", "mesh[0]", "R") = R.exp(metadata["ir.GenericConst"][1])
        return y
    """
    )
    module = wb.parse(text)
    wb.check_well_formed(module)
    assert [str(b.var.struct_info.placement) for b in module["main"].body.bindings] == ["S[0]", "R"]


def test_a_new_constant_is_not_taken_for_a_missing_one(bare):
    mixed = wb.transform.BindParams("main", {"x": X})(bare)
    wb.assert_structural_equal(wb.parse(mixed.script()), mixed)


@pytest.mark.parametrize("inputs", [None, [X]])
def test_such_stages_of_a_trace_are_unchecked(inputs, tmp_path):
    module = wb.parse(TEXT)
    for number, each in enumerate([wb.transform.DeadCodeElimination(), wb.transform.LegalizeOps()]):
        (tmp_path / f"00{number}_{each.name}.py").write_text(repr(each(module)), "utf-8")
    for original in module, None:
        trace = wb.trace(tmp_path, original, inputs)
        assert trace.first_divergence is None
        assert list(trace.unchecked) == list(trace.steps)
        assert all("without its constants" in reason for reason in trace.unchecked.values())
