"""What the views send to the browser, and their static forms."""

import subprocess
import sys
from html.parser import HTMLParser

import pytest
from corpus_cases import SUPPORTED, Case
from IPython.utils.capture import capture_output

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.script.printer import listing
from workbench_widgets import DiffView, MeshView, ModuleView, WorkspaceView, display
from workbench_widgets.code import Highlighter
from workbench_widgets.showing import mimebundle
from workbench_widgets.view import PLAIN_TEXT_LIMIT

WIDGET = "application/vnd.jupyter.widget-view+json"
MARKUP = "<img src=x onerror=alert(1)>"
MESH = wb.DeviceMesh((2, 2), range(4))


class StaticForm(HTMLParser):
    def __init__(self, view):
        super().__init__()
        self.tags, self.pieces, self.devices = set(), [], []
        self.feed(view.static_html())
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if ("class", "wb-chip") in attrs:
            self.devices.append((int(dict(attrs)["data-device"]), dict(attrs)["style"].split(";")[-1]))

    def handle_data(self, data):
        self.pieces.append(data)


def corpus(name):
    return wb.parse(Case(name).text())


def dtensor(shape, placement, mesh=MESH, **tensor):
    return wb.DTensorStructInfo(wb.TensorStructInfo(shape, **tensor), mesh, placement)


def chain(length, odd_one=None):
    ws = wb.Workspace()
    with ws.function("main"):
        value = R.arg("x", R.Tensor((4,), "float32"))
        for index in range(length):
            value = (R.exp if index == odd_one else R.sin)(value)
        R.func_ret_value(value)
    return ws.module


def tokens_of(module):
    printed = listing(module)
    return [token for line in printed.lines for token in Highlighter(printed).line(line).tokens()]


def outputs_of(show, obj):
    with capture_output() as captured:
        show(obj)
    return [output.data for output in captured.outputs]


# Modules


def test_tokens_spell_every_corpus_listing_and_define_each_name():
    for case in SUPPORTED:
        module = wb.parse(case.text())
        printed = listing(module)
        highlighter = Highlighter(printed)
        lines = list(map(highlighter.line, printed.lines))
        assert [line.text() for line in lines] == [line.text for line in printed.lines], case
        defined = {token.name[:2] for line in lines for token in line.head if token.kind == "definition"}
        assert defined == {(f, name) for f, names in printed.variables.items() for name in names}, case
        assert "class Module:" in StaticForm(ModuleView(module)).text


def test_a_string_or_a_keyword_argument_is_no_use_of_a_variable():
    ws = wb.Workspace()
    with ws.function("axis"):
        axis = R.arg("axis", R.Tensor((4,), "float32"))
        R.func_attr({"axis": "axis"})
        R.func_ret_value(R.nn.softmax(axis, axis=0))
    kinds = [token.kind for token in tokens_of(ws.module) if token.text == "axis"]
    assert kinds == ["call", "definition", "use", "argument"]


def test_annotations_are_left_out_unless_asked_for():
    module = corpus("sharded/mesh_2d_propagated")
    assert "act = R.nn.relu(h)" in StaticForm(ModuleView(module)).text
    assert "act: R.DTensor((6, 8)" in StaticForm(ModuleView(module, show_struct_info=True)).text


def test_a_name_tells_its_struct_info_and_its_origin():
    sharded = wb.transform.PropagateSharding()(corpus("sharded/megatron_mlp_annotated"))
    names = {token.text: token.name for token in tokens_of(sharded) if token.name}
    assert names["hidden"].struct_info == 'R.DTensor((3, 10), "float32", "mesh[0]", "S[1]")'
    assert names["hidden"].origin.endswith("line 12, then PropagateSharding")
    assert names["hidden"].source.endswith("R.nn.gelu(gv2)")
    assert names["x"].origin == "a parameter"


def test_stale_cells_come_first_and_their_values_explain_themselves(shell):
    ws = wb.Workspace()
    with ws.function("main", key="input"):
        x = R.arg("x", R.Tensor((4, 4), "float32"))
    with ws.function("main", key="square"):
        square = x @ x
    with ws.function("main", key="input"):
        x = R.arg("x", R.Tensor((4, 5), "float32"))
    text = StaticForm(ModuleView(ws)).text
    assert text.index("Stale: the block with key 'square'") < text.index("class Module")
    assert ws.stale[0].reason in text
    assert "stale" in outputs_of(display, square)[0]["text/plain"]


def test_static_forms_and_plain_text_are_capped(shell):
    module = chain(1000)
    assert "807 more lines" in StaticForm(ModuleView(module)).text
    assert "more lines" in StaticForm(DiffView(wb.diff(chain(1), module))).text
    text = outputs_of(display, module)[0]["text/plain"]
    assert text.startswith(repr(module)[:PLAIN_TEXT_LIMIT])
    assert len(text) < PLAIN_TEXT_LIMIT + 50 < len(repr(module))


# Meshes


@pytest.mark.parametrize(
    ("struct_info", "expected"),
    [
        (dtensor((6, 512), "S[0], R"), ["[3:6, :]", "(3, 512)", "6 KiB", "2 copies, along mesh axis 1"]),
        (dtensor((5,), "S[0], S[0]"), ["[4:5]", "[5:5]", "empty", "mesh axes 0 and 1, of at most 2 each"]),
        (dtensor(("n", "2 * m"), "S[0], S[1]"), ["[ceil(n/2):n, 0:m]", "≤ (ceil(n/2), m)"]),
        (dtensor((), "R, R", dtype="bfloat16"), ["Every device holds the whole tensor", "2 B"]),
        (dtensor(None, "R, R"), ["unknown shape", "? B"]),
        (dtensor(None, "R, S[2]", ndim=3), ["[:, :, 0:ceil(d2/2)]"]),
        (dtensor((2, 2, 2), "S[0], S[1], S[2]", wb.DeviceMesh((2, 2, 2), range(8))), ["dim 0 = 1:2"]),
    ],
    ids=["replicas", "uneven", "symbolic", "scalar", "unknown rank", "unknown sizes", "three cuts"],
)
def test_a_layout_is_spelled_out(struct_info, expected):
    text = StaticForm(MeshView(struct_info)).text
    assert [phrase for phrase in expected if phrase not in text] == []


def test_devices_come_in_mesh_order_and_keep_their_colours():
    permuted = wb.DeviceMesh((2, 2), [3, 1, 0, 2])
    devices = StaticForm(MeshView(dtensor((4, 4), "S[1], S[0]", permuted))).devices
    in_the_mesh, on_the_tensor, in_the_table = [3, 1, 0, 2], [3, 0, 1, 2], [3, 1, 0, 2]
    assert [device for device, _ in devices] == in_the_mesh + on_the_tensor + in_the_table
    assert set(devices) == set(StaticForm(MeshView(MESH)).devices)
    assert len({colour for _, colour in devices}) == 4


@pytest.mark.parametrize("shape", [(4096,), (64, 64), (8, 8, 8, 8), (2,) * 12], ids=str)
def test_a_large_mesh_is_summarised(shape):
    placement = [0] + [None] * (len(shape) - 1)
    form = StaticForm(MeshView(dtensor((50257, 768), placement, wb.DeviceMesh(shape, range(4096)))))
    assert len(form.devices) < 200
    assert "4,088 more devices" in form.text
    assert form.devices[-1][0] == 4095


def test_showing_a_workspace_value_is_no_read(shell):
    ws = wb.Workspace()
    with ws.function("main", key="input"):
        x = R.arg("x", dtensor((4, 4), "S[0], R"))
    with ws.function("main", key="look"):
        assert "[2:4, :]" in outputs_of(display, x)[0]["text/html"]
        R.func_ret_value(x)
    with ws.function("main", key="input"):
        x = R.arg("x", dtensor((8, 4), "S[0], R"))
    assert ws.stale == []
    assert "[4:8, :]" in StaticForm(MeshView(x)).text


# All views


def test_markup_in_names_and_attributes_stays_text():
    ws = wb.Workspace()
    with ws:
        I.module_attrs({MARKUP: MARKUP})
    with ws.function(MARKUP):
        x = R.arg(MARKUP, dtensor((4,), "S[0], R"))
        R.func_ret_value(x)
    for view in ModuleView(ws), WorkspaceView(ws), MeshView(x), DiffView(wb.diff(chain(1), ws.module)):
        form = StaticForm(view)
        assert form.tags <= {"div", "span", "b", "pre"}
        assert MARKUP in form.text


def test_an_object_with_a_view_shows_its_static_form_and_then_its_widget(shell):
    module = corpus("sharded/mesh_2d_propagated")
    function = module["main"]
    for obj in module, function, function.params[0], MESH, wb.Workspace(), wb.diff(module, module):
        static, live = outputs_of(shell.display_formatter.format, obj)
        assert static.keys() == {"text/html", "text/plain"}
        assert static["text/plain"] == repr(obj)
        assert live.keys() == {WIDGET, "text/plain"}
        assert mimebundle(obj)[0].keys() == {WIDGET, "text/html", "text/plain"}


def test_anything_else_shows_its_repr(shell):
    for obj in R.const(1.0), wb.Placement("R"), 3:
        assert outputs_of(display, obj) == [{"text/plain": repr(obj)}] == [mimebundle(obj)[0]]


def test_without_ipython_the_repr_is_printed(capsys):
    display(MESH)
    assert capsys.readouterr().out == f"{MESH!r}\n"


@pytest.mark.parametrize("view", [ModuleView, WorkspaceView, MeshView, DiffView])
def test_a_view_refuses_what_it_cannot_show(view):
    with pytest.raises(wb.WorkbenchError, match="not TensorStructInfo"):
        view(R.Tensor((2,), "float32"))


def test_importing_the_workbench_loads_no_widget_library():
    code = "import sys; from workbench import *; print([name for name in sys.modules if 'widget' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
