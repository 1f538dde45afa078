"""Compiled modules and tensors that the workers hold, and their proxies in the user's process."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.analysis import subexpressions
from workbench.cluster import worker as remote
from workbench.cluster.job import Job
from workbench.errors import WorkbenchError
from workbench.ir import OBJECT, ExternFunc, IRModule, StringImm
from workbench.ops.externs import registered_among
from workbench.runtime.sources import LazyTensor, as_lazy
from workbench.runtime.values import map_tensors

_keys = itertools.count()


class RemoteValue:
    """A handle that keeps a value alive on the workers. Passed as an argument, it becomes that value."""

    def __init__(self, job: Job, name: str) -> None:
        self.key, self._name = next(_keys), name
        weakref.finalize(self, job.released.append, self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return remote.kept, (self.key,)

    def __repr__(self) -> str:
        return f"<{self._name}, on the workers>"


class ClusterFunction:
    """A function on the workers. It takes arguments by position or by name, and returns NumPy arrays."""

    def __init__(self, program: "RemoteModule", name: str) -> None:
        self.name, self._program = name, program

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self._program.ask(remote.call, self.name, args, named)

    def place(self, **named: Any) -> dict[str, RemoteValue]:
        """Send each worker its blocks of these arguments, once. The results stand for them in later calls."""
        function = self._program.module[self.name]
        params = {param.name: param.struct_info for param in getattr(function, "params", ())}
        sources: list[LazyTensor] = []

        def read_from_here(tensor: Any) -> Any:
            if not isinstance(tensor, LazyTensor):
                return tensor
            sources.append(tensor)
            return replace(tensor, read=partial(remote.read, len(sources) - 1))

        lazy = {
            name: map_tensors(as_lazy(params.get(name, OBJECT), value, name), read_from_here)
            for name, value in named.items()
        }
        handles = {name: RemoteValue(self._program.job, name) for name in named}
        keys = {name: handle.key for name, handle in handles.items()}
        self._program.ask(remote.place, self.name, keys, lazy, sources=sources)
        return handles

    def __repr__(self) -> str:
        return f"<function {self.name}, on {len(self._program.job.workers)} local workers>"


class RemoteModule:
    """A module that the workers have compiled."""

    def __init__(self, job: Job, module: IRModule) -> None:
        self.job, self.module, self._handle = job, module, RemoteValue(job, "module")
        job.ask(partial(remote.compile, self._handle.key, module, _externs(module)))

    def ask(self, function: Callable[..., Any], *args: Any, sources: Sequence[LazyTensor] = ()) -> Any:
        try:
            return self.job.ask(partial(function, self._handle, *args), sources)[0]
        except WorkbenchError as error:
            raise error.with_traceback(None) from None


def _externs(module: IRModule) -> dict[str, Callable[..., Any]]:
    parts = [part for function in module.relax_functions().values() for part in subexpressions(function)]
    return registered_among(
        {part.global_symbol for part in parts if isinstance(part, ExternFunc)}
        | {part.value for part in parts if isinstance(part, StringImm)}
    )
