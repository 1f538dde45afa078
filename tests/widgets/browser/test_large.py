"""The views of large modules in real JupyterLab: an excerpt at once, and then the whole."""

from playwright.sync_api import expect

LENGTH = 6000
CELLS = [
    f"""\
import workbench as wb
from workbench.script import relax as R
from workbench_widgets import DiffView, ModuleView, TraceView

ws = wb.Workspace()
with ws.function("main"):
    value = R.arg("x", R.Tensor((4,), "float32"))
    for index in range({LENGTH}):
        if index in (3000, 5000):
            unused = R.exp(value)
        value = R.sin(value)
    R.func_ret_value(value)
trace = wb.trace([wb.transform.DeadCodeElimination()], ws.module)

views = ModuleView(ws.module), DiffView(wb.diff(*trace.modules)), TraceView(trace)
held = []
for view in views:  # as a busy kernel would
    view.on_msg(view._reply, remove=True)
    view.on_msg(lambda view, *message: held.append((view, message)))
    display(view)""",
]
RELEASE = """\
for view in views:
    view.on_msg(view._reply)
for view, message in list(held):
    view._reply(view, *message)"""


def test_excerpts_show_while_the_kernel_is_silent_and_give_way_to_the_whole(lab):
    with lab.open(CELLS) as notebook:
        notebook.run_all()
        module, diff, trace = (notebook.page.get_by_test_id(f"{k}-view") for k in ("module", "diff", "trace"))
        expect(module.locator(".wb-summary")).to_have_text("1 function, printing…")
        expect(module).to_contain_text("= R.sin(x)")
        for view in diff, trace:
            expect(view.locator('.wb-pair[data-kind="removed"]')).to_contain_text(["R.exp("])
        expect(trace.get_by_test_id("stage").last).to_contain_text("counting…")

        notebook.append(RELEASE)
        expect(module.locator(".wb-summary")).to_have_text("1 function, 6,002 bindings")
        for view in diff, trace:
            expect(view.get_by_test_id("position")).to_have_text("2 changes")
        expect(trace.get_by_test_id("stage").last).to_contain_text("6,000")

        module.scroll_into_view_if_needed()
        script = notebook.evaluate("ws.module.script().splitlines()[-1].strip()")
        module.locator(".wb-listing").evaluate("rows => rows.scrollTop = rows.scrollHeight")
        expect(module.locator(".wb-row").last).to_contain_text(script)
        assert module.locator(".wb-row").count() < 400
        assert notebook.page_errors == []
