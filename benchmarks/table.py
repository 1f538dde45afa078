"""The rows as Markdown, under a line that names the hardware."""

import os
import platform
import re
import subprocess
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.families import ROOT
from benchmarks.measuring import Row

PEERS = {"JAX": "jax", "TVM": "apache-tvm", "ONNX Runtime": "onnxruntime"}
HEAD = "| Work | Ours | Peer | Peer's | Ratio | Target |\n|---|--:|---|--:|--:|--:|"
_UNITS = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
    "count": [(1, "")],
}


def line(row: Row) -> str:
    ratio = f"**{row.ratio:.3g}**" if row.falls_short else f"{row.ratio:.3g}"
    target = "" if row.target is None else f"{row.target:g}"
    cells = [row.work, _amount(row.ours, row.unit), row.peer, _amount(row.theirs, row.unit), ratio, target]
    return f"| {' | '.join(cells)} |"


def machine(python: str) -> str:
    """The processor, and the versions in the environment of this interpreter."""
    return subprocess.check_output([python, "-m", "benchmarks.table"], cwd=ROOT, text=True).strip()


def _this_machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.machine()
    installed = ((name, each) for name, package in PEERS.items() for each in distributions(name=package))
    peers = ", ".join(f"{name} {each.version}" for name, each in installed)
    cores, python = os.cpu_count(), platform.python_version()
    return f"Measured on {cores} cores of {processor}, with Python {python}, {peers}."


def _amount(value: float, unit: str) -> str:
    scale, name = next((each for each in _UNITS[unit] if value >= each[0]), _UNITS[unit][-1])
    return f"{value / scale:.3g} {name}".rstrip()


if __name__ == "__main__":
    print(_this_machine())
