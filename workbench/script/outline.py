"""The syntax tree of a text without its bindings, which are parsed as they are read.

Python's tree takes a hundred times the memory of its text, and most of a printed module is lines such as

    lv1: R.Tensor((4, 8), dtype="float32") = R.add(x, lv)

The outline has one node for a run of them, and one for each annotation. Python still judges all of the syntax
at the start. If anything is in doubt there is no outline, so every syntax error comes from the whole text.
"""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial, reduce
from itertools import groupby
from keyword import iskeyword
from typing import TypeAlias

_BATCH = 1024
"""How many lines are parsed together."""

_PLAIN = r'[ -"$-:<-\[\]-~]*+$'  # ASCII, with no comment, semicolon or backslash
_BRACKETS = reduce(lambda inner, _: rf"[(\[](?:[^()\[\]]++|{inner})*+[)\]]", range(8), "(?!)")
_NO_BARE_TUPLE = rf"(?=(?:[^,()\[\]]++|{_BRACKETS})*+$)"  # as in TVM's `gv = a, b`
_BINDING = re.compile(rf"([ \t]+)((?!\d)\w+)(?:: R\.| = (?:R|cls)\.){_NO_BARE_TUPLE}{_PLAIN}", re.ASCII)
_SIGNATURE = re.compile(rf"[ \t]*def \w+[(\[]{_PLAIN}", re.ASCII)
_PARAMETER_TYPE = re.compile(r"(?<=: )R\.\w+\((?:[^()]++|\([^()]*+\))*+\)(?=[,)])")
_TO_NINES = str.maketrans("12345678", "9" * 8)


class UnreadAnnotation(ast.expr):
    def __init__(self, text: str, line: int, column: int) -> None:
        self.text, self.lineno, self.col_offset = text, line, column

    def tree(self) -> ast.expr:
        (tree,) = _expressions([self.text])
        for node in ast.walk(tree):
            if isinstance(node, ast.expr | ast.keyword | ast.arg) and node.end_col_offset is not None:
                node.lineno = node.end_lineno = self.lineno
                node.col_offset += self.col_offset
                node.end_col_offset += self.col_offset
        return tree


Assignment: TypeAlias = tuple[str, UnreadAnnotation | None, ast.expr]
"""The name, the annotation and the value of a binding."""


class UnreadBindings(ast.stmt):
    """Assignments of one line each. Another statement follows them, so they never end their block."""

    def __init__(self, indices: range, batch: Callable[[int], dict[int, Assignment]]) -> None:
        self._indices, self._batch = indices, batch

    def __iter__(self) -> Iterator[Assignment]:
        for number, indices in groupby(self._indices, lambda index: index // _BATCH):
            yield from map(self._batch(number).__getitem__, indices)


def outline(lines: Sequence[str], parse: Callable[[str], ast.Module]) -> ast.Module | None:
    """None if `lines` must be parsed whole."""
    is_unread = bytes(map(_is_binding, ["\\", *lines], lines, lines[1:]))  # the first line stays
    runs = {run.start(): range(*run.span()) for run in re.finditer(b"\1+", is_unread)}
    kept, pieces = list(lines), set[str]()
    for start, run in runs.items():
        for index in run:
            _, annotation, value = _split(lines[index])
            # Whether a number or a name is well formed depends on no digit but 0, and few lines differ then.
            pieces.update((annotation, value.translate(_TO_NINES)))
            kept[index] = ""
        kept[start] = lines[start].removesuffix(lines[start].lstrip()) + "pass"
    types: dict[tuple[int, int], str] = {}
    for index, line in enumerate(kept):
        if line and _SIGNATURE.match(line):
            types.update(((index + 1, found.start()), found[0]) for found in _PARAMETER_TYPE.finditer(line))
            kept[index] = _PARAMETER_TYPE.sub(lambda found: "0".ljust(len(found[0])), line)
    if not runs and not types:
        return None
    try:
        unchecked = [*pieces, *set(types.values())]
        for start in range(0, len(unchecked), _BATCH):
            _expressions(unchecked[start : start + _BATCH])
        tree = parse("\n".join(kept))
    except (SyntaxError, RecursionError, MemoryError, ValueError):
        return None
    batch = lru_cache(maxsize=2)(partial(_read_batch, lines, is_unread))
    for function in _relax_functions(tree.body):
        for parameter in function.args.args:
            if (node := parameter.annotation) and (text := types.pop((node.lineno, node.col_offset), None)):
                parameter.annotation = UnreadAnnotation(text, node.lineno, node.col_offset)
        for block in _blocks(function.body):
            for at, statement in enumerate(block):
                if isinstance(statement, ast.Pass) and statement.lineno - 1 in runs:
                    block[at] = UnreadBindings(runs.pop(statement.lineno - 1), batch)
    # What is left was in a string or a kernel, and only looked like a part of a Relax function.
    return None if runs or types else tree


def walk(node: ast.AST, stop_at: Callable[[ast.AST], bool] = lambda node: False) -> Iterator[ast.AST]:
    """As `ast.walk`, in a tree that may be an outline, of which little is parsed at a time.

    Of the unread parts, it leaves out the names that are bound, and annotations that it has seen.
    """
    pending, seen = [iter([node])], set[str]()
    while pending:
        if (each := next(pending[-1], None)) is None:
            pending.pop()
        elif isinstance(each, UnreadBindings):
            pending.append(part for _, annotation, value in each for part in (annotation, value) if part)
        elif not isinstance(each, UnreadAnnotation):
            yield each
            pending.append(iter(()) if stop_at(each) else ast.iter_child_nodes(each))
        elif each.text not in seen:
            seen.add(each.text)
            pending.append(iter([each.tree()]))


def _is_binding(above: str, line: str, below: str) -> bool:
    found = _BINDING.match(line)
    if (
        not found
        or iskeyword(found[2])
        or not line.partition(" = ")[2]
        or ":=" in line
        or above.endswith("\\")
    ):
        return False
    return below.startswith(found[1]) and below[found.end(1) : found.end(1) + 1].isidentifier()


def _split(line: str) -> tuple[str, str, str]:
    target, _, value = line.partition(" = ")
    name, _, annotation = target.partition(": ")
    return name, annotation, value


def _read_batch(lines: Sequence[str], is_unread: bytes, number: int) -> dict[int, Assignment]:
    start = max(number * _BATCH, 1)
    parts = {
        at: _split(lines[at])
        for at in range(start, min((number + 1) * _BATCH, len(is_unread)))
        if is_unread[at]
    }
    # Each value stands at its own line and column, so that its nodes have their true positions.
    placed = [
        parts[at][2].rjust(len(lines[at])) if at in parts else "" for at in range(start, max(parts) + 1)
    ]
    values = _expressions(placed, start)
    return {
        at: (name.lstrip(), UnreadAnnotation(stated, at + 1, len(name) + 2) if stated else None, value)
        for (at, (name, stated, _)), value in zip(parts.items(), values, strict=True)
    }


def _expressions(lines: Sequence[str], skipped: int = 1) -> list[ast.expr]:
    """The one expression on each line that is not empty. They start after `skipped` lines."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        listed = "".join(f"{line},\n" if line else "\n" for line in lines)
        tree = ast.parse("[" + "\n" * skipped + listed + "]", mode="eval").body
    wanted = [number for number, line in enumerate(lines, skipped + 1) if line]
    if not isinstance(tree, ast.List) or [(x.lineno, x.end_lineno) for x in tree.elts] != [
        *zip(wanted, wanted, strict=True)
    ]:
        raise SyntaxError("a line is not one expression")
    return tree.elts


def _relax_functions(statements: Iterable[ast.stmt]) -> Iterator[ast.FunctionDef]:
    for statement in statements:
        match statement:
            case ast.ClassDef():
                yield from _relax_functions(statement.body)
            case ast.FunctionDef(
                decorator_list=[ast.Attribute(attr="function") | ast.Call(ast.Attribute(attr="function"))]
            ):
                yield statement
                for block in _blocks(statement.body):
                    yield from _relax_functions(block)


def _blocks(block: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """`block`, and the dataflow blocks and branches in it."""
    pending = [block]
    while pending:
        yield (block := pending.pop())
        pending += [each.body for each in block if isinstance(each, ast.With | ast.If)]
        pending += [each.orelse for each in block if isinstance(each, ast.If)]
