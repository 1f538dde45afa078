"""Making frozen dataclasses quickly, for the few of which every binding needs one or two."""

from dataclasses import MISSING, fields
from functools import update_wrapper
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


def quick_init(cls: _Class) -> _Class:
    """Gives a frozen dataclass with slots an `__init__` that takes half the time.

    The one that `dataclass` writes calls `object.__setattr__`, which looks each field up by its name. This
    one is written in the same way, but calls the slots' own setters. It runs no `__post_init__`.
    """
    assert not hasattr(cls, "__post_init__")
    names: dict[str, Any] = {"__name__": cls.__module__, "MISSING": MISSING}
    parameters, body = ["self"], []
    for each in fields(cls):
        name, default = each.name, f"default_{each.name}"
        names |= {f"set_{name}": getattr(cls, name).__set__, default: each.default}
        value = name if each.init else default
        if each.default_factory is not MISSING:
            names[f"make_{name}"], value = (
                each.default_factory,
                f"make_{name}() if {value} is MISSING else {value}",
            )
        if each.init:
            is_required = each.default is MISSING and each.default_factory is MISSING
            parameters.append(name if is_required else f"{name}={default}")
        body.append(f"set_{name}(self, {value})")
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body)}", names)
    cls.__init__ = update_wrapper(names["__init__"], cls.__init__)  # type: ignore[misc]
    return cls
