"""What a module holds that is implemented outside it. It is kept, printed and saved, and never run."""

import ast
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.ir.attrs import NO_ATTRS, Attrs
from workbench.ir.expr import BaseFunc, ExternFunc
from workbench.ir.node import Node
from workbench.ir.struct_info import StructInfo


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ExternalFunction(BaseFunc):
    """A module's `name = R.ExternFunc("symbol")`, or its `@I.pyfunc`.

    Calls of it are calls of `reference`, so they reach whatever is registered under that symbol.
    """

    reference: ExternFunc
    source: str | None = None
    """The `def` of a Python function, without its decorators."""
    attrs: Attrs = NO_ATTRS

    def __post_init__(self) -> None:
        if self.source is not None and not _is_one_definition(self.source):
            raise WorkbenchError("the source of an I.pyfunc must be one `def`")

    @property
    def struct_info(self) -> StructInfo:
        return self.reference.struct_info


def _is_one_definition(source: str) -> bool:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return source.startswith("def ") and len(statements) == 1 and "\r" not in source


@dataclass(frozen=True, slots=True, repr=False)
class SerializedObject(Node):
    """An attribute that TVM writes as bytes, such as a library that `RunCodegen` has compiled."""

    type_key: str
    """TVM's name for its class, such as "ffi.Module"."""
    data: str
