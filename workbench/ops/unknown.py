"""An operator that printed text calls and that nothing declares, as a newer TVM or a fork of it may have.

A call of one has whatever operands and attributes it was written with, and its variable's annotation is all
that is known of its result. It counts as a call of code that may keep its operands, like a packed function.
"""

from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import OBJECT, Attrs, Call, as_expr
from workbench.ops.backend import Backend
from workbench.ops.declaration import Operator, spelling_hint
from workbench.ops.flops import opaque
from workbench.ops.parameters import ResultTypes, Types, Value


def _any_call(xp: Backend, *args: Value, ty_args: ResultTypes = ()) -> Any:
    """An operator that the workbench does not know."""


class UnknownOperator(Operator):
    """It is in no registry, so its name stays a mistake wherever it is written by hand.

    It is `pure` if its call stood where no side effect may.
    """

    def __init__(self, name: str, pure: bool) -> None:
        if not all(map(str.isidentifier, name.split("."))):
            raise WorkbenchError(f"{name!r} cannot be the name of an operator")
        super().__init__(name, _any_call, infer=lambda *_: OBJECT, flops=opaque, pure=pure, on_host=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return UnknownOperator, (self.name, self.pure)

    def call(self, /, *args: Any, **kwargs: Any) -> Call:
        types = Types.convert(kwargs.pop("ty_args", ()))
        return Call(self, tuple(map(as_expr, args)), Attrs(kwargs), types)

    def run(self, /, *args: Any, **keywords: Any) -> Any:
        raise UnsupportedError(
            f"the operator {self!r} is missing, so it cannot run.{spelling_hint(self.name)}"
        )
