"""What the gradients of the scatters share, for each way of combining an update with what is there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from workbench.ir import Expr
from workbench.ops.gradients import (
    R,
    cast,
    cast_like,
    dims_of,
    dtype_of,
    expanded,
    inverse_order,
    masked,
    numbered,
    permuted,
    product_of_others,
    rank_of,
    shape_of,
    size_as_scalar,
    widen,
    zeros_of,
)
from workbench.ops.te.nests import without


@dataclass(frozen=True, slots=True)
class Places:
    """Where one call writes, for its gradient: how to read there, and how to write there."""

    gather: Callable[[Expr], Expr]
    scatter: Callable[[Expr, Expr, str], Expr]
    slice_rank: int = 0
    """How many of the last axes each update covers whole."""

    @classmethod
    def at_coordinates(cls, data: Expr, indices: Expr) -> Self:
        indices = cast(indices, "int64")
        return cls(
            lambda x: R.gather_nd(x, indices),
            lambda x, updates, reduction: R.scatter_nd(x, indices, updates, reduction),
            rank_of(data) - int(dims_of(indices)[-1]),
        )

    def gradients(self, reduction: str, data: Expr, updates: Expr, result: Expr, grad: Expr) -> list[Expr]:
        """Those of the data and of the updates."""
        match reduction:
            case "add":
                return [grad, self.gather(grad)]
            case "update":
                of_updates = masked(self._prevails(data, updates), self.gather(grad))
                return [self.scatter(grad, zeros_of(updates), "update"), of_updates]
            case "mul":
                return [self.scatter(grad, updates, "mul"), self._of_factors(data, updates, grad)]
        stays, wins = R.equal(data, result), R.equal(updates, self.gather(result))
        share = widen(grad) / self.scatter(widen(cast_like(stays, grad)), widen(cast_like(wins, grad)), "add")
        return [cast_like(masked(*pair), grad) for pair in ((stays, share), (wins, self.gather(share)))]

    def _prevails(self, data: Expr, updates: Expr) -> Expr:
        """Of several updates of one place, the one that is left. Writing their numbers shows which."""
        places, picks = (dims_of(x)[: rank_of(x) - self.slice_rank] for x in (data, updates))
        numbers = numbered(picks)
        left = self.gather(self.scatter(R.zeros(places, "int64"), numbers, "update"))
        return expanded(R.equal(left, numbers), range(-self.slice_rank, 0))

    def _of_factors(self, data: Expr, updates: Expr, grad: Expr) -> Expr:
        def combined(values: Expr, name: str) -> Expr:
            start, reduction = (R.zeros, "add") if name == "sum" else (R.ones, "mul")
            return self.gather(self.scatter(start(shape_of(data), dtype_of(values)), values, reduction))

        return cast_like(
            self.gather(widen(data) * widen(grad)) * product_of_others(widen(updates), combined), grad
        )


def halvings(data: Expr, indices: Expr, axis: int, like: Expr) -> Expr:
    """How often a "mean" halves each update: once for itself, and once for each later one of its place."""
    order = [*without(range(rank_of(data)), [axis]), axis]
    places = permuted(cast(indices, "int64"), order)
    places = R.floor_mod(places, size_as_scalar(dims_of(data)[axis], places))
    same = cast_like(R.equal(R.expand_dims(places, -1), R.expand_dims(places, -2)), like)
    return permuted(R.sum(R.triu(same), -1), inverse_order(order))
