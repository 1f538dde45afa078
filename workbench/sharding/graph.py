"""A module as tensors, and the calls and handovers that tie their layouts together."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.errors import Location
from workbench.ir import (
    Binding,
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Function,
    Placement,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ops.factors import Factors, Labels
from workbench.sharding.routes import Axes, Splits


@dataclass(eq=False, slots=True)
class Tensor:
    """One tensor, under all the variables and tuple fields that hold it."""

    name: str
    location: Location | None
    whole: TensorStructInfo
    mesh: DeviceMesh | None = None
    dims: dict[int, int] = field(default_factory=dict)
    """The dimension that each mesh axis splits, for the axes that are known to split one."""
    sources: dict[int, "Tensor"] = field(default_factory=dict)
    """The neighbour from which each axis's placement came."""
    annotations: dict[int, "Tensor"] = field(default_factory=dict)
    """The fixed tensor at the end of each axis's `sources`."""
    is_fixed: bool = False
    is_input: bool = False
    constant: Constant | None = None
    reason: str | None = None
    """Why it lies as it does, if a search chose that."""
    edges: list[tuple["Edge", int]] = field(default_factory=list)
    """Each with this tensor's position in it."""

    def fix(self, mesh: DeviceMesh, placement: Placement, source: "Tensor | None" = None) -> None:
        self.mesh, self.is_fixed = mesh, True
        self.dims = {axis: dim for axis, dim in enumerate(placement) if dim is not None}
        self.annotations = dict.fromkeys(range(len(mesh.shape)), source or self)
        self.sources = dict(self.annotations) if source else {}

    def split(self, axis: int, dim: int, source: "Tensor") -> None:
        self.dims[axis], self.sources[axis], self.annotations[axis] = dim, source, source.annotations[axis]

    def axes_splitting(self, dim: int) -> tuple[int, ...]:
        return tuple(sorted(axis for axis, split in self.dims.items() if split == dim))

    @property
    def use_count(self) -> int:
        return sum(position < len(edge.operands) for edge, position in self.edges)

    @property
    def splits(self) -> Splits:
        return tuple(map(self.axes_splitting, range(self.whole.ndim)))

    @property
    def layout(self) -> tuple[DeviceMesh, Placement]:
        assert self.mesh is not None
        return self.mesh, Placement(map(self.dims.get, range(len(self.mesh.shape))))


@dataclass(eq=False, slots=True)
class Edge:
    """One call of an operator, or one tensor that is handed on as it is."""

    order: int
    operands: list[Tensor]
    results: list[Tensor]
    factors: Factors
    is_handover: bool = False
    mesh: DeviceMesh | None = None
    cutting: dict[Hashable, Axes] | None = None
    """The mesh axes that split each factor, if a search chose them. Otherwise the tensors tell."""
    labelled: list[tuple[Tensor, Labels]] = field(init=False)

    def __post_init__(self) -> None:
        labels = (*self.factors.operands, *self.factors.results)
        self.labelled = list(zip((*self.operands, *self.results), labels, strict=True))

    @property
    def reduces(self) -> bool:
        present = {label for labels in self.factors.operands for label in labels if label is not None}
        return any(map(self.factors.is_reduced, present))


@dataclass(eq=False, slots=True)
class Signature:
    """What a variable holds if it is known which function that is."""

    params: tuple["Held", ...]
    result: "Held"


Held: TypeAlias = "Tensor | Signature | tuple[Held, ...] | None"
"""A value's tensors, nested as its tuples are. None stands for any other value."""


@dataclass(eq=False, slots=True)
class Instance:
    """A function of the module as one call of it sees it, so that each call can lay it out differently."""

    name: str
    function: Function
    signature: Signature
    tensors: list[Tensor]
    held: dict[Var, Held] = field(default_factory=dict)
    computed: dict[Binding, Held] = field(default_factory=dict)
    """What each call of an operator gives, before a cast or an annotation of its variable."""
    edges: dict[Binding, Edge] = field(default_factory=dict)
    callees: dict[Binding, "Instance"] = field(default_factory=dict)


@dataclass(slots=True)
class Graph:
    instances: list[Instance] = field(default_factory=list)
    """Callers come before their callees."""
    edges: list[Edge] = field(default_factory=list)
    """In the order in which the program runs."""
    annotations: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """What each `annotate_sharding` is given, and what it returns."""


def tensors_of(held: Held) -> Iterator[Tensor]:
    if isinstance(held, tuple):
        for item in held:
            yield from tensors_of(item)
    elif isinstance(held, Tensor):
        yield held


def laid_out(struct_info: StructInfo, held: Held) -> StructInfo:
    """`struct_info` with the layouts of the tensors in `held`."""
    if isinstance(struct_info, TupleStructInfo) and isinstance(held, tuple):
        return TupleStructInfo(map(laid_out, struct_info.fields, held))
    if isinstance(held, Tensor) and (tensor := tensor_of(struct_info)):
        return distributed(tensor, *held.layout)
    return struct_info


def distributed(tensor: TensorStructInfo, mesh: DeviceMesh, placement: Placement) -> DTensorStructInfo:
    return DTensorStructInfo(TensorStructInfo(tensor.shape, tensor.dtype, None, tensor.ndim), mesh, placement)
