"""A kernel as an array program: the steps that the planner makes and the executor follows.

A loop whose iterations are independent becomes `Lanes`: its variable is an array along one axis, and the body
runs once for all of them. A branch becomes a mask over the lanes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias, TypeVar

from workbench.errors import Location
from workbench.ir.kernel import Allocate, Assert, Buffer, Let
from workbench.symbolic import PrimExpr, Symbol

Key = TypeVar("Key")
Tier: TypeAlias = Literal["view", "gather", "dot", "reduce", "loop"]
Steps: TypeAlias = tuple["Lanes | Serial | Repeat | Branch | Write | Let | Allocate | Assert", ...]


@dataclass(frozen=True, slots=True)
class Affine:
    """An index that is a sum of multiples of loop variables, and is within bounds on every lane."""

    strides: Mapping[Symbol, int]
    offset: int


@dataclass(frozen=True, slots=True, eq=False)
class Computed:
    """Any other index. It may be out of bounds on lanes that are masked."""

    expr: PrimExpr
    needs_check: bool
    """False if it is proved to be within bounds on the lanes that are not masked."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Access(PrimExpr):
    """Elements of a buffer, seen as an array of `shape`: its own shape, or flattened."""

    buffer: Buffer
    shape: tuple[int, ...]
    indices: tuple[Affine | Computed, ...]
    dtype: str
    complaint: str
    """What to say if it is out of bounds."""


@dataclass(slots=True, eq=False)
class Lanes:
    var: Symbol
    axis: int
    count: int
    width: int
    """How many iterations run at a time. It is less than `count` if the memory budget demands it."""
    writes: frozenset[Buffer]
    body: Steps = ()


@dataclass(frozen=True, slots=True, eq=False)
class Serial:
    """A loop that runs in order, as often as the greatest `count` of any lane."""

    var: Symbol
    count: PrimExpr
    writes: frozenset[Buffer]
    body: Steps


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    """A `while`, which goes on as long as any lane needs it."""

    condition: PrimExpr
    writes: frozenset[Buffer]
    body: Steps
    location: Location | None


@dataclass(frozen=True, slots=True, eq=False)
class Branch:
    condition: PrimExpr
    then: Steps
    otherwise: Steps
    location: Location | None


@dataclass(frozen=True, slots=True, eq=False)
class Write:
    """A store of the product of `factors`. There are two only in a sum of products."""

    target: Access
    factors: tuple[PrimExpr, ...]
    combine: str | None
    """How the lanes that share an element are combined with it. If None, no lanes share one."""
    first_only: tuple[int, ...]
    """The axes along which only the first lane stores: this is the `init` of a reduction over them."""
    location: Location | None


@dataclass(frozen=True, slots=True)
class Choice:
    """How one store runs, and why."""

    block: str
    tier: Tier
    reason: str


@dataclass(frozen=True, slots=True)
class Plan:
    steps: Steps
    rank: int
    """The number of lane axes. Every value is a scalar or has this rank."""
    shapes: Mapping[Buffer, tuple[int, ...]]
    choices: tuple[Choice, ...]


def as_run(strides: Mapping[Key, int], widths: Mapping[Key, int]) -> tuple[int, list[Key]] | None:
    """If these lanes visit evenly spaced, rising positions: the spacing, and the lanes from the slowest."""
    lanes = sorted(
        (lane for lane in strides if widths.get(lane, 1) > 1), key=strides.__getitem__, reverse=True
    )
    step = strides[lanes[-1]] if lanes else 1
    nested = all(strides[a] == strides[b] * widths[b] for a, b in pairwise(lanes))
    return (step, lanes) if nested and step > 0 else None
