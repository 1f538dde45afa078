"""Expanding macros. A call reads the macro's statements into the open kernel, so no IR holds a macro."""

import ast
import inspect
from collections import ChainMap
from typing import Any

from workbench.builder.frames import Frames
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.script.parser.reader import Reader, called_name


def is_macro(node: ast.FunctionDef) -> bool:
    return any(called_name(decorator) in ("macro", "inline") for decorator in node.decorator_list)


class Macro:
    """What `@T.macro` and `@T.inline` make of a function."""

    def __init__(self, reader: Reader, node: ast.FunctionDef) -> None:
        self._reader, self._node, self._names = reader, node, reader.evaluate.names
        options = (
            each for call in node.decorator_list if isinstance(call, ast.Call) for each in call.keywords
        )
        self._is_hygienic = all(reader.evaluate(each.value) for each in options if each.arg == "hygienic")
        self._signature = _signature(reader, node.args)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        from workbench.script.parser.kernels import KernelParser  # which reads the definitions of macros

        caller = Frames.active()
        if caller is None or caller.draft.open_kernel is None:
            raise WorkbenchError(f"the macro `{self._node.name}` can only be called inside a kernel")
        try:
            given = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise WorkbenchError(f"in the call of the macro `{self._node.name}`: {error}") from None
        given.apply_defaults()
        reader = self._reader
        around = (
            caller.evaluate.names if isinstance(caller, Reader) and not self._is_hygienic else self._names
        )
        reader.evaluate.count_repeat(self._node)
        outer = reader.draft, reader.evaluate.names
        reader.draft, reader.evaluate.names = caller.draft, ChainMap(dict(given.arguments), *around.maps)
        try:
            KernelParser(reader).statements_of(self._node)
        finally:
            reader.draft, reader.evaluate.names = outer

    def __repr__(self) -> str:
        return f"<macro {self._node.name}>"


def _signature(reader: Reader, given: ast.arguments) -> inspect.Signature:
    if given.kwarg:
        raise UnsupportedError("a macro takes no `**` parameter")

    def parameter(arg: ast.arg, kind: Any, default: ast.expr | None = None) -> inspect.Parameter:
        value = inspect.Parameter.empty if default is None else reader.evaluate(default)
        return inspect.Parameter(arg.arg, kind, default=value)

    kinds, plain = inspect.Parameter, [*given.posonlyargs, *given.args]
    defaults: list[ast.expr | None] = [*[None] * (len(plain) - len(given.defaults)), *given.defaults]
    keyword_only = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    parameters = [
        *(parameter(arg, kinds.POSITIONAL_OR_KEYWORD, x) for arg, x in zip(plain, defaults, strict=True)),
        *([parameter(given.vararg, kinds.VAR_POSITIONAL)] if given.vararg else []),
        *(parameter(arg, kinds.KEYWORD_ONLY, default) for arg, default in keyword_only),
    ]
    try:
        return inspect.Signature(parameters)
    except ValueError as error:
        raise WorkbenchError(f"in the parameters of a macro: {error}") from None
