"""What the parsers of modules, functions and kernels share: frames whose caller is a line of the text."""

import ast
from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

from workbench.builder.draft import Draft
from workbench.builder.frames import Action, Frames
from workbench.errors import WorkbenchError
from workbench.ir import Expr, Origin
from workbench.script.parser.expressions import Evaluator
from workbench.script.source import Source


class Reader(Frames):
    def __init__(self, source: Source, names: Mapping[str, Any], trusted: bool) -> None:
        super().__init__(Draft())
        self.source = source
        self.evaluate = Evaluator(source, names, trusted)

    def perform(self, action: Action, caller: FrameType) -> Any:
        return action(self.draft)

    def compute(self, expr: Expr) -> Expr:
        """In text, it is the statement that binds."""
        return expr

    def at(self, node: ast.expr | ast.stmt | ast.arg) -> AbstractContextManager[None]:
        """What is bound inside comes from `node`, and what goes wrong is blamed on it."""
        return _At(self.draft, Origin(self.source.location(node)))

    def define(self, name: str, value: Any) -> None:
        self.evaluate.names.maps[0][name] = value


class _At:
    """A class, because a generator's context manager is slow enough to show, with one for each binding."""

    __slots__ = ("_draft", "_origin", "_outer")

    def __init__(self, draft: Draft, origin: Origin) -> None:
        self._draft, self._origin, self._outer = draft, origin, draft.origin

    def __enter__(self) -> None:
        self._draft.origin = self._origin

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if isinstance(error, WorkbenchError):
            error.at(self._draft.origin.location).__suppress_context__ = True
        self._draft.origin = self._outer


def is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def called_name(node: ast.AST) -> str | None:
    """The last part of a name that is called or used as a decorator: `function` for `R.function(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None


def plain_parameters(node: ast.FunctionDef, what: str) -> list[ast.arg]:
    given = node.args
    if given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs or given.defaults:
        raise WorkbenchError(f"{what} takes plain parameters, with no defaults, `*` or `/`")
    return given.args
