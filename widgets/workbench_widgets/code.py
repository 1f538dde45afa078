"""A listing as lines of classified tokens, in which each variable carries what is known about it."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from workbench.ir import Origin
from workbench.redaction import redacted
from workbench.script.printer import Line, Listing, Variable

Kind: TypeAlias = Literal[
    "plain", "keyword", "string", "number", "call", "type", "argument", "definition", "use"
]

_SIGNATURE_WIDTH = 72
"""A longer signature gets a line for each parameter."""
_SOURCE_WIDTH = 160

_TOKEN = re.compile(
    r"""
      (?P<string> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<number> \d[\d.]*(?:e[-+]?\d+)? )
    | (?P<word> @?(?:\w|[^\x00-\x7f])(?:[\w.]|[^\x00-\x7f])* )
    | .[ ]*
    """,
    re.VERBOSE | re.DOTALL,
)
_TYPE = re.compile(r"R\.(?:D?Tensor|Tuple|Shape|Prim|Callable|Any)|T\.(?:Buffer|handle)")


class Name(NamedTuple):
    """What hovering over a variable shows."""

    function: str | None
    name: str
    struct_info: str
    origin: str
    source: str
    """The user's own code for it."""


class Token(NamedTuple):
    text: str
    kind: Kind = "plain"
    name: Name | None = None
    """Each mention of a variable has this, so that a line can be sent and drawn without any other."""
    changed: bool = False


class CodeLine(NamedTuple):
    """A binding has all three parts: `x`, `: R.Tensor(...)` and ` = f(y)`. Any other line is all head."""

    depth: int
    head: Sequence[Token]
    annotation: Sequence[Token] = ()
    tail: Sequence[Token] = ()

    def tokens(self, *, annotated: bool = True) -> list[Token]:
        return [*self.head, *(self.annotation if annotated else ()), *self.tail]

    def text(self, *, annotated: bool = True) -> str:
        return text_of(self.tokens(annotated=annotated))


@dataclass(frozen=True)
class Highlighter:
    """Tokenizes a listing's lines on request. It does no work for the lines that nobody asks for."""

    listing: Listing

    def line(self, line: Line) -> CodeLine:
        if line.annotation is None:
            return CodeLine(line.depth, self._tokens(line, 0, len(line.text)))
        start, stop = line.annotation
        spans = (0, start), (start, stop), (stop, len(line.text))
        return CodeLine(line.depth, *(self._tokens(line, *span) for span in spans))

    def _tokens(self, line: Line, start: int, stop: int) -> list[Token]:
        return [self._classify(line, match) for match in _TOKEN.finditer(line.text, start, stop)]

    def _classify(self, line: Line, match: re.Match[str]) -> Token:
        text, following = match[0], line.text[match.end() : match.end() + 2]
        if match.lastgroup == "string":
            return Token(text, "string")
        if match.lastgroup == "number" or text in ("True", "False", "None"):
            return Token(text, "number")
        if match.lastgroup is None:
            return Token(text)
        if keyword.iskeyword(text) or text.startswith("@"):
            return Token(text, "keyword")
        if following.startswith("=") and following != "==":
            return Token(text, "argument")
        if "." in text:
            return Token(text, "type" if _TYPE.fullmatch(text) else "call")
        names_a_function = line.text.startswith("def ") and match.start() == len("def ")
        if names_a_function and line.binding is None:
            return Token(text, "call")
        if (variable := self.listing.variables.get(line.function, {}).get(text)) is None:
            return Token(text)
        name = Name(line.function, text, variable.struct_info, *_origin(variable))
        return Token(text, "definition" if names_a_function or following == ": " else "use", name)


def _origin(variable: Variable) -> tuple[str, str]:
    if variable.binding is None:
        return "a parameter", ""
    origin = variable.binding.origin
    if origin.location is None:
        return f"made by {origin.pass_name}" if origin.pass_name else "", ""
    source = redacted(origin.location).text.strip()
    return provenance(origin), source if len(source) <= _SOURCE_WIDTH else f"{source[:_SOURCE_WIDTH]}…"


def provenance(origin: Origin) -> str:
    """The line and the passes that a binding came from."""
    location = origin.location and redacted(origin.location)
    return f"from {replace(origin, location=location)!r}"


def text_of(tokens: Sequence[Token]) -> str:
    return "".join(token.text for token in tokens)


def is_long_signature(line: Line) -> bool:
    return bool(line.parameters) and len(line.text) > _SIGNATURE_WIDTH


def one_parameter_a_line(line: Line) -> list[Line]:
    """A line that has no parameters stays whole."""
    if not line.parameters:
        return [line]
    opening, closing = around_parameters(line)
    return [
        replace(line, text=opening, parameters=()),
        *(Line(line.depth + 1, f"{each},", line.function, parameters=(each,)) for each in line.parameters),
        Line(line.depth, closing, line.function),
    ]


def around_parameters(signature: Line) -> tuple[str, str]:
    start = signature.text.index("(") + 1
    return signature.text[:start], signature.text[start + len(", ".join(signature.parameters)) :]
