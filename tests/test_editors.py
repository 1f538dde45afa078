"""What editors, type checkers and the reference page know of the public names."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import workbench as wb
from tools import api_reference, stubs
from workbench.ir import Op
from workbench.ops.declaration import composites
from workbench.script import relax as R, tir as T

ROOT = Path(__file__).parent.parent
IMPORTS = """\
import workbench as wb
import workbench_widgets as views
from workbench.script import ir as I, relax as R, te, tir as T
"""

KERNEL = """
with ws, T.prim_func():
    T.func_name("row_sums")
    A = T.arg("A", T.Buffer((4, "n"), "float32"))
    B = T.arg("B", T.Buffer((4,), "float32"))
    with T.grid(4, A.shape[1]) as (i, k), T.sblock("sum"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            T.buffer_store(B, 0.0, [vi])
        T.buffer_store(B, B[vi] + T.max(T.exp(A[vi, vk] * A[vi, vk]), T.float32(0)), [vi])


class Swap(wb.transform.Mutator):
    def visit_call(self, call: wb.Call) -> wb.Expr:
        return R.nn.relu(call.args[0]) if call.op is R.nn.gelu else call


def peak(plan: wb.Plan, trace: wb.Trace) -> int:
    return plan.peak_bytes + len(trace.steps) + len(wb.__version__)
"""
MISTAKES = {
    "R.matmull(x, w)": "attr-defined",
    "R.nn.sofmax(x)": "attr-defined",
    "R.nn.softmax(x, dim=1)": "call-arg",
    "R.nn.softmax(x, axis='last')": "arg-type",
    "R.matmul(x)": "call-arg",
    "R.matmul(x, w).shape": "attr-defined",
    "T.exp(1.0, base=2)": "call-arg",
    "T.expp(1.0)": "attr-defined",
    "wb.plan(sharded, size={})": "call-arg",
    "wb.plan(sharded).peak": "attr-defined",
}
# mypy skips other libraries, and the bodies of the workbench's functions, which `make lint` checks.
MYPY_CONFIG = """
[mypy]
strict = True
follow_imports = skip
follow_imports_for_stubs = False
[mypy-workbench.*]
follow_imports = normal
ignore_errors = True
[mypy-numpy.*]
follow_imports = skip
follow_imports_for_stubs = True
"""

LIVE = f"""
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
shell.run_cell('''{IMPORTS}
@wb.extend.operator("my.scale", infer=wb.extend.like_input)
def scale(xp, data: wb.extend.Tensor, by: wb.extend.Float = 2.0):
    "Multiply by a number."

x = wb.Var("x", R.Tensor((2,), "float32"))
''').raise_error()
with provisionalcompleter():
    for text in ("R.my.sc", "R.nn.softm", "R.nn.softmax(x, axi", "R.exp(x).struct_", "wb.plan(x).peak_b"):
        print(*(each.text for each in shell.Completer.completions(text, len(text))))
for name in ("R.my.scale", "T.exp"):
    found = shell.object_inspect(name)
    print(found["definition"].partition(":")[0], found["docstring"])
"""


def script(text):
    return jedi.Script(IMPORTS + text, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())


@pytest.fixture(scope="module", autouse=True)
def jedi_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jedi.settings, "cache_directory", str(tmp_path_factory.mktemp("cache") / "jedi"))
        yield


def test_the_stubs_are_current():
    for path, text in stubs.stubs().items():
        assert path.read_text("utf-8") == text, "run `make generate`"


def test_the_reference_page_is_current():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), "run `make generate`"


def test_every_public_name_has_a_docstring():
    namespaces = [api_reference.public_names(module) for module, _ in api_reference.NAMESPACES.values()]
    public = [item for namespace in namespaces for item in namespace.items()]
    public += [*Op.registry.items(), *composites.items()]
    built_in = [(name, value) for name, value in public if stubs.is_built_in(value)]
    assert [name for name, value in built_in if not api_reference.docstring(value)] == []


@pytest.mark.parametrize(
    "text, name",
    [
        ("wb.", "Plan"),
        ("wb.transform.", "LegalizeOps"),
        ("wb.plan(mod).", "peak_bytes"),
        ("wb.compile(mod)['main'].", "place"),
        ("wb.Workspace().module['main'].", "params"),
        ("R.", "matmul"),
        ("R.", "Callable"),
        ("R.dist.", "DTensor"),
        ("R.matmul(x, w).", "struct_info"),
        ("R.arg('x', info).struct_info.", "shape"),
        ("T.exp(x).", "astype"),
        ("T.axis.", "remap"),
    ],
)
@pytest.mark.slow
def test_tab_completes(text, name):
    assert name in [each.name for each in script(text).complete()]


@pytest.mark.parametrize(
    "name, parameter, words",
    [
        ("R.matmul", "out_dtype", R.matmul.__doc__),
        ("R.nn.softmax", "axis", R.nn.softmax.__doc__),
        ("R.Tensor", "vdevice", "The struct info of a tensor"),
        ("T.floordiv", "b", T.floordiv.__doc__),
        ("T.serial", "stop", T.serial.__doc__),
        ("I.Range", "end", "device ids"),
        ("te.sqrt", "x", T.sqrt.__doc__),
        ("wb.plan", "sizes", wb.plan.__doc__),
        ("views.PlanView", "other", "plan"),
    ],
    ids=lambda value: value[:16],
)
def test_shift_tab_shows_the_signature_and_the_docstring(name, parameter, words):
    [signature] = script(f"{name}(").get_signatures()
    assert parameter in [each.name for each in signature.params]
    assert words.splitlines()[0] in signature.docstring()


@pytest.mark.slow
def test_a_live_shell_also_knows_the_users_operators(tmp_path):
    folders = {"IPYTHONDIR": str(tmp_path), "XDG_CACHE_HOME": os.path.dirname(jedi.settings.cache_directory)}
    printed = subprocess.check_output([sys.executable, "-c", LIVE], env=os.environ | folders, text=True)
    assert printed.splitlines() == [
        *("scale", "softmax", "axis=", "struct_info", "peak_bytes"),
        "R.my.scale(data, by=2.0) Multiply by a number.",
        f"T.exp(x {T.exp.__doc__}",
    ]


@pytest.mark.slow
def test_mypy_passes_a_users_script_and_catches_their_mistakes(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    correct = f"{example}from workbench.script import tir as T\n{KERNEL}"
    (tmp_path / "user.py").write_text(correct + "\n".join(MISTAKES))
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "user.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    ).stdout
    found = re.findall(r"user\.py:(\d+): error: .*\[(.+)\]$", report, re.MULTILINE)
    expected = enumerate(MISTAKES.values(), start=correct.count("\n") + 1)
    assert [(int(line), code) for line, code in found] == list(expected), report
