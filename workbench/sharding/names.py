"""Errors from a per-device program, told in the names of the module that it was made from."""

import re

from workbench.analysis import typed_values
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, Var


def in_users_names(error: WorkbenchError, given: IRModule, lowered: IRModule) -> WorkbenchError:
    """Lowering names what it makes after what that stands for: `x_gathered`, `y_partial`, `matmul_local`."""
    known = _names(given)
    made = _names(lowered) - known

    def original(name: str) -> str:
        stems = (stem for stem in known if name in made and name.startswith(f"{stem}_"))
        return max(stems, key=len, default=name)

    error.message = re.sub(r"\w+", lambda word: original(word[0]), error.message)
    error.args, error.binding = (error.message,), error.binding and original(error.binding)
    return error


def _names(module: IRModule) -> set[str]:
    values = (value for function in module.relax_functions().values() for value in typed_values(function))
    return {*module, *(value.name for value in values if isinstance(value, Var))}
