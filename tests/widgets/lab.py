"""Real JupyterLab under headless Chromium, for the browser tests and for `tools/screenshots.py`.

The server listens on loopback only and keeps all its state in a temporary folder.
"""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from ast import literal_eval
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
TOUR = ROOT / "notebooks" / "tour.ipynb"
PATIENCE_SECONDS = 180
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}

_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_FOLDERS = (
    "IPYTHONDIR",
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTER_RUNTIME_DIR",
    "JUPYTERLAB_SETTINGS_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
)
_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # so that cells out of sight are in the page too
    "apputils-extension/notification": {"fetchNews": "false"},
}
_OPTIONS = (
    "--ip=127.0.0.1",
    "--port=0",
    "--no-browser",
    "--allow-root",
    "--expose-app-in-browser",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--HTMLExporter.require_js_url=",  # so that an export asks nothing of the network
    "--HTMLExporter.mathjax_url=",
)
_OUTSIDE = re.compile(r"^https?://(?!127\.0\.0\.1[:/])")
_PANEL = "jupyterapp.shell.currentWidget"
_KERNEL = f"{_PANEL}.sessionContext.session.kernel"


@contextmanager
def jupyterlab(python=sys.executable, app="jupyterlab"):
    """With `app="notebook"` it is Notebook 7, if the environment of `python` has that."""
    executable = next(filter(None, map(shutil.which, _BROWSERS)), None)  # or else Playwright's own
    expect.set_options(timeout=PATIENCE_SECONDS * 1000 / 3)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        _server(Path(home), python, app) as (root, url, token),
        sync_playwright() as playwright,
        # Otherwise Chromium emulates a GPU, which costs more than painting without one.
        playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"]) as browser,
    ):
        yield Lab(browser, root, url, token, app)


@contextmanager
def _server(home, python, app):
    folders = {name: home / name.lower() for name in _FOLDERS}
    for plugin, settings in _SETTINGS.items():
        path = folders["JUPYTERLAB_SETTINGS_DIR"] / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
    root, log, token = home / "notebooks", home / "server.log", secrets.token_hex(16)
    root.mkdir()
    environment = {**os.environ, **{name: str(path) for name, path in folders.items()}}
    environment |= {"JUPYTER_TOKEN": token, "JAX_PLATFORMS": "cpu"}
    if python == sys.executable:  # an editable install holds only a copy of the extension
        shutil.copytree(ROOT / "widgets/labextension", home / "share/labextensions/relax-workbench")
        environment["JUPYTER_PATH"] = str(home / "share")
        enabling = "jupyter_server_config.d"
        shutil.copytree(ROOT / "widgets" / enabling, folders["JUPYTER_CONFIG_DIR"] / enabling)
    command = [python, "-m", app, *_OPTIONS]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=root, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            port = _port_of(server, folders["JUPYTER_RUNTIME_DIR"], log)
            yield root, f"http://127.0.0.1:{port}", token
        finally:
            server.terminate()


def _port_of(server, runtime, log):
    """Waits until the server accepts connections."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            port = json.loads((runtime / f"jpserver-{server.pid}.json").read_text())["port"]
            socket.create_connection(("127.0.0.1", port)).close()
        except (OSError, ValueError):
            time.sleep(0.1)
        else:
            return port
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


class Lab:
    """One page opens each notebook in turn, because loading JupyterLab costs more than most tests do."""

    def __init__(self, browser, root, url, token, app):
        self._browser, self._root, self._url, self._token, self._app = browser, root, url, token, app
        self._page, self._page_errors, self._outside_requests = None, [], []

    @contextmanager
    def open(self, source, *, width=1100, height=1000):
        """A copy of the notebook at the path `source`, or a new one whose cells `source` lists."""
        path = self._root / f"{secrets.token_hex(4)}.ipynb"
        if isinstance(source, Path):
            shutil.copy(source, path)
        else:
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = list(map(nbformat.v4.new_code_cell, source))
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
        self._page_errors.clear()
        self._outside_requests.clear()
        if self._page is None:
            self._load(path.name)
        self._page.set_viewport_size({"width": width, "height": height})
        notebook = Notebook(self._page, path, self._page_errors, self._outside_requests)
        try:
            notebook.show()
            yield notebook
        except BaseException:
            self.close_page()  # a dialog that a failed test left open must not fail the next
            raise
        notebook.close()

    def close_page(self):
        """The next notebook opens in a new page, without the scripts and styles of earlier views."""
        if self._page is not None:
            self._page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
            self._page.context.close()
            self._page = None

    def _load(self, name):
        page = self._page = self._browser.new_context().new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: self._page_errors.append(error.stack or error.message))
        page.route(_OUTSIDE, self._refuse)
        route = "notebooks" if self._app == "notebook" else f"lab/workspaces/{secrets.token_hex(4)}/tree"
        page.goto(f"{self._url}/{route}/{name}?token={self._token}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
        page.evaluate("async () => { await jupyterapp.restored; jupyterapp.shell.collapseLeft(); }")

    def _refuse(self, route):
        self._outside_requests.append(route.request.url)
        route.abort()

    @contextmanager
    def saved_page(self, path, scheme):
        """A page that `save_html` wrote, 700 pixels wide. It must raise no error and fetch nothing."""
        viewport = {"width": 700, "height": 1400}
        with self._browser.new_context(viewport=viewport, color_scheme=scheme, offline=True) as context:
            page, errors, requests = context.new_page(), [], []
            page.on("pageerror", lambda error: errors.append(error.message))
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            yield page
        assert errors == []
        assert [url for url in requests if not url.startswith(("blob:", "data:"))] == [path.as_uri()]


class Notebook:
    def __init__(self, page, path, page_errors, outside_requests):
        self.page, self.path = page, path
        self.page_errors, self.outside_requests = page_errors, outside_requests

    def show(self):
        is_open = f"{_PANEL}?.context?.path === '{self.path.name}'"
        if not self.page.evaluate(is_open):
            self.page.evaluate(
                "path => void jupyterapp.commands.execute('docmanager:open', {path})", self.path.name
            )
        self.page.wait_for_function(
            f"{is_open} && {_PANEL}.context.isReady"
            f" && {_PANEL}.sessionContext.session?.kernel?.connectionStatus === 'connected'"
        )
        self.page.evaluate(f"async () => {{ await {_KERNEL}.info; }}")
        self.set_theme("light")

    def close(self):
        self.page.mouse.move(0, 0)
        self.page.evaluate(f"{_PANEL}.sessionContext.shutdown()")
        self.page.evaluate(f"{_PANEL}.dispose()")

    def reopen(self):
        """Closes the notebook and opens it again. As after a reload of the page, its kernel runs on."""
        self.command("docmanager:save")
        self.page.evaluate(f"{_PANEL}.dispose()")
        self.show()

    def export(self, path):
        """File > Save and Export Notebook As > HTML, with the dialog's default of sanitising."""
        self.page.get_by_role("menuitem", name="File", exact=True).click()
        for item in "Save and Export Notebook As", "HTML":
            self.page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()
        expect(self.page.get_by_label("Sanitize HTML output")).to_be_checked()
        with self.page.expect_download() as download:
            self.page.locator(".jp-Dialog .jp-mod-accept").click()
        download.value.save_as(path)

    def command(self, name, **arguments):
        return self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def set_theme(self, theme):
        if self.page.get_attribute("body", "data-jp-theme-name") != THEMES[theme]:
            self.command("apputils:change-theme", theme=THEMES[theme])
        self.page.wait_for_selector(f'body[data-jp-theme-name="{THEMES[theme]}"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def sources(self):
        return self.page.evaluate(f"{_PANEL}.content.widgets.map(cell => cell.model.sharedModel.source)")

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def restart(self):
        self.page.evaluate(f"{_PANEL}.sessionContext.restartKernel()")

    def run_all(self):
        self._run("notebook:run-all-cells")

    def run(self, index, source=None):
        """Runs a cell, after replacing its text if `source` is given."""
        self._select(index)
        if source is not None:
            self.write(index, source)
        self._run("notebook:run-cell")

    def append(self, source):
        """Adds a cell at the end and runs it. Returns its index."""
        last = len(self.sources()) - 1
        self._select(last)
        self.command("notebook:insert-cell-below")
        self.run(last + 1, source)
        return last + 1

    def delete(self, index):
        # Changes within half a second would be undone together.
        self.page.evaluate(f"{_PANEL}.model.sharedModel.undoManager.stopCapturing()")
        self._on_cell(index, "notebook:delete-cell")

    def code(self):
        """The text of each cell, which is empty unless it is a code cell."""
        text = "({model}) => model.type == 'code' ? model.sharedModel.source : ''"
        return self.page.evaluate(f"{_PANEL}.content.widgets.map({text})")

    def write(self, index, source):
        self._on_cell(index, "notebook:change-cell-to-code")
        self.page.evaluate(f"text => {_PANEL}.content.activeCell.model.sharedModel.setSource(text)", source)

    def insert(self, index, source):
        self._on_cell(index, "notebook:insert-cell-above")
        self.write(index, source)

    def move_down(self, index):
        self._on_cell(index, "notebook:move-cell-down")

    def merge_with_next(self, index):
        self.write(index, self.code()[index])  # the merged cell takes the type of the first
        self.write(index + 1, self.code()[index + 1])
        self._on_cell(index, "notebook:merge-cell-below")

    def split(self, index, offset):
        self._select(index)
        self.page.evaluate(
            f"""async offset => {{
                const cell = {_PANEL}.content.activeCell;
                await cell.ready;
                cell.editor.setCursorPosition(cell.editor.getPositionAt(offset));
            }}""",
            offset,
        )
        self.command("notebook:split-cell-at-cursor")

    def undo_delete(self):
        self.command("notebook:undo-cell-action")

    def change_type(self, index, kind):
        self._on_cell(index, f"notebook:change-cell-to-{kind}")

    def run_from(self, index):
        self._select(index)
        self._run("notebook:run-all-below")

    def _on_cell(self, index, command):
        self._select(index)
        self.command(command)

    def evaluate(self, expression):
        """The value in the kernel of an expression whose repr is a Python literal."""
        reply = self.page.evaluate(
            f"""async value => {{
                const request = {{code: "", silent: true, user_expressions: {{value}}}};
                return (await {_KERNEL}.requestExecute(request).done).content.user_expressions.value;
            }}""",
            f"repr({expression})",
        )
        if reply["status"] != "ok":
            raise RuntimeError(f"{expression} raised {reply['ename']}: {reply['evalue']}")
        return literal_eval(literal_eval(reply["data"]["text/plain"]))

    def start(self, code):
        """Sends the kernel code that is in no cell, and does not wait for it."""
        self.page.evaluate(f"code => {{ {_KERNEL}.requestExecute({{code, silent: true}}); }}", code)

    def eventually(self, condition):
        """Whether a condition comes true in the kernel. A later request can overtake a widget's message."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.evaluate(condition):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def _select(self, index):
        self.page.evaluate(
            f"index => {{ {_PANEL}.content.deselectAll(); {_PANEL}.content.activeCellIndex = index; }}", index
        )

    def _run(self, command):
        if self.command(command) is False:
            errors = self.page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').all_inner_texts()
            raise RuntimeError("\n".join(["a cell raised:", *errors]))


def assert_fits(view):
    overflowing = """view => [view, ...view.querySelectorAll("*")]
        .filter(part => part.clientWidth && part.scrollWidth > part.clientWidth + 1)
        .map(part => part.className)"""
    assert view.evaluate(overflowing) == []
