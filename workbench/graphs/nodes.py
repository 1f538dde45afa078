"""What a graph is made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from workbench.ir import Binding, Expr, StructInfo

Kind: TypeAlias = Literal[
    "input", "weight", "constant", "operation", "call", "collective", "move", "branch", "function", "result"
]
Change: TypeAlias = Literal["added", "removed", "changed"]


@dataclass(slots=True, eq=False, repr=False)
class GraphNode:
    kind: Kind
    title: str
    """The operator, the callee, or a parameter's name."""
    struct_info: StructInfo
    source: Binding | Expr | None = None
    """The binding, parameter or constant that it stands for."""
    names: list[str] = field(default_factory=list)
    """The printed names of the variables whose value it makes."""
    text: str = ""
    """Its line of the script."""
    callee: str | None = None
    """The module's Relax function that it calls."""
    inputs: list["Edge"] = field(default_factory=list)
    change: Change | None = None
    was: "GraphNode | None" = None
    """In a diff, the node before it changed."""

    @property
    def name(self) -> str:
        return self.names[0] if self.names else self.title

    @property
    def binding(self) -> Binding | None:
        return self.source if isinstance(self.source, Binding) else None

    @property
    def is_attached(self) -> bool:
        """Whether it is drawn small beside each use, and not as a node of its own."""
        return self.kind in ("weight", "constant")

    def __repr__(self) -> str:
        return f"<{self.kind} {self.text or self.title}>"


class Edge(NamedTuple):
    source: GraphNode
    target: GraphNode
    struct_info: StructInfo
    role: str = ""
    """For the operands of a branch: `if`, `then` or `else`."""
    change: Change | None = None


@dataclass(slots=True, eq=False, repr=False)
class Fold:
    """Neighbours that can be drawn as one node."""

    kind: Literal["scope", "module", "repeat", "layer", "chunk", "unchanged"]
    title: str
    members: list["Item"]

    def __repr__(self) -> str:
        return f"<{self.title}>"


Item: TypeAlias = GraphNode | Fold


def walk(items: Iterable[Item]) -> Iterator[Item]:
    """Every item in the program's order, with each fold before its members."""
    for item in items:
        yield item
        if isinstance(item, Fold):
            yield from walk(item.members)


def nodes_in(items: Iterable[Item]) -> list[GraphNode]:
    return [item for item in walk(items) if isinstance(item, GraphNode)]


def attached_to(nodes: Iterable[GraphNode]) -> list[GraphNode]:
    sources = (edge.source for node in nodes for edge in node.inputs)
    return list(dict.fromkeys(source for source in sources if source.is_attached))
