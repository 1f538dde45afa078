import random

import pytest
from cleanup_programs import repetitive_program
from corpus_cases import ALL
from graph_programs import CONTROL_FLOW, MATRIX, VECTOR, main_of, residual

import workbench as wb
from workbench.graphs.graph import MOST_IN_SIGHT
from workbench.graphs.nodes import Fold, nodes_in
from workbench.script import relax as R


def edges(graph, change=None):
    return {(e.source.name, e.target.name) for e in graph.edges if e.change == change}


def test_branches_local_functions_and_calls():
    graph = wb.graph(wb.parse(CONTROL_FLOW))
    assert graph.functions == ["main", "twice"]
    assert [fold.title for fold in graph.folds.values()] == ["def scale", "then", "else"]
    assert [edge.role for edge in graph.node("r").inputs] == ["if", "then", "else"]
    assert {("y", "w"), ("v", "w"), ("w", "scale"), ("scale", "t"), ("far", "return")} < edges(graph)
    assert (graph.node("y").callee, graph.node("far").kind) == ("twice", "move")
    assert set(graph.open_folds()) == set(graph.folds)


def test_weights_are_those_that_num_input_names_or_else_those_that_look_it():
    params = f"x: {VECTOR}, y: {VECTOR}, w: {MATRIX}, idle: {MATRIX}"
    body = ["z = R.matmul(R.add(x, y), w)", "return z"]
    for lines, weights in (body, {"w"}), (['R.func_attr({"num_input": 1})', *body], {"y", "w"}):
        assert {n.title for n in wb.graph(main_of(lines, params)).nodes if n.kind == "weight"} == weights


def test_a_lowered_program_keeps_its_shape():
    def shape(graph):
        return [(graph.ids[edge.source], graph.ids[edge.target]) for edge in graph.edges]

    module = residual(3)
    lowered = wb.graph(wb.transform.vm_pipeline()(module))
    assert shape(lowered) == shape(wb.graph(module))
    assert {node.kind for node in lowered.nodes} == {"input", "weight", "call", "result"}


def test_memory_that_a_branch_writes_comes_from_the_branch():
    lines = [
        'out = R.builtin.alloc_tensor(R.shape([4]), "float32", 0)',
        "if c:",
        '    done = R.call_packed("fill", x, out, ty_args=R.Tuple())',
        "else:",
        '    done = R.call_packed("clear", out, ty_args=R.Tuple())',
        "return out",
    ]
    graph = wb.graph(main_of(lines, f'x: {VECTOR}, c: R.Tensor((), "bool")', "pure=False"))
    (result,) = graph.outline[-1].inputs
    assert result.source.kind == "branch"
    assert {edge.source.title for edge in result.source.inputs} == {"c", "fill", "clear"}


def assert_flows_forward(module):
    for name in module.relax_functions():
        graph = wb.graph(module, name)
        places = {node: place for place, node in enumerate(nodes_in(graph.outline))}
        assert all(e.source.is_attached or places[e.source] < places[e.target] for e in graph.edges)
        assert graph.dot(unfolded=graph.folds).count("wb-result") == 1


def test_every_corpus_program_and_random_ones_flow_forward():
    for case in ALL:
        assert_flows_forward(wb.parse(case.text()))
    for seed in range(30):
        assert_flows_forward(repetitive_program(seed).module)


# Folds


def test_layers_are_cut_where_fewest_values_cross():
    graph = wb.graph(residual(6))
    assert [item.title for item in graph.outline] == [
        *("x", "sigmoid", "add", "6 \N{MULTIPLICATION SIGN} layer", "nn.softmax", "return")
    ]
    assert [node.name for node in graph.outline[3].members[2].members] == [
        "norm2",
        "wide2",
        "masked2",
        "h3",
    ]
    assert [graph.folds[name].title for name in graph.folds_around(graph.node("w4"))][1:] == ["layer 4"]


def test_the_same_operators_wired_differently_are_no_layers():
    lines = []
    for at, operand in enumerate("abab"):
        lines += ["a = R.exp(x)", "b = R.sin(a)", f"x = R.add({operand if at else 'b'}, b)"]
    assert not wb.graph(main_of([*lines, "return x"])).folds


def test_repeats_nest():
    block = ["x = R.exp(x)", "x = R.sin(x)", "x = R.abs(x)"] * 5 + ["x = R.tanh(x)"]
    _, outer, _ = wb.graph(main_of([*block * 3, "return x"])).outline
    assert [(len(layer.members), len(layer.members[0].members)) for layer in outer.members] == [(2, 5)] * 3


def test_a_long_function_folds_into_chunks_and_only_so_many_open():
    rng = random.Random(0)
    operators = ["exp", "sin", "cos", "abs", "tanh", "negative", "sigmoid"]
    graph = wb.graph(
        main_of(
            [*(f"v{i + 1} = R.{rng.choice(operators)}(v{i})" for i in range(2000)), "return v2000"],
            f"v0: {VECTOR}",
        )
    )
    assert len(graph.outline) == 41
    assert all(isinstance(item, Fold) for item in graph.outline)
    around = graph.folds_around(graph.node("v77"))
    boxes = graph.scene([*graph.folds, *around]).boxes
    assert graph.node("v77") in boxes
    assert len(boxes) <= MOST_IN_SIGHT


def test_a_widely_shared_value_is_drawn_again_beside_each_use():
    graph = wb.graph(residual(12))
    arrows = [arrow for arrow in graph.scene(graph.folds).arrows if arrow.source is graph.node("mask")]
    assert [arrow.is_echo for arrow in arrows] == [False, *[True] * 12]


# Diffs


def test_a_diff_marks_what_differs_and_folds_the_rest():
    start = ["a = R.exp(x)", "b = R.sin(a)", "c = R.cos(b)", "d = R.abs(c)"]
    before = main_of([*start, "dead = R.tanh(d)", "e = R.sum(d, axis=0)", "return e"])
    after = main_of([*start, "e = R.sum(d, axis=1)", "f = R.sqrt(e)", "return f"])
    graph = wb.graph(wb.diff(before, after))
    marked = {node.name: node.change for node in graph.nodes if node.change}
    assert marked == {"dead": "removed", "e": "changed", "f": "added", "return": "changed"}
    assert edges(graph, "removed") == {("d", "dead"), ("e", "return")}
    assert edges(graph, "added") == {("e", "f"), ("f", "return")}
    assert [node.name for node in graph.outline[0].members] == ["x", "a", "b", "c"]


def test_a_diff_keeps_what_is_removed_after_a_parameter_that_becomes_a_weight():
    params = f"x: {VECTOR}, y: {VECTOR}, w: {MATRIX}"
    before = main_of(["old = R.exp(x)", "return y"], params)
    after = main_of(["new = R.matmul(y, w)", "return new"], params)
    assert {"old", "new"} <= {node.name for node in wb.graph(wb.diff(before, after)).nodes}


def test_a_workspace_is_drawn_before_its_function_returns():
    workspace = wb.Workspace()
    with workspace.function("main"):
        R.exp(R.arg("x", R.Tensor((4,), "float32")))
    assert [node.title for node in wb.graph(workspace).nodes][:2] == ["x", "exp"]


def test_a_rename_is_no_change():
    before = main_of(["a = R.exp(x)", "return a"])
    after = main_of(["b = R.exp(y)", "return b"], f"y: {VECTOR}")
    assert not any(node.change for node in wb.graph(wb.diff(before, after)).nodes)


@pytest.mark.parametrize("name", ["DeadCodeElimination", "EliminateCommonSubexpr", "LambdaLift"])
def test_a_diffs_graph_holds_the_edges_of_both_sides(name):
    for seed in range(12):
        before = repetitive_program(seed).module
        after = getattr(wb.transform, name)()(before)
        graph = wb.graph(wb.diff(before, after), "main")
        for side, other in (before, "added"), (after, "removed"):
            assert sum(node.change != other for node in graph.nodes) == len(wb.graph(side).nodes)
        assert edges(graph) | edges(graph, "added") == edges(wb.graph(after))
        assert graph.dot()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: wb.graph(3), "not int"),
        (lambda: wb.graph(wb.IRModule()), "no Relax function"),
        (lambda: wb.graph(residual(1), "other"), "only main"),
        (lambda: wb.graph(residual(1)).dot(unfolded=["f9"]), "no fold 'f9'"),
        (lambda: wb.graph(residual(1)).dot(colour_by="size"), "not 'size'"),
    ],
)
def test_bad_requests_name_their_cause(draw, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        draw()
