"""Python functions that programs call by name."""

from collections.abc import Callable, Iterable
from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError

_registered: dict[str, Callable[..., Any]] = {}


def register_func(name: str, function: Callable[..., Any] | None = None) -> Any:
    """Make `function` what `call_py_func` and the packed calls reach as `name`. Also a decorator.

    It is given NumPy arrays, which are writable only where they are its destination.
    """
    if function is None:
        return lambda decorated: register_func(name, decorated)
    if not isinstance(name, str) or not callable(function):
        raise WorkbenchError(f"register_func takes a name and a function, not {name!r} and {function!r}")
    _registered[name] = function
    return function


def registered_among(names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    return {name: _registered[name] for name in names if name in _registered}


def registered(name: str) -> Callable[..., Any]:
    if name not in _registered and name.startswith("vm.builtin."):
        raise UnsupportedError(f'"{name}" is not among the builtins that run. Run an earlier stage.')
    if name not in _registered:
        raise WorkbenchError(
            f'no function is registered as "{name}". Add one with wb.register_func("{name}", ...).'
        )
    return _registered[name]
