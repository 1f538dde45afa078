"""The generated programs are well formed, run, and cover the operators and the language."""

from dataclasses import replace
from functools import cache
from random import Random
from unittest import mock

import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench.analysis import subexpressions
from workbench.extend import Int, Tensor, tensor
from workbench.ir import Op
from workbench.script import relax as R
from workbench.tracing.fuzzing import FEATURES, random_program
from workbench.tracing.fuzzing.calls import drawable_operators
from workbench.tracing.fuzzing.generator import GraphGenerator
from workbench.tracing.fuzzing.graphs import Graph

NOT_ARITHMETIC = (
    *("call_", "invoke_", "make_closure", "null_value", "print", "assert_op", "to_vdevice", "hint_on_device"),
    *(
        "dist.",
        "ccl.",
        "inspect.",
        "memory.",
        "vm.",
        "builtin.alloc_tensor",
        "grad.no_grad",
        "grad.start_",
        "grad.end_",
    ),
)
"""Calls of other code, devices, meshes and memory."""


@cache
def programs():
    return [random_program(seed, 10) for seed in range(16)] + [
        random_program(seed, operators=[R.add, R.sum, R.split], features=FEATURES) for seed in range(8)
    ]


def calls_of(op, count):
    generator = GraphGenerator(Random(0), [op])
    graphs = (generator.grown(Graph(), 4, generator.swarm()) for _ in range(count))
    return (node.call for graph in graphs for node in graph.nodes)


def test_every_operator_that_computes_on_tensors_is_drawable():
    drawable = {op.name for op in drawable_operators()}
    assert [
        name for name in Op.registry if name not in drawable and not name.startswith(NOT_ARITHMETIC)
    ] == []


SELDOM_FOUND = {
    "nn.attention_var_len",
    "grad.attention_var_len_backward",
    "grad.roi_align_backward",
    "grad.roi_pool_backward",
    "vision.multibox_transform_loc",
    "vision.non_max_suppression",
    "vision.all_class_non_max_suppression",
}
"""Their operands must agree in so many ways that a run of `wb.check_pass` usually has no call of them."""


@pytest.mark.parametrize("op", [op for op in drawable_operators() if op.name not in SELDOM_FOUND], ids=repr)
@pytest.mark.sliced(first=25)
def test_a_valid_call_is_found_for(op):
    assert any(call.op is op for call in calls_of(op, 12))  # attention_bias is renamed if it has no bias


def test_programs_are_well_formed_and_compute_what_was_drawn():
    for program in programs():
        wb.check_well_formed(program.module)
        assert_same(wb.interpret(program.module)["main"](*program.inputs), program.result, 1e-6, 1e-6)


def test_programs_use_the_whole_language():
    text = "".join(program.module.script() for program in programs())
    expected = [
        "R.dataflow()",
        "else:",
        "private=True",
        "def local",
        "R.match_cast",
        "num_input",
        "(n, ",
        "R.Tuple",
    ]
    assert [each for each in [*expected, "metadata[", "pure=False", '"int32"'] if each not in text] == []


def test_a_seed_gives_one_program():
    wb.assert_structural_equal(random_program(3, 10).module, programs()[3].module)
    assert not wb.structural_equal(programs()[3].module, programs()[5].module)


def test_axes_are_default_negative_and_positive():
    axes = {call.attrs["axis"] for call in calls_of(R.sum, 20)}
    assert None in axes
    assert {np.sign(axis) for each in axes - {None} for axis in each} == {-1, 0, 1}


def test_operands_broadcast_both_ways():
    ranks = [[arg.struct_info.ndim for arg in call.args] for call in calls_of(R.add, 20)]
    assert {np.sign(left - right) for left, right in ranks} == {-1, 0, 1}


def test_convolutions_vary_in_layout_and_window():
    calls = list(calls_of(R.nn.conv2d, 100))
    for name in ("data_layout", "kernel_layout", "strides", "padding", "dilation", "groups"):
        assert len({call.attrs[name] for call in calls}) > 1, name


def test_a_variation_keeps_the_operators_and_their_wiring():
    generator = GraphGenerator(Random(1), [R.matmul, R.add, R.permute_dims])
    graph = generator.grown(Graph(), 3, replace(generator.swarm(), constants=0))
    variations = [generator.varied(graph) for _ in range(6)]

    def wiring(each):
        results = each.results
        return [(node.op, [results.index(x) for x in node.call.args if x in results]) for node in each.nodes]

    for variation in variations:
        for (op, sources), (new_op, new_sources) in zip(wiring(graph), wiring(variation), strict=True):
            assert op is new_op and set(sources) <= set(new_sources)
    assert len({each.results[-1].struct_info for each in variations}) > 2


@mock.patch.dict(Op.registry)
def test_a_users_operator_is_drawn_from_its_declaration():
    def infer(data, gains, *, axis):
        if gains.dims != (data.dims[axis],):
            raise ValueError("one gain for each position")
        return tensor(data.dims, data.dtype)

    @wb.extend.operator("my.amplify", infer=infer)
    def amplify(xp, data: Tensor, gains: Tensor, axis: Int = -1):
        return xp.moveaxis(xp.moveaxis(data, axis, -1) * gains, -1, axis).astype(data.dtype)

    assert amplify in drawable_operators()
    program = random_program(0, operators=[amplify], features=())
    assert sum(isinstance(part, wb.Call) for part in subexpressions(program.module)) > 5
    assert_same(wb.interpret(program.module)["main"](*program.inputs), program.result)
