"""Cutting a scalar into narrower ones and joining them again. Memory is little-endian."""

from collections.abc import Sequence
from functools import reduce

from workbench.ir.dtypes import BITS
from workbench.symbolic import Apply, PrimExpr, cast, combine, literal


def reinterpreted(value: PrimExpr, dtype: str) -> PrimExpr:
    return value if value.dtype == dtype else Apply("reinterpret", (value,), dtype)


def piece(value: PrimExpr, place: PrimExpr, dtype: str) -> PrimExpr:
    """The scalar of this dtype that is at `place` in a wider one, counted from its low end."""
    word = _unsigned(value.dtype)
    shifted = combine(
        "shift_right", reinterpreted(value, word), cast(word, place) * literal(BITS[dtype], word)
    )
    return reinterpreted(cast(_unsigned(dtype), shifted), dtype)


def joined(pieces: Sequence[PrimExpr], dtype: str) -> PrimExpr:
    """The scalar of this dtype that is made of these pieces, from its low end."""
    word, bits = _unsigned(dtype), BITS[pieces[0].dtype]
    placed = (
        cast(word, reinterpreted(each, _unsigned(each.dtype))) << literal(place * bits, word)
        for place, each in enumerate(pieces)
    )
    return reinterpreted(reduce(lambda low, high: low | high, placed), dtype)


def _unsigned(dtype: str) -> str:
    return f"uint{BITS[dtype]}"
