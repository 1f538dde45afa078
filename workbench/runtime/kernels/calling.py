"""Calling a kernel from Python. As in TVM, it writes its results into the caller's arrays."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.arguments import in_order, is_elementwise
from workbench.runtime.kernels.lowering import lower
from workbench.runtime.numpy_backend import NumpyBackend


class CallableKernel:
    """A kernel on NumPy. Call it with its inputs and with arrays for its outputs, by position or by name."""

    def __init__(self, kernel: Kernel) -> None:
        self.name, self._kernel = kernel.name, kernel

    def __call__(self, *args: Any, **named: Any) -> Any:
        """Returns the kernel's value if it has one, and otherwise None."""
        params = self._kernel.function.params
        given = [_as_array(arg) for arg in in_order(self.name, [param.name for param in params], args, named)]
        try:
            self._kernel.symbols(given)
            self._check_outputs(given)
            after = self._run(given)
        except WorkbenchError as error:
            raise error.with_traceback(None) from error.__cause__
        except MemoryError as error:
            raise WorkbenchError(f"`{self.name}` ran out of memory. {error}".rstrip()) from None
        for position in self._kernel.outputs:
            given[position][...] = after[position]
        return after[-1].item() if len(after) > len(params) else None

    def _run(self, args: Sequence[Any]) -> Sequence[Any]:
        return self._kernel.run(NumpyBackend(), args, self._kernel.outputs)

    def _check_outputs(self, args: Sequence[Any]) -> None:
        function, outputs = lower(self._kernel.function).function, self._kernel.outputs
        params: Sequence[Any] = function.params
        for position in outputs:
            if not (isinstance(args[position], np.ndarray) and args[position].flags.writeable):
                raise WorkbenchError(
                    f"`{self.name}` writes to `{params[position].name}`, which must be a writable NumPy array"
                )
        for output, (position, array) in product(outputs, enumerate(args)):
            if position == output or not np.shares_memory(array, args[output]):
                continue
            is_same = array.__array_interface__ == args[output].__array_interface__
            if not (is_same and is_elementwise(function, params[position], params[output])):
                raise WorkbenchError(
                    f"`{self.name}` writes to `{params[output].name}`, whose memory it is also given as "
                    f"`{params[position].name}`. Pass a copy."
                )

    def __repr__(self) -> str:
        return f"<kernel {self.name}, on NumPy>"


def _as_array(arg: Any) -> Any:
    """A tensor of another library as a NumPy array over the same memory."""
    if isinstance(arg, np.ndarray) or not hasattr(arg, "__dlpack__"):
        return arg
    return np.asarray(arg) if hasattr(arg, "__array__") else np.from_dlpack(arg)
