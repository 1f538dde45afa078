"""Two versions of a function as one graph, in which what differs is marked and the rest is folded."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby

from workbench.graphs.nodes import Fold, GraphNode, Item, attached_to, nodes_in
from workbench.ir import Binding, Constant
from workbench.ir.contents import Contents
from workbench.tracing import Diff

SHORTEST_UNCHANGED = 3


def overlaid(diff: Diff, before: Sequence[Item], after: Sequence[Item]) -> list[Item]:
    """The nodes of `after`, and among them those that only `before` has. Both are used up."""
    old, new = nodes_in(before), nodes_in(after)
    all_old, all_new = [*old, *attached_to(old)], [*new, *attached_to(new)]
    earlier = _paired(diff, all_old, all_new)
    later = {was: node for node, was in earlier.items()}
    changed = {change.after for change in diff.changed}
    for node in all_old:
        node.inputs = [
            edge._replace(
                source=later.get(edge.source, edge.source), target=later.get(node, node), change="removed"
            )
            for edge in node.inputs
        ]
        node.change = "removed"
    for node in all_new:
        was = earlier.get(node)
        _overlay_edges(node, was)
        if was is None:
            node.change = "added"
        elif node.source in changed or (not isinstance(node.source, Binding) and _differs(was, node)):
            node.change = "changed"
        node.was = was if node.change else None

    removed_after: defaultdict[GraphNode | None, list[GraphNode]] = defaultdict(list)
    anchor = None
    for node in old:
        if node not in later:
            removed_after[anchor].append(node)
        elif not later[node].is_attached:
            anchor = later[node]
    merged = [*removed_after[None], *(each for node in new for each in (node, *removed_after.get(node, ())))]
    return _with_unchanged_folded(merged)


def _paired(diff: Diff, old: Sequence[GraphNode], new: Sequence[GraphNode]) -> dict[GraphNode, GraphNode]:
    added = {change.after for change in diff.added}
    unclaimed = {_identity(node): node for node in old}
    earlier = {}
    for node in new:
        identity = _identity(node)
        if isinstance(node.source, Binding):
            identity = None if node.source in added else diff.counterparts(node.source)[0]
        if identity in unclaimed:
            earlier[node] = unclaimed.pop(identity)
    # A parameter that has only been renamed is the same parameter.
    old_params = (node for node in unclaimed.values() if node.kind in ("input", "weight"))
    new_params = (node for node in new if node.kind in ("input", "weight") and node not in earlier)
    renamed = zip(new_params, old_params, strict=False)
    return earlier | {node: was for node, was in renamed if node.struct_info == was.struct_info}


def _identity(node: GraphNode) -> Hashable:
    if isinstance(node.source, Constant):
        return node.title, Contents(node.source)
    return node.source if isinstance(node.source, Binding) else (node.kind == "result", node.title)


def _differs(was: GraphNode, node: GraphNode) -> bool:
    return was.struct_info != node.struct_info or any(edge.change for edge in node.inputs)


def _overlay_edges(node: GraphNode, was: GraphNode | None) -> None:
    old_edges = {edge.source: edge for edge in was.inputs} if was else {}
    sources = {edge.source for edge in node.inputs}
    node.inputs = [
        edge if edge.source in old_edges else edge._replace(change="added") for edge in node.inputs
    ]
    node.inputs += [edge for source, edge in old_edges.items() if source not in sources]


def _with_unchanged_folded(nodes: Sequence[GraphNode]) -> list[Item]:
    """What feeds a change, or is fed by one, stays in sight."""
    in_sight = {node for node in nodes if node.change}
    for edge in (edge for node in nodes for edge in node.inputs):
        if edge.change or edge.source.change or edge.target.change:
            in_sight |= {edge.source, edge.target}
    items: list[Item] = []
    for is_in_sight, group in groupby(nodes, in_sight.__contains__):
        stretch: list[Item] = list(group)
        stays = is_in_sight or len(stretch) < SHORTEST_UNCHANGED
        items += stretch if stays else [Fold("unchanged", "unchanged", stretch)]
    return items
