"""The user's call site: its source location, and the variable that its result is about to be assigned to.

Both are read from the caller's bytecode, which exists even where its source does not.
"""

import dis
import itertools
import linecache
import sys
import weakref
from bisect import bisect_right
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import NamedTuple

from workbench.errors import Location, is_user_frame, source_name

_STORES = ("STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF")
_VARIABLE_ACCESS = (*_STORES, "LOAD_NAME", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")


@dataclass(frozen=True, slots=True)
class _Bytecode:
    instructions: list[dis.Instruction]
    offsets: list[int]
    sites: dict[tuple[int, str | None], tuple[Location, str | None]] = field(default_factory=dict)
    """By offset and cell. A line in a loop is located once, and its bindings share the result."""

    def index_at(self, offset: int) -> int:
        return bisect_right(self.offsets, offset) - 1


# Keyed by identity, because hashing a code object walks all its constants.
_disassembled: dict[int, _Bytecode] = {}


def _bytecode(code: CodeType) -> _Bytecode:
    if id(code) not in _disassembled:
        instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        _disassembled[id(code)] = _Bytecode(instructions, [each.offset for each in instructions])
        weakref.finalize(code, _disassembled.pop, id(code), None)
    return _disassembled[id(code)]


def user_frame(skipped: int = 0) -> FrameType:
    """The innermost frame that is not the workbench's own.

    Python makes an object of each frame that is looked at, so the caller can have its own `skipped`.
    """
    frame = sys._getframe(1 + skipped)
    while not is_user_frame(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def call_site(frame: FrameType, cell_id: str | None = None) -> tuple[Location, str]:
    """The location of the call that `frame` is making, and its `assigned_name`."""
    bytecode, key = _disassembled.get(id(frame.f_code)) or _bytecode(frame.f_code), (frame.f_lasti, cell_id)
    if (site := bytecode.sites.get(key)) is None:
        site = bytecode.sites[key] = _locate(frame, bytecode, cell_id), _target(frame)
    location, name = site
    return location, assigned_name(frame) if name is None else name


def location_of(frame: FrameType, cell_id: str | None = None) -> Location:
    return call_site(frame, cell_id)[0]


def _locate(frame: FrameType, bytecode: _Bytecode, cell_id: str | None) -> Location:
    span = bytecode.instructions[bytecode.index_at(frame.f_lasti)].positions or dis.Positions()
    filename, line = frame.f_code.co_filename, span.lineno or frame.f_lineno
    end = span.end_col_offset if span.end_lineno == line else None
    text = linecache.getline(filename, line)
    return Location.from_utf8_span(source_name(filename), line, text, span.col_offset, end, cell_id)


def assigned_name(frame: FrameType) -> str:
    """`h` if the call that `frame` is making is the right-hand side of `h = ...`, else "".

    A result that is returned at once takes the name that the caller gives it.
    """
    if (name := _target(frame)) is not None:
        return name
    return assigned_name(frame.f_back) if frame.f_back and is_user_frame(frame.f_back) else ""


def _target(frame: FrameType) -> str | None:
    """The variable that takes the result of the running instruction, or "". None if it is returned."""
    bytecode = _bytecode(frame.f_code)
    if (index := bytecode.index_at(frame.f_lasti) + 1) == len(bytecode.instructions):
        return ""
    following = bytecode.instructions[index]
    if following.opname == "JUMP_FORWARD":  # the first arm of `h = a if c else b`
        following = bytecode.instructions[bytecode.index_at(following.argval)]
    if following.opname == "RETURN_VALUE":
        return None
    name = _variables(following)[0] if following.opname.startswith(_STORES) else ""
    return "" if name == "_" else name


class BlockVariables(NamedTuple):
    mentioned: set[str]
    assigned: set[str]


def variables_of_block(frame: FrameType) -> BlockVariables:
    """The Python variables in the body of the `with` statement that `frame` is entering."""
    bytecode = _bytecode(frame.f_code)
    start = bytecode.index_at(frame.f_lasti)
    header, in_body, found = _line(bytecode.instructions[start]), False, BlockVariables(set(), set())
    for each in itertools.islice(bytecode.instructions, start, None):
        # The call of `__exit__` belongs to the header's line again.
        if in_body and 0 < _line(each) <= header:
            break
        in_body = in_body or _line(each) > header
        if each.opname.startswith(_VARIABLE_ACCESS):
            found.mentioned.update(_variables(each))
        if each.opname.startswith(_STORES):
            found.assigned.update(_variables(each)[: each.opname.count("STORE")])
        if isinstance(each.argval, CodeType):  # a comprehension or a lambda
            found.mentioned.update(each.argval.co_names, each.argval.co_freevars)
    return found


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """Python 3.13 fuses two neighbouring accesses into one instruction."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
