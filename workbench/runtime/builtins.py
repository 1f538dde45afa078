"""The `vm.builtin.*` and `relax.run.*` packed functions, which TVM's runtime gives to lowered code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops import calls, memory, sets, shapes
from workbench.ops.backend import Backend
from workbench.ops.calls import BoundFunction, Invocation
from workbench.ops.externs import registered
from workbench.ops.parameters import Array
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import Shape, contents

TO_DEVICE = "vm.builtin.to_device"


@dataclass(frozen=True, slots=True)
class Builtin:
    implementation: Callable[..., Any]
    """Takes `xp`, then the arguments. Unless it is `on_host`, tensors may be views of a storage."""
    on_host: bool = False
    is_traceable: bool = False
    """Whether it computes only on shapes and arrays, so that it can be part of a compiled segment."""
    is_view: bool = False
    """Whether its result is its first argument's bytes."""

    def __call__(self, *args: Any) -> Any:
        return self.implementation(NumpyBackend(), *args)


def _reshape(xp: Backend, tensor: Array, shape: Sequence[int]) -> Array:
    if not isinstance(shape, Shape) or np.prod(shape) != tensor.size:
        raise WorkbenchError(f"vm.builtin.reshape: the shape {tuple(tensor.shape)} cannot become {shape}")
    return tensor.reshape(shape)


def _call_py_func(xp: Backend, packed: tuple[str, Sequence[Any]]) -> Invocation:
    name, args = packed
    return Invocation(registered(name), args)


BUILTINS: Mapping[str, Builtin] = {
    "vm.builtin.reshape": Builtin(_reshape, is_traceable=True, is_view=True),
    "vm.builtin.shape_of": Builtin(lambda xp, tensor: Shape(tensor.shape), is_traceable=True),
    "vm.builtin.call_tir_dyn": Builtin(lambda xp, f, *args: memory.call_tir_dyn.implementation(xp, f, args)),
    "vm.builtin.ensure_zero_offset": Builtin(
        memory.ensure_zero_offset.implementation, is_traceable=True, is_view=True
    ),
    "runtime.TVMTensorCreateView": Builtin(memory.view.implementation, is_traceable=True, is_view=True),
    # It is a copy, and the driver runs it on the device that it names.
    TO_DEVICE: Builtin(lambda xp, tensor, *device: contents(xp, tensor)),
    "vm.builtin.make_closure": Builtin(lambda xp, function, *args: BoundFunction(function, args)),
    "vm.builtin.invoke_closure": Builtin(lambda xp, closure, *args: Invocation(closure, args)),
    "vm.builtin.call_py_func": Builtin(_call_py_func, on_host=True),
    "vm.builtin.tensor_to_shape": Builtin(
        lambda xp, tensor: Shape(shapes.tensor_to_shape.implementation(xp, tensor)), on_host=True
    ),
    "relax.run.print": Builtin(
        lambda xp, format, *values: calls.print.implementation(xp, *values, format=format), on_host=True
    ),
    "relax.run.assert_op": Builtin(
        lambda xp, holds, format, *values: calls.assert_op.implementation(xp, holds, *values, format=format),
        on_host=True,
    ),
    "relax.run.unique": Builtin(sets.unique.implementation, on_host=True),
    "relax.run.nonzero": Builtin(sets.nonzero.implementation, on_host=True),
    "relax.run.shape_to_tensor": Builtin(shapes.shape_to_tensor.implementation, on_host=True),
}
