"""The families of rows, and how one is run in a process and an environment of its own."""

import dataclasses
import importlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row

ROOT = Path(__file__).parents[1]

ON_THE_HOST = ["text", "notebook", "checking", "planning", "scaling", "million"]
ON_JAX = ["decoding", "execution", "lowered", "scheduled", "predictions"]
"""These execute on JAX, so they are measured with each version of it."""
FAMILIES = [*ON_JAX, *ON_THE_HOST]
"""Modules of this package, each with a `rows()`."""

_ROW = "row: "


def measured(family: str, python: str = sys.executable) -> Iterator[Row]:
    """The rows, each as soon as it is known. They cross as JSON, since `python` may be of another version."""
    command = [python, "-m", "benchmarks.families", family]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        for line in process.stdout:
            if line.startswith(_ROW):
                yield Row(**json.loads(line.removeprefix(_ROW)))
            else:
                sys.stderr.write(line)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


if __name__ == "__main__":
    for row in importlib.import_module(f"benchmarks.{sys.argv[1]}").rows():
        print(_ROW + json.dumps(dataclasses.asdict(row), default=float), flush=True)
