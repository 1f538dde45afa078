"""Searching variables by name, operator, shape, dtype and module path."""

from dataclasses import replace

import pytest

import workbench as wb
from workbench.errors import Location
from workbench.ir import Origin
from workbench.script.printer import listing
from workbench.script.printer.query import SearchIndex, matcher, search_key

SOURCE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 8), "float16"), Weight: R.Tensor((8, 16), "float16")):
        hidden = R.matmul(x, Weight)
        narrow = R.astype(hidden, "bfloat16")
        total = R.sum(narrow)
        halves = R.split(Weight, 2, axis=1)
        active = R.nn.relu(Weight)
        return (total, halves, active)
"""
FOUND = {
    "weight": "Weight",
    "R.nn.relu": "active",
    "mat": "hidden",
    "op:s": "narrow total halves",
    "name:s": "halves",
    "float16": "x Weight hidden halves active",
    "bf16": "narrow total",
    "(n, 16)": "hidden narrow",
    "f16[n, 16]": "hidden",
    "(*, 8)": "x halves",
    "8x16": "Weight active",
    "(8,)": "",
    "(8, ": "Weight halves active",
    "()": "total",
    "16": "Weight hidden narrow active",
    "relu 16": "active",
    "relu bf16": "",
    ".*": "",
    "\\": "",
    " ": "",
}


@pytest.mark.parametrize(("query", "names"), FOUND.items())
def test_a_query_finds(query, names):
    index = SearchIndex(listing(wb.parse(SOURCE)))
    assert index.matches(query) == [("main", name) for name in names.split()]


def test_a_module_path_can_end_at_a_dot():
    binding = wb.parse(SOURCE)["main"].body.bindings[0]
    paths = ["layers.1", "layers.1.mlp", "layers.10"]
    origins = (Origin(Location("model.py", 1, module_path=path)) for path in paths)
    keys = [search_key(["y"], binding.var.struct_info, replace(binding, origin=each)) for each in origins]
    assert list(map(matcher("layers.1"), keys)) == [True, True, True]
    assert list(map(matcher("layers.1."), keys)) == [True, True, False]
    assert list(map(matcher("path:mlp matmul"), keys)) == [False, True, False]


def test_the_graph_finds_what_the_listing_does():
    graph = wb.graph(wb.parse(SOURCE))
    for query, names in FOUND.items():
        assert [node.name for node in graph.search(query) if node.names] == names.split()
