"""Annotating a finished module by the names of its tensors."""

import pickle
import random

import numpy as np
import pytest

import workbench as wb
from workbench.analysis.name_patterns import NamePattern, patterns_for
from workbench.script import relax as R
from workbench.transform import (
    AnnotateSharding,
    BindParams,
    DeadCodeElimination,
    FoldConstant,
    LowerDistIR,
    PropagateSharding,
)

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


@pytest.mark.parametrize("seed", range(5))
def test_written_patterns_match_the_names_that_they_were_written_for_and_no_others(seed):
    rng = random.Random(seed)
    forms = ["w{}", "w_{}", "a.{}.b.{}", "w{}[0]", "*{}", "{{1..{}}}", "w0{}"]
    for _ in range(40):
        among = {form.format(n, n % 2) for form in rng.sample(forms, 3) for n in range(24)}
        step = rng.choice([1, 1, 2, 5])
        names = [x for x in sorted(among, key=len)[::step] if rng.random() < 0.9]
        patterns = list(map(NamePattern, patterns_for(names, among)))
        assert {x for x in among if any(each.matches(x) for each in patterns)} == set(names)


def test_layers_share_a_pattern():
    layers = [f"layers.{n}.up" for n in range(12)]
    assert patterns_for(layers, [*layers, "layers.0.down"]) == ["layers.*.up"]
    assert patterns_for(layers[1::3], layers) == ["layers.{1..10..3}.up"]


def test_an_operand_is_annotated_for_one_call_alone():
    annotation = 'R.dist.annotate_sharding({}, "mesh[0]", "{}")'
    by_hand = MLP.format(
        infos='I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})',
        first=f"w1 = {annotation.format(annotation.format('w1', 'S[0]'), 'R')}",
        second="",
    )
    annotated = AnnotateSharding(MESH, {}, operands={"hidden": {1: "S[0] -> R"}})(wb.parse(PLAIN))
    wb.assert_structural_equal(annotated, wb.parse(by_hand))
    with pytest.raises(wb.WorkbenchError, match="to match 'hidden' with an operand 2"):
        AnnotateSharding(MESH, {}, operands={"hidden": {2: "R"}})(annotated)


def test_a_bound_weight_keeps_its_name_and_its_dimensions_through_folding_and_saving(tmp_path):
    module = wb.parse("""
        @R.function
        def main(
            x: R.Tensor((8, 4), "float32"), w: R.Tensor((6, 4), "float32"), v: R.Tensor((12,), "float32")
        ):
            return R.matmul(R.linear(x, w), R.reshape(v, (6, 2)))
    """)
    values = {"w": np.ones((6, 4), "float32"), "v": np.ones(12, "float32")}
    wb.save(FoldConstant()(BindParams("main", values)(module)), tmp_path / "saved")
    for folded in (loaded := wb.load(tmp_path / "saved"), pickle.loads(pickle.dumps(loaded))):
        first = PropagateSharding()(AnnotateSharding(MESH, {"w": "S[0]"})(folded))["main"].body.bindings[0]
        assert (first.var.struct_info.tensor_sinfo.dims, str(first.var.struct_info.placement)) == (
            (4, 6),
            "S[1]",
        )
        with pytest.raises(wb.WorkbenchError, match="no tensor is left to match 'v'"):
            AnnotateSharding(MESH, {"v": "S[0]"})(folded)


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
    only_one = AnnotateSharding(MESH, {"same:x": "S[0]"})(module)
    assert (only_one["main"], only_one.script().count("annotate_sharding")) == (module["main"], 1)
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
