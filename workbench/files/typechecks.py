"""Whether a value from a file has the type that a field is annotated with."""

from collections.abc import Callable
from types import UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

Check: TypeAlias = Callable[[Any], bool]


def check_for(hint: Any) -> Check:
    outer, inner = get_origin(hint) or hint, get_args(hint)
    if outer is Any:
        return lambda value: True
    if outer is Literal:
        return lambda value: isinstance(value, str) and value in inner
    if outer is float:
        return lambda value: isinstance(value, int | float)
    if outer not in (Union, UnionType, tuple, list, dict):
        return lambda value: isinstance(value, outer)
    checks = [check_for(each) for each in inner if each is not ...]
    if outer in (Union, UnionType):
        return lambda value: any(fits(value) for fits in checks)
    if outer is dict:
        return lambda value: (
            isinstance(value, dict) and all(_each_fits(checks, item) for item in value.items())
        )
    if outer is list or inner[-1] is ...:
        return lambda value: isinstance(value, outer) and all(map(checks[0], value))
    return lambda value: isinstance(value, tuple) and _each_fits(checks, value)


def _each_fits(checks: list[Check], values: tuple[Any, ...]) -> bool:
    return len(values) == len(checks) and all(fits(value) for fits, value in zip(checks, values, strict=True))
