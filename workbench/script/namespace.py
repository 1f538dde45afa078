"""`R.nn`, `R.dist` and their like, which are views of the operator registry."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from workbench.errors import UnsupportedError
from workbench.ir import Op
from workbench.ops.declaration import Operator, composites, spelling_hint

Function = TypeVar("Function", bound=Callable[..., Any])


def documented(function: Function, name: str, doc: str) -> Function:
    """Give a closure or a partial the name and the docstring that `help` and the stubs show."""
    function.__name__, function.__doc__ = name, doc
    return function


class MissingOperator(UnsupportedError, AttributeError):
    """`R` has no such name."""


class Namespace:
    """A group of operators, such as `R.nn`. It also finds those that are declared later.

    What is built in becomes a plain attribute once it is found, because no declaration can take its name.
    """

    def __init__(self, prefix: str, extras: Mapping[str, Any] | None = None) -> None:
        self._prefix, self._extras = prefix, extras or {}
        self._inner: dict[str, Namespace] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        path = self._prefix + name
        if found := self._extras.get(name) or composites.get(path) or Op.registry.get(path):
            members = [path]
        elif members := [known for known in (*Op.registry, *composites) if known.startswith(path + ".")]:
            found = self._inner.setdefault(name, Namespace(path + "."))
        else:
            raise MissingOperator(f"the operator R.{path} is missing.{spelling_hint(path)}")
        if any(isinstance(op, Operator) and op.is_built_in for op in map(Op.registry.get, members)):
            setattr(self, name, found)
        return found

    def __dir__(self) -> list[str]:
        inside = [
            name.removeprefix(self._prefix)
            for name in (*Op.registry, *composites)
            if name.startswith(self._prefix)
        ]
        return sorted({*self._extras, *(name.partition(".")[0] for name in inside)})

    def __repr__(self) -> str:
        return f"R.{self._prefix}".removesuffix(".")


operators = Namespace("")
"""All of them, as `R` has them."""
