"""Which keys each query sees. Under every mask they are a span of neighbouring keys."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self, TypeAlias

from workbench.errors import UnsupportedError
from workbench.ops.backend import Backend
from workbench.ops.parameters import Array, one_of
from workbench.symbolic import Dim, at_most, maximum, minimum, simplify

CausalMask: TypeAlias = Annotated[str | None, one_of(None, "TopLeft", "BottomRight")]


class Spans(NamedTuple):
    """Query `i` sees key `j` if `start[i] <= j < stop[i]`."""

    start: Array
    stop: Array

    def shifted(self, offset: Array) -> "Spans":
        return Spans(self.start + offset, self.stop + offset)


def visible_spans(
    xp: Backend,
    positions: Array,
    queries: Array,
    keys: Array,
    causal_mask: str | None,
    window_size: int | None,
) -> Spans:
    """For the queries at `positions`, in a sequence with this many queries and keys."""
    first = xp.zeros_like(positions)
    if causal_mask is None:
        if window_size is not None:
            raise UnsupportedError("a `window_size` has no meaning without a `causal_mask`")
        return Spans(first, first + keys)
    # TVM shifts the diagonal to the right even when keys are the fewer.
    stop = positions + 1 + (abs(keys - queries) if causal_mask == "BottomRight" else 0)
    return Spans(first if window_size is None else xp.maximum(stop - window_size, 0), xp.minimum(stop, keys))


def whole_spans(
    xp: Backend, queries: int, keys: int, causal_mask: str | None, window_size: int | None
) -> Spans | None:
    """For all the queries of a sequence. None if they see every key."""
    spans = visible_spans(xp, xp.arange(queries), queries, keys, causal_mask, window_size)
    return spans if hides_keys(queries, keys, causal_mask, window_size) else None


def hides_keys(queries: int, keys: int, causal_mask: str | None, window_size: int | None) -> bool:
    """False also for a causal mask under which a lone query sees the whole cache."""
    return Band.of(queries, keys, causal_mask, window_size).scores(queries, keys) != queries * keys


@dataclass(frozen=True, slots=True)
class Band:
    """A mask as sizes, which may be symbolic: query `i` sees the `width` keys that end at `i + diagonal`."""

    diagonal: "Dim | None"
    """None if every query sees every key."""
    width: int | None

    @classmethod
    def of(cls, queries: Dim, keys: Dim, causal_mask: str | None, window_size: int | None) -> Self:
        if causal_mask == "BottomRight":
            return cls(_positive(keys - queries) + _positive(queries - keys), window_size)
        return cls(None if causal_mask is None else 0, window_size)

    def scores(self, rows: Dim, columns: Dim, first_row: Dim = 0) -> Dim:
        """How many of the first `columns` keys are seen, in all, by `rows` queries from `first_row` on."""
        if self.diagonal is None:
            return simplify(rows * columns)
        edge = self.diagonal + first_row
        hidden = 0 if self.width is None else _up_to(edge - self.width, rows, columns)
        return simplify(_up_to(edge, rows, columns) - hidden)

    def most_scores(self, rows: Dim, columns: Dim, last_start: Dim) -> Dim:
        """The most `scores` in any block of this size whose first row is at most `last_start`."""
        if self.diagonal is None or self.width is None:
            return self.scores(rows, columns, last_start)
        centred = (columns - rows + self.width) // 2 - self.diagonal
        return self.scores(rows, columns, minimum(last_start, centred))


def _up_to(diagonal: Dim, rows: Dim, columns: Dim) -> Dim:
    """How many elements `(i, j)` of a matrix have `j <= i + diagonal`."""
    beyond = diagonal - columns
    return _triangle(diagonal + rows) - _triangle(diagonal) - _triangle(beyond + rows) + _triangle(beyond)


def _triangle(side: Dim) -> Dim:
    side = _positive(side)
    return side * (side + 1) // 2


def _positive(size: Dim) -> Dim:
    return 0 if at_most(size, 0) else simplify(size if at_most(0, size) else maximum(size, 0))
