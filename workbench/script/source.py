"""TVMScript text as a Python syntax tree."""

import ast
import re
import textwrap
import warnings

from workbench.errors import Location, WorkbenchError

_TYPE_PARAMETERS = re.compile(r"^([ \t]*def[ \t]+\w+)(\[[^\]\n]*\])", re.MULTILINE)


class Source:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        text = textwrap.dedent(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
        self.lines = text.split("\n")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # TVM's metadata has the escape `\/`, which Python warns of
                # `def main[n](...)` is syntax that Python 3.11 lacks. Blanks keep the columns as they are.
                self.tree = ast.parse(
                    _TYPE_PARAMETERS.sub(lambda found: found[1] + " " * len(found[2].encode()), text)
                )
        except SyntaxError as error:
            line, column = min(error.lineno or 1, len(self.lines)), max((error.offset or 1) - 1, 0)
            location = Location(name, line, self.lines[line - 1], (column, column + 1))
            raise WorkbenchError(f"syntax error: {error.msg}", location) from None
        except (RecursionError, MemoryError, ValueError) as error:
            raise WorkbenchError(
                f"cannot read this text as Python: {error or 'it is nested too deeply'}"
            ) from None

    def type_parameters(self, function: ast.FunctionDef) -> list[str]:
        """The `n` and `m` of `def main[n, m](...)`."""
        found = _TYPE_PARAMETERS.match(self.lines[function.lineno - 1])
        return [part.partition(":")[0].strip() for part in found[2][1:-1].split(",")] if found else []

    def location(self, node: ast.expr | ast.stmt | ast.arg) -> Location:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return Location.from_utf8_span(
            self.name, node.lineno, self.lines[node.lineno - 1], node.col_offset, end
        )
