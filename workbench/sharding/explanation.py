"""Why a tensor has its placement: for each mesh axis, the annotation and the chain of propagation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.errors import Location
from workbench.ir import Placement
from workbench.sharding.graph import Instance, ShardingGraph, TensorNode, TensorTree


@dataclass(frozen=True, slots=True, repr=False)
class AxisCause:
    """Why one mesh axis splits a tensor, or does not."""

    axis: int
    dim: int | None
    """The dimension that the axis splits. None if the axis replicates the tensor."""
    chain: tuple[str, ...]
    """The bindings that carried the placement, from the annotation on. Empty if none reached the tensor."""
    location: Location | None
    """Where the annotation was written."""

    @property
    def annotation(self) -> str | None:
        """The annotation's binding, or a variable that was declared a DTensor."""
        return self.chain[0] if self.chain else None

    def __repr__(self) -> str:
        effect = f"mesh axis {self.axis} " + (
            "replicates it" if self.dim is None else f"splits dimension {self.dim}"
        )
        if not self.chain:
            return f"{effect}: no split reached it"
        shown = self.chain if len(self.chain) <= 9 else (*self.chain[:4], "...", *self.chain[-4:])
        way = f", through {' -> '.join(shown)}" if len(shown) > 1 else ""
        return f"{effect}: {_describe(self.chain[0], self.location)}{way}"


@dataclass(frozen=True, slots=True, repr=False)
class Explanation:
    """The result of `wb.why_sharded`: a tensor's placement, and its cause on each mesh axis."""

    name: str
    placement: Placement
    axes: tuple[AxisCause, ...]
    """One for each mesh axis."""
    reason: str | None = None
    """Set if `auto_shard` chose the placement, in which case no annotation caused it."""

    def __repr__(self) -> str:
        lines = [f"auto_shard chose it: {self.reason}"] if self.reason else map(repr, self.axes)
        return "\n  ".join([f'`{self.name}` is "{self.placement}"', *lines])


class TrailEntry(NamedTuple):
    name: str
    location: Location | None
    placement: Placement
    sources: dict[int, int]
    is_fixed: bool


@dataclass(frozen=True, slots=True, eq=False)
class Trails:
    """The record of propagation that a sharded function keeps in its `notes`.

    Entries refer to their sources by position, so a long chain is saved and loaded without recursion.
    """

    entries: list[TrailEntry]
    positions: dict[str, int]

    def explain(self, name: str) -> Explanation:
        entry = self.entries[self.positions[name]]
        causes = (self._cause(entry, axis, dim) for axis, dim in enumerate(entry.placement))
        return Explanation(name, entry.placement, tuple(causes))

    def _cause(self, entry: TrailEntry, axis: int, dim: int | None) -> AxisCause:
        names = [entry.name]
        while axis in entry.sources:
            entry = self.entries[entry.sources[axis]]
            if entry.name != names[-1]:
                names.append(entry.name)
        if not entry.is_fixed:
            return AxisCause(axis, dim, (), None)
        return AxisCause(axis, dim, tuple(reversed(names)), entry.location)


@dataclass(frozen=True, slots=True, eq=False)
class SearchedTrails(Trails):
    reasons: dict[str, str]
    """By name, for the tensors whose placement a search chose."""

    def explain(self, name: str) -> Explanation:
        return replace(Trails.explain(self, name), reason=self.reasons.get(name))


class TrailRecorder:
    """Makes the `Trails` of each function from a propagated graph."""

    def __init__(self, graph: ShardingGraph) -> None:
        self._positions = {tensor: position for position, tensor in enumerate(graph.tensors)}
        self._entries = list(map(self._entry, self._positions))

    def _entry(self, tensor: TensorNode) -> TrailEntry:
        sources = {axis: self._positions[source] for axis, source in tensor.sources.items()}
        return TrailEntry(tensor.name, tensor.location, tensor.layout[1], sources, tensor.is_fixed)

    def trails(self, instance: Instance, resharded: Iterable[TensorNode]) -> Trails:
        named = [pair for var, tree in instance.trees.items() for pair in _named(var.name, tree)]
        positions = {name: self._positions[tensor] for name, tensor in named}
        for tensor in resharded:
            named.append((tensor.name, tensor))
            positions[tensor.name] = len(self._entries)
            self._entries.append(self._entry(tensor))
        if reasons := {name: tensor.reason for name, tensor in named if tensor.reason}:
            return SearchedTrails(self._entries, positions, reasons)
        return Trails(self._entries, positions)


def _named(name: str, tree: TensorTree) -> Iterator[tuple[str, TensorNode]]:
    if isinstance(tree, tuple):
        for index, item in enumerate(tree):
            yield from _named(f"{name}[{index}]", item)
    elif isinstance(tree, TensorNode):
        yield name, tree


def conflict(user: str, given: TensorNode, wanted: TensorNode) -> str:
    """A sentence that says why `user` needs a tensor resharded, and which annotations disagree."""
    (mesh, placement), (wanted_mesh, wanted_placement) = given.layout, wanted.layout
    if mesh != wanted_mesh:
        return f"{user} is on another mesh than `{given.name}`"
    axes = [axis for axis, dim in enumerate(placement) if dim != wanted_placement.dims[axis]]
    own, rival = (_annotations(tensor, axes) for tensor in (given, wanted))
    text = f"{user} needs `{given.name}` " + (f'as "{wanted_placement}"' if wanted.dims else "replicated")
    if rival and rival != own:
        text += f", following {rival}"
    return f"{text}, but {own} gave it another placement" if own else text


def _annotations(tensor: TensorNode, axes: list[int]) -> str:
    found = dict.fromkeys(tensor.annotations[axis] for axis in axes if axis in tensor.annotations)
    return " and ".join(_describe(each.name, each.location) for each in found)


def _describe(name: str, location: Location | None) -> str:
    return f"the annotation `{name}`" + (f" ({location})" if location else "")
