"""A notebook workbench for TVM's Relax IR: build a module, see it, shard it, and run it on JAX."""

# Each public name is imported when it is first used, so a notebook loads only the layers that it reaches.
# The imports are written once, in `__init__.pyi`, where editors and type checkers find them too.

import ast as _ast
from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from pathlib import Path as _Path

__version__ = "0.1.0"

_MODULE_OF = {
    alias.name: statement.module
    for statement in _ast.parse(_Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, _ast.ImportFrom)
    for alias in statement.names
}
# `from workbench import *` must not import JAX.
__all__ = sorted(name for name, module in _MODULE_OF.items() if module != "workbench.runtime.compiled")


def __getattr__(name: str) -> object:
    if (module := _MODULE_OF.get(name, __name__)) != __name__:
        _import_module("workbench.ops")  # which is what gives `x + y` of any two values its meaning
        globals()[name] = getattr(_import_module(module), name)
        return globals()[name]
    if name.isidentifier() and not name.startswith("_") and _find_spec(f"{__name__}.{name}"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_OF})
