"""One stage as it was handed over, before it is parsed."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from workbench.errors import Location, WorkbenchError
from workbench.ir import Function, IRModule, as_module
from workbench.script.parser import parse_stage
from workbench.script.parser.pasted import PastedSource, undecorated
from workbench.script.parser.sharing import SharedFunctions

_DEFINITION = re.compile(r"^( *)@[\w.]*?(function|prim_func)\b(.*)\n\1def (\w+)", re.MULTILINE)


class Member(NamedTuple):
    """A function of a dump, as far as can be told without parsing it."""

    is_relax: bool
    is_private: bool
    text: str = ""


@dataclass(frozen=True, eq=False)
class Dump:
    name: str
    """The pass."""
    source: str
    """Where it is, for messages."""
    content: IRModule | Callable[[], str]
    """A module, or what gives its text. Files are read when needed, since each may hold all the weights."""
    is_file: bool = False
    first_line: int = 1
    taken: Literal["before", "after"] | None = None
    """Whether it is the pass's input or its result, if an instrument says so."""
    is_one_of_all: bool = True
    """Whether the instrument dumps at every pass, so that no other pass lies between two dumps."""
    parents: tuple[str, ...] = ()
    is_pass: bool = True
    """If not, it is a stage only if its module differs from the one before."""

    @cached_property
    def members(self) -> dict[str, Member]:
        """Its functions, in the order of the text."""
        if isinstance(self.content, IRModule):
            return {
                k: Member(isinstance(f, Function), f.is_private) for k, f in self.content.functions.items()
            }
        try:
            text = undecorated(self.content())
        except WorkbenchError:  # parsing it will say why
            return {}
        found = list(_DEFINITION.finditer(text))
        outer = [each for each in found if each[1] == found[0][1]]
        ends = [*(each.start() for each in outer[1:]), len(text)]
        return {
            each[4]: Member(each[2] == "function", "private=True" in each[3], text[each.start() : end])
            for each, end in zip(outer, ends, strict=False)
        }

    @property
    def has_relax(self) -> bool:
        return any(member.is_relax for member in self.members.values())

    def module(self, shared: SharedFunctions) -> IRModule:
        if isinstance(self.content, IRModule):
            return self.content

        def parse(text: str) -> IRModule:
            return as_module(parse_stage(_Excerpt(self.source, text, self.first_line - 1), shared))

        return shared.reading(self.content(), parse)


class _Excerpt(PastedSource):
    """A part of a file, whose lines are numbered as in the whole."""

    def __init__(self, name: str, text: str, lines_before: int) -> None:
        self._lines_before = lines_before
        try:
            super().__init__(name, text)
        except WorkbenchError as error:
            error.location = error.location and self._moved(error.location)
            raise

    def location(self, node: ast.expr | ast.stmt | ast.arg) -> Location:
        return self._moved(super().location(node))

    def _moved(self, location: Location) -> Location:
        return replace(location, line=location.line + self._lines_before) if self._lines_before else location
