"""A measure as levels of one colour, with the words that go with them."""

import math
from collections.abc import Iterable, Sequence
from functools import cache

from workbench.graphs.colours import HEAT_STRENGTHS
from workbench.graphs.measures import Measure
from workbench.graphs.nodes import Item

_LEVEL_RATIO = 3
_ERROR_THRESHOLDS = (1e-5, 1e-3, 1e-1, math.inf)
_MEANINGS = {
    "time": "of compute and communication",
    "memory": "of tensors on one device",
    "bytes sent": "sent by one device",
}


class Shading:
    """Sorts the items in sight into levels, on a logarithmic scale.

    Costs are classed against the largest in sight, since a closed fold may hold nearly all of them.
    """

    def __init__(self, measure: Measure, in_sight: Iterable[Item]) -> None:
        self._measure, self._total, self._value = measure, measure.total, cache(measure.of)
        self._is_error = measure.quantity == "divergence"
        largest = max((self._value(item) or 0 for item in in_sight), default=0)
        shares = [largest / _LEVEL_RATIO**power for power in reversed(range(1, len(HEAT_STRENGTHS)))]
        self._thresholds: Sequence[float] = _ERROR_THRESHOLDS if self._is_error else shares

    def level(self, item: Item) -> int:
        """From 1, or 0 for an item that has no cost or no error."""
        value = self._value(item)
        return 1 + sum(value >= threshold for threshold in self._thresholds) if value else 0

    def label(self, item: Item) -> str:
        value = self._value(item)
        return "" if value is None else self._measure.text(value)

    def sentence(self, item: Item) -> str:
        """The item's figure, with what it means."""
        value, quantity = self._value(item), self._measure.quantity
        if not self._is_error:
            if not value or not self._total:
                return f"No {quantity} in the plan."
            return f"{self.label(item)} {_MEANINGS[quantity]}: {value / self._total:.1%} of the function's."
        if value is None:
            return "Not compared."
        if value == math.inf:
            return "Its shape, or where it has NaNs or infinities, is not as before."
        return f"The largest relative error is {value:.3g}." if value else "The same as before."

    @property
    def summary(self) -> str:
        measure = self._measure
        if self._is_error:
            differing = sum(map(bool, measure.values.values()))
            return f"{differing:,} of {len(measure.values):,} compared values differ"
        return f"{measure.text(self._total or 0)} {_MEANINGS[measure.quantity]}"

    @property
    def legend(self) -> list[str]:
        """A label for each level, from the lowest. It is empty if nothing is shaded."""
        if not self._total:
            return []
        text = self._measure.text
        bounds = [
            f"{each:g}" if self._is_error else text(each) for each in self._thresholds if each < math.inf
        ]
        return [
            f"< {bounds[0]}",
            *(f"≥ {bound}" for bound in bounds),
            *([text(math.inf)] if self._is_error else []),
        ]
