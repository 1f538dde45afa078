"""Values on their way through JAX's transformations, which take only arrays as data."""

from dataclasses import dataclass
from typing import Any

import jax

from workbench.runtime.values import is_tensor


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Static:
    """A shape or a scalar on its way through `jax.jit`, which compiles once for each value of it."""

    value: Any

    # By `repr`, because 1, 1.0 and True are equal, as are 0.0 and -0.0, and NaN is not equal to itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


def pack(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(pack, value))
    return value if is_tensor(value) else Static(value)


def unpack(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(unpack, value))
    return value.value if isinstance(value, Static) else value
