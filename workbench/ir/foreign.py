"""The one hook through which every layer takes TVM's objects in place of the workbench's.

An object of TVM's can exist only once TVM is imported, so converting one never causes that import.
"""

from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from workbench.errors import WorkbenchError


def is_foreign(value: Any) -> bool:
    """Whether `value` is one of TVM's objects."""
    return _is_foreign_class(value.__class__)


def native(value: Any) -> Any:
    """TVM's module, function, tensor, shape or pass as the workbench's, also inside tuples and lists.

    Anything else is returned as it is.
    """
    kind = value.__class__
    if kind is tuple or kind is list:
        return kind(map(native, value))
    if not _is_foreign_class(kind):
        return value
    return bridge("objects").converted(value)


def bridge(name: str) -> ModuleType:
    """A module of `frontends/tvm`, which lies above every caller. Without TVM, this says what to install."""
    try:
        return import_module(f"workbench.frontends.tvm.{name}")
    except ImportError as error:
        hint = 'this needs TVM 0.27, which is an extra: pip install "relax-workbench[tvm]"'
        raise WorkbenchError(f"{hint} ({error})") from None


@lru_cache(maxsize=256)
def _is_foreign_class(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] == "tvm_ffi" for base in kind.__mro__)
