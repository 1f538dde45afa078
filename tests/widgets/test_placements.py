"""Changing a placement in the mesh view, and what it costs."""

import itertools

import numpy as np
import pytest
from widgets.test_views import MESH, StaticForm, dtensor

import workbench as wb
from workbench.planning.moves import moves
from workbench.script import ir as I, relax as R
from workbench.sharding.layout import groups_along
from workbench_widgets import MeshView


def plan_of_redistributing(source, placement, hardware):
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [source.mesh]})
    with ws.function("main"):
        R.func_ret_value(R.dist.redistribute(R.arg("x", source), source.mesh, placement))
    return wb.plan(ws.module, hardware)


@pytest.mark.parametrize("shape", [(24, 48), (5, 7)], ids=str)
def test_a_change_costs_what_the_lowered_program_does(shape):
    mesh, hardware = wb.DeviceMesh((2, 3), range(6)), wb.Hardware(link_bandwidth=[1e9, 1e10])
    placements = list(map(wb.Placement, itertools.product([None, 0, 1], repeat=2)))
    for before, after in itertools.permutations(placements, 2):
        source = dtensor(shape, before, mesh)
        found = [
            (move.hop.kind, set(move.hop.mesh_axes), move.bytes, move.bytes_sent, move.seconds)
            for move in moves(source, after, hardware)
            if move.hop.kind != "slice"
        ]
        planned = plan_of_redistributing(source, after, hardware).collectives
        assert found == [(x.kind, set(x.mesh_axes), x.bytes, x.bytes_sent, x.seconds) for x in planned]


@pytest.mark.parametrize("axis", range(4))
def test_groups_are_the_lines_of_the_mesh(axis):
    ids = np.random.default_rng(0).permutation(24).reshape(2, 3, 1, 4)
    lines = np.moveaxis(ids, axis, -1).reshape(-1, ids.shape[axis])
    assert list(map(list, groups_along(wb.DeviceMesh(ids.shape, ids.flat), axis))) == lines.tolist()


def test_the_figures_and_the_cost_follow_the_traits():
    view = MeshView(dtensor(("n", 256), "S[0], R"))
    assert (view.placement, view.moves) == ("S[0], R", [])
    view.placement = wb.Placement("R, S[1]")
    assert "the time depends on the sizes" in StaticForm(view).text
    view.sizes, view.axis = {"n": 8}, 1
    assert view.struct_info == dtensor((8, 256), "R, S[1]")
    assert [(move.hop.kind, move.bytes_sent) for move in view.moves] == [("slice", 0), ("all_gather", 2048)]
    for phrase in "[:, 128:256]", "each device sends 2 KiB", "Along axis 1: 2 groups of 2", "n = 8":
        assert phrase in StaticForm(view).text
    view.hardware = wb.Hardware(link_latency=1)
    assert "in a predicted 1 s" in StaticForm(view).text


def test_an_unknown_dtype_still_has_its_collectives():
    view = MeshView(dtensor(None, "S[0], R", ndim=2, dtype=None), placement="S[1],R")
    assert [(move.hop.kind, move.bytes, move.seconds) for move in view.moves] == [("all_to_all", None, None)]
    assert "dtype that is not known" in StaticForm(view).text


@pytest.mark.parametrize(
    ("subject", "traits", "message"),
    [
        (dtensor((4,), "R, R"), {"placement": "S[1], R"}, "splits dimension 1"),
        (dtensor((4,), "R, R"), {"placement": "R"}, "one entry for each axis"),
        (MESH, {"placement": "R, R"}, "no tensor to place"),
        (MESH, {"axis": 2}, "has no axis 2"),
    ],
    ids=["dimension", "axes", "no tensor", "axis"],
)
def test_traits_that_do_not_fit_are_refused(subject, traits, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        MeshView(subject, **traits)


def test_the_groups_of_a_large_mesh_are_summarised():
    form = StaticForm(MeshView(wb.DeviceMesh((8, 8, 8, 8), range(4096))))
    assert "Along axis 3: 512 groups of 8" in form.text
    assert len(form.devices) < 200
