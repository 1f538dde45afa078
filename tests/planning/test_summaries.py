"""A call that is replayed, also on another mesh, costs exactly what it costs when it is followed."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from workbench.planning import summaries
from workbench.planning.steps import Collective
from workbench.script import ir as I, relax as R
from workbench.sharding import lower, propagate, twins

MESHES = [wb.DeviceMesh((2,), ids) for ids in ([0, 1], [2, 3], [7, 8])]
"""The last one straddles two nodes."""


def stages():
    """Each mesh gets its own instances of `block` and `layer`, which share a constant and update a cache."""
    ws, mask = wb.Workspace(), np.ones((64, 64), "float32")
    square = R.Tensor((64, 64), "float32")
    with ws:
        I.module_global_infos({"mesh": MESHES})
    with ws.function("layer", private=True):
        x, w = R.arg("x", square), R.arg("w", square)
        hidden = R.nn.relu(x @ w) * R.const(mask)
        R.func_ret_value((R.scatter_nd(hidden @ w, R.const([[0]]), R.zeros((1, 64), "float32")), w))
    with ws.function("block", private=True):
        x, w = R.arg("x", square), R.arg("w", square)
        layer = ws.module.get_global_var("layer")
        R.func_ret_value(layer(*layer(x, w))[0])
    with ws.function("main"):
        x, block = R.arg("x", square), ws.module.get_global_var("block")
        for at, mesh in enumerate(MESHES):
            w = R.arg(f"w{at}", R.DTensor((64, 64), "float32", mesh, "S[0]"))
            for _ in range(3):
                x = R.dist.annotate_sharding(
                    block(R.dist.annotate_sharding(x, mesh, "S[1]"), w), mesh, "S[1]"
                )
            x = x + block(w, w)
        R.func_ret_value(x)
    return ws.module


def described(plan):
    """A collective's cause may name an annotation, which is that of the one stage that was lowered."""
    steps = [replace(x, function="", **{"cause": ""} if hasattr(x, "cause") else {}) for x in plan.steps]
    return steps, [(group.ids, group.live_bytes) for group in plan.devices], plan.timeline


@pytest.mark.parametrize("hardware", [wb.Hardware(), wb.Hardware.named("h100")])
def test_replaying_changes_no_figure(hardware, monkeypatch):
    module = propagate(stages())
    on_each_mesh = (len(module.functions) - 1) // len(MESHES)
    assert len(lower(module, to_plan=True).twins) == on_each_mesh * (len(MESHES) - 1)
    replayed = wb.plan(module, hardware)
    for each in (summaries, twins):
        monkeypatch.setattr(each, "is_self_contained", lambda function: False)
    followed = wb.plan(module, hardware)
    assert described(replayed) == described(followed)
    for step in replayed.steps:  # each names its own mesh's copy of a function
        mesh = step.mesh if isinstance(step, Collective) else step.device
        assert step.function == "main" or module[step.function].params[0].struct_info.mesh == mesh
    assert len(set(map(id, replayed.steps))) < len(set(map(id, followed.steps)))
