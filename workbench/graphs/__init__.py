"""The dataflow graph of a function, and its picture by Graphviz.

graph, nodes, dataflow, changes       The graph of a function or of a diff.
folding, scene                        Collapsing repeated layers, and what is visible when some are expanded.
measures, shading                     The cost or the divergence of each node, and its level of colour.
dot, colours, labels, layout          The picture, as DOT and as SVG.
"""

from workbench.graphs.graph import Graph, graph

__all__ = ["Graph", "graph"]
