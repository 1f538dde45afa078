"""What differs between the backends: NumPy changes arrays in place and loops in Python; JAX does neither."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from workbench.ops.backend import Backend
from workbench.ops.parameters import Array
from workbench.runtime.numpy_backend import combine_at

State = TypeVar("State")


class Slice(NamedTuple):
    start: Any
    """An `int`, or a scalar that JAX is tracing."""
    length: int
    step: int = 1


def is_known(value: Any) -> bool:
    """Whether Python can see the value now, which is not so of what JAX is tracing."""
    return isinstance(value, np.ndarray | np.generic | int)


class NumpyEngine:
    def __init__(self, xp: Backend) -> None:
        self.xp = xp

    def writable(self, data: Array) -> Array:
        return np.array(data, order="C")

    def snapshot(self, value: Array) -> Array:
        """`value`, safe from later writes to the buffer that it may be a view of."""
        return np.array(value)

    def read_box(self, data: Array, box: Sequence[Slice]) -> Array:
        return data[(*(slice(start, start + (n - 1) * step + 1, step) for start, n, step in box), ...)]

    def write_box(self, data: Array, box: Sequence[Slice], value: Array) -> Array:
        self.read_box(data, box)[...] = value
        return data

    def put(self, data: Array, indices: Sequence[Array], value: Array, mask: Array) -> Array:
        mask, value, *indices = np.broadcast_arrays(mask, value, *indices)
        data[tuple(index[mask] for index in indices)] = value[mask]
        return data

    def combine_at(self, data: Array, indices: Sequence[Array], value: Array, op: str) -> Array:
        value, *indices = np.broadcast_arrays(value, *indices)
        if op in ("min", "max"):  # the backend orders 0.0 and -0.0
            return self.xp.scatter(data, indices, value, op)
        combine_at(data, indices, value, op)
        return data

    def count(self, trips: Any, step: Callable[[Any, State], State], state: State) -> State:
        for position in range(trips):
            state = step(position, state)
        return state

    def repeat(self, goes_on: Callable[[State], Any], step: Callable[[State], State], state: State) -> State:
        while goes_on(state):
            state = step(state)
        return state


class JaxEngine(NumpyEngine):
    def writable(self, data: Array) -> Array:
        return self.xp.asarray(data)

    def snapshot(self, value: Array) -> Array:
        return value

    def read_box(self, data: Array, box: Sequence[Slice]) -> Array:
        if not all(is_known(part.start) for part in box):
            spans = [(part.length - 1) * part.step + 1 for part in box]
            data = self.xp.lax.dynamic_slice(data, self._corner(box), spans)
            box = [part._replace(start=0) for part in box]
        return super().read_box(data, box)

    def write_box(self, data: Array, box: Sequence[Slice], value: Array) -> Array:
        if value.shape == data.shape:
            return self.xp.asarray(value)
        return self.xp.lax.dynamic_update_slice(data, value, self._corner(box))

    def _corner(self, box: Sequence[Slice]) -> list[Array]:
        return [self.xp.asarray(part.start, int) for part in box]

    def put(self, data: Array, indices: Sequence[Array], value: Array, mask: Array) -> Array:
        mask, value, *indices = self.xp.broadcast_arrays(mask, value, *indices)
        return self.xp.scatter(data, indices, value, "update", mask)

    def combine_at(self, data: Array, indices: Sequence[Array], value: Array, op: str) -> Array:
        value, *indices = self.xp.broadcast_arrays(value, *indices)
        return self.xp.scatter(data, indices, value, op)

    def count(self, trips: Any, step: Callable[[Any, State], State], state: State) -> State:
        after: State = self.xp.lax.fori_loop(0, trips, step, state)
        return after

    def repeat(self, goes_on: Callable[[State], Any], step: Callable[[State], State], state: State) -> State:
        after: State = self.xp.lax.while_loop(goes_on, step, state)
        return after
