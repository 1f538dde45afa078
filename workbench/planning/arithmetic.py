"""What kind of arithmetic a call does, and how much of a device's matrix units a product keeps busy.

A product is recognised from counts alone, so operators, kernels and users' operators need no rule for it.
`batch` products of an m x k and a k x n matrix read bmk and bkn elements, write bmn, and take 2bmnk
operations. These four counts determine the four sizes. For a convolution or attention they give the matrix
product that reuses its operands as much.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from workbench.ir import StructInfo, tensor_of
from workbench.ir.dtypes import BITS, is_float
from workbench.ir.relations import block_type
from workbench.symbolic import Dim, product

_SHORTEST_CONTRACTION = 16
"""Norms and activations take several operations for each element too, but not this many pairs of them."""
_NARROWEST_TILE = 16


class Product(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


class Arithmetic(NamedTuple):
    dtype: str | None = None
    product: Product | None = None
    """None for work on vectors, and where a size is not known."""


@dataclass(frozen=True, slots=True)
class Tiling:
    """A device computes a product in tiles of `rows` x `columns`, `units` at a time, `depth` terms a step."""

    units: int
    rows: int
    columns: int
    depth: int
    idle_steps: int = 0
    """For each tile, to load its first operands and to store it."""

    def is_thin(self, shape: Product) -> bool:
        return min(shape.rows, shape.columns) < max(self.rows, self.columns)

    def occupancy(self, shape: Product) -> float:
        """The share of the units' work that is neither padding nor waiting for the last wave of tiles."""
        transposed = shape._replace(rows=shape.columns, columns=shape.rows)
        return max(self._occupancy(shape), self._occupancy(transposed))

    def _occupancy(self, shape: Product) -> float:
        rows = min(self.rows, math.ceil(shape.rows / _NARROWEST_TILE) * _NARROWEST_TILE)
        tiles = shape.batch * math.ceil(shape.rows / rows) * math.ceil(shape.columns / self.columns)
        # Units that would have no tile share the contraction of one.
        sharing = max(self.units // tiles, 1)
        steps = math.ceil(shape.depth / self.depth / sharing) + self.idle_steps
        waves = math.ceil(tiles / self.units)
        return math.prod(shape) / (waves * self.units * rows * self.columns * steps * self.depth)


class _Shard(NamedTuple):
    elements: int
    """Zero if the count is symbolic."""
    dtype: str


def arithmetic_of(
    operations: "Dim | None", operands: Iterable[StructInfo], results: Iterable[StructInfo]
) -> Arithmetic:
    """The arithmetic of a call that takes `operations` on one device's shards of these tensors."""
    read = sorted(filter(None, map(_shard, operands)), key=lambda each: -each.elements)
    written = list(filter(None, map(_shard, results)))
    # Indices and masks are not what a call computes on.
    dtypes = sorted((each.dtype for each in read[:2] or written), key=lambda x: (is_float(x), BITS[x]))
    dtype = dtypes[-1] if dtypes else None
    if len(read) < 2 or not isinstance(operations, int):
        return Arithmetic(dtype)
    result = sum(each.elements for each in written)
    return Arithmetic(dtype, _product(operations / 2, read[0].elements, read[1].elements, result))


def _product(terms: float, left: int, right: int, result: int) -> Product | None:
    if not (right and result) or terms < max(left, _SHORTEST_CONTRACTION * result):
        return None
    batch = max(round(left * right * result / terms**2), 1)
    rows = max(round(math.sqrt(left * result / (right * batch))), 1)
    return Product(batch, rows, max(round(result / (batch * rows)), 1), round(terms / result))


@lru_cache(maxsize=1024)
def _shard(leaf: StructInfo) -> _Shard | None:
    tensor = tensor_of(block_type(leaf))
    if tensor is None or tensor.dims is None or tensor.dtype is None or tensor.dtype not in BITS:
        return None
    elements = product(tensor.dims)
    return _Shard(elements if isinstance(elements, int) else 0, tensor.dtype)
