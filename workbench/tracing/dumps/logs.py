"""The dumps in one log, between the headings that instruments print and whatever else the program wrote."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.script.parser.pasted import undecorated
from workbench.tracing.dumps.dump import Dump

_OF_EVERY_PASS = re.compile(
    r'.*?(Before|After) Running Pass: .*?(?:name="|pass name: )([^",]*)'  # TVM's PrintAfterAll and its twin
    r"|# (Before|After) (\S+)\s*$"  # the workbench's
)
_OF_CHOSEN_PASSES = re.compile(r".*?Print IR (before|after): (.*?)\s*$")
_PRINT_IR = re.compile(r".*?\bPrintIR\((.*)\):\s*$")

_PREAMBLE = re.compile(r"# from |from __future__ |\w+ = (?:TypeVar|T\.\w+)\(|.*metadata = tvm\.ir\.load_json")
_DEFINITION = re.compile(r"@(?:\w+\.)*(?:ir_module|function|prim_func)\b")
_TVM_MESSAGE = re.compile(r"\[\d\d:\d\d:\d\d\] \S+:\d+: ")
_TRACEBACK = "Traceback (most recent call last)"


def dumps_in_log(source: str, text: str) -> list[Dump]:
    lines = undecorated(text).split("\n")
    dumps = []
    for number, (heading, start, end) in enumerate(_sections(lines)):
        # TVM writes its warnings to another stream, so they can land in the middle of a module.
        body = ["" if _TVM_MESSAGE.match(line) else line for line in lines[start:end]]
        content = partial("\n".join, body if end == len(lines) else [*body, ""])
        dump = Dump(f"stage {number}", source, content, is_file=True, first_line=start + 1)
        dumps.append(_under(heading, dump))
    if not dumps:
        raise WorkbenchError(f"{source} has no dump: no line starts a module, as `@I.ir_module` does")
    return dumps


def _sections(lines: list[str]) -> Iterator[tuple[str, int, int]]:
    """The heading of each dump, if it has one, and the range of its lines."""
    heading, start, is_defined = "", None, False
    for at, line in enumerate(lines):
        if not line or line[0].isspace():
            continue
        is_heading = any(each.match(line) for each in (_OF_EVERY_PASS, _OF_CHOSEN_PASSES, _PRINT_IR))
        is_code = _PREAMBLE.match(line) or _DEFINITION.match(line)
        if is_heading or (is_code and is_defined) or _TRACEBACK in line:
            if heading or is_defined:
                yield heading, at if start is None else start, at
            heading, start, is_defined = line if is_heading else "", None, False
        if is_code and not is_heading:
            start, is_defined = at if start is None else start, bool(_DEFINITION.match(line))
    if heading or start is not None:
        yield heading, len(lines) if start is None else start, len(lines)


def _under(heading: str, dump: Dump) -> Dump:
    if found := _OF_EVERY_PASS.match(heading) or _OF_CHOSEN_PASSES.match(heading):
        word, name = (group for group in found.groups() if group is not None)
        taken: Literal["before", "after"] = "before" if word.lower() == "before" else "after"
        return replace(dump, name=name, taken=taken, is_one_of_all=found.re is _OF_EVERY_PASS)
    found = _PRINT_IR.match(heading)
    return replace(dump, name=found[1]) if found and found[1] else dump
