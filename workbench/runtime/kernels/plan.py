"""A kernel as an array program: the steps that the planner makes and the executor follows.

A loop whose iterations are independent becomes `Lanes`: its variable is an array along one axis, and the body
runs once for all of them. A branch becomes a mask over the lanes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias, TypeVar

from workbench.errors import Location
from workbench.ir.kernel import Allocate, Assert, Buffer, For, Let, Load
from workbench.runtime.kernels.compaction import Footprint
from workbench.runtime.kernels.lowering.forms import Barrier, PackedCall
from workbench.symbolic import PrimExpr, Symbol
from workbench.tir.affine import Affine

Key = TypeVar("Key")
Tier: TypeAlias = Literal["view", "gather", "dot", "reduce", "loop"]
Step: TypeAlias = (
    "Lanes | Serial | WhileLoop | Branch | LaneStore | Let | Allocate | Assert | Barrier | PackedCall"
)
Steps: TypeAlias = tuple[Step, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Computed:
    """An index that is not affine, or that may be out of bounds on lanes that are masked."""

    expr: PrimExpr
    needs_check: bool
    """False if it is proved to be within bounds on the lanes that are not masked."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Access(PrimExpr):
    """Elements of a buffer, seen as an array of `shape`: its own shape, flattened, or padded."""

    load: Load
    shape: tuple[int, ...]
    indices: tuple[Affine | Computed, ...]
    """An affine index has only loop variables for atoms, and is within bounds on every lane."""
    margins: tuple[tuple[int, int], ...] = ()
    """If it is padded: by how much, before and after each dimension. Only masked lanes read the padding."""

    @property
    def buffer(self) -> Buffer:
        return self.load.buffer

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.load.dtype


@dataclass(slots=True, eq=False)
class Lanes:
    var: Symbol
    axis: int
    count: int
    width: int
    """How many iterations run at a time. It is less than `count` if the memory budget demands it."""
    writes: frozenset[Buffer]
    body: Steps = ()
    rank: int = 0
    """If it is outermost, the number of lane axes in its nest: the rank of each value there, bar scalars."""
    is_concurrent: bool = False
    """Whether the kernel launches them side by side. If several write one element, any of them may win."""
    is_lockstep: bool = False
    """Whether they are threads, or the lanes of a vector. These all run at once, and share scratch."""
    concurrency: "Concurrency | None" = None


@dataclass(frozen=True, slots=True, eq=False)
class Sliding:
    """A window: `position` is `stop * stride + tap * dilation`, and takes the axis of `stop`."""

    position: Lanes
    stop: Lanes
    tap: Lanes
    stride: int
    dilation: int
    zeros: tuple[int, int] = (0, 0)
    """How many of the first and of the last positions are known to be padding, and so to hold zero."""


@dataclass(frozen=True, slots=True, eq=False)
class Serial:
    """A loop that runs in order, as often as the greatest `count` of any lane."""

    var: Symbol
    count: PrimExpr
    writes: frozenset[Buffer]
    body: Steps
    concurrency: "Concurrency | None" = None


@dataclass(frozen=True, slots=True, eq=False)
class Concurrency:
    """What the search for races must know of a loop."""

    header: For
    """If its kind is "serial", it takes the places of the threads in a reduction across them."""
    sunk: frozenset[Buffer]
    """The scratch buffers that TVM would allocate inside the loop."""


@dataclass(frozen=True, slots=True, eq=False)
class WhileLoop:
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
class LaneStore:
    """A store of the product of `factors`. There are two only in a sum of products."""

    target: Access
    factors: tuple[PrimExpr, ...]
    combine: str | None
    """How the lanes that share an element are combined with it. If None, no lanes share one."""
    first_only: tuple[int, ...]
    """The axes along which only the first lane stores: this is the `init` of a reduction over them."""
    location: Location | None
    windows: tuple[Sliding, ...] = ()
    """The first factor is in terms of their positions."""
    layouts: tuple[tuple[int, ...], ...] = ()
    """For each factor, its lane axes in the order in which its buffer holds them."""


@dataclass(frozen=True, slots=True)
class TierChoice:
    """How one store runs, and why."""

    block: str
    tier: Tier
    reason: str


@dataclass(frozen=True, slots=True)
class KernelPlan:
    steps: Steps
    shapes: Mapping[Buffer, tuple[int, ...]]
    choices: tuple[TierChoice, ...]
    written: frozenset[Buffer]
    footprints: Mapping[Buffer, Footprint]
    may_race: bool
    """In a plan for the search for races: whether any loop is left that is not proved free of them."""


def accesses_in(expr: PrimExpr) -> Iterator[Access]:
    """Every access in `expr`, those in the indices of others included."""
    inner = expr.operands
    if isinstance(expr, Access):
        yield expr
        inner = tuple(index.expr for index in expr.indices if isinstance(index, Computed))
    for operand in inner:
        yield from accesses_in(operand)


def as_run(strides: Mapping[Key, int], widths: Mapping[Key, int]) -> tuple[int, list[Key]] | None:
    """If these lanes visit evenly spaced, rising positions: the spacing, and the lanes from the slowest."""
    lanes = sorted(
        (lane for lane in strides if widths.get(lane, 1) > 1), key=strides.__getitem__, reverse=True
    )
    step = strides[lanes[-1]] if lanes else 1
    nested = all(strides[a] == strides[b] * widths[b] for a, b in pairwise(lanes))
    return (step, lanes) if nested and step > 0 else None
