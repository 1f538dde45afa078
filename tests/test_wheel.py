"""What an installation gets. `tools/check_install.py` goes on to install it and run it."""

import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

import workbench as wb

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_the_frontend_the_stubs_the_extension_and_the_notebooks(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    frontend = {f"workbench_widgets/frontend/{file.name}" for file in ROOT.glob("widgets/*/frontend/*")}
    assert "workbench_widgets/frontend/loader.js" in frontend
    assert frontend <= held
    typing = {"py.typed", "__init__.pyi", "script/relax.pyi", "script/tir.pyi"}
    assert {"workbench_widgets/py.typed", *(f"workbench/{name}" for name in typing)} <= held
    assert Path(wheel).name.split("-")[1] == wb.__version__
    extension = {
        name.partition(".data/data/share/jupyter/labextensions/relax-workbench/")[2] for name in held
    }
    scripts = {f"static/{path.name}" for path in (ROOT / "widgets/labextension/static").iterdir()}
    assert extension - {""} == {"package.json", "static/remoteEntry.js", *scripts}
    assert any(name.endswith("/etc/jupyter/jupyter_server_config.d/relax-workbench.json") for name in held)
    shared = {name.partition(".data/data/share/relax-workbench/")[2] for name in held}
    assert shared - {""} == {f"notebooks/{file.name}" for file in ROOT.glob("notebooks/*.ipynb")}
