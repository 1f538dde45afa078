"""What several commands take: symbolic sizes, and the file of a module."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

import workbench as wb
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.ir import IRModule


def add_sizes(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--size", metavar="N=8", type=_size, action="append", default=[], help="fix a symbolic size"
    )


def _size(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.partition("="))
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"a size is written as n=8, not {text!r}")
    return name, int(size)


def loaded_module(path: Path) -> "IRModule":
    if not isinstance(loaded := wb.load(path), wb.IRModule):
        raise WorkbenchError(f"{path} is a saved trace, and not a module. Give it to `workbench trace`.")
    return loaded
