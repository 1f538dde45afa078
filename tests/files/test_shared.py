"""Whatever is saved or exported: a failure keeps the earlier file, and no folder of this machine is in it."""

import base64
import errno
import gzip
import json
import os
import re
import runpy

import numpy as np
import pytest

import workbench as wb
from workbench.errors import Location
from workbench.redaction import redacted, without_folders
from workbench_widgets import GraphView, showing

SCRIPT = """
import numpy as np
import workbench as wb
from workbench.script import relax as R

ws = wb.Workspace()
with ws.function("main"):
    x = R.arg("x", R.Tensor((4, 4), "float32"))
    y = R.matmul(x, R.const(np.load({weights!r})))
    R.func_ret_value(R.take(y, R.arg("at", R.Tensor((), "int64")), 0))
module = ws.module


@wb.transform.module_pass
def Raises(module, context):
    open({missing!r})


@wb.transform.module_pass
class Swaps(wb.transform.Mutator):
    def visit_call(self, call):
        if call.op is R.matmul:
            return R.matmul(*reversed(call.args))


inputs = [np.ones((4, 4), "float32"), np.array(1)]
annotate = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {{"x": "S[1]", "y": "S[0]"}})
sharded = wb.transform.PropagateSharding()(annotate(module))
made = dict(
    module=module,
    sharded=sharded,
    raised=wb.trace([wb.transform.LegalizeOps(), Raises], module),
    checked=wb.trace([Raises], module, inputs),
    diverged=wb.trace([Swaps()], module, inputs),
    stopped=wb.values(module, [inputs[0], np.array(9)]),
    plan=wb.plan(sharded),
    graph=wb.graph(module),
    workspace=ws,
)
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("secret") / "Ada's secret (2), work").mkdir()
    np.save(folder / "w.npy", np.arange(16, dtype="float32").reshape(4, 4))
    text = SCRIPT.format(weights=str(folder / "w.npy"), missing=str(folder / "no secret/rules.txt"))
    (folder / "model.py").write_text(text, "utf-8")
    return runpy.run_path(str(folder / "model.py"))["made"]


SAVES = {
    "module.rwb": lambda made, path: wb.save(made["module"], path),
    "sharded.rwb": lambda made, path: wb.save(made["sharded"], path),
    "raised.rwb": lambda made, path: wb.save(made["raised"], path),
    "checked.rwb": lambda made, path: wb.save(made["checked"], path),
    "diverged.rwb": lambda made, path: wb.save(made["diverged"], path),
    "raised.html": lambda made, path: made["raised"].save_html(path),
    "checked.html": lambda made, path: made["checked"].save_html(path),
    "diverged.html": lambda made, path: made["diverged"].save_html(path),
    "diff.html": lambda made, path: made["diverged"].steps[0].diff.save_html(path),
    "graph.svg": lambda made, path: GraphView(made["graph"]).save(path),
    "graph.dot": lambda made, path: GraphView(made["graph"]).save(path),
}


@pytest.mark.parametrize("name", SAVES)
def test_a_file_holds_no_folder(name, made, tmp_path):
    SAVES[name](made, path := tmp_path / name)
    data = path.read_bytes()
    if packed := re.search(rb"const PACKED = '(.*?)'", data):
        data = data.replace(packed[1], gzip.decompress(base64.b64decode(packed[1])))
    assert not re.findall(rb".{0,60}secret.{0,60}", data)
    assert b"model.py" in data or name.startswith("graph")


@pytest.mark.parametrize("name", SAVES)
def test_a_save_that_fails_keeps_the_earlier_file(name, made, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / name).write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(wb.WorkbenchError, match=r"cannot save .*No space"):
        SAVES[name](made, path)
    with pytest.raises(wb.WorkbenchError, match="cannot save"):
        SAVES[name](made, tmp_path / "missing" / name)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "earlier")]


def test_an_output_of_a_notebook_holds_no_folder(made):
    for subject in made.values():
        view = showing._form_of(subject)
        shown = json.dumps([view._repr_mimebundle_(), view._content, view._ready_answers])
        assert not re.findall(r".{0,60}secret.{0,60}", shown)
        view.close()


def test_a_saved_origin_keeps_its_file_line_and_expression(made, tmp_path):
    wb.save(made["module"], tmp_path / "saved")
    location = wb.load(tmp_path / "saved")["main"].body.bindings[0].origin.location
    assert str(location) == "model.py, line 9"
    assert location.text[slice(*location.columns)] == 'R.matmul(x, R.const(np.load(".../w.npy")))'
    assert "secret" in made["module"]["main"].body.bindings[0].origin.location.source


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at /Users/ada/a b/model.py, line 3: x", "at .../model.py, line 3: x"),
        (r"at C:\Users\Ada L\model.py, line 3", r"at ...\model.py, line 3"),
        (r"No such file: 'C:\\Users\\Ada L\\w.npy'", r"No such file: '...\w.npy'"),
        ("(clients/acme/model.py, line 3)", "(.../model.py, line 3)"),
        ("~/thesis/w.bin and file:///tmp/a/b.", ".../w.bin and .../b."),
        ("a/b + x / y // 2 + (a)/b/c.d, https://example.org/a/b.py", None),
        ("/encoder/layer.0/Add, .../w.npy", None),
    ],
)
def test_only_paths_lose_their_folders(text, expected):
    assert without_folders(text) == (expected or text)


def test_a_folder_alone_is_left_out_and_a_node_keeps_its_name(tmp_path):
    assert without_folders(f"in {tmp_path}: none") == "in ...: none"
    node = Location("/tmp/layer.0/Add", 0, "Add(/tmp/layer.0/Mul_output_0, b)")
    assert redacted(node) == node
