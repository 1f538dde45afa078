"""Install the project in scratch environments as its users do, and try what they would try first.

It installs from a wheel, from a `git+file://` URL, and as Binder would. In each it runs `workbench lab` and
the tour, outside the checkout and with no Graphviz on PATH, and moves a cell in a browser to check the
extension. From the wheel it also does that in Notebook 7, and runs distilgpt2.

It needs a package index, Chromium and `python3.12` on PATH, and takes a few minutes a way. `git` installs the
last commit, and the others the working tree. `binder` builds no image.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from test_cli import open_front_page  # noqa: E402
from widgets.lab import TOUR, jupyterlab  # noqa: E402


class Environment:
    def __init__(self, folder: Path, python: str = sys.executable) -> None:
        subprocess.run([python, "-m", "venv", folder], check=True)
        self.bin = folder / "bin"

    def pip(self, *arguments: str | Path) -> None:
        subprocess.run([self.bin / "python", "-m", "pip", "--quiet", *arguments], cwd=ROOT, check=True)

    def install(self, *requirements: str) -> None:
        self.pip("install", "--no-compile", *requirements)


def from_wheel(scratch: Path) -> Environment:
    environment = Environment(scratch / "venv", "python3.12")
    environment.pip("wheel", "--no-deps", "--wheel-dir", scratch, ".")
    [wheel] = scratch.glob("*.whl")
    environment.install(f"{wheel}[notebook]", "notebook>=7")
    return environment


def from_git(scratch: Path) -> Environment:
    environment = Environment(scratch / "venv")
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # older pips refuse a URL with no host
    environment.install(f"relax-workbench[notebook] @ {url}")
    return environment


def as_binder(scratch: Path) -> Environment:
    tool = Environment(scratch / "repo2docker")
    tool.install("jupyter-repo2docker")
    command = [tool.bin / "jupyter-repo2docker", "--no-build", "."]
    recipe = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
    # It also succeeds when it has fallen back on another Python, or installs nothing.
    assert "python=3.12" in recipe.stderr, recipe.stderr
    assert 'pip install --no-cache-dir -r "binder/requirements.txt"' in recipe.stdout, recipe.stdout
    environment = Environment(scratch / "venv", "python3.12")
    environment.install("--requirement", "binder/requirements.txt", "jupyterlab==4.4.9")  # as in its image
    return environment


def run_lab_and_tour(environment: Environment, scratch: Path) -> None:
    # Nothing else is on PATH, so a system Graphviz cannot stand in for the packaged one.
    variables = {"PATH": str(environment.bin), "HOME": str(scratch), "JUPYTER_RUNTIME_DIR": str(scratch)}
    command = ["workbench", "lab", "copies", "--no-browser", "--ip=127.0.0.1", "--port=0"]
    with subprocess.Popen(command, cwd=scratch, env=variables, stderr=subprocess.DEVNULL) as server:
        try:
            assert "/lab/tree/tour.ipynb" in open_front_page(server, scratch / f"jpserver-{server.pid}.json")
        finally:
            server.terminate()
    copies = scratch / "copies"
    assert set(os.listdir(copies)) == {notebook.name for notebook in ROOT.glob("notebooks/*.ipynb")}
    subprocess.run(["jupyter", "execute", "--inplace", "tour.ipynb"], cwd=copies, env=variables, check=True)
    cells = {cell["id"]: cell for cell in json.loads((copies / "tour.ipynb").read_text())["cells"]}
    assert "data:image/svg+xml" in json.dumps(cells["graph"]["outputs"]), "the graph was not drawn"


def edit_the_tour(environment: Environment, app: str) -> None:
    """Only with the extension does the tour's number follow the order of its cells."""
    with jupyterlab(environment.bin / "python", app) as lab, lab.open(TOUR) as notebook:
        notebook.run_all()
        notebook.move_down(next(at for at, source in enumerate(notebook.code()) if "h = h + h" in source))
        assert notebook.evaluate("wb.interpret(tiny.module)['main'](np.float32(3)).item()") == 18
        result = next(at for at, source in enumerate(notebook.code()) if "tiny.module" in source)
        notebook.insert(result, 'with tiny.function("main"):\n    h = -h')
        notebook.append("pass")
        view = notebook.page.get_by_test_id("workspace-view").last
        view.scroll_into_view_if_needed()
        view.get_by_role("button", name="Run stale cells").click()
        assert notebook.eventually("not tiny.stale")


def run_distilgpt2(environment: Environment, scratch: Path) -> None:
    variables = {**os.environ, "PATH": str(environment.bin)}
    subprocess.run(
        ["jupyter", "execute", "distilgpt2.ipynb"], cwd=scratch / "copies", env=variables, check=True
    )


WAYS = {"wheel": from_wheel, "git": from_git, "binder": as_binder}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WAYS)
    only = parser.parse_args().only
    for way in [only] if only else WAYS:
        with tempfile.TemporaryDirectory() as scratch:
            environment = WAYS[way](Path(scratch))
            run_lab_and_tour(environment, Path(scratch))
            edit_the_tour(environment, "jupyterlab")
            if way == "wheel":
                edit_the_tour(environment, "notebook")
                run_distilgpt2(environment, Path(scratch))
            versions = "import sys, jax; print('Python', sys.version.split()[0], 'and JAX', jax.__version__)"
            print(f"{way}: all ran, on", end=" ", flush=True)
            subprocess.run([environment.bin / "python", "-c", versions], check=True)


if __name__ == "__main__":
    main()
