"""Calling any stage of a trace as the original was called.

A step that changes a signature has an adapter, which takes a call of the module before it and makes calls of
the module after it. A late stage is reached through the adapters of all the steps that lead to it, so a
function that an early pass added, such as `main_transform_params`, runs as that late stage has it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from workbench.ir import IRModule, PrimFunc
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.ops.backend import Backend
from workbench.ops.numerics import holds_floats
from workbench.runtime.kernels import Kernel
from workbench.runtime.values import is_tensor
from workbench.tir.initialization import initialized_buffers
from workbench.tracing.workloads.kernel_layouts import Relayout, relayouts
from workbench.tracing.workloads.signatures import Adapter, Caller, NewSignature, adapter, successor


class Runner(Protocol):
    """What runs one stage."""

    xp: Backend
    stage: IRModule
    """The very module that the trace has."""

    def run(self, function: str, args: Sequence[Any]) -> Any: ...

    def kernel(self, name: str) -> Kernel: ...

    def cast(self, array: Any, dtype: str) -> Any: ...


NewRunner = Callable[[IRModule], Runner]


class Stages:
    """The modules of a trace, in order. With none, a runner's module is called as it is."""

    def __init__(self, modules: Sequence[IRModule] = (), *, trusts_arguments: bool = False) -> None:
        """With `trusts_arguments`, a pass is wrong to bind a parameter to anything but its argument."""
        self.modules, self._trusts_arguments = tuple(modules), trusts_arguments
        self._adapters: dict[tuple[IRModule, IRModule, str], Adapter | None] = {}

    def call(self, runner: Runner, name: str, args: Sequence[Any]) -> Any:
        route = self._route(runner.stage)
        if isinstance(function := route[0][name], PrimFunc):
            return _call_kernel(runner, route, Kernel(name, function), args)
        return self._call_function(runner, route, name, args)

    def _route(self, stage: IRModule) -> Sequence[IRModule]:
        if stage in self.modules:
            return self.modules[: self.modules.index(stage) + 1]
        return *self.modules[:1], stage

    def _call_function(
        self, runner: Runner, route: Sequence[IRModule], name: str, args: Sequence[Any]
    ) -> Any:
        for position, (before, after) in enumerate(pairwise(route), 1):
            if (before, after, name) not in self._adapters:
                self._adapters[before, after, name] = adapter(before, after, name, self._trusts_arguments)
            if adapt := self._adapters[before, after, name]:
                return adapt(
                    Caller(partial(self._call_function, runner, route[position:]), runner.cast), args
                )
        return runner.run(name, args)


def _call_kernel(runner: Runner, route: Sequence[IRModule], original: Kernel, args: Sequence[Any]) -> Any:
    """Runs the last module's version of a kernel, and returns what the `original` writes or returns."""
    name = original.name
    sizes = {symbol.name: size for symbol, size in original.symbols(args).items()}
    arguments, applied = list(args), list[tuple[int, Relayout]]()
    for before, after in pairwise(route):
        old, name = before[name], successor(before, after, name)
        if (changes := relayouts(old, after[name], arguments, sizes)) is None:
            raise NewSignature(
                f"the parameters of the kernel `{name}` change in a way that cannot be followed"
            )
        for position, layout in changes.items():
            arguments[position] = layout.applied(arguments[position])
            applied.append((position, layout))
    kernel, outputs = runner.kernel(name), initialized_buffers(original.function)
    for position, (old, new) in enumerate(zip(original.function.params, kernel.function.params, strict=True)):
        if isinstance(new, Buffer) and old in outputs:
            arguments[position] = runner.xp.uninitialized(arguments[position].shape, numpy_dtype(new.dtype))
        elif isinstance(new, Buffer) and is_tensor(array := arguments[position]) and holds_floats(array):
            arguments[position] = np.asarray(array).astype(numpy_dtype(new.dtype), copy=False)
    finished = kernel.run(runner.xp, arguments, original.outputs)
    for position, layout in reversed(applied):
        finished[position] = layout.undone(finished[position])
    results = (*(finished[position] for position in original.outputs), *finished[len(arguments) :])
    return results[0] if len(results) == 1 else results
