"""`workbench lab`."""

import argparse
import importlib.util
import os
import sys
from importlib.metadata import files
from pathlib import Path
from typing import Any, NoReturn

from workbench.errors import WorkbenchError
from workbench.filesystem import replacing

TOUR = "tour.ipynb"


def bundled_notebooks() -> list[Path]:
    """The notebooks of a checkout, or else those that were installed with the package."""
    in_checkout = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
    return in_checkout or [
        Path(str(file.locate())) for file in files("relax-workbench") or () if file.suffix == ".ipynb"
    ]


def copy_notebooks(folder: Path) -> None:
    """Notebooks that are there already are the user's own by now, and stay as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in bundled_notebooks():
        if not os.path.lexists(folder / notebook.name):
            with replacing(folder / notebook.name) as copy:
                copy.write(notebook.read_bytes())


def add_command(commands: Any) -> None:
    lab = commands.add_parser(
        "lab",
        help="open the tour in JupyterLab",
        description="Copy the notebooks to DIR, overwriting nothing, and open the tour in JupyterLab.",
        epilog="Other options, written as --name=value, are passed on to JupyterLab.",
    )
    lab.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=Path,
        default=Path("workbench-notebooks"),
        help="default: %(default)s",
    )
    lab.set_defaults(run=run, passed_on=[])


def run(options: argparse.Namespace) -> NoReturn:
    try:
        copy_notebooks(options.folder)
    except OSError as error:
        raise WorkbenchError(f"cannot copy the notebooks to {options.folder}: {error.strerror}") from None
    if importlib.util.find_spec("jupyterlab") is None:
        raise WorkbenchError("JupyterLab is not installed. Install this package with its `notebook` extra.")
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--ServerApp.root_dir={options.folder.resolve()}",
        f"--LabApp.default_url=/lab/tree/{TOUR}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        command.append("--allow-root")
    os.execv(sys.executable, [*command, *options.passed_on])
