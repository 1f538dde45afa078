"""TVMScript text into IR. The parser reads; it never executes."""

import ast
import builtins
from collections import ChainMap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workbench.collector import bulk_work
from workbench.errors import Location, UnsupportedError, WorkbenchError
from workbench.ir import BaseFunc, IRModule
from workbench.script import ir, relax, tir
from workbench.script.metadata import NO_METADATA, read_metadata
from workbench.script.parser.expressions import Members
from workbench.script.parser.macros import Macro, is_macro
from workbench.script.parser.modules import ModuleParser, parse_function
from workbench.script.parser.pasted import PastedSource
from workbench.script.parser.reader import Reader, is_docstring
from workbench.script.parser.sharing import SharedFunctions
from workbench.script.source import Source
from workbench.symbolic import Symbol

_NAMESPACES = {"ir": ir, "relax": relax, "tir": tir, "tirx": tir}


def _only(owner: str, **members: Any) -> Members:
    def lookup(name: str) -> Any:
        if name not in members:
            raise UnsupportedError(f"TVMScript text cannot use `{owner}.{name}`")
        return members[name]

    return Members(lookup)


_PRELUDE = {
    "I": ir,
    "R": relax,
    "T": tir,
    "TypeVar": Symbol.named,
    "float": float,
    "metadata": NO_METADATA,
    "tvm": _only(
        "tvm", ir=_only("tvm.ir", load_json=read_metadata), script=_only("tvm.script", ir_module=ir.ir_module)
    ),
}


@bulk_work()
def parse(text: str) -> Any:
    """Parse TVMScript text into a module, or into a function if the text holds just one and no class.

    The text is read and never executed.
    """
    if not isinstance(text, str):
        raise WorkbenchError(f"wb.parse takes the text as a string, not {type(text).__name__}")
    source = PastedSource("the text", text)
    return _read(Reader(source, _PRELUDE, trusted=False), _top_level)


@bulk_work()
def parse_file(path: Path) -> IRModule | BaseFunc:
    """As `parse`, with errors and origins that name the file."""
    source = PastedSource.of_file(path)
    try:
        return _read(Reader(source, _PRELUDE, trusted=False), _top_level)
    except WorkbenchError as error:
        raise error.at(Location(source.name, 0)) from error.__cause__


@bulk_work()
def parse_stage(
    source: Source, shared: SharedFunctions, metadata: Mapping[str, Any] = NO_METADATA
) -> IRModule | BaseFunc:
    """One stage of a pipeline. `metadata` holds the constants of a text that does not define them."""
    reader = Reader(source, {**_PRELUDE, "metadata": metadata}, trusted=False)
    found = _read(reader, lambda reader: _top_level(reader, shared))
    shared.finish()
    return found


def parse_definition(source: Source, node: ast.ClassDef | ast.FunctionDef, names: Mapping[str, Any]) -> Any:
    """A decorated class or function of the user's, which sees the Python `names` around it."""
    around = ChainMap(names, vars(builtins), {"TypeVar": Symbol.named})  # type: ignore[arg-type]
    reader = Reader(source, around, trusted=True)
    if isinstance(node, ast.FunctionDef) and is_macro(node):
        return Macro(reader, node)
    return _read(reader, lambda reader: _definition(reader, node))


def _read(reader: Reader, read: Callable[[Reader], IRModule | BaseFunc]) -> IRModule | BaseFunc:
    reader.activate()
    try:
        return read(reader)
    except RecursionError:
        raise WorkbenchError("the text is nested too deeply") from None
    except WorkbenchError as error:
        raise error.with_traceback(None) from error.__cause__
    finally:
        reader.deactivate()


def _definition(
    reader: Reader, node: ast.ClassDef | ast.FunctionDef, shared: SharedFunctions | None = None
) -> IRModule | BaseFunc:
    if isinstance(node, ast.ClassDef):
        return ModuleParser(reader, node, shared).module()
    return parse_function(reader, node)


def _top_level(reader: Reader, shared: SharedFunctions | None = None) -> IRModule | BaseFunc:
    found: list[IRModule | BaseFunc] = []
    for statement in reader.source.tree.body:
        with reader.at(statement):
            match statement:
                case ast.FunctionDef(name=name) if is_macro(statement):
                    reader.define(name, Macro(reader, statement))
                case ast.ClassDef() | ast.FunctionDef() if found:
                    raise WorkbenchError(
                        "the text must hold one module or one function, and this is a second"
                    )
                case ast.ClassDef() | ast.FunctionDef():
                    found.append(_definition(reader, statement, shared))
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    reader.define(name, reader.evaluate(value))
                case ast.Import() | ast.ImportFrom():
                    for alias in statement.names:  # nothing is imported: an alias only renames a namespace
                        if alias.name in _NAMESPACES and "script" in (getattr(statement, "module", "") or ""):
                            reader.define(alias.asname or alias.name, _NAMESPACES[alias.name])
                case ast.Expr(value=ast.Name()) | ast.AnnAssign(value=None):
                    pass  # a heading or a log's line that happens to be Python, such as `INFO: done`
                case _ if not is_docstring(statement):
                    raise WorkbenchError(
                        "TVMScript text holds imports, constants and one module; not this statement"
                    )
    if not found:
        raise WorkbenchError("the text holds no `@I.ir_module` class and no function")
    return found[0]
