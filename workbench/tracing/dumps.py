"""The stages of a pipeline that ran elsewhere: a list of modules, or a folder of TVMScript dumps."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import as_path, opened
from workbench.ir import IRModule, Node, as_module
from workbench.script.parser import parse, parse_file

_SUFFIXES = (".py", ".txt", ".tvm", ".tvmscript")


def named_stages(stages: Any) -> list[tuple[str, IRModule]]:
    """Each module, under the name of the pass that made it."""
    found: list[tuple[str, IRModule]] = []
    unread: list[str] = []
    for name, source, stage in _listed(stages):
        try:
            module = _as_stage(stage)
        except (WorkbenchError, UnicodeError) as error:
            if not found:
                raise WorkbenchError(f"cannot read {source}: {error}") from None
            warnings.warn(f"{source} is left out of the trace: {error}", stacklevel=3)
            unread.append(name)
            continue
        # Inside a pass, TVM may run others on a module of its own, which holds only kernels.
        if module is not None and module.relax_functions():
            # What an unread pass did shows up in the next stage, so that stage bears both names.
            found.append((" or ".join([*unread, name]), module))
            unread.clear()
    return found


def _listed(stages: Any) -> Iterator[tuple[str, object, Any]]:
    """The name of each stage, where it is, and the stage in whatever form it has."""
    if isinstance(stages, Mapping):
        yield from ((name, repr(name), stage) for name, stage in stages.items())
    elif isinstance(stages, str | os.PathLike):
        yield from (
            (re.sub(r"^\d+[-_. ]*(?=\D)", "", path.stem), path, path) for path in _dumps(as_path(stages))
        )
    else:
        for number, stage in enumerate(stages):
            name, stage = (
                stage if isinstance(stage, tuple) and len(stage) == 2 else (f"stage {number}", stage)
            )
            yield name, name, stage


def _as_stage(stage: Any) -> IRModule | None:
    if isinstance(stage, Path):
        with opened(stage) as file:
            check_format(stage, file, "text")
            text = file.read().decode()
        return None if _has_only_kernels(text) else as_module(parse_file(stage))
    if hasattr(stage, "script") and not isinstance(stage, Node):  # one of TVM's own modules
        stage = stage.script(show_meta=True)
    if not isinstance(stage, str):
        return as_module(stage)
    return None if _has_only_kernels(stage) else as_module(parse(stage))


def _has_only_kernels(text: str) -> bool:
    """Searches the text, since the parser may reject such a module. ANSI colours can split a word."""
    return "ir_module" in text and "R.function" not in text and "\x1b" not in text


def _dumps(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise WorkbenchError(f"{str(folder)[:200]!r} is not a folder of dumps")
    paths = [p for p in folder.iterdir() if p.suffix in _SUFFIXES and not p.name.startswith(".")]
    if not paths:
        raise WorkbenchError(f"{folder} has no dump: no file ends in {', '.join(_SUFFIXES)}")
    return sorted(paths, key=_natural_order)


def _natural_order(path: Path) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]
