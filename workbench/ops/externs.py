"""Python functions that programs call by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError

_registered: dict[str, Callable[..., Any]] = {}


def register_func(name: str, function: Callable[..., Any] | None = None) -> Any:
    """Make `function` what `call_py_func` and the packed calls reach as `name`. Also a decorator.

    It is given NumPy arrays, which are writable only where they are its destination. It takes the place
    of a builtin of the same name.
    """
    if function is None:
        return lambda decorated: register_func(name, decorated)
    if not isinstance(name, str) or not callable(function):
        raise WorkbenchError(f"register_func takes a name and a function, not {name!r} and {function!r}")
    _registered[name] = function
    return function


def registered_among(names: Iterable[str]) -> dict[str, Callable[..., Any]]:
    return {name: _registered[name] for name in names if name in _registered}


@contextmanager
def registered_for_now(functions: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Register `functions` for the length of a `with` block, and then restore what the names meant."""
    hidden = registered_among(functions)
    _registered.update(functions)
    try:
        yield
    finally:
        for name in functions:
            del _registered[name]
        _registered.update(hidden)


def is_registered(name: str) -> bool:
    return name in _registered


def registered(name: str) -> Callable[..., Any]:
    """The program is not at fault if there is none, so a trace takes this error to mean "unchecked"."""
    if name not in _registered:
        raise UnsupportedError(
            f'no function is registered as "{name}". Add one with wb.register_func("{name}", ...).'
        )
    return _registered[name]
