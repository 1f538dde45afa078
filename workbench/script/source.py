"""TVMScript text as a Python syntax tree."""

import ast
import re
import warnings
from pathlib import Path
from typing import Self

from workbench import limits
from workbench.errors import Location, WorkbenchError
from workbench.script.outline import UnreadAnnotation, outline

_TYPE_PARAMETERS = re.compile(r"^([ \t]*def[ \t]+\w+)(\[[^\]\n]*\])", re.MULTILINE)
_CONSTANT_DATA = re.compile(r'"[A-Za-z0-9+/=\\]{64,}"')
_FIRST_INDENT = re.compile(r"^[ \t]*(?=[^\s#])", re.MULTILINE)
_PRINTED_IMPORT = re.compile(r"^[ \t]*# from tvm\.script import ", re.MULTILINE)


class Source:
    def __init__(self, name: str, text: str, *, outlined: bool = True) -> None:
        """If it may be `outlined`, its `tree` can have unread parts, which `outline.walk` enters."""
        self.name = name
        _check_length(text)
        text = _dedented(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
        self.lines = text.split("\n")
        self.is_printed = bool(_PRINTED_IMPORT.search(text))
        """Whether it has a printer's commented imports, and so shows what a pass made, right or wrong."""
        try:
            self.tree = (outlined and outline(self.lines, _parse)) or _parse(text)
        except SyntaxError as error:
            line, column = min(error.lineno or 1, len(self.lines)), max((error.offset or 1) - 1, 0)
            location = Location(name, line, self.lines[line - 1], (column, column + 1))
            raise WorkbenchError(f"syntax error: {error.msg}", location) from None
        except (RecursionError, MemoryError, ValueError) as error:
            raise WorkbenchError(
                f"cannot read {name} as Python: {str(error) or 'it is nested too deeply'}"
            ) from None

    @classmethod
    def of_file(cls, path: Path) -> Self:
        limits.TEXT_LENGTH.check(path.stat().st_size)
        try:
            return cls(str(path), path.read_text("utf-8"))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise WorkbenchError(
                "this is not UTF-8 text. If it is TVMScript, save it as UTF-8.", Location(str(path), line)
            ) from None

    def type_parameters(self, function: ast.FunctionDef) -> list[str]:
        """The `n` and `m` of `def main[n, m](...)`."""
        found = _TYPE_PARAMETERS.match(self.lines[function.lineno - 1])
        return [part.partition(":")[0].strip() for part in found[2][1:-1].split(",")] if found else []

    def text_of(self, node: ast.expr) -> str | None:
        """None unless it is on one line of ASCII, where columns in bytes are columns in characters."""
        if isinstance(node, UnreadAnnotation):
            return node.text
        line = self.lines[node.lineno - 1]
        is_plain = node.end_lineno == node.lineno and line.isascii()
        return line[node.col_offset : node.end_col_offset] if is_plain else None

    def definition_text(self, function: ast.FunctionDef) -> str:
        """A `def` with its comments, without its decorators and its indent."""
        return _dedented("\n".join(self.lines[function.lineno - 1 : function.end_lineno]))

    def location(self, node: ast.expr | ast.stmt | ast.arg) -> Location:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return Location.from_utf8_span(
            self.name, node.lineno, self.lines[node.lineno - 1], node.col_offset, end
        )


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TVM's metadata has the escape `\/`, which Python warns of
        # `def main[n](...)` is syntax that Python 3.11 lacks. Blanks keep the columns as they are.
        return ast.parse(_TYPE_PARAMETERS.sub(lambda found: found[1] + " " * len(found[2].encode()), text))


def _check_length(text: str) -> None:
    """A syntax tree takes a hundred times the memory of its code, but a constant's data is one node."""
    limits.TEXT_LENGTH.check(len(text))
    if len(text) > limits.CODE_LENGTH.most:
        data = sum(found.end() - found.start() for found in _CONSTANT_DATA.finditer(text))
        limits.CODE_LENGTH.check(len(text) - data)


def _dedented(text: str) -> str:
    """Less the indent of the first statement, which comments and the metadata's lines need not share."""
    margin = found[0] if (found := _FIRST_INDENT.search(text)) else ""
    return "\n".join(line.removeprefix(margin) for line in text.split("\n")) if margin else text
