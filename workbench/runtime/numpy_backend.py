"""The array namespace (`xp`) of operators in the interpreter: NumPy, with IEEE 754's signed zeros."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import DeviceMesh
from workbench.ops.numerics import holds_floats, widened, with_zero_sign
from workbench.ops.parameters import Array
from workbench.sharding.layout import Index, index_along

NUMPY_RANK = 32
"""An array may have 64 dimensions, but many of NumPy's functions take no more than this."""
_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


class NumpyBackend:
    lax: Any = None

    def __init__(self, mesh: DeviceMesh | None = None, position: Index = ()) -> None:
        self.mesh, self.position = mesh, position

    def index_along(self, mesh_axes: Sequence[int]) -> Array:
        assert self.mesh is not None
        return index_along(self.mesh, self.position, mesh_axes)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def require(self, condition: Array, message: str) -> None:
        if not np.all(condition):
            raise WorkbenchError(message)

    def uninitialized(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        return np.zeros(shape, dtype)

    def erf(self, x: Array) -> Array:
        from scipy.special import erf  # slow to import, and few programs need it

        return erf(x.astype(np.float64)).astype(x.dtype)

    def opaque(self, x: Array) -> Array:
        return x

    def unshared(self, x: Array, beside: Array) -> Array:
        return x

    def checkpoint(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def with_tangent_of(self, x: Array, other: Array) -> Array:
        return x

    def untransposed(self, x: Array) -> tuple[Array, Sequence[int]]:
        return x, range(x.ndim)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        return x.reshape(shape)  # it may be a view of a storage

    def unrepeated(self, x: Array, axis: int) -> Array:
        return x

    def with_64_bits(self) -> AbstractContextManager[object]:
        return nullcontext()

    def maximum(self, x: Array, y: Array) -> Array:
        return self._signed(np.maximum(x, y), lambda: np.signbit(x) & np.signbit(y))

    def minimum(self, x: Array, y: Array) -> Array:
        return self._signed(np.minimum(x, y), lambda: np.signbit(x) | np.signbit(y))

    def extreme(self, x: Array, op_type: str, axes: tuple[int, ...]) -> Array:
        negative = np.all if op_type == "max" else np.any
        found = getattr(np, op_type)(x, axes, keepdims=True)
        return self._signed(found, lambda: negative(np.signbit(x), axes, keepdims=True))

    def _signed(self, found: Array, is_negative: Callable[[], Array]) -> Array:
        """Which of 0.0 and -0.0 NumPy picks depends on the dtype and the processor. IEEE 754 orders them."""
        return (
            with_zero_sign(self, found, is_negative()) if holds_floats(found) and not found.all() else found
        )

    def power(self, x: Array, y: Array) -> Array:
        # For a scalar exponent of 0.5 NumPy takes the root, which differs at -0.0 and at minus infinity.
        if np.any(is_root := y == 0.5):
            x = np.where(is_root & ((x == 0) | np.isinf(x)), np.abs(x), x)
        return np.power(x, y)

    def contract(
        self, product: Callable[..., Array], operands: Sequence[Array], dtype: np.dtype[Any]
    ) -> Array:
        return product(*map(widened, operands)).astype(dtype, copy=False)

    def exact_divide(self, x: Array, y: Array) -> Array:
        return x / y

    def scatter(
        self, data: Array, index: Sequence[Array], updates: Array, reduction: str, where: Array | None = None
    ) -> Array:
        if where is not None:
            index = [np.broadcast_to(each, where.shape)[where] for each in index]
            updates = np.asarray(updates)[where]
        result = np.array(data)
        if reduction == "update":
            result[tuple(index)] = updates
        else:
            combine_at(result, index, updates, reduction)
        if reduction not in ("min", "max"):
            return result
        # Of two signs, the minimum takes True and the maximum False.
        of_signs = "add" if reduction == "min" else "mul"
        return self._signed(
            result, lambda: self.scatter(np.signbit(data), index, np.signbit(updates), of_signs)
        )


def combine_at(data: Array, index: Sequence[Array], updates: Array, reduction: str) -> None:
    """Change `data` in place, by "add", "mul", "min" or "max"."""
    rank = max(data.ndim, max(map(np.ndim, index), default=0) + data.ndim - len(index))
    if rank > NUMPY_RANK:  # NumPy would end the process
        raise UnsupportedError(
            f"NumPy cannot scatter in more than {NUMPY_RANK} dimensions, and this needs {rank}"
        )
    _COMBINERS[reduction].at(data, tuple(index), updates)
