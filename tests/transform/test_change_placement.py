"""`ChangePlacement`, against the same program with the other annotation written by hand."""

import numpy as np
import pytest

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.transform import ChangePlacement, LegalizeOps, LowerDistIR, PropagateSharding

STATED = {"x": "S[0], R", "hidden": "S[0], S[1]", "out": "R, R"}


def mlp(**placements):
    def placed(name, value):
        return R.dist.annotate_sharding(value, "mesh[0]", placements[name]) if name in placements else value

    ws = wb.Workspace()
    with ws.cell("mesh"):
        I.module_global_infos({"mesh": [R.device_mesh((2, 2), I.Range(0, 4))]})
    with ws.function("main", key="layer"):
        x = R.arg("x", R.Tensor((8, 16), "float32"))
        w_in = R.arg("w_in", R.Tensor((16, 32), "float32"))
        w_out = R.arg("w_out", R.Tensor((32, 16), "float32"))
        wide = placed("x", x) @ placed("w_in", w_in)
        hidden = R.nn.relu(placed("wide", wide))
        out = placed("hidden", hidden) @ placed("w_out", w_out)
        R.func_ret_value(placed("out", out))
    return ws.module


def outcome(module):
    plan = wb.plan(module)
    collectives = [(each.kind, each.mesh_axes, each.bytes) for each in plan.collectives]
    return (
        [str(param.struct_info.placement) for param in plan.module["main"].params],
        collectives,
        plan.peak_bytes,
    )


@pytest.mark.parametrize("is_propagated", [False, True])
@pytest.mark.parametrize(
    ("name", "placement"),
    [("x", "R, R"), ("hidden", "R, S[1]"), ("w_in", "S[0], R"), ("w_out", "R, R"), ("wide", "S[1], S[0]")],
)
def test_it_plans_as_the_annotation_written_by_hand(apply_pass, name, placement, is_propagated):
    module = PropagateSharding()(mlp(**STATED)) if is_propagated else mlp(**STATED)
    changed = apply_pass(ChangePlacement(name, placement), module)
    assert outcome(changed) == outcome(mlp(**STATED | {name: placement})) != outcome(module)


@pytest.mark.parametrize("later", [lambda module: wb.parse(module.script()), LegalizeOps()])
def test_a_module_with_no_record_of_propagation_keeps_its_other_parameters(apply_pass, later):
    module = later(PropagateSharding()(mlp(**STATED)))
    changed = PropagateSharding()(apply_pass(ChangePlacement("w_out", "R, R"), module))
    assert outcome(changed)[0] == ["S[0], R", "R, S[1]", "R, R"]
    x, w_in, w_out = (np.random.default_rng(0).random(s, "float32") for s in [(8, 16), (16, 32), (32, 16)])
    np.testing.assert_allclose(wb.interpret(changed)["main"](x, w_in, w_out), x @ w_in @ w_out, rtol=1e-5)


def test_what_cannot_be_changed_is_refused():
    for module, name, placement, message in [
        (mlp(**STATED), "hiden", "R, R", "has no variable `hiden`"),
        (mlp(), "x", "R, R", "not a tensor on a mesh"),
        (mlp(**STATED), "x", "S[2], R", r"S\[2\]"),
        (LowerDistIR()(PropagateSharding()(mlp(**STATED))), "x", "R, R", "per-device program"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            ChangePlacement(name, placement)(module)
