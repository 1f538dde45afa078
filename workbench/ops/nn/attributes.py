"""Kinds of attribute that neural-network operators share, stored in the form that TVM prints."""

import operator
from numbers import Real
from typing import Annotated, Any, TypeAlias

from workbench.ir.dtypes import is_float
from workbench.ops.parameters import Attribute, integers, optional
from workbench.symbolic import Imm


def _positive(value: Any) -> int:
    if (number := operator.index(value)) < 1:
        raise ValueError(value)
    return number


def _repeated(value: Any, length: int, periods: tuple[int, ...]) -> tuple[int, ...]:
    given = integers(value)
    if len(given) not in periods:
        raise ValueError(value)
    return given * (length // len(given))


def per_axis(rank: int, *, least: int = 1) -> Attribute:
    """An integer for each spatial axis. One alone stands for all of them."""

    def convert(value: Any) -> tuple[int, ...]:
        values = _repeated(value, rank, (1, rank))
        if min(values) < least:
            raise ValueError(value)
        return values

    return Attribute(f"an integer of at least {least}, or a list of {rank}", convert)


def per_side(rank: int) -> Attribute:
    """What comes before each spatial axis, then what comes after each. Symmetric padding is expanded."""
    return Attribute(
        f"an integer, or a list of {rank} or {2 * rank}",
        lambda value: _repeated(value, 2 * rank, (1, rank, 2 * rank)),
    )


def or_none(kind: Attribute) -> Attribute:
    return Attribute(f"{kind.describes}, or None", optional(kind.convert))


def float_literal(value: Any) -> Imm:
    """A number that TVM keeps with a dtype, which is float32 unless one is given."""
    if isinstance(value, Imm) and is_float(value.dtype):
        return value
    if not isinstance(value, Real | Imm):
        raise TypeError(value)
    return Imm(float(value), "float32")


_COUNT = Attribute("a positive integer", _positive)

Count: TypeAlias = Annotated[int, _COUNT]
MaybeCount: TypeAlias = Annotated[int | None, or_none(_COUNT)]
