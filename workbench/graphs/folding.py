"""Folding a function until it can be taken in at a glance: by submodule or by repeats, then in chunks."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, groupby, takewhile

from workbench.analysis.repeats import repeats
from workbench.graphs.nodes import Fold, GraphNode, Item, nodes_in
from workbench.ir import Binding, Call

SHORTEST_REPEAT = 12
SHORTEST_LAYER = 3
LONGEST_STRETCH = 120
CHUNK = 50


def folded(items: Sequence[Item], depth: int = 0) -> list[Item]:
    """The items share the first `depth` parts of their module paths."""
    result: list[Item] = []
    for name, group in groupby(items, lambda item: _module_path(item)[depth : depth + 1]):
        members = list(group)
        if name and len(members) > 1:
            path = _common_path(members)
            result.append(Fold("module", ".".join(path), folded(members, len(path))))
        else:
            result += _with_repeats(list(map(_with_members_folded, members)))
    return _chunked(result)


def _with_members_folded(item: Item) -> Item:
    if isinstance(item, GraphNode):
        return item
    return Fold(item.kind, item.title, folded(item.members, len(_module_path(item))))


def _module_path(item: Item) -> list[str]:
    """The submodule of an imported model that an item belongs to. What a diff marks must stay in sight."""
    if isinstance(item, Fold):
        return _common_path(item.members)
    location = item.source.origin.location if isinstance(item.source, Binding) and not item.change else None
    return location.module_path.split(".") if location and location.module_path else []


def _common_path(items: Sequence[Item]) -> list[str]:
    columns = zip(*map(_module_path, items), strict=False)
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]


def _with_repeats(items: list[Item]) -> list[Item]:
    if len(items) < SHORTEST_REPEAT:
        return items
    result: list[Item] = []
    done = 0
    for repeat in repeats(list(map(_signature, items)), _live_counts(items), SHORTEST_REPEAT):
        members = items[repeat.start : repeat.stop]
        layers = [members[at : at + repeat.period] for at in range(0, len(members), repeat.period)]
        if repeat.period < SHORTEST_LAYER:
            title = ", ".join(item.title for item in layers[0])
        elif len(set(map(_wiring, layers))) == 1:
            title = "layer"
            members = [
                Fold("layer", f"layer {index}", _chunked(_with_repeats(layer)))
                for index, layer in enumerate(layers)
            ]
        else:
            continue
        fold = Fold("repeat", f"{repeat.times:,} \N{MULTIPLICATION SIGN} {title}", _chunked(members))
        result += [*items[done : repeat.start], fold]
        done = repeat.stop
    return result + items[done:]


def _signature(item: Item) -> Hashable:
    """What layers have in common. They may differ in their weights, and in where their inputs are from."""
    if isinstance(item, Fold):
        return item.kind, tuple(map(_signature, item.members))
    if item.kind == "input":
        return item
    value = item.source.value if isinstance(item.source, Binding) else None
    attrs = repr(value.attrs) if isinstance(value, Call) and value.attrs else None
    return item.title, attrs, item.struct_info, item.change


def _wiring(layer: Sequence[Item]) -> Hashable:
    positions = {node: position for position, node in enumerate(nodes_in(layer))}
    edges = ((edge.source, node) for node in positions for edge in node.inputs if edge.source in positions)
    return tuple((positions[source], positions[target]) for source, target in edges)


def _live_counts(items: Sequence[Item]) -> list[int]:
    """The number of live values before each item. Layers are best cut where few are live."""
    positions = {node: position for position, item in enumerate(items) for node in nodes_in([item])}
    last_uses = {edge.source: position for node, position in positions.items() for edge in node.inputs}
    steps = [0] * (len(items) + 1)
    for node, last_use in last_uses.items():
        if node in positions:
            steps[positions[node] + 1] += 1
            steps[last_use + 1] -= 1
    return list(accumulate(steps))


def _chunked(items: list[Item]) -> list[Item]:
    while len(items) > LONGEST_STRETCH:
        chunks = (items[at : at + CHUNK] for at in range(0, len(items), CHUNK))
        items = [
            Fold("chunk", f"{_end(chunk, 0)} … {_end(chunk, -1)}", chunk) if chunk[1:] else chunk[0]
            for chunk in chunks
        ]
    return items


def _end(items: Sequence[Item], side: int) -> str:
    item = items[side]
    if isinstance(item, GraphNode):
        return item.name
    return item.title if item.kind in ("layer", "module") else _end(item.members, side)
