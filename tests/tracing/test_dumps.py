"""Traces of folders and logs that TVM really wrote, whole and cut short, from Python and from a shell."""

import re
import shutil
from contextlib import redirect_stdout
from io import StringIO

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm.ir import instrument
from tvm.relax import transform as theirs

import workbench as wb
from workbench.cli import main

MODEL = """
@I.ir_module
class Module:
    @R.function
    def decode(x: R.Tensor((1, 4), "float32")):
        gv = R.exp(x)
        gv1 = R.negative(gv)
        return gv1

    @R.function
    def prefill(x: R.Tensor(("n", 4), "float32")):
        with R.dataflow():
            scale = R.add(R.const(1.0, "float32"), R.const(2.0, "float32"))
            gv = R.multiply(x, scale)
            gv1 = R.subtract(gv, x)
            R.output(gv, gv1)
        return gv1
"""
NAMES = ["Normalize", "LegalizeOps", "Planted", "FoldConstant", "ToNonDataflow"]


def run_pipeline(*instruments, is_faulty=True, between=()):
    @tvm.transform.module_pass(opt_level=0)
    def Planted(mod, context):
        return tvm.script.from_source(mod.script().replace("] - ", "] + ")) if is_faulty else mod

    passes = [Planted if name == "Planted" else getattr(theirs, name)() for name in NAMES]
    passes = [each for one in passes for each in (*(make(one.info.name) for make in between), one)]
    with redirect_stdout(StringIO()) as printed, tvm.transform.PassContext(instruments=list(instruments)):
        tvm.transform.Sequential(passes)(tvm.script.from_source(MODEL))
    return printed.getvalue()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "original.py").write_text(MODEL)
    for name, is_faulty in (("clean", False), ("faulty", True)):
        dumps = instrument.DumpIR(folder / name)
        (folder / f"{name}.log").write_text(
            run_pipeline(instrument.PrintAfterAll(), dumps, is_faulty=is_faulty)
        )
    return folder


def traced_log(tmp_path, text, original=None):
    (tmp_path / "build.log").write_text(text, newline="")
    return wb.trace(tmp_path / "build.log", original)


def names(trace):
    return [step.pass_name for step in trace.steps]


@pytest.mark.parametrize("dumps", ["faulty", "faulty.log"])
def test_the_kernel_that_folding_builds_and_the_sequential_are_no_stages(made, dumps):
    traced = wb.trace(made / dumps, wb.parse(MODEL))
    found = traced.first_divergence
    assert (names(traced), found.pass_name, found.binding) == (NAMES, "Planted", "gv1")
    assert traced["Planted"].after["tir_exp"] is traced["LegalizeOps"].after["tir_exp"]


def test_dumps_without_the_original_say_so(made, tmp_path):
    traced = wb.trace(made / "clean")
    assert (names(traced), traced.verdict) == (NAMES[1:], "same")
    wb.save(traced, tmp_path / "trace")
    for each in (traced, wb.trace(tmp_path / "trace"), wb.trace(made / "clean.log")):
        assert "begin after Normalize" in each.blind_spots[-1]
        assert "Every stage gives the results of the first dump." in repr(each)


def with_prefix(prefix):
    return lambda text: "".join(prefix.format(at) + line for at, line in enumerate(text.splitlines(True)))


NOISE = "INFO:root:tuning task 3\n/lib/x.py:3: UserWarning: slow\n  warnings.warn(\n"
DECORATIONS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "timestamps": with_prefix("2026-01-02T03:04:05.{:06}Z "),
    "container": with_prefix("worker-1  | "),
    "other lines": lambda text: NOISE + text.replace("After Running", f"{NOISE}After Running") + NOISE,
    "a warning inside": lambda text: text.replace("    @R.", "[01:02:03] /src/a.cc:7: Warning: odd\n    @R."),
    "a traceback": lambda text: f'{text}Traceback (most recent call last):\n  File "a.py"\n    return f(x)\n',
}


@pytest.mark.parametrize("decoration", DECORATIONS)
def test_what_a_log_adds_changes_nothing(made, tmp_path, decoration):
    text = DECORATIONS[decoration]((made / "faulty.log").read_text())
    traced, plain = traced_log(tmp_path, text), wb.trace(made / "faulty.log")
    assert names(traced) == NAMES[1:]
    assert all(map(wb.structural_equal, traced.modules, plain.modules))
    line = traced.follow("gv1", at=-1, function="prefill").stages[-1][0].origin.location.line
    assert "gv1 = R.call_tir(cls.subtract" in text.split("\n")[line - 1]


def test_dumps_before_each_pass_lack_the_last_result(tmp_path):
    traced = traced_log(tmp_path, run_pipeline(instrument.PrintBeforeAll(), is_faulty=False))
    assert (names(traced), traced.verdict, list(traced.unchecked)) == (NAMES, "unchecked", [traced[-1]])
    traced = traced_log(tmp_path, run_pipeline(instrument.PrintBeforeAll()))
    assert traced.first_divergence.pass_name == "Planted"


def test_dumps_on_both_sides_nest(tmp_path):
    transform = wb.transform
    inner = transform.Sequential([transform.LegalizeOps(), transform.ToNonDataflow()], name="Lower")
    instruments = [transform.PrintBeforeAll(), transform.PrintAfterAll()]
    with redirect_stdout(StringIO()) as printed, transform.PassContext(instruments=instruments):
        transform.Sequential([transform.DeadCodeElimination(), inner])(wb.parse(MODEL))
    found = [(*step.parents, step.pass_name) for step in traced_log(tmp_path, printed.getvalue()).steps]
    assert found == [("DeadCodeElimination",), ("Lower", "LegalizeOps"), ("Lower", "ToNonDataflow")]
    both = run_pipeline(instrument.PrintBeforeAll(), instrument.PrintAfterAll())
    assert names(traced_log(tmp_path, both)) == NAMES


def test_dumps_of_chosen_passes_do_not_blame_those_passes_for_others(tmp_path):
    chosen = instrument.PassPrintingInstrument(["LegalizeOps"], ["LegalizeOps", "ToNonDataflow"])
    traced = traced_log(tmp_path, run_pipeline(chosen))
    assert names(traced) == ["LegalizeOps", "the passes up to ToNonDataflow"]


def test_print_ir_and_bare_modules_are_stages(tmp_path, capfd):
    run_pipeline(between=[lambda name: tvm.transform.PrintIR(f"before {name}")])
    text = capfd.readouterr().err
    assert traced_log(tmp_path, text).first_divergence.pass_name == "before FoldConstant"
    assert traced_log(tmp_path, re.sub(r".*PrintIR.*\n", "", text)).first_divergence.pass_name == "stage 3"


@pytest.mark.parametrize("victim", [1, 2], ids=["in the middle", "last"])
def test_a_dump_cut_anywhere_is_unread(tmp_path, victim):
    first = tvm.script.from_source(MODEL)
    texts = [first.script(), *[theirs.LegalizeOps()(first).script()] * 2]
    for at, text in enumerate(texts):
        (tmp_path / f"{at}_pass.py").write_text(text)
    whole = texts[victim]
    ends = [0, *(found.start() for found in re.finditer(r"\n(?=\n|    @|        return)", whole))]
    for end in [*ends, *np.random.default_rng(victim).integers(len(whole), size=6), len(whole) - 1]:
        (tmp_path / f"{victim}_pass.py").write_text(whole[:end])
        unread = [bool(step.unread) for step in wb.trace(tmp_path).steps]
        assert unread == [victim == 1, victim == 2], whole[:end][-200:]


def test_a_kernel_cut_between_statements_is_unread_unless_a_later_dump_agrees(tmp_path):
    whole = "@T.prim_func\ndef f(A: T.Buffer((2,), 'int32')):\n    A[0] = 1\n    A[1] = 2\n"
    cut = whole.removesuffix("    A[1] = 2\n")
    for texts, verdict in [((whole, cut, whole), "unchecked"), ((whole, cut, cut), "different")]:
        for at, text in enumerate(texts):
            (tmp_path / f"{at}.py").write_text(text)
        assert wb.trace(tmp_path).verdict == verdict


def test_an_original_that_cannot_be_read_is_an_error(made):
    kernels = (made / "clean" / "001_LegalizeOps.py").read_text().partition("    @R.function")[0]
    for text in ("class (", kernels):
        with pytest.raises(wb.WorkbenchError, match="cannot read stage 0"):
            wb.trace([text, MODEL])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1.0, 2.0]", "[1.0, 3.0]"),
        ('n = TypeVar("n")', 'n = TypeVar("m")'),
        ("-> R.Tensor((2,), 'float32')", "-> R.Tensor(ndim=1, dtype='float32')"),
    ],
    ids=["constant", "symbol", "callee"],
)
def test_a_function_with_the_same_text_is_read_again_if_what_it_names_has_changed(old, new):
    text = """
n = TypeVar("n")
weights = R.const([1.0, 2.0], "float32")
@I.ir_module
class Module:
    @R.function
    def inner(x: R.Tensor((2,), "float32")) -> R.Tensor((2,), 'float32'):
        return x
    @R.function
    def main(x: R.Tensor((2,), "float32"), y: R.Tensor((n,), "float32")):
        return R.add(Module.inner(x), weights)
"""
    text = text.replace("weights)", 'R.const(1.0, "float32"))') if "1.0" not in old else text
    traced = wb.trace([text, text.replace(old, new)])
    assert traced.module.script() == wb.parse(text.replace(old, new)).script()


def test_a_kernel_is_read_again_only_if_what_it_refers_to_has_changed():
    text = """
step = 1
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def count(Y: T.Buffer((4,), "int32")):
        for i in range(4):
            Y[i] = i * step

    @R.function
    def main():
        y = R.call_tir(Module.count, (), R.Tensor((4,), "int32"))
        return y
"""
    absolute = text.replace("return y", "z = R.abs(y)\n        return z")
    traced = wb.trace([text, absolute, absolute.replace("step = 1", "step = 2")])
    first, second, third = (module["count"] for module in traced.modules)
    assert first is second is not third and traced.first_divergence.step is traced[1]
    assert traced.modules[1]["main"].body.bindings[0].origin.location.line == 12
    marked = text.replace("(s_tir", "(private=True, s_tir").replace(
        "        for i", '        T.func_attr({"op_pattern": 0, "tirx.noalias": True})\n        for i'
    )
    for texts in (text, marked), (marked, text):
        before, after = wb.trace(texts).modules
        assert after["count"].body is before["count"].body and after.script() == wb.parse(texts[1]).script()


def test_constants_in_the_metadata_tell_functions_apart():
    def script(value):
        constant = f"R.const([1.0, {value}], 'float32')"
        return wb.IRModule({"main": wb.parse(f"@R.function\ndef main():\n    return {constant}")}).script()

    first, second, third = wb.trace([script(2.0), script(2.0), script(3.0)]).modules
    assert first["main"] is second["main"] is not third["main"]


def test_a_logger_may_put_its_prefix_before_the_constants(tmp_path):
    texts = [f"@R.function\ndef main():\n    return R.const([1.0, {value}])" for value in (2.0, 3.0)]
    log = "".join(f"INFO:root:{wb.to_tvm(wb.parse(text)).script(show_meta=True)}\n" for text in texts)
    assert traced_log(tmp_path, log).verdict == "different"


def test_the_exit_status_is_the_verdict(made, tmp_path, capsys):
    def status(*arguments):
        return main(["trace", *map(str, arguments)])

    assert status(made / "clean.log", "--original", made / "original.py", "--size", "n=2") == 0
    assert "Verdict: same" in capsys.readouterr().out
    assert status(made / "faulty", "--html", tmp_path / "page.html", "--save", tmp_path / "trace") == 1
    assert "Planted, at `gv1` in `prefill`" in capsys.readouterr().out
    assert "Planted" in (tmp_path / "page.html").read_text()
    assert status(tmp_path / "trace") == 1
    assert status(tmp_path / "trace", "--function", "decode") == status(made / "faulty", "--atol", "1e3") == 0

    shutil.copytree(made / "clean", tmp_path / "cut")
    (tmp_path / "cut" / "001_LegalizeOps.py").write_text("")
    (tmp_path / "cut" / "notes.txt").write_text("from last night's build")
    assert status(tmp_path / "cut", "--save", tmp_path / "trace") == 3
    assert [step.pass_name for step in wb.load(tmp_path / "trace").unchecked] == ["LegalizeOps"]


def test_inputs_come_from_a_file_of_arrays(tmp_path):
    text = """
@R.function
def main(x: R.Tensor((2,), "bfloat16"), s: R.Shape(["n"]), k: T.int64,
         p: R.Tuple(R.Tensor((2,), "bfloat16"))):
    return R.add(x, p[0])
"""
    (tmp_path / "log").write_text(text + text.replace("R.add", "R.subtract"))
    for weight, status in ((0, 0), (1, 1)):
        x, p = np.ones(2, ml_dtypes.bfloat16), np.full(2, weight, ml_dtypes.bfloat16)
        np.savez(tmp_path / "in.npz", x, s=[3], k=2, **{"p.0": p})
        assert main(["trace", str(tmp_path / "log"), "--inputs", str(tmp_path / "in.npz")]) == status


def test_diff_has_the_statuses_of_diff(made, tmp_path, capsys):
    first, second = (str(made / "faulty" / name) for name in ("000_Normalize.py", "001_LegalizeOps.py"))
    assert main(["diff", first, str(made / "original.py")]) == 0
    assert main(["diff", first, second, "--html", str(tmp_path / "page.html")]) == 1
    assert "R.call_tir(cls.tir_exp" in capsys.readouterr().out
    assert "tir_exp" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("trace nothing", "not a folder of dumps, a log or a saved trace"),
        ("trace original.py", "nothing to compare it with"),
        ("trace clean --size m=2", "size named `m`"),
        ("trace clean --size 8", "written as n=8"),
        ("trace clean --function other", "no function 'other'"),
        ("trace clean --function decode --inputs original.py", "as a .npz file"),
        ("trace clean.log --html clean.log", "not overwritten"),
        ("trace clean --fast", "unrecognized arguments: --fast"),
        ("diff original.py clean", "it is a folder"),
    ],
)
def test_bad_input_has_status_2_and_a_reason(made, monkeypatch, capsys, arguments, complaint):
    monkeypatch.chdir(made)
    with pytest.raises(SystemExit, match="2"):
        raise SystemExit(main(arguments.split()))
    assert complaint in capsys.readouterr().err


def test_the_dumps_of_a_whole_build_are_the_same(tmp_path):
    module = wb.to_tvm(
        wb.IRModule(
            {"main": wb.parse('@R.function\ndef main(x: R.Tensor((4,), "float32")): return R.exp(x)')}
        )
    )
    with tvm.transform.PassContext(instruments=[tvm.ir.instrument.DumpIR(tmp_path / "dumps")]):
        tvm.compile(module, "llvm")
    assert wb.trace(tmp_path / "dumps", module).verdict == "same"
