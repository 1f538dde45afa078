"""Candidates for the values of a signature's symbolic sizes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from random import Random
from typing import TypeAlias

from workbench.ir import Attrs
from workbench.symbolic import Dim, Symbol, evaluate, symbols_in

Sizes: TypeAlias = dict[Symbol, int]

_SMALL = ((5, 3, 7, 2), (12, 6, 4, 8), (33, 17, 9, 1), (2, 4, 1, 3), (4,), (32, 16), (1,))
"""The values that the symbols take in turn. They differ where they can, so that mixing two up shows."""
LARGE = (19, 35, 67, 131, 259, 1031)
"""Each is a little more than a common size of tile, so a tiled loop has a full tile and a tail."""
_MAX_SUMMED = 4


def whole_tiles(size: int) -> int:
    """The largest power of two within `size`, which leaves a tiled loop no tail."""
    return 1 << (size.bit_length() - 1)


def distinct(all_sizes: Iterable[Sizes]) -> Iterable[Sizes]:
    return {frozenset(sizes.items()): sizes for sizes in all_sizes}.values()


@dataclass(frozen=True, slots=True)
class SizeSpace:
    """The symbols of one signature, and what constrains them."""

    axes: Sequence[Symbol]
    """Those in the shape of a tensor."""
    scalars: Sequence[Symbol]
    """Those that only a shape or a scalar gives, such as the total length of a sequence."""
    fixed: Mapping[str, Dim]
    """By name: the user's sizes, and those that a pass binds, perhaps in terms of other symbols."""
    attrs: Attrs

    @property
    def free(self) -> list[Symbol]:
        return [symbol for symbol in (*self.axes, *self.scalars) if symbol.name not in self.fixed]

    def small(self, seed: int = 0) -> Iterator[Sizes]:
        """Best first. The seed picks the first, and the others are for programs that it does not suit."""
        first, *others = _SMALL[seed:] + _SMALL[:seed]
        yield (usual := self.cycling(first))
        if 2 < len(usual) <= _MAX_SUMMED:
            for total in reversed(self.free):  # as in past + length == total
                yield self.settled(usual | {total: sum(usual.values()) - usual[total]})
        for values in (first, *others):
            yield self.cycling(values, are_totals=False)

    def guesses(self, count: int) -> Iterator[Sizes]:
        """Random sizes with many common factors, for constraints such as `a * b == n * 3`."""
        random, symbols = Random(0), (*self.axes, *self.scalars)
        for _ in range(count):
            yield self.settled({symbol: random.choice((1, 2, 3, 4, 6, 8, 12)) for symbol in symbols})

    def large(self, size: int) -> Sizes:
        return self.cycling((size, size + 2, size - 2))

    def ones(self) -> list[Sizes]:
        """As in decoding one token. The first is best, and the second is for a total that must be larger."""
        return [self.cycling([1], are_totals=False), self.cycling([1])]

    def multiples(self, size: int) -> list[Sizes]:
        """Sizes that are all multiples of `size`, best first."""
        return [self.cycling([size]), self.cycling([size], are_totals=False)]

    def cycling(self, values: Sequence[int], *, are_totals: bool = True) -> Sizes:
        """If the scalars `are_totals`, they exceed every axis."""
        sizes = dict(zip((*self.axes, *self.scalars), cycle(values)))
        longest = max(map(self.settled(sizes).__getitem__, self.axes), default=0) * are_totals
        return self.settled(sizes | {symbol: longest + sizes[symbol] for symbol in self.scalars})

    def settled(self, sizes: Sizes) -> Sizes:
        """The sizes within the function's stated bounds, and with the fixed ones in their place."""
        by_name = {symbol.name: self._bounded(symbol, size) for symbol, size in sizes.items()}
        for name, size in sorted(self.fixed.items(), key=lambda item: not isinstance(item[1], int)):
            by_name[name] = int(evaluate(size, {x: by_name.get(x.name, 1) for x in symbols_in(size)}))
        return {symbol: by_name[symbol.name] for symbol in (*self.axes, *self.scalars)}

    def _bounded(self, symbol: Symbol, size: int) -> int:
        low = int(self.attrs.get("tir_var_lower_bound", {}).get(symbol.name, size))
        high = int(self.attrs.get("tir_var_upper_bound", {}).get(symbol.name, max(size, low)))
        return min(max(size, low), high)
