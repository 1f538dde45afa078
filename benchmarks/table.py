"""The rows as Markdown, under a line that names the hardware."""

import os
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks.measuring import Row

PEERS = {"JAX": "jax", "TVM": "apache-tvm", "ONNX Runtime": "onnxruntime"}
HEAD = "| Work | Ours | Peer | Peer's | Ratio | Target |\n|---|--:|---|--:|--:|--:|"
_UNITS = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}


def line(row: Row) -> str:
    ratio = f"**{row.ratio:.3g}**" if row.falls_short else f"{row.ratio:.3g}"
    target = "" if row.target is None else f"{row.target:g}"
    cells = [row.work, _amount(row.ours, row.unit), row.peer, _amount(row.theirs, row.unit), ratio, target]
    return f"| {' | '.join(cells)} |"


def table(rows: Iterable[Row]) -> str:
    return "\n".join([machine(), "", HEAD, *map(line, rows)])


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.machine()
    peers = ", ".join(f"{name} {version(package)}" for name, package in PEERS.items())
    cores, python = os.cpu_count(), platform.python_version()
    return f"Measured on {cores} cores of {processor}, with Python {python}, {peers}."


def _amount(value: float, unit: str) -> str:
    scale, name = next((each for each in _UNITS[unit] if value >= each[0]), _UNITS[unit][-1])
    return f"{value / scale:.3g} {name}"
