"""The stages of a pipeline that ran elsewhere: a list of modules, or a folder of TVMScript dumps."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import IRModule, Node, as_module
from workbench.script.parser import parse

_SUFFIXES = (".py", ".txt", ".tvm", ".tvmscript")


def named_stages(stages: Any) -> list[tuple[str, IRModule]]:
    """Each module, under the name of the pass that made it."""
    if isinstance(stages, str | os.PathLike):
        return list(_in_folder(Path(stages)))
    pairs = (
        stages.items() if isinstance(stages, Mapping) else ((f"stage {n}", m) for n, m in enumerate(stages))
    )
    return [(name, _as_stage(stage)) for name, stage in pairs]


def _as_stage(stage: Any) -> IRModule:
    if hasattr(stage, "script") and not isinstance(stage, Node):  # one of TVM's own modules
        stage = stage.script(show_meta=True)
    return as_module(parse(stage) if isinstance(stage, str) else stage)


def _in_folder(folder: Path) -> Iterator[tuple[str, IRModule]]:
    if not folder.is_dir():
        raise WorkbenchError(f"{str(folder)[:200]!r} is not a folder of dumps")
    paths = [p for p in folder.iterdir() if p.suffix in _SUFFIXES and not p.name.startswith(".")]
    if not paths:
        raise WorkbenchError(f"{folder} has no dump: no file ends in {', '.join(_SUFFIXES)}")
    skipped = []
    for position, path in enumerate(sorted(paths, key=_natural_order)):
        skipped.append(re.sub(r"^\d+[-_. ]*(?=\D)", "", path.stem))
        try:
            module = as_module(parse(path.read_text("utf-8-sig")))
        except (WorkbenchError, UnicodeError) as error:
            if not position:
                raise WorkbenchError(f"cannot read {path}: {error}") from None
            warnings.warn(f"{path} is left out of the trace: {error}", stacklevel=4)
            continue
        # What an unread pass did shows up in the next stage, so that stage bears both names.
        yield " or ".join(skipped), module
        skipped.clear()


def _natural_order(path: Path) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]
