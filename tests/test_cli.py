import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_lab_copies_the_notebooks_overwriting_none_and_opens_the_tour(tmp_path):
    folder, runtime = tmp_path / "my notebooks", tmp_path / "runtime"
    folder.mkdir()
    (folder / "distilgpt2.ipynb").write_text("mine")
    command = [
        Path(sys.executable).parent / "workbench",
        "lab",
        folder,
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    environment = {**os.environ, "JUPYTER_RUNTIME_DIR": str(runtime), "JUPYTER_CONFIG_DIR": str(tmp_path)}
    server = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    try:
        opened = open_front_page(server, runtime / f"jpserver-{server.pid}.json")
    finally:
        server.terminate()
        server.wait()
    assert "/lab/tree/tour.ipynb" in opened
    assert (folder / "distilgpt2.ipynb").read_text() == "mine"
    assert json.loads((folder / "tour.ipynb").read_text())["cells"]


def open_front_page(server, description):
    """The address that the server sends a browser to."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        assert server.poll() is None
        try:
            info = json.loads(description.read_text())
            return direct.open(f"http://127.0.0.1:{info['port']}/?token={info['token']}").url
        except (OSError, ValueError):
            time.sleep(0.2)
    raise AssertionError("JupyterLab did not start")
