"""Calling a kernel from Python, on JAX."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from workbench.errors import WorkbenchError
from workbench.runtime import settings
from workbench.runtime.code_space import ProgramCache, make_room
from workbench.runtime.devices import Devices
from workbench.runtime.executable import Executable
from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.calling import CallableKernel
from workbench.runtime.values import is_tensor

_PROGRAMS = 64
"""The number of argument signatures for which a kernel keeps its programs."""


class CompiledKernel(CallableKernel):
    """A kernel on JAX. It is compiled once for each set of shapes and scalar arguments."""

    def __init__(self, kernel: Kernel, devices: Devices, precision: str | None) -> None:
        super().__init__(kernel)
        self.platform, self._devices, self._precision = devices.platform, devices, precision
        self._programs = ProgramCache(_PROGRAMS)
        self._messages: dict[Any, list[str]] = {}

    def __call__(self, *args: Any, **named: Any) -> Any:
        if any(isinstance(arg, jax.core.Tracer) for arg in (*args, *named.values())):
            raise WorkbenchError(
                f"`{self.name}` writes into its arguments, which JAX cannot trace. Call it with R.call_tir."
            )
        return super().__call__(*args, **named)

    def _run(self, args: Sequence[Any]) -> Sequence[Any]:
        arrays = {position: arg for position, arg in enumerate(args) if isinstance(arg, np.ndarray)}
        if not arrays:
            return super()._run(args)
        precision = self._precision or settings.matmul_precision()
        signature = precision, *((arg.shape, arg.dtype) if is_tensor(arg) else repr(arg) for arg in args)

        def trace(arrays: dict[int, Any]) -> Any:
            xp, given = JaxBackend(), [arrays.get(position, arg) for position, arg in enumerate(args)]
            after = self._kernel.run(xp, given, self._kernel.outputs)
            self._messages[signature] = [message for _, message in xp.requirements]
            return [each if is_tensor(each) else None for each in after], [
                holds for holds, _ in xp.requirements
            ]

        with settings.running(precision), self._devices.computing_on(None):
            if (executable := self._programs.get(signature)) is None:
                make_room()
                executable = Executable(jax.jit(trace).lower(arrays), is_multi_device=False)
                executable.wait()
                self._programs.add(signature, executable)
            after, conditions = executable(arrays)
        for holds, message in zip(conditions, self._messages[signature], strict=True):
            if not holds:
                raise WorkbenchError(message)
        return [np.asarray(each) for each in after]

    def __repr__(self) -> str:
        return f"<kernel {self.name}, on JAX ({self.platform})>"
