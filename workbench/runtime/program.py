"""What `wb.interpret` returns: a module's functions as Python callables."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from workbench.analysis.missing_data import require_data
from workbench.errors import WorkbenchError
from workbench.ir import Function, IRModule, PrimFunc, as_module
from workbench.ir.foreign import native
from workbench.runtime.kernels.arguments import in_order
from workbench.runtime.kernels.calling import CallableKernel
from workbench.runtime.machine import Machine
from workbench.runtime.stacking import StackingMachine
from workbench.runtime.values import map_tensors
from workbench.sharding import with_workers


class Runnable:
    """A Relax function on NumPy. Call it with arrays, by position or by parameter name."""

    def __init__(self, machine: Machine, name: str, entry: str) -> None:
        self.name, self._closure = name, machine.function(entry)
        self._names = [param.name for param in getattr(self._closure.function, "params", ())]

    def __call__(self, *args: Any, **named: Any) -> Any:
        try:
            return self._run(self._in_order(args, named) if named else args)
        except WorkbenchError as error:
            raise error.with_traceback(None) from error.__cause__
        except MemoryError as error:
            raise WorkbenchError(f"`{self.name}` ran out of memory. {error}".rstrip()) from None

    def _require_alive(self, args: tuple[Any, ...]) -> None:
        for name, value in zip(self._names, args, strict=False):
            require_alive(value, name)

    def _run(self, args: tuple[Any, ...]) -> Any:
        self._require_alive(args)
        # A copy, so that no result is the user's own input or one of the module's constants.
        return map_tensors(self._closure(*native(args)), np.array)

    def _in_order(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        is_named = named and isinstance(self._closure.function, Function)
        return in_order(self.name, self._names, args, named) if is_named else args

    def __repr__(self) -> str:
        return f"<function {self.name}, on NumPy>"


def require_alive(value: Any, name: str) -> None:
    if (jax := sys.modules.get("jax")) is None:
        return
    for leaf in jax.tree.leaves(value):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.is_deleted():
            raise WorkbenchError(
                f"the array for `{name}` was donated to an earlier call, or deleted. "
                "Pass the array that that call returned in its place."
            )


RunnableT = TypeVar("RunnableT", bound=Callable[..., Any])


class Program(Generic[RunnableT]):
    """The runnable functions of `module`, by name: `program["main"](x)`. Iterating gives the names."""

    def __init__(self, module: IRModule, functions: Mapping[str, RunnableT]) -> None:
        self.module, self._functions = module, functions

    def __getitem__(self, name: str) -> RunnableT:
        if name not in self._functions:
            self.module[name]  # raises, and names the functions that exist
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._functions.values()))


def interpret(mod: IRModule) -> Program[Runnable | CallableKernel]:
    """Run a module binding by binding on NumPy. Meshes and vdevices make no difference to it."""
    module = as_module(mod)
    require_data(module)
    runnable, entries = with_workers(module)
    machine = StackingMachine(runnable)

    def function(name: str) -> Runnable | CallableKernel:
        is_kernel = isinstance(module[name], PrimFunc)
        return CallableKernel(machine.kernel(name)) if is_kernel else Runnable(machine, name, entries[name])

    return Program(module, {name: function(name) for name in entries})
