"""`@I.ir_module` and `@R.function`: finding the source of what they decorate, for the parser to read."""

import ast
import inspect
import linecache
from collections import ChainMap
from functools import lru_cache
from types import FrameType
from typing import Any

from workbench.builder.frames import Frames, perform
from workbench.builder.site import user_frame
from workbench.errors import WorkbenchError, source_name
from workbench.script.source import Source


class Decorator:
    """A frame that can also stand before a definition, as in `@R.function(pure=False)`."""

    def __call__(self, definition: Any) -> Any:
        return parse_decorated(definition)


def in_class_body() -> bool:
    frame = user_frame()
    return not frame.f_code.co_flags & inspect.CO_OPTIMIZED and "__qualname__" in frame.f_locals


def parse_decorated(definition: Any) -> Any:
    """Parse the class or function that the caller is decorating. Its decorators are read from the source."""
    # The parser evaluates `R.function` and `I.ir_module`, which is how they come to need this module.
    from workbench.script.parser import parse_definition

    caller = user_frame()
    if inspect.isfunction(definition) and in_class_body() and _in_module_class(caller):
        return definition  # the class's own decorator will read it, with the functions that it calls
    code = getattr(definition, "__code__", None)
    filename, line = (
        (code.co_filename, code.co_firstlineno) if code else (caller.f_code.co_filename, caller.f_lineno)
    )
    source = _source(filename, caller)
    node = _definition_at(source, line, definition.__name__)
    made = parse_definition(
        source, node, ChainMap(dict(caller.f_locals), *_enclosing_locals(caller), caller.f_globals)
    )
    frames = Frames.active()
    module = frames.draft.open_module if frames and not frames.draft.open_functions else None
    if module and not module.strict:  # directly inside `with ws:`
        perform(lambda draft: draft.module.include(made, definition.__name__))
    return made


def _in_module_class(body: FrameType) -> bool:
    code = body.f_code
    node = _definition_at(_source(code.co_filename, body), code.co_firstlineno, code.co_name)
    return any("ir_module" in ast.unparse(decorator) for decorator in node.decorator_list)


def _enclosing_locals(frame: FrameType) -> list[dict[str, Any]]:
    """The variables of the functions around `frame` in the source. Annotations make no closure over them."""
    found, scope, outer = [], frame.f_code.co_qualname, frame.f_back
    while outer is not None:
        if outer.f_globals is frame.f_globals and scope.startswith(outer.f_code.co_qualname + "."):
            found.append(dict(outer.f_locals))
        outer = outer.f_back
    return found


def _source(filename: str, caller: FrameType) -> Source:
    linecache.checkcache(filename)
    return _parsed(source_name(filename), "".join(linecache.getlines(filename, caller.f_globals)))


_parsed = lru_cache(maxsize=4)(Source)


def _definition_at(source: Source, line: int, name: str) -> ast.ClassDef | ast.FunctionDef:
    """`inspect.getsource` cannot find a class in a notebook cell, so this goes by the line."""
    around = [
        node
        for node in ast.walk(source.tree)
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and node.name == name
        and min(part.lineno for part in (node, *node.decorator_list)) <= line <= (node.end_lineno or line)
    ]
    if not around:
        raise WorkbenchError(f"the source of `{name}` is not available. Pass its text to wb.parse instead.")
    return around[-1]
