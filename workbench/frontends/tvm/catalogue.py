"""TVM's own passes, looked up by name."""

from contextlib import suppress
from importlib import import_module

from workbench.frontends.tvm.passes import TvmPass

_PACKAGES = ("relax.transform", "relax.backend", "s_tir.transform", "tirx.transform")


def constructor_of(name: str) -> str | None:
    """Where a pass is in the package `tvm`, as in "relax.transform.FuseOps". Some report a dotted name."""
    last = name.rpartition(".")[2]
    return next((f"{each}.{last}" for each in _PACKAGES if hasattr(import_module(f"tvm.{each}"), last)), None)


def pass_named(name: str) -> TvmPass | None:
    """The pass with its default arguments. None if there is no such pass, or if it needs arguments."""
    if path := constructor_of(name):
        package, _, last = path.rpartition(".")
        with suppress(TypeError):
            return TvmPass(getattr(import_module(f"tvm.{package}"), last)())
    return None
