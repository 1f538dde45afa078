"""The `xp` of the interpreter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import DeviceMesh
from workbench.ops.parameters import Array
from workbench.sharding.layout import Index, index_along

_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


class NumpyBackend:
    lax: Any = None
    is_partitioned = False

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

    def erf(self, x: Array) -> Array:
        from scipy.special import erf  # slow to import, and few programs need it

        return erf(x.astype(np.float64)).astype(x.dtype)

    def exact_divide(self, x: Array, y: Array) -> Array:
        return x / y

    def scatter(self, data: Array, index: Sequence[Array], updates: Array, reduction: str) -> Array:
        result = np.array(data)
        if reduction == "update":
            result[tuple(index)] = updates
        else:
            _COMBINERS[reduction].at(result, tuple(index), updates)
        return result
