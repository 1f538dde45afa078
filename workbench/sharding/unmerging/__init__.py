"""Rewriting away the reshapes that merge dimensions, where a placement cannot describe their result.

If the heads of a tensor (batch, heads, s, d) are split, a device holds every few rows of its reshape to
(batch * heads, s, d). No placement says that. So the calls that use the reshape, up to the one that takes
the dimension apart again, are written for four dimensions instead.

`regions` finds those calls, `operators` and `kernels` write one of them anew, and `rewriting` puts them in
the module. `repeats` deals with the heads that a model expands and then merges.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from workbench.ir import Call, Expr, IRModule, Var
from workbench.ops.kernel_calls import call_tir
from workbench.ops.reshaping import flatten, reshape
from workbench.sharding.graph import ShardingEdge, ShardingGraph, TensorNode, nodes_in
from workbench.sharding.unmerging.regions import Merges, Region, Regions
from workbench.sharding.unmerging.repeats import Repeat, repeats_in, with_repeats
from workbench.sharding.unmerging.rewriting import Unmerger
from workbench.sharding.unmerging.shapes import Parts, Shape
from workbench.symbolic import exact_quotient

PASS_NAME = "PropagateSharding"


def unmerged(module: IRModule) -> IRModule:
    """The module without the merges that are undone again, so that a search can split any of their parts.

    A variable whose shape is unchanged stays the same object.
    """
    module = with_repeats(module, repeats_in(module), PASS_NAME)
    closed = (each for each in Regions(module).worthwhile if not each.leaving and not each.has_guests)
    return _rewritten(module, _merges_of(closed))[0]


def unmerged_where_needed(module: IRModule, propagated: Callable[[IRModule], ShardingGraph]) -> IRModule:
    """The module without the merges that stop a split. `propagated` shards the graph of a module.

    One merge may keep a split from reaching the next. So all are removed for a trial, which shows where a
    tensor is then split in a way that its merged form could not be.
    """
    if not any(map(_stops_a_split, _reshaping_edges(propagated(module)))):
        return module
    repeats = repeats_in(module)
    repeating = with_repeats(module, repeats, PASS_NAME)
    found = Regions(repeating)
    if not repeats and not found.worthwhile:
        return module
    trial_module, successors = _rewritten(repeating, _merges_of(found.worthwhile))
    trial = _Trial(propagated(trial_module), successors, Regions(repeating, _merges_of(found.worthwhile)))
    repeats = {var: each for var, each in repeats.items() if trial.needs_repeat(var, each)}
    needed = filter(trial.needs_region, found.worthwhile)
    return _rewritten(with_repeats(module, repeats, PASS_NAME), _merges_of(needed))[0]


def _merges_of(regions: Iterable[Region]) -> Merges:
    merges: defaultdict[Expr, set[Parts]] = defaultdict(set)
    for var, parts in (key for region in regions for key in region.merges):
        merges[var].add(parts)
    return merges


def _rewritten(module: IRModule, merges: Merges) -> tuple[IRModule, Mapping[Expr, Var]]:
    if not merges:
        return module, {}
    unmerger = Unmerger(module, Regions(module, merges), PASS_NAME)
    return unmerger.rewrite_module(), unmerger.successors


def _reshaping_edges(graph: ShardingGraph) -> Iterator[ShardingEdge]:
    for instance in graph.instances:
        for binding, edge in instance.edges.items():
            if isinstance(binding.value, Call) and binding.value.op in (reshape, flatten, call_tir):
                yield edge


def _stops_a_split(edge: ShardingEdge) -> bool:
    sizes = edge.factors.sizes
    return any(
        label is None or (label in sizes and exact_quotient(sizes[label], parts) is None)
        for tensor, labels in edge.labelled
        for label, parts in zip(labels, _shard_counts(tensor), strict=True)
        if parts > 1
    )


def _shard_counts(tensor: TensorNode) -> list[int]:
    assert tensor.mesh is not None
    return list(map(tensor.mesh.count_along, tensor.sharding))


class _Trial:
    """The shardings of a module in which nothing is merged."""

    def __init__(self, graph: ShardingGraph, successors: Mapping[Expr, Var], regions: Regions) -> None:
        self._successors, self._regions = successors, regions
        self._tensors: defaultdict[Expr, list[list[TensorNode]]] = defaultdict(list)
        """Those of each variable, in each instance of its function."""
        self._operands: defaultdict[Expr, list[TensorNode]] = defaultdict(list)
        for instance in graph.instances:
            for var, tree in instance.trees.items():
                self._tensors[var].append(list(nodes_in(tree)))
            for binding, edge in instance.edges.items():
                self._operands[binding.var] += edge.operands

    def needs_repeat(self, var: Var, repeat: Repeat) -> bool:
        counts = (_shard_counts(x)[repeat.axis] for (x,) in self._tensors[self._successors.get(var, var)])
        return any(exact_quotient(repeat.dims[repeat.axis], count) is None for count in counts)

    def needs_region(self, region: Region) -> bool:
        for var, parts in region.members:
            shapes, new = self._regions.shapes.get(var, ()), self._successors.get(var, var)
            for tensors in self._tensors[new] if shapes else ():
                if any(_has_no_placement(*pair, parts) for pair in zip(tensors, shapes, strict=True)):
                    return True
        # A fused kernel may hold all of a region, and then shows only that its operands are split.
        inner = (var for var, _ in region.merges if var not in self._regions.shapes)
        return any(x.dims for var in inner for x in self._operands[self._successors.get(var, var)])


def _has_no_placement(tensor: TensorNode, shape: Shape, merged: Parts) -> bool:
    """Whether a minor part of the `merged` dimension is split, or the major part unevenly."""
    counts = iter(_shard_counts(tensor))
    for parts in shape:
        major, *minor = (next(counts) for _ in parts)
        if parts == merged and (max(minor) > 1 or exact_quotient(parts[0], major) is None):
            return True
    return False
