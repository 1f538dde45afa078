"""How the values of an ONNX graph are read, which a converter cannot see from its own node."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx

_MEASURING = ("Shape", "Size")


@dataclass
class Readers:
    """Sets of names, over all the graphs so far."""

    needed: set[str] = field(default_factory=set)
    """What a node reads or a graph returns."""
    only_measured: set[str] = field(default_factory=set)
    """The results depend on the shapes of these, and not on their elements."""
    combined: set[str] = field(default_factory=set)
    """These, or what is made of them, meet another tensor in some node."""

    def add(self, graph: onnx.GraphProto) -> None:
        live = {output.name for output in graph.output}
        measured: set[str] = set()
        self.needed |= live
        for node in reversed(graph.node):
            read = set(names_read(node)) - {""}
            self.needed |= read
            if len(read) > 1 or len(node.input) > 1 or not self.combined.isdisjoint(node.output):
                self.combined |= read
            if live.isdisjoint(node.output):
                if measured.isdisjoint(node.output):
                    continue
                self.only_measured |= measured.intersection(node.output)
            (measured if node.op_type in _MEASURING else live).update(read)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (name for inner in graph.node for name in names_read(inner))
        yield from (output.name for output in graph.output)
