"""A function as a graph of its values: the nodes, how they fold, and their picture by Graphviz."""

from workbench.graphs.graph import Graph, graph

__all__ = ["Graph", "graph"]
