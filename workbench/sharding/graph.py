"""The sharding graph: a module's tensors, and the edges along which shardings propagate between them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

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
from workbench.sharding.partition_rules import PartitionRule
from workbench.sharding.resharding import Axes, Sharding
from workbench.sharding.strategy import ShardedType
from workbench.sharding.trees import flatten


@dataclass(eq=False, slots=True)
class TensorNode:
    """One tensor, shared by all the variables and tuple fields that alias it."""

    name: str
    location: Location | None
    global_type: TensorStructInfo
    mesh: DeviceMesh | None = None
    dims: dict[int, int] = field(default_factory=dict)
    """The dimension that each mesh axis splits, for the axes that are known to split one."""
    sources: dict[int, "TensorNode"] = field(default_factory=dict)
    """For each mesh axis, the neighbour from which its placement was propagated."""
    annotations: dict[int, "TensorNode"] = field(default_factory=dict)
    """For each mesh axis, the fixed tensor at the start of that chain."""
    is_fixed: bool = False
    """Whether an annotation or a DTensor type states the placement."""
    is_input: bool = False
    constant: Constant | None = None
    reason: str | None = None
    """Why `auto_shard` chose the placement, if it did."""
    edges: list[tuple["ShardingEdge", int]] = field(default_factory=list)
    """Each edge, with this tensor's position among its operands and results."""
    use_count: int = 0
    """How often it is an operand."""

    @classmethod
    def of(cls, name: str, stated: StructInfo) -> "TensorNode":
        """A node outside the graph, for a value that has a DTensor's type."""
        assert isinstance(stated, DTensorStructInfo)
        node = cls(name, None, stated.tensor_sinfo)
        node.fix(stated.mesh, stated.placement)
        return node

    def fix(self, mesh: DeviceMesh, placement: Placement, source: "TensorNode | None" = None) -> None:
        self.mesh, self.is_fixed = mesh, True
        self.dims = {axis: dim for axis, dim in enumerate(placement) if dim is not None}
        self.annotations = dict.fromkeys(range(len(mesh.shape)), source or self)
        self.sources = dict(self.annotations) if source else {}

    def split(self, axis: int, dim: int, source: "TensorNode") -> None:
        self.dims[axis], self.sources[axis], self.annotations[axis] = dim, source, source.annotations[axis]

    def axes_splitting(self, dim: int) -> tuple[int, ...]:
        return tuple(sorted([axis for axis, split in self.dims.items() if split == dim]))

    @property
    def sharding(self) -> Sharding:
        return _sharding(self.global_type.ndim, *self.dims.items())

    @property
    def layout(self) -> tuple[DeviceMesh, Placement]:
        assert self.mesh is not None
        return self.mesh, _placement(*map(self.dims.get, range(len(self.mesh.shape))))


@lru_cache(maxsize=1024)
def _sharding(rank: int, *splits: tuple[int, int]) -> Sharding:
    return tuple(tuple(sorted(axis for axis, split in splits if split == dim)) for dim in range(rank))


@lru_cache(maxsize=1024)
def _placement(*dims: int | None) -> Placement:
    return Placement(dims)


@dataclass(eq=False)
class EdgeKind:
    """What alike calls share, so that all that follows from it is worked out once for every layer."""

    factors: Factors
    types: Sequence[ShardedType]
    """The global types of the operands and the results, as if they were replicated."""
    rule: PartitionRule | None = None
    is_data_flow: bool = False
    strategies: dict[Hashable, Any] = field(default_factory=dict)
    """Those that have been chosen, by the shardings of the call's tensors."""

    @cached_property
    def labels(self) -> list[Labels]:
        return [*self.factors.operands, *self.factors.results]

    @cached_property
    def dim_factors(self) -> list[list[Hashable]]:
        """For each tensor, the factor of each dimension."""
        return [list(map(self.factors.factor_of, labels)) for labels in self.labels]

    @cached_property
    def reduces(self) -> bool:
        present = {label for labels in self.factors.operands for label in labels if label is not None}
        return any(map(self.factors.is_reduced, present))


@dataclass(eq=False, slots=True)
class ShardingEdge:
    """One call of an operator, or a data-flow edge, which passes one tensor on unchanged.

    Data-flow edges join arguments to parameters, results to their callers, and operands to their casts.
    """

    order: int
    operands: list[TensorNode]
    results: list[TensorNode]
    kind: EdgeKind
    mesh: DeviceMesh | None = None
    factor_axes: dict[Hashable, Axes] | None = None
    """The strategy, if `auto_shard` chose one. Otherwise it follows from the tensors' shardings."""
    tensors: list[TensorNode] = field(init=False)

    def __post_init__(self) -> None:
        self.tensors = self.operands + self.results

    @property
    def factors(self) -> Factors:
        return self.kind.factors

    @property
    def is_data_flow(self) -> bool:
        return self.kind.is_data_flow

    @property
    def labelled(self) -> list[tuple[TensorNode, Labels]]:
        return list(zip(self.tensors, self.kind.labels, strict=True))


@dataclass(eq=False, slots=True)
class Signature:
    """The parameters and the result of a function value whose definition is known."""

    params: tuple["TensorTree", ...]
    result: "TensorTree"


@dataclass(eq=False, slots=True)
class ObjectNode:
    """A value of type `R.Object`, which may be a KV cache."""

    source: "ObjectNode | None" = None
    """The same object, before it was passed on."""
    rows: TensorNode | None = None
    """What the cache holds, if a builtin uses it as one. Splits pass through this from call to call."""
    view: TensorNode | None = None
    """The first tensor that is read from it."""

    def held(self) -> TensorNode:
        """A node placed as the cache is. That is as it is read, since far less is written at a time."""
        like = self.view or self.rows
        assert like is not None
        return replace(like, dims={axis: dim for axis, dim in like.dims.items() if dim})  # it grows along 0

    @property
    def original(self) -> "ObjectNode":
        found = self
        while found.source:
            found = found.source
        return found

    def receive(self, source: "ObjectNode") -> None:
        """Of several objects that reach a parameter or the result of a branch, the first counts."""
        if not (self.source or self.rows or source.original is self):
            self.source = source.original


TensorTree: TypeAlias = "TensorNode | Signature | ObjectNode | tuple[TensorTree, ...] | None"
"""A value's tensors, nested as its tuples are. None stands for any other value."""


@dataclass(eq=False, slots=True)
class Instance:
    """A function as one call site sees it. Each call site can shard its instance differently."""

    name: str
    function: Function
    signature: Signature
    tensors: list[TensorNode]
    trees: dict[Var, TensorTree] = field(default_factory=dict)
    edges: dict[Binding, ShardingEdge] = field(default_factory=dict)
    callees: dict[Binding, "Instance"] = field(default_factory=dict)
    caches: dict[Binding, ObjectNode] = field(default_factory=dict)
    """For each call that writes or reads a KV cache, that cache."""


@dataclass(slots=True)
class ShardingGraph:
    instances: list[Instance] = field(default_factory=list)
    """Callers come before their callees."""
    edges: list[ShardingEdge] = field(default_factory=list)
    """In execution order."""
    annotations: list[tuple[TensorNode, TensorNode]] = field(default_factory=list)
    """The operand and the result of each `annotate_sharding`."""

    @property
    def tensors(self) -> list[TensorNode]:
        return [tensor for instance in self.instances for tensor in instance.tensors]

    def fix_annotated_operands(self, *, sole_uses: bool) -> None:
        """Let annotations fix their operands: parameters and, with `sole_uses`, tensors with no other use."""
        for operand, annotated in self.annotations:
            if not operand.is_fixed and (operand.is_input or (sole_uses and operand.use_count == 1)):
                operand.fix(*annotated.layout, source=annotated)


def nodes_in(tree: TensorTree) -> Iterator[TensorNode]:
    return flatten(tree, TensorNode)


def with_placements(struct_info: StructInfo, tree: TensorTree) -> StructInfo:
    """`struct_info` with each tensor made a DTensor, placed as its node in `tree` is."""
    if isinstance(struct_info, TupleStructInfo) and isinstance(tree, tuple):
        return TupleStructInfo(map(with_placements, struct_info.fields, tree))
    if isinstance(tree, TensorNode) and (tensor := tensor_of(struct_info)):
        plain = TensorStructInfo(tensor.shape, tensor.dtype, None, tensor.ndim)  # without its vdevice
        return DTensorStructInfo(plain, *tree.layout)
    return struct_info
