"""Telling a call of an operator that nothing declares from a misspelling of one that something does."""

import ast

from workbench.ir import Call
from workbench.ops.declaration import spelling_hint
from workbench.ops.unknown import UnknownOperator
from workbench.script import relax
from workbench.script.namespace import MissingOperator
from workbench.script.parser.reader import Reader


def unknown_call(reader: Reader, node: ast.expr) -> Call | None:
    """The call that `node` makes of an unknown operator, or None if it is something else or a mistake."""
    if not isinstance(node, ast.Call) or (name := _unknown_name(reader, node.func)) is None:
        return None
    if not all(keyword.arg for keyword in node.keywords) or (
        spelling_hint(name) and not reader.source.is_printed
    ):
        return None
    builder, evaluate = reader.draft.function, reader.evaluate
    op = UnknownOperator(name, pure=builder.scope.in_dataflow or not builder.allows_effects)
    keywords = {keyword.arg: evaluate(keyword.value) for keyword in node.keywords if keyword.arg}
    return op.call(*map(evaluate, node.args), **keywords)


def _unknown_name(reader: Reader, callee: ast.expr) -> str | None:
    root, _, name = ast.unparse(callee).partition(".")
    if reader.evaluate.trusted or reader.evaluate.names.get(root) is not relax:
        return None
    try:
        reader.evaluate(callee)
    except MissingOperator:
        return name
    return None
