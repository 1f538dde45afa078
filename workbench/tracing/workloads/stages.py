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
from workbench.runtime.kernels.inlining import with_inlined_kernels
from workbench.tir.initialization import initialized_buffers
from workbench.tracing.workloads.kernel_layouts import Relayout, relayouts
from workbench.tracing.workloads.signatures import Adapter, Caller, NewSignature, adapter, successor


class Runner(Protocol):
    """What runs one stage."""

    stage: IRModule
    """The very module that the trace has."""
    relayouts: dict[str, Relayout]
    """By parameter, the changes of layout that the step which made `stage` was taken to mean."""

    @property
    def xp(self) -> Backend: ...

    def run(self, function: str, args: Sequence[Any]) -> Any: ...

    def kernel(self, name: str) -> Kernel: ...

    def cast(self, array: Any, dtype: str) -> Any: ...


NewRunner = Callable[[IRModule], Runner]


class Stages:
    """The modules of a trace, in order. With none, a runner's module is called as it is."""

    def __init__(
        self,
        modules: Sequence[IRModule] = (),
        pass_names: Sequence[str] = (),
        *,
        trusts_arguments: bool = False,
    ) -> None:
        """With `trusts_arguments`, a pass is wrong to bind a parameter to anything but its argument."""
        self.modules, self._trusts_arguments = tuple(modules), trusts_arguments
        self._adapters: dict[tuple[IRModule, IRModule, str], Adapter | None] = {}
        named = zip(pass_names, modules[1:], strict=False)
        self._relaid = {module for name, module in named if "layout" in name.lower()}
        """The results of the steps that say that they change a layout."""

    def call(self, runner: Runner, name: str, args: Sequence[Any]) -> Any:
        route = self._route(runner.stage)
        call = self._call_kernel if isinstance(route[0][name], PrimFunc) else self._call_function
        return call(runner, route, name, args)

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
                rest = partial(self._call_function, runner, route[position:])
                return adapt(Caller(rest, runner.cast), args)
        return runner.run(name, args)

    def _call_kernel(self, runner: Runner, route: Sequence[IRModule], name: str, args: Sequence[Any]) -> Any:
        """Runs the last module's version of a kernel, and returns what the original writes or returns."""
        function: Any = with_inlined_kernels(route[0])[name]
        original = Kernel(name, function)
        sizes = {symbol.name: size for symbol, size in original.symbols(args).items()}
        arguments, applied = list(args), list[tuple[int, Relayout]]()
        for before, after in pairwise(route):
            old, name = before[name], successor(before, after, name)
            changes = relayouts(old, after[name], arguments, sizes, is_announced=after in self._relaid)
            if changes is None:
                raise NewSignature(f"the new parameters of the kernel `{name}` cannot be followed")
            for position, layout in changes.items():
                arguments[position] = layout.applied(arguments[position])
                applied.append((position, layout))
                if after is runner.stage:
                    runner.relayouts[old.params[position].name] = layout
        finished = _run_kernel(runner, name, original, arguments)
        for position, layout in reversed(applied):
            finished[position] = layout.undone(finished[position])
        results = (*(finished[position] for position in original.outputs), *finished[len(arguments) :])
        return results[0] if len(results) == 1 else results


def _run_kernel(runner: Runner, name: str, original: Kernel, args: Sequence[Any]) -> list[Any]:
    """What the original fills without reading starts uninitialised, whatever it is given."""
    kernel, filled, given = runner.kernel(name), initialized_buffers(original.function), []
    for old, new, arg in zip(original.function.params, kernel.function.params, args, strict=True):
        if isinstance(new, Buffer) and old in filled:
            arg = runner.xp.uninitialized(arg.shape, numpy_dtype(new.dtype))
        elif isinstance(new, Buffer) and holds_floats(arg):
            arg = np.asarray(arg).astype(numpy_dtype(new.dtype), copy=False)
        given.append(arg)
    return kernel.run(runner.xp, given, original.outputs)
