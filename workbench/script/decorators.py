"""`@I.ir_module` and `@R.function`: finding the source of what they decorate, for the parser to read."""

import ast
import inspect
import linecache
import traceback
from collections import ChainMap
from functools import lru_cache, partial
from itertools import takewhile
from types import FrameType
from typing import Any

from workbench.builder.frames import Frames, perform
from workbench.builder.site import user_frame
from workbench.errors import WorkbenchError, ipython_shell, source_name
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
    source, node = _find(filename, line, definition.__name__, caller)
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
    _, node = _find(code.co_filename, code.co_firstlineno, code.co_name, body)
    return any("ir_module" in ast.unparse(decorator) for decorator in node.decorator_list)


def _enclosing_locals(frame: FrameType) -> list[dict[str, Any]]:
    """The variables of the functions around `frame` in the source. Annotations make no closure over them."""
    found, scope, outer = [], frame.f_code.co_qualname, frame.f_back
    while outer is not None:
        if outer.f_globals is frame.f_globals and scope.startswith(outer.f_code.co_qualname + "."):
            found.append(dict(outer.f_locals))
        outer = outer.f_back
    return found


def _find(
    filename: str, line: int, name: str, caller: FrameType
) -> tuple[Source, ast.ClassDef | ast.FunctionDef]:
    """The source that holds the definition of `name` at this line of a file, and that definition."""
    linecache.checkcache(filename)
    text = "".join(linecache.getlines(filename, caller.f_globals))
    if not text and (magic := _cell_magic_around(caller)):
        # `%%time` and its like compile the rest of their cell by itself, and keep its text nowhere.
        filename, body = (magic.f_back or magic).f_code.co_filename, magic.f_locals["cell"]
        skipped = 1 + len(list(takewhile(str.isspace, body.splitlines(keepends=True))))
        text, line = "\n" * skipped + ipython_shell().transform_cell(body), line + skipped
    source = _parsed(source_name(filename), text)
    return source, _definition_at(source, line, name)


def _cell_magic_around(caller: FrameType) -> FrameType | None:
    """The frame in which IPython runs the innermost cell magic."""
    frames = (frame for frame, _ in traceback.walk_stack(caller))
    return next((f for f in frames if f.f_code.co_qualname == "InteractiveShell.run_cell_magic"), None)


_parsed = lru_cache(maxsize=4)(partial(Source, outlined=False))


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
