"""Finding room for each point's label, clear of the points and of the other labels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

LINE = 13  # pixels, like all lengths here
_LETTER = 6.2
_MARKER, _NEAR = 7, 12
_DISTANCES = (_NEAR, 22, 34, 50, 70)
# The frontier falls from left to right, so most room is up and right of it, or down and left.
_DIRECTIONS = ((1, -1), (-1, 1), (1, 0), (-1, 0), (0, -1), (0, 1), (1, 1), (-1, -1))


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def holds(self, other: "Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


class Label(NamedTuple):
    box: Box
    anchor: tuple[float, float]
    """The point of its edge that faces what it names."""
    side: int
    """-1 if it is to the left of that, 1 if to the right, and otherwise 0."""
    is_far: bool


def _around(x: float, y: float, radius: float) -> Box:
    return Box(x - radius, y - radius, x + radius, y + radius)


def text_width(text: str) -> float:
    """An estimate, since only the browser knows the font."""
    return _LETTER * sum(
        2 if east_asian_width(letter) in "WF" else 1.3 if letter.isupper() else 1 for letter in text
    )


class Room:
    def __init__(self, bounds: Box, points: Sequence[tuple[float, float]], lines: Sequence[Box]) -> None:
        """A label never covers a point or another label, and covers one of the `lines` only if it must."""
        self._bounds, self._points, self._lines = bounds, points, lines
        self._taken = [_around(*point, _MARKER) for point in points]

    def label(self, x: float, y: float, text: str) -> Label | None:
        """The nearest free position for a label, which is then reserved."""
        free = (
            each for each in _candidates(x, y, text_width(text), self._bounds) if self._is_free(each, x, y)
        )
        found = min(free, key=lambda each: any(map(each.box.overlaps, self._lines)), default=None)
        if found:
            self._taken += [found.box, *_leader(found, x, y)]
        return found

    def _is_free(self, label: Label, x: float, y: float) -> bool:
        others = (_around(*point, _NEAR + 2) for point in self._points if point != (x, y))
        is_ambiguous = not label.is_far and any(map(label.box.overlaps, others))
        is_covering = any(a.overlaps(b) for a in (label.box, *_leader(label, x, y)) for b in self._taken)
        return self._bounds.holds(label.box) and not is_ambiguous and not is_covering


def _candidates(x: float, y: float, width: float, bounds: Box) -> Iterator[Label]:
    for distance in _DISTANCES:
        for across, down in _DIRECTIONS:
            reach = distance / math.hypot(across, down)
            anchor = x + across * reach, y + down * reach
            left, top = anchor[0] + (across - 1) * width / 2, anchor[1] + (down - 1) * LINE / 2
            if not across:
                left = min(max(left, bounds.left), bounds.right - width)
            yield Label(Box(left, top, left + width, top + LINE), anchor, across, distance > _NEAR)


def _leader(label: Label, x: float, y: float) -> list[Box]:
    """Dots along the line to a far label. They start clear of the point and of any that touch it."""
    length = math.dist((x, y), label.anchor)
    shares = (along / length for along in range(2 * _NEAR, round(length), 4))
    return [_around(x + (label.anchor[0] - x) * s, y + (label.anchor[1] - y) * s, 1) for s in shares]
