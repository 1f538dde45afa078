"""Checking a kernel's arguments against its signature."""

from collections.abc import Sequence
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import PrimFunc
from workbench.runtime.values import Matcher
from workbench.symbolic import Scalar, Symbol


def bind_symbols(kernel: PrimFunc, args: Sequence[Any]) -> dict[Symbol, Scalar]:
    """The values of the scalar parameters and of the sizes in the signature."""
    if len(args) != len(kernel.params):
        raise WorkbenchError(f"the kernel takes {len(kernel.params)} arguments, but {len(args)} are given")
    matcher = Matcher({})
    for param, struct_info, value in zip(kernel.params, kernel.struct_info.params or (), args, strict=True):
        matcher.match(struct_info, value, param.name)
    matcher.finish()
    return matcher.env
