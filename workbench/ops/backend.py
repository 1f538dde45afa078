"""What an operator's implementation may ask of the executor."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from workbench.ir import DeviceMesh
from workbench.ops.parameters import Array


class Backend(Protocol):
    """The `xp` that implementations are handed: `numpy` or `jax.numpy`, and the few things that they lack.

    It is passed in so that this package never imports JAX.
    """

    lax: Any
    """`jax.lax`, for implementations registered with `Operator.on_jax`."""

    mesh: DeviceMesh | None
    """Inside a per-device function, the mesh that runs it."""

    def index_along(self, mesh_axes: Sequence[int]) -> Array:
        """This device's index among those that differ from it only along `mesh_axes`."""

    def __getattr__(self, name: str) -> Any: ...

    def require(self, condition: Array, message: str) -> None:
        """Make the run fail unless every element of `condition` is true. JAX would clamp or wrap silently."""

    def uninitialized(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Memory that nothing has written. The executors make it zero, and a trace poisons it."""

    def erf(self, x: Array) -> Array: ...

    def opaque(self, x: Array) -> Array:
        """`x`, where the compiler can see neither its value nor how it was computed.

        XLA applies the algebra of real numbers to floats: `x + 0` and `log(exp(x))` become `x`, and a product
        with a mask becomes a choice. That changes NaN, infinities and the sign of zero. The functions of `xp`
        that take part in such rewrites, and those that fill an array, hide their own operands and results.
        A compiler option would not do, because none reaches a function under the user's `jax.jit`.
        """

    def unshared(self, x: Array, beside: Array) -> Array:
        """`x`, as a value that the compiler shares only among the calls that read `beside`.

        XLA merges equal broadcasts, and its CPU library stores one that several layers then read.
        """

    def checkpoint(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, whose values in between `jax.grad` computes again instead of keeping them."""

    def with_tangent_of(self, x: Array, other: Array) -> Array:
        """`x`, whose gradient `jax.grad` passes to `other` instead."""

    def untransposed(self, x: Array) -> tuple[Array, Sequence[int]]:
        """An array and the order of its axes that give `x`. XLA would copy a transpose that a loop reads."""

    def unrepeated(self, x: Array, axis: int) -> Array:
        """The array whose slices along `axis` were each repeated to give `x`, or else `x` itself."""

    def with_64_bits(self) -> AbstractContextManager[object]:
        """For arithmetic on integers that needs wider types on the way, even if the user's JAX has none."""

    def extreme(self, x: Array, op_type: str, axes: tuple[int, ...]) -> Array:
        """The "min" or "max" along `axes`, which are kept. NaN wins, and -0.0 is less than 0.0."""

    def contract(
        self, product: Callable[..., Array], operands: Sequence[Array], dtype: np.dtype[Any]
    ) -> Array:
        """A sum of products such as `xp.matmul`, in `dtype`. Those of narrow floats add up in float32.

        On JAX the operands stay narrow, which is what an accelerator's matrix units take.
        """

    def exact_divide(self, x: Array, y: Array) -> Array:
        """Correctly rounded float division. XLA turns division by a scalar into a multiplication."""

    def scatter(
        self, data: Array, index: Sequence[Array], updates: Array, reduction: str, where: Array | None = None
    ) -> Array:
        """A copy of `data` with `updates` put at `index` by "update", "add", "mul", "min" or "max".

        `where` has the shape of the indices. Those for which it is false write nothing, and may be anything.
        """
