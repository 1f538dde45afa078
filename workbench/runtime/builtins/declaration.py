"""Declaring a builtin. Its signature says what it takes, so its arguments are checked in one place.

    @builtin("vm.builtin.apply_softmax_with_temperature")
    def _softmax(logits: Destination, temperature: float, *, xp: Backend) -> None: ...

A parameter is an `AnyTensor`, a `HostArray`, a `Destination`, a number, a `Shape`, `Any`, or an instance of
the class that it names. A method can be a builtin too. The executor's `xp` goes to those that ask for it.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import TensorStructInfo
from workbench.ir.foreign import native
from workbench.ops.backend import Backend
from workbench.ops.calls import Invocation
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.workers import for_each_worker, worker_count
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import Shape, contents, is_tensor, map_tensors, matched

Function = TypeVar("Function", bound=Callable[..., Any])

NDArray: TypeAlias = np.ndarray[Any, Any]
AnyTensor: TypeAlias = Annotated[Any, "tensor"]
"""A tensor as the executor holds it: a NumPy or JAX array, or a view of a storage."""
HostArray: TypeAlias = Annotated[NDArray, "host"]
"""A tensor's values in NumPy. The builtin must copy what it keeps."""
Destination: TypeAlias = Annotated[StorageView, "destination"]
"""A tensor that the builtin writes, with `store`."""
DestinationOrValue: TypeAlias = Annotated[Any, "destination or value"]
"""Any value. If it is a tensor, it is a destination."""
HostValue: TypeAlias = Annotated[Any, "host value"]
"""Any value, with its tensors in NumPy."""

_WRITTEN = (Destination, DestinationOrValue)
_NUMBERS: dict[object, tuple[Any, str]] = {
    int: (Integral, "an integer"),
    bool: (Integral | np.bool_, "a bool"),
    float: (Real, "a number"),
}


class Builtin:
    """A packed function of TVM's runtime. Python can call it too, with NumPy arrays for tensors."""

    def __init__(
        self,
        name: str,
        implementation: Callable[..., Any],
        *,
        is_traceable: bool,
        is_view: bool,
        on_host: bool,
    ) -> None:
        self.name, self.implementation, self._on_host = name, implementation, on_host
        self.is_traceable = is_traceable
        """Whether it computes only on shapes and arrays, so that it can be part of a compiled segment."""
        self.is_view = is_view
        """Whether its result is its first argument's bytes."""
        self.__doc__ = implementation.__doc__

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        listed = list(inspect.signature(self.implementation).parameters.values())
        if listed and listed[0].name == "self":  # its class did not exist yet when it was declared
            owner = self.implementation.__globals__[self.implementation.__qualname__.partition(".")[0]]
            listed[0] = listed[0].replace(name="state", annotation=owner)
        return listed

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.Signature([each for each in self._parameters if each.name != "xp"])

    @cached_property
    def has_destinations(self) -> bool:
        return any(each.annotation in _WRITTEN for each in self._parameters)

    @cached_property
    def on_host(self) -> bool:
        """Whether it needs values that JAX cannot give while it traces, or keeps state on the host."""
        kinds = (each.annotation for each in self._parameters)
        is_method = "state" in self._signature.parameters
        return self._on_host or is_method or any(kind in (HostArray, HostValue) for kind in kinds)

    def run(self, xp: Backend, args: Sequence[Any], to_host: Callable[[Any], Any]) -> Any:
        """The result, or an `Invocation` or an `Exchange` that the executor turns into the result."""
        if self.on_host and xp.mesh is None and (workers := worker_count(args)) > 1:
            # The first worker comes last, so that what is written to a destination is its own.
            for given in for_each_worker(args, workers)[1:]:
                self._run(xp, given, to_host)
        return self._run(xp, args, to_host)

    def _run(self, xp: Backend, args: Sequence[Any], to_host: Callable[[Any], Any]) -> Any:
        try:
            if self.on_host and xp.lax is not None:
                raise UnsupportedError("this runs on the host, so JAX cannot trace it")
            given = [_received(*pair, to_host) for pair in self._paired(args)]
            wants_backend = len(self._parameters) > len(self._signature.parameters)
            with np.errstate(all="ignore"):
                return self.implementation(*given, **({"xp": xp} if wants_backend else {}))
        except WorkbenchError as error:
            error.message = f"{self.name}: {error.message}"
            raise

    def __call__(self, *args: Any) -> Any:
        xp, given, written = NumpyBackend(), list(native(args)), []
        for position, (parameter, arg) in enumerate(self._paired(args, f"{self.name}: ")):
            if parameter.annotation in _WRITTEN and is_tensor(arg):
                if not isinstance(arg, np.ndarray) or not arg.flags.writeable:
                    raise WorkbenchError(f"{self.name}: `{parameter.name}` must be a writable NumPy array")
                given[position] = StorageView.holding(arg)
                written.append(position)
        result = self.run(xp, given, lambda value: map_tensors(contents(xp, value), np.asarray))
        if isinstance(result, Invocation):
            result = result.function(*result.args)
        for position in written:
            args[position][...] = given[position].read(xp)
        return contents(xp, result)

    def _paired(self, args: Sequence[Any], prefix: str = "") -> list[tuple[inspect.Parameter, Any]]:
        parameters = list(self._signature.parameters.values())
        try:
            self._signature.bind(*args)
        except TypeError:
            names = ", ".join("*" * (each.kind is each.VAR_POSITIONAL) + each.name for each in parameters)
            raise WorkbenchError(f"{prefix}it takes ({names}), but {len(args)} arguments are given") from None
        return [(parameters[min(position, len(parameters) - 1)], arg) for position, arg in enumerate(args)]

    def __repr__(self) -> str:
        return f"<builtin {self.name}({', '.join(self._signature.parameters)})>"


def _received(parameter: inspect.Parameter, value: Any, to_host: Callable[[Any], Any]) -> Any:
    kind, name = parameter.annotation, parameter.name
    if kind == DestinationOrValue:
        kind = Destination if is_tensor(value) else Any
    if kind is Any or (value is None and parameter.default is None):
        return value
    if parameter.default is None:
        kind = get_args(kind)[0]
    if kind == HostValue:
        return to_host(value)
    if kind in (AnyTensor, HostArray, Destination):
        tensor = matched(TensorStructInfo(dtype=None), value, name, {})
        if kind == Destination and not isinstance(tensor, StorageView):
            return StorageView.holding(tensor)
        return to_host(tensor) if kind == HostArray else tensor
    kind = get_origin(kind) or kind
    if kind in (Shape, tuple):
        accepted, wanted = tuple | list, f"a {kind.__name__.lower()}"
    else:
        accepted, wanted = _NUMBERS.get(kind, (kind, f"of type {kind.__name__}"))
    if not isinstance(value, accepted):
        raise WorkbenchError(f"`{name}` must be {wanted}, not {type(value).__name__}")
    return value if accepted is kind else kind(value)


BUILTINS: dict[str, Builtin] = {}


def builtin(
    name: str, *, is_traceable: bool = False, is_view: bool = False, on_host: bool = False
) -> Callable[[Function], Function]:
    def declare(implementation: Function) -> Function:
        BUILTINS[name] = Builtin(
            name, implementation, is_traceable=is_traceable or is_view, is_view=is_view, on_host=on_host
        )
        return implementation

    return declare


def require(holds: object, message: str) -> None:
    if not holds:
        raise WorkbenchError(message)


def require_shape(tensor: Any, shape: Sequence[int], name: str) -> None:
    if tuple(tensor.shape) != tuple(shape):
        raise WorkbenchError(f"`{name}` has the shape {tuple(tensor.shape)}, but must have {tuple(shape)}")


def store(destination: StorageView, array: Any, name: str) -> None:
    """Write `array`, which nothing may change afterwards, in the destination's dtype."""
    require_shape(destination, array.shape, name)
    destination.write(array.astype(destination.dtype))
