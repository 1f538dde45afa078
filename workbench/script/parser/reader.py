"""What the parsers of modules, functions and kernels share: frames whose caller is a line of the text."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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

    @contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.arg) -> Iterator[None]:
        """What is bound inside comes from `node`, and what goes wrong is blamed on it."""
        outer, self.draft.origin = self.draft.origin, Origin(self.source.location(node))
        try:
            yield
        except WorkbenchError as error:
            raise error.at(self.draft.origin.location) from error.__cause__
        finally:
            self.draft.origin = outer

    def define(self, name: str, value: Any) -> None:
        self.evaluate.names[name] = value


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
