"""The workspace in a real kernel, sent the messages that front ends send without the extension."""

import os
import re
import sys
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel


class Notebook:
    def __init__(self, client, *, is_colab=False):
        self.client, self.is_colab = client, is_colab

    def run(self, cell_id, code, deleted=()):
        """What the cell printed, warnings and tracebacks included."""
        metadata = {"cellId": cell_id, "deletedCells": list(deleted)} if cell_id else {}
        request = self.client.session.msg(
            "execute_request",
            {"code": code, "silent": False, "stop_on_error": False},
            metadata={"colab": {"cell_id": cell_id}} if self.is_colab else metadata,
        )
        self.client.shell_channel.send(request)
        printed = []
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
                content = message["content"]
                printed += [content.get("text", ""), "\n".join(content.get("traceback", ()))]
                if content.get("execution_state") == "idle":
                    return re.sub(r"\x1b\[[\d;]*m", "", "".join(printed))

    def calls(self):
        return re.findall(r"= R\.([\w.]+)\(", self.run("show", "print(ws.module.script())"))


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel(startup_timeout=120)
    yield Notebook(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def block(*lines):
    return 'with ws.function("main"):\n' + "".join(f"    {line}\n" for line in lines)


def params(rows):
    return block(f'x = R.arg("x", R.Tensor(({rows}, 4), "float32"))')


@pytest.fixture
def notebook(kernel):
    setup = "import workbench as wb\nfrom workbench.script import ir as I, relax as R\nws = wb.Workspace()"
    assert kernel.run("setup", setup) == ""
    kernel.run("a", params(2))
    kernel.run("b", block("h = R.exp(x)"))
    kernel.run("c", block("out = R.sin(h)", "R.func_ret_value(out)"))
    return kernel


def test_running_a_cell_again_replaces_it(notebook):
    assert notebook.run("b", block("h = R.tanh(x)") + block("h = R.abs(h)")) == ""
    assert notebook.calls() == ["tanh", "abs", "sin"]
    notebook.run("a", params(7))
    assert notebook.run("d", "print(out.struct_info.shape)") == "(7, 4)\n"


def test_a_cell_that_starts_to_rebind_a_name_reaches_the_later_cells(notebook):
    notebook.run("d", block("other = R.cos(x)"))
    notebook.run("e", block("R.func_ret_value(R.abs(out))"))
    notebook.run("d", block("out = R.cos(out)"))
    assert "R.abs(out_1)" in notebook.run("show", "print(ws.module.script())")


def test_a_cell_that_raises_after_its_block_is_rolled_back(notebook):
    assert "ZeroDivisionError" in notebook.run("b", block("h = R.tanh(x)") + "1 / 0")
    assert notebook.calls() == ["exp", "sin"]
    notebook.run("d", block("R.abs(h)"))
    assert notebook.calls() == ["exp", "sin", "abs"]


def test_deleting_a_cell_removes_its_bindings_and_undo_restores_them(notebook):
    printed = notebook.run("d", "pass", deleted=["b"])
    assert re.search(r"stale.*Cell In\[\d+\]", printed)
    assert notebook.calls() == []
    notebook.run("d", "ws.undo()")
    assert notebook.calls() == ["exp", "sin"]


def test_cut_and_paste_keeps_the_cell(notebook):
    notebook.run("b", block("h = R.tanh(x)"), deleted=["b"])
    assert notebook.calls() == ["tanh", "sin"]


def test_a_cell_that_is_edited_to_have_no_block_loses_its_bindings(notebook):
    notebook.run("c", "print('nothing here')")
    assert notebook.calls() == ["exp"]


def test_one_undo_takes_back_a_whole_cell(notebook):
    notebook.run("d", block("R.abs(h)") + block("R.cos(h)"))
    notebook.run("e", "ws.undo()")
    assert notebook.calls() == ["exp", "sin"]


def test_a_size_read_before_the_block_counts(notebook):
    notebook.run("d", "rows = x.struct_info.shape[0]\n" + block('R.zeros((rows,), "float32")'))
    assert "read the struct info of `x`" in notebook.run("a", params(3))


def test_settings_can_be_run_again(notebook):
    settings = (
        'with ws:\n    I.module_attrs({"%s": 1})\n    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})'
    )
    assert notebook.run("s", settings % "first") == notebook.run("s", settings % "second") == ""
    assert notebook.run("d", "print(list(ws.module.attrs))") == "['second']\n"


def test_without_ids_blocks_append(notebook):
    notebook.run(None, block("R.abs(h)"))
    notebook.run(None, block("R.abs(h)"))
    assert notebook.calls() == ["exp", "sin", "abs", "abs"]


def test_a_cell_magic_is_part_of_its_cell(notebook):
    notebook.run("b", "%%capture\n" + block("h = R.tanh(x)"))
    notebook.run("b", "%%time\n" + block("h = R.cos(x)"))
    assert notebook.calls() == ["cos", "sin"]


def test_a_mistake_has_a_short_traceback_at_the_users_line(notebook):
    notebook.run("helper", "def square(value):\n    return value @ value")
    printed = notebook.run("d", block("bad = square(h)"))
    assert "dimension 1 of `h` is 4, but dimension 0 of `h` is 2" in printed
    assert "return value @ value" in printed and "bad = square(h)" in printed
    assert len(printed.splitlines()) < 12


def test_decorators_work_in_cells_and_survive_editing(notebook):
    cell = """
@I.ir_module
class Model:
    I.module_attrs({"width": WIDTH})

    @R.function
    def main(x: R.Tensor((WIDTH,), "float32")):
        return R.%s(x)
print(Model.script())"""
    assert "R.exp(x)" in notebook.run("m", "WIDTH = 3" + cell % "exp")
    assert 'R.Tensor((5,), dtype="float32") = R.sin(x)' in notebook.run("m", "WIDTH = 5" + cell % "sin")


def test_a_size_that_another_cell_read_counts(notebook):
    notebook.run("d", "rows = x.struct_info.shape[0]")
    notebook.run("e", "twice = 2 * rows")
    notebook.run("f", block('R.zeros((twice,), "float32")'))
    assert "read the struct info of `x`" in notebook.run("a", params(3))


def test_starting_again_with_a_new_workspace_is_quiet(notebook):
    assert notebook.run("setup", "ws = wb.Workspace()") == notebook.run("a", params(2)) == ""


def test_the_cell_that_makes_the_first_workspace_can_also_build():
    manager, client = start_new_kernel(startup_timeout=120)
    try:
        notebook = Notebook(client)
        setup = "import workbench as wb\nfrom workbench.script import relax as R\nws = wb.Workspace()\n"
        notebook.run("a", setup + params(2) + block("R.exp(x)"))
        notebook.run("a", params(2) + block("R.sin(x)"))
        assert notebook.calls() == ["sin"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_mesh_that_is_declared_after_a_read_can_be_used(notebook):
    mesh = 'I.module_global_infos({"mesh": [R.device_mesh((rows,), [0, 1])]})'
    declare = f"rows = h.struct_info.shape[0]\nwith ws:\n    {mesh}\n"
    assert notebook.run("d", declare + block('R.dist.annotate_sharding(h, "mesh[0]", "S[0]")')) == ""
    assert "dist.annotate_sharding" in notebook.calls()


def test_colabs_ipython_and_its_place_for_the_id():
    colab = Path(sys.prefix, "colab")  # `make test` installs IPython 7.34 and ipykernel 6.17 there
    path = os.pathsep.join([str(colab), *filter(None, [os.environ.get("PYTHONPATH")])])
    manager, client = start_new_kernel(startup_timeout=120, env={**os.environ, "PYTHONPATH": path})
    try:
        notebook = Notebook(client, is_colab=True)
        assert notebook.run("version", "import IPython; print(IPython.__version__)") == "7.34.0\n"
        setup = "import workbench as wb\nfrom workbench.script import relax as R\nws = wb.Workspace()\n"
        assert notebook.run("a", setup + params(2)) == ""
        for cell_id, line in (
            ("b", "h = R.exp(x)"),
            ("c", "R.func_ret_value(R.sin(h))"),
            ("b", "h = R.cos(x)"),
        ):
            assert notebook.run(cell_id, block(line)) == ""
        assert notebook.run("b", "%%capture\n" + block("h = R.tanh(x)")) == notebook.run("view", "ws") == ""
        assert notebook.calls() == ["tanh", "sin"]
        printed = notebook.run("d", block("h @ h"))
        assert "dimension 1 of `h` is 4" in printed and "a notebook cell, line 2" in printed
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
