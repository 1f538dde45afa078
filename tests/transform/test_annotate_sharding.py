"""Annotating a finished module by the names of its tensors."""

import numpy as np
import pytest

import workbench as wb
from workbench.script import relax as R
from workbench.transform import AnnotateSharding, DeadCodeElimination, LowerDistIR, PropagateSharding

MESH = wb.DeviceMesh((2,), range(2))
MLP = """
@I.ir_module
class Module:
    {infos}
    @R.function
    def main(
        x: R.Tensor(("n", 4), "float32"), w1: R.Tensor((4, 6), "float32"), w2: R.Tensor((6, 4), "float32")
    ):
        with R.dataflow():
            {first}
            hidden = R.matmul(x, w1)
            {second}
            y = R.matmul(R.nn.relu(hidden), w2)
            R.output(y)
        return y
"""
PLAIN = MLP.format(infos="", first="", second="")


def test_it_is_like_annotating_by_hand():
    by_hand = MLP.format(
        infos='I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})',
        first='x = R.dist.annotate_sharding(x, "mesh[0]", "R")',
        second='hidden = R.dist.annotate_sharding(hidden, "mesh[0]", "S[1]")',
    )
    annotated = AnnotateSharding(MESH, {"x": "R", "hid*": "S[1]"})(wb.parse(PLAIN))
    wb.check_well_formed(annotated)
    wb.assert_structural_equal(DeadCodeElimination()(annotated), wb.parse(by_hand))


def test_the_first_pattern_that_matches_holds():
    sharded = PropagateSharding()(AnnotateSharding(MESH, {"w1": "S[1]", "w?": "S[0]"})(wb.parse(PLAIN)))
    assert [str(param.struct_info.placement) for param in sharded["main"].params] == ["R", "S[1]", "S[0]"]


def test_a_second_mesh_joins_the_first():
    other = wb.DeviceMesh((2,), [2, 3])
    module = AnnotateSharding(other, {"y": "S[0]"})(AnnotateSharding(MESH, {"x": "S[0]"})(wb.parse(PLAIN)))
    assert module.global_infos["mesh"] == (MESH, other)
    assert AnnotateSharding(MESH, {"w1": "R"})(module).global_infos["mesh"] == (MESH, other)


def test_branches_and_a_returned_parameter():
    module = wb.parse("""
@I.ir_module
class Module:
    @R.function
    def same(x: R.Tensor((4,), "float32")):
        return x

    @R.function
    def main(c: R.Tensor((), "bool"), x: R.Tensor((4,), "float32")):
        if c:
            inner = R.exp(x)
            y = R.add(inner, x)
        else:
            y = Module.same(x)
        return y
""")
    annotated = AnnotateSharding(MESH, {"x": "S[0]", "inner": "R"})(module)
    wb.check_well_formed(annotated)
    assert annotated.script().count("annotate_sharding") == 3
    main, x = wb.compile(PropagateSharding()(annotated))["main"], np.arange(4, dtype="float32")
    np.testing.assert_allclose(main(np.array(True), x), np.exp(x) + x, rtol=1e-6)
    np.testing.assert_allclose(main(np.array(False), x), x)


def test_each_device_can_index_a_constant():
    ws, table = wb.Workspace(), np.arange(12, dtype="float32").reshape(6, 2)
    with ws.function("main"):
        R.func_ret_value(R.take(R.const(table), R.arg("ids", R.Tensor((4,), "int64")), axis=0))
    lowered = LowerDistIR()(PropagateSharding()(AnnotateSharding(MESH, {"ids": "S[0]"})(ws.module)))
    ids = np.array([5, 0, 2, 2])
    np.testing.assert_array_equal(wb.compile(lowered)["main"](ids), table[ids])


@pytest.mark.parametrize(
    ("mesh", "placements", "complaint"),
    [
        (MESH, {"x": "R", "z*": "R"}, r"no tensor is left to match 'z\*'"),
        (MESH, {"x": "S[2]"}, "'x' matches `x`, but .*dimension 2"),
        (MESH, {"hidden": "S[0], R"}, "one entry for each axis"),
        (MESH, {"x": "rows"}, "a placement has"),
        (MESH, ["x"], "go by name"),
        ((2,), {"x": "R"}, "takes a mesh"),
    ],
)
def test_bad_requests_are_refused(mesh, placements, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        AnnotateSharding(mesh, placements)(wb.parse(PLAIN))
