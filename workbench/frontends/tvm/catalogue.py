"""TVM's own transforms, looked up by name."""

from contextlib import suppress
from operator import attrgetter
from typing import Any

import tvm
import tvm.relax

_PACKAGES = (
    "relax.transform",
    "relax.backend",
    "relax.distributed.transform",
    "s_tir.transform",
    "tirx.transform",
)


def constructor_of(name: str) -> str | None:
    """Where a pass is in the package `tvm`, as in "relax.transform.FuseOps". Some report a dotted name."""
    last = name.rpartition(".")[2]
    return next((f"{each}.{last}" for each in _PACKAGES if hasattr(attrgetter(each)(tvm), last)), None)


def is_published(name: str) -> bool:
    """Whether it is one of TVM's own transforms. Their inner passes are private, so they stay whole."""
    return constructor_of(name) is not None


def default_pass(name: str) -> Any:
    """TVM's pass with its default arguments. None if there is no such pass, or if it needs arguments."""
    if path := constructor_of(name):
        with suppress(TypeError):
            return attrgetter(path)(tvm)()
    return None
