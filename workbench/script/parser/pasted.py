"""TVMScript as it is copied from a terminal, a log or a page.

Only text that is not Python as it stands is cleaned. Each step keeps every line at its number, so that errors
and origins name the line that the user sees.
"""

import html
import re
from collections.abc import Iterator
from itertools import groupby

from workbench.errors import WorkbenchError
from workbench.script.source import Source

_DECORATOR = r"@(?:\w+\.)*(?:ir_module|function|prim_func)\b"
_BARE_DECORATOR = re.compile(f"^{_DECORATOR}", re.MULTILINE)
_METADATA = r"metadata = tvm\.ir\.load_json\("
_DEFINITION = re.compile(rf"{_DECORATOR}.*\n(?:.*\n)??.*\b(?:class|def) \w|{_METADATA}")
_DECLARATION = re.compile(
    rf"^[ \t]*(?:{_DECORATOR}|(?:class|def) \w+[(\[:]|\w+ = (?:TypeVar|tvm\.|T\.))", re.MULTILINE
)

_COLOUR = r"(?:\x1b|\^\[|\u241b|\ufffd|\\x1b|\\033|\\u001b)\[[0-9;?]*[A-Za-z]|\[\d\d?(?:;\d+)*m|\x1b\(B"
_COLOUR_OUTSIDE_STRINGS = re.compile(rf"^[^\"'#\n]*?(?:{_COLOUR})", re.MULTILINE)
_STRING = r'""".*?"""|"(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)*\'|#[^\n]*'
_TYPOGRAPHY = {
    **dict.fromkeys("\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff", ""),
    **dict.fromkeys("\u201c\u201d", '"'),
    **dict.fromkeys("\u2018\u2019", "'"),
    "\u2212": "-",
}
_STRING_OR_TYPOGRAPHY = re.compile(f"{_STRING}|[{''.join(_TYPOGRAPHY)}]", re.DOTALL)

_FENCE = re.compile(r"\s*(?:```|~~~)")
_PROMPT = re.compile(r"\s*(?:>>>|In ?\[[\d ]*\]:|\(Pdb\)|ipdb>)(?: |$)")
_CONTINUATION = re.compile(r"\s*\.\.\.:?(?: |$)")

_TOP_LEVEL = re.compile(r"@|class \w|def \w|import [\w.]+(?: as |,|\s*$)|from [\w.]+ import |\w+ ?= ?[^=]*$")
_CODE = re.compile(
    r"\s*(?:[)\]}]+[,:]?\s*$|return\b|[IRT]\.\w"
    r"|(?:for|with|if|while) .*:\s*$|else:|\w+(?:\[.*\]|: [RT]\..*) [-+*]?= )"
    r"|.*(?:\b[IRT]\.\w+\(|\bload_json\b)"
)
_CUT = re.compile(r"\s*(?:\.\.\.|\u2026)|.*\btruncated\b", re.IGNORECASE)
_CAUSES = {
    _CUT: "The text was cut short here, so print it again, whole.",
    re.compile(rf".*{_DECORATOR}.*\\n"): "Its line breaks are written as `\\n`, so print the string first.",
    re.compile(r"\W{0,3}(?:\d+[-:/]\d|[A-Z]{4,}\b|[IWE]\d{4} )"): "If this line is a log's, remove it.",
}


class PastedSource(Source):
    def __init__(self, name: str, text: str) -> None:
        try:
            super().__init__(name, text)
        except WorkbenchError as error:
            if error.location is None:  # it is too large or too deep, and not misspelt
                raise
            self._read_cleaned(name, text)

    def _read_cleaned(self, name: str, text: str) -> None:
        errors = []
        for cleaned in _readings(text):
            try:
                return super().__init__(name, cleaned)
            except WorkbenchError as error:
                errors.append(error)
        furthest = max(errors, key=lambda error: error.location.line if error.location else 0)
        line = furthest.location.text if furthest.location else ""
        if cause := next((cause for sign, cause in _CAUSES.items() if sign.match(line)), None):
            furthest.message += f". {cause}"
        raise furthest from None


def undecorated(text: str) -> str:
    """The text without colours, prompts and the prefixes of a log's lines. It may hold many modules."""
    if "\x1b" not in text and _BARE_DECORATOR.search(text):
        return re.sub(r"\r\n?", "\n", text)
    return "\n".join(_without_margin(next(_undecorated_lines(text))))


def _readings(text: str) -> Iterator[str]:
    for lines in _undecorated_lines(text):
        yield "\n".join(_without_prose(_without_margin(_inside_fences(lines))))


def _undecorated_lines(text: str) -> Iterator[list[str]]:
    text = re.sub(r"\r\n?", "\n", text)
    if _COLOUR_OUTSIDE_STRINGS.search(text):
        text = re.sub(_COLOUR, "", text)
    if '"' not in text and "&quot;" in text:
        text = html.unescape(text)
    text = re.sub(r"(?m)^[ \xa0]+", lambda found: " " * len(found[0]), text)  # the metadata's lines too
    text = _STRING_OR_TYPOGRAPHY.sub(lambda found: _TYPOGRAPHY.get(found[0], found[0]), text)
    return _without_prefix(_without_prompts(text.split("\n")))


def _without_prompts(lines: list[str]) -> list[str]:
    """The module is either what was typed at the prompts or what was printed between them."""
    typed: list[str] = []
    printed: list[str] = []
    is_typed = False
    for line in lines:
        prompt = _PROMPT.match(line) or (_CONTINUATION.match(line) if is_typed else None)
        is_typed = prompt is not None
        typed.append(line[prompt.end() :] if prompt else "")
        printed.append("" if prompt else line)
    if _DEFINITION.search("\n".join(printed)):
        return printed
    if not _DEFINITION.search("\n".join(typed)):
        return lines
    # A block that is pasted at a prompt may have no mark on its further lines.
    return [ours or theirs for ours, theirs in zip(typed, printed, strict=True)]


def _without_prefix(lines: list[str]) -> Iterator[list[str]]:
    """What stands before the first definition is a log's prefix or a line number, wherever else it stands.

    Numbers that gain a digit may or may not push their lines to the right, so there are two readings.
    """
    text = "\n".join(lines)
    prefixes = (
        text[text.rfind("\n", 0, found.start()) + 1 : found.start()] for found in _DEFINITION.finditer(text)
    )
    prefix = next((each for each in prefixes if not each.lstrip().startswith("#")), "")
    if not (mark := prefix.strip()):
        yield lines
        return
    parts = re.split(r"(\s*\d+|\s+)", mark)
    shape = "".join(
        re.escape(part) if at % 2 == 0 else r"\s*\d+" if part.strip() else r"\s+"
        for at, part in enumerate(parts)
    )
    marked = re.compile(rf"\s*{shape}" if prefix[0].isspace() and not mark[0].isdigit() else shape)
    gap, found = len(prefix) - len(prefix.rstrip()), list(map(marked.match, lines))
    for is_aligned in (False, True):
        yield [
            _unindented(line[each.end() :], len(prefix) - each.end() if is_aligned else gap) if each else line
            for line, each in zip(lines, found, strict=True)
        ]


def _unindented(line: str, width: int) -> str:
    return line[max(min(width, len(line) - len(line.lstrip())), 0) :]


def _inside_fences(lines: list[str]) -> list[str]:
    """Of Markdown, only the blocks that declare something."""
    fences = [is_free and bool(_FENCE.match(line)) for line, is_free in _outside_strings(lines)]
    if not any(fences):
        return lines
    kept: list[str] = []
    for _, group in groupby(zip(fences, lines, strict=True), lambda pair: pair[0]):
        block = [line for _, line in group]
        kept += block if _DECLARATION.search("\n".join(block)) else [""] * len(block)
    return kept


def _without_margin(lines: list[str]) -> list[str]:
    """A selection often starts after the indent of its first line, so the second says what the margin is."""
    first = next((at for at, line in enumerate(lines[:-1]) if re.match(rf"\s*{_DECORATOR}", line)), None)
    if first is None:
        return lines
    is_head = lines[first + 1].lstrip().startswith(("class ", "def "))
    head = lines[first + 1 if is_head else first]
    margin = head[: len(head) - len(head.lstrip())]
    bare = [line.removeprefix(margin) for line in lines]
    bare[first] = bare[first].lstrip()
    return bare


def _without_prose(lines: list[str]) -> list[str]:
    """Blanks what stands between top-level statements, unless any of it could be a part of the program."""
    if not _DECLARATION.search("\n".join(lines)):
        return lines
    kept, is_in_code = list(lines), False
    prose: list[int] = []
    for at, (line, is_free) in enumerate(_outside_strings(lines)):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if is_free and _TOP_LEVEL.match(line):
            for each in prose:
                kept[each] = ""
            prose, is_in_code = [], True
        elif not is_free or _CODE.match(line) or _CUT.match(line) or lines[max(at - 1, 0)].startswith("@"):
            prose, is_in_code = [], True
        elif not (is_in_code and line[0].isspace()):
            prose.append(at)
            is_in_code = False
    for each in prose:
        kept[each] = ""
    return kept


def _outside_strings(lines: list[str]) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it starts outside any string of several lines, such as the metadata."""
    quotes = 0
    for line in lines:
        yield line, quotes % 2 == 0
        quotes += line.count('"""')
