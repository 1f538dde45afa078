"""Reading a function once, however many stages of a pipeline repeat its text.

Most passes leave most functions alone. The stages then hold one object for each, as they do after the
workbench's own passes, so diffs skip it and its kernel is planned once.
"""

import ast
import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, TypeVar

from workbench.ir import BaseFunc, Constant, GlobalVar, MissingConstant, PrimFunc
from workbench.ir.contents import Contents
from workbench.script.outline import walk
from workbench.script.parser.reader import Reader
from workbench.symbolic import Symbol

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_PRINTED_KERNEL = re.compile(
    r"^    @T\.prim_func.*\n    def (\w+).*(?:\n        .*)++(?=\n*+(?:    @|\Z))", re.MULTILINE
)
_HEADING = re.compile(
    r"(    @T\.prim_func\((?:private=True, )?s_tir=True\)\n)(.*\n)"
    r'(        T\.func_attr\(\{(?:"[\w.]*"|T\.\w+|True|False|[\d:, ()])*+\}\)\n)?'
)
"""A kernel's decorator, its `def`, and attributes that name no variable."""

_Result = TypeVar("_Result")


class _NeedsText(Exception):
    """A kernel was left out of the text, but what it refers to has changed."""


def _bare(text: str) -> str | None:
    """A kernel without its privacy and its attributes, which is all that some passes change."""
    heading = _HEADING.match(text)
    if heading is None or "func_attr" in (body := text[heading.end() :]):
        return None
    return heading[2] + body


class SharedFunctions:
    """The functions of one module by their text. It takes over those of `earlier` that it has too."""

    def __init__(self, earlier: "SharedFunctions | None" = None) -> None:
        self._earlier: dict[Hashable, BaseFunc] = earlier._functions if earlier else {}
        self._functions: dict[Hashable, BaseFunc] = {}
        self._earlier_words: dict[str, set[str]] = earlier._words if earlier else {}
        self._words: dict[str, set[str]] = {}
        """The names in the text of each function."""
        self._left_out: dict[str, tuple[str, str]] = {}
        """By name, the text of each kernel that the parser is spared, and the earlier one that it is like."""

    def reading(self, text: str, parse: Callable[[str], _Result]) -> _Result:
        """`parse(text)`, with blank lines for the kernels that are known. They are most of a late stage."""
        alike = {bare: each for each in self._earlier_words if (bare := _bare(each))}

        def abridged(kernel: re.Match[str]) -> str:
            whole, name = kernel[0], kernel[1]
            earlier = whole if whole in self._earlier_words else alike.get(_bare(whole) or "")
            if earlier is None or "metadata" in whole:
                return whole
            self._left_out[name] = whole, earlier
            heading = _HEADING.match(whole)
            decorator, attrs = (heading[1], heading[3] or "") if heading else ("    @T.prim_func\n", "")
            stub = f"{decorator}    def {name}():\n{attrs}        pass"
            return stub + "\n" * (whole.count("\n") - stub.count("\n"))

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
        read = "\n".join(reader.source.lines[first - 1 : node.end_lineno])
        text, earlier_text = self._left_out.get(node.name, (read, read))
        words = self._words[text] = self._earlier_words.get(text) or set(_WORD.findall(text))
        # The same text means another function if anything that it refers to has changed.
        callees = _callees(text, owner) if owner.name in words else []
        names = reader.evaluate.names
        outer = sorted({word for word in words if word in names} - {owner.name})
        context = (
            reader.draft.module.global_infos,
            *(global_var(name).struct_info for name in callees),
            *(_meaning(names[name]) for name in outer if name != "metadata"),
            *(_meaning(reader.evaluate(each)) for each in _constants(node, text)),
        )
        function = self._earlier.get((earlier_text, context))
        if function is None and node.name in self._left_out:
            raise _NeedsText
        if function is None:
            function = parse()
        elif text != earlier_text:
            heading = parse()
            assert isinstance(function, PrimFunc) and isinstance(heading, PrimFunc)
            if function.unparsed or heading.unparsed:
                raise _NeedsText
            function = replace(function, attrs=heading.attrs)
        self._functions[text, context] = function
        return function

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
