"""Where in the model's source a node, or an error, came from."""

import linecache
import os
import re
import traceback
from collections.abc import Sequence

import torch
from torch.fx import Node

from workbench.errors import Location, source_name

_FRAME = re.compile(r'^ *File "(?P<file>.*)", line (?P<line>\d+), in .*(?:\n {4}(?P<text>.*))?', re.MULTILINE)
_TORCH = os.path.dirname(torch.__file__) + os.sep
_IMPORTER = os.path.dirname(__file__) + os.sep


def location_of(node: Node, prefix: str, outer: Location | None) -> Location | None:
    """The path of the innermost module, and the innermost line that is not PyTorch's own, if there is one.

    A node of a subgraph may lack either, and then has that of the `outer` node that runs the subgraph.
    """
    frames = [each for each in _FRAME.finditer(node.stack_trace or "") if _is_source(each["file"])]
    if not frames:
        return outer
    frame = next((each for each in reversed(frames) if not each["file"].startswith(_TORCH)), frames[-1])
    paths: Sequence[str] = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    path = f"{paths[-1]}.".removeprefix(prefix)[:-1] if paths else ""
    path = path or (outer.module_path if outer else "")
    return Location(source_name(frame["file"]), int(frame["line"]), frame["text"] or "", module_path=path)


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of the model's own code that was running."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = frame.f_code.co_filename
        is_in_module = isinstance(frame.f_locals.get("self"), torch.nn.Module)
        if is_in_module and is_model_code(file):
            return Location(source_name(file), line, linecache.getline(file, line).strip())
    return None


def is_model_code(file: str) -> bool:
    return _is_source(file) and not file.startswith(_TORCH)


def _is_source(file: str) -> bool:
    return not file.startswith((_IMPORTER, "<eval_with_key>"))
