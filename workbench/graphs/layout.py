"""DOT into SVG, by the Graphviz that pygraphviz's wheel holds.

Layout is one C call that cannot be interrupted, prints its warnings, and may take minutes or crash. So it
runs in a process of its own.
"""

import re
import subprocess
import sys
from functools import lru_cache

from workbench.errors import WorkbenchError

TIME_LIMIT_SECONDS = 30
_PROGRAM = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""
_INTERNAL_NAMES = re.compile(r"<!--.*?-->\n?|<title>.*?</title>\n?", re.DOTALL)
_FONT_FAMILY = re.compile(r'(<text [^>]*font-family=)"[^"]*"')


@lru_cache(maxsize=16)
def to_svg(dot: str, time_limit: float = TIME_LIMIT_SECONDS) -> str:
    command = [sys.executable, "-P", "-c", _PROGRAM]
    try:
        done = subprocess.run(command, input=dot.encode(), capture_output=True, timeout=time_limit)
    except subprocess.TimeoutExpired:
        raise WorkbenchError(
            f"Graphviz did not lay this graph out within {time_limit:g} seconds. Close some of its folds."
        ) from None
    svg = done.stdout.decode()
    if done.returncode or "<svg" not in svg:
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise WorkbenchError(f"Graphviz could not lay this graph out: {complaint or 'it crashed'}")
    svg = _INTERNAL_NAMES.sub("", svg[svg.index("<svg") :])
    return _FONT_FAMILY.sub(r'\1"Menlo,DejaVu Sans Mono,Consolas,monospace"', svg)
