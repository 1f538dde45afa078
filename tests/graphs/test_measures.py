"""The cost and the divergence of each node, against the plan's totals and against NumPy."""

import math

import numpy as np
import pytest
from graph_programs import CONTROL_FLOW, residual_text

import workbench as wb
from workbench.graphs.colours import HEAT, HEAT_STRENGTHS
from workbench.graphs.measures import steps_by_node
from workbench.graphs.shading import Shading
from workbench.tracing.deviations import deviations, relative_error

SIZES = {"n": 64}
TWO_SIZES = """
@I.ir_module
class Module:
    @R.function(private=True)
    def inner(a: R.Tensor(("k",), "float32")) -> R.Tensor(("k",), "float32"):
        b = R.exp(a)
        return b

    @R.function(private=True)
    def outer(a: R.Tensor(("m",), "float32")) -> R.Tensor(("m",), "float32"):
        b = Module.inner(a)
        return b

    @R.function
    def main(x: R.Tensor((1000,), "float32"), y: R.Tensor((10,), "float32")):
        large = Module.outer(x)
        small = Module.outer(y)
        again = Module.outer(y)
        return (large, small, again)
"""
SHARDED = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((4,), I.Range(0, 4))]})

    @R.function
    def main(x: R.DTensor((8, 16), "float32", "mesh[0]", "S[1]"),
             w: R.DTensor((16, 32), "float32", "mesh[0]", "S[0]")):
        product = R.matmul(x, w)
        whole = R.dist.redistribute(product, "mesh[0]", "R")
        y = R.nn.relu(whole)
        return y
"""


def stages():
    model = wb.parse(residual_text(6))
    passes = wb.transform
    fusion = [
        passes.ConvertToDataflow(),
        passes.LegalizeOps(),
        passes.AnnotateTIROpPattern(),
        passes.FuseOps(),
    ]
    fused = passes.Sequential(fusion)(wb.IRModule({"main": model}))
    assert len(fused.relax_functions()) > 1
    yield model, SIZES
    yield fused, SIZES
    yield passes.vm_pipeline()(passes.FuseTIR()(fused)), SIZES
    yield wb.parse(CONTROL_FLOW), {}
    yield wb.parse(SHARDED), {}


def by_name(measure):
    return {node.name: value for node, value in measure.values.items()}


def test_every_step_has_one_node_and_the_folds_add_up():
    for module, sizes in stages():
        graph, plan = wb.graph(module), wb.plan(module, sizes=sizes)
        assert sum(map(len, steps_by_node(graph, plan).values())) == len(plan.steps)
        assert graph.measure("time", plan).total == pytest.approx(sum(step.seconds for step in plan.steps))
        assert (graph.measure("bytes sent", plan).total or 0) == plan.bytes_sent
        for measure in graph.measure("time", plan), graph.measure("memory", plan):
            for unfolded in (), graph.folds:
                parts = graph.scene(unfolded).parts
                assert sum(measure.of(part) or 0 for part in parts) == pytest.approx(measure.total)


def test_each_call_of_a_function_has_its_own_cost():
    module = wb.parse(TWO_SIZES)
    plan = wb.plan(module)
    memory = by_name(wb.graph(module).measure("memory", plan))
    assert memory == {"x": 4000, "y": 40, "large": 4000, "small": 40, "again": 40}
    assert by_name(wb.graph(module, "outer").measure("memory", plan)) == {"b": 4080}


def test_memory_and_traffic_are_those_of_one_device():
    graph = wb.graph(wb.parse(SHARDED))
    assert by_name(graph.measure("memory"))["w"] == 16 * 32 * 4 // 4
    assert graph.measure("bytes sent").total == 2 * (8 * 32 * 4) * 3 // 4  # a ring all-reduce


def test_a_cost_with_an_open_size_says_what_to_do():
    with pytest.raises(wb.WorkbenchError, match=r"depends on `n`\. Plan with sizes="):
        wb.graph(wb.parse(residual_text(1))).measure("time")


def test_a_divergence_starts_at_the_wrong_binding():
    text = residual_text(6)
    diff = wb.diff(wb.parse(text), wb.parse(text.replace("R.add(h3,", "R.subtract(h3,")))
    graph = wb.graph(diff.after)
    measure = graph.measure("divergence", deviations(diff))
    errors = by_name(measure)
    assert next(name for name, error in errors.items() if error) == "h4"
    assert errors["masked3"] == 0
    layers = [fold for fold in graph.folds.values() if fold.kind == "layer"]
    for fold in layers:
        assert measure.of(fold) == max(errors[node.name] for node in fold.members)


def test_a_correct_pipeline_leaves_only_rounding():
    trace = wb.trace(wb.transform.vm_pipeline(), wb.IRModule({"main": wb.parse(residual_text(1))}))
    errors = by_name(wb.graph(trace.module).measure("divergence", deviations(trace)))
    assert len(errors) >= 7
    assert max(errors.values()) < 1e-5


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([0, 0, 0, 2], [0, 0, 1, 2], 0.5),
        ([1, 3], [1, 4], 0.2),
        ([0, 0], [0, 5], 1),
        ([np.nan, np.inf], [np.nan, np.inf], 0),
        ([1, 2], [1, np.nan], math.inf),
        ([1, 2], [1], math.inf),
        ([], [], 0),
    ],
)
def test_relative_error(expected, actual, error):
    assert relative_error(np.float32(expected), np.float32(actual)) == error


def test_levels_follow_the_costs():
    graph = wb.graph(wb.parse(TWO_SIZES))
    shading = Shading(graph.measure("memory"), graph.nodes)
    assert [shading.level(graph.node(name)) for name in ("large", "small")] == [5, 1]
    assert shading.legend == ["< 49 B", "≥ 49 B", "≥ 148 B", "≥ 444 B", "≥ 1.302 KiB"]


@pytest.mark.parametrize(("paper", "ink"), [(255, 31), (17, 255)], ids=["light", "dark"])
def test_the_scale_reads_by_lightness_alone(paper, ink):
    def luminance(colour):  # as WCAG defines it
        linear = ((np.broadcast_to(colour, 3) / 255 + 0.055) / 1.055) ** 2.4
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    fills = np.array([luminance(paper + (np.array(HEAT) - paper) * each) for each in HEAT_STRENGTHS])
    assert (np.sign(ink - paper) * np.diff(np.log(fills)) > np.log(1.12)).all()
    assert (np.abs(np.log(fills / luminance(ink))) > np.log(4.5)).all()
