"""Reading a function once, however many stages of a pipeline repeat its text.

Most passes leave most functions alone. The stages then hold one object for each, as they do after the
workbench's own passes, so diffs skip it and its kernel is planned once.
"""

import ast
import re
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from workbench.ir import BaseFunc, Constant, GlobalVar, MissingConstant
from workbench.ir.contents import Contents
from workbench.script.outline import walk
from workbench.script.parser.reader import Reader
from workbench.symbolic import Symbol

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_PRINTED_KERNEL = re.compile(
    r"^    @T\.prim_func.*\n    def (\w+).*(?:\n        .*)++(?=\n*+(?:    @|\Z))", re.MULTILINE
)

_Result = TypeVar("_Result")


class _NeedsText(Exception):
    """A kernel was left out of the text, but what it refers to has changed."""


class SharedFunctions:
    """The functions of one module by their text. It takes over those of `earlier` that it has too."""

    def __init__(self, earlier: "SharedFunctions | None" = None) -> None:
        self._earlier: dict[Hashable, BaseFunc] = earlier._functions if earlier else {}
        self._functions: dict[Hashable, BaseFunc] = {}
        self._earlier_words: dict[str, set[str]] = earlier._words if earlier else {}
        self._words: dict[str, set[str]] = {}
        """The names in the text of each function."""
        self._left_out: dict[str, str] = {}

    def reading(self, text: str, parse: Callable[[str], _Result]) -> _Result:
        """`parse(text)`, with blank lines for the kernels that are known. They are most of a late stage."""

        def abridged(kernel: re.Match[str]) -> str:
            if kernel[0] not in self._earlier_words or "metadata" in kernel[0]:
                return kernel[0]
            self._left_out[kernel[1]] = kernel[0]
            return f"    @T.prim_func\n    def {kernel[1]}(): ..." + "\n" * (kernel[0].count("\n") - 1)

        try:
            return parse(_PRINTED_KERNEL.sub(abridged, text) if self._earlier_words else text)
        except _NeedsText:
            self._left_out = {}
            return parse(text)

    def function(
        self,
        reader: Reader,
        node: ast.FunctionDef,
        owner: ast.ClassDef,
        global_var: Callable[[str], GlobalVar],
        parse: Callable[[], BaseFunc],
    ) -> BaseFunc:
        """The function that `node` defines in the class `owner`. `parse` is called only if it is new."""
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        text = self._left_out.get(node.name) or "\n".join(reader.source.lines[first - 1 : node.end_lineno])
        words = self._words[text] = self._earlier_words.get(text) or set(_WORD.findall(text))
        # The same text means another function if anything that it refers to has changed.
        callees = _callees(text, owner) if owner.name in words else []
        names = reader.evaluate.names
        outer = sorted({word for word in words if word in names} - {owner.name})
        key = (
            text,
            reader.draft.module.global_infos,
            *(global_var(name).struct_info for name in callees),
            *(_meaning(names[name]) for name in outer if name != "metadata"),
            *(_meaning(reader.evaluate(each)) for each in _constants(node, text)),
        )
        if key not in self._earlier and node.name in self._left_out:
            raise _NeedsText
        self._functions[key] = self._earlier[key] if key in self._earlier else parse()
        return self._functions[key]

    def finish(self) -> None:
        """Lets go of the earlier module's functions."""
        self._earlier, self._earlier_words, self._left_out = {}, {}, {}


def _callees(text: str, owner: ast.ClassDef) -> list[str]:
    aliases = "|".join([owner.name, *re.findall(rf"\b(\w++) = {owner.name}\b", text)])
    members = {each.name for each in owner.body if isinstance(each, ast.FunctionDef)}
    return sorted(members.intersection(re.findall(rf"\b(?:{aliases})\.(\w+)", text)))


def _constants(node: ast.FunctionDef, text: str) -> list[ast.Subscript]:
    if "metadata" not in text:  # which spares most functions a walk
        return []
    return [
        each
        for each in walk(node)
        if isinstance(each, ast.Subscript)
        and isinstance(each.value, ast.Subscript)
        and getattr(each.value.value, "id", None) == "metadata"
    ]


def _meaning(value: Any) -> Hashable:
    """A key that is equal for two values only if they are interchangeable."""
    if isinstance(value, Constant):
        return Contents(value), value.struct_info
    if isinstance(value, MissingConstant):
        return value.key, value.index
    if isinstance(value, Symbol):
        return value.name, value.dtype
    return _Same(value)


class _Same:
    """Compares by identity, and keeps its value alive so that no other object can take its `id`."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._value is other._value
