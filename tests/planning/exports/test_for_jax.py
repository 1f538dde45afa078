"""Exported specs, in plain JAX."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from planning.exports.layouts import blocks, counting, every_placement, pasted

import workbench as wb
from workbench.transform import AnnotateSharding, BindParams, LowerDistIR

SHUFFLED = wb.DeviceMesh((2, 4), [5, 2, 7, 0, 3, 6, 1, 4])
STAGES = wb.DeviceMesh((2, 2), range(4, 8)), wb.DeviceMesh((2,), [3, 1])


def held(array):
    return {jax.devices().index(x.device): np.asarray(x.data).tolist() for x in array.addressable_shards}


@pytest.mark.parametrize("meshes", [[SHUFFLED], [wb.DeviceMesh((2, 1, 4), range(8))], STAGES], ids=str)
def test_each_device_gets_the_block_that_it_has_here(meshes):
    plan = every_placement((8, 16), *meshes)
    export = plan.to_jax()
    defined = pasted(export.code)
    assert not export.differences and list(export.specs) == [x.name for x in plan.module["main"].params]
    for param in plan.module["main"].params:
        assert defined["specs"][param.name] == jax.P(*export.specs[param.name])
        assert export.meshes[param.name] == param.struct_info.mesh
        placed = jax.device_put(counting((8, 16)), defined["shardings"][param.name])
        assert held(placed) == blocks(param.struct_info)


def test_the_code_says_how_many_devices_it_needs():
    with pytest.raises(AssertionError, match="JAX_NUM_CPU_DEVICES=202"):
        pasted(every_placement((8,), wb.DeviceMesh((2,), [200, 201])).to_jax().code)


def test_it_says_which_shards_jax_refuses_and_how_to_pad_them():
    export = every_placement((10,), SHUFFLED).to_jax(["data", "model"])
    shardings = pasted(export.code)["shardings"]
    assert export.specs == {
        "on0.w0": (),
        "on0.w1": ("model",),
        "on0.w2": ("data",),
        "on0.w3": (("data", "model"),),
    }
    for note, (name, padded) in zip(export.differences, [("on0.w1", 12), ("on0.w3", 16)], strict=True):
        assert note.startswith(name) and f"to {padded}," in note
        with pytest.raises(ValueError, match=r"divisible|evenly"):
            jax.device_put(counting((10,)), shardings[name])
        jax.device_put(counting((padded,)), shardings[name])


def test_an_imported_tree_is_listed_by_its_paths_whether_it_is_bound_or_lowered():
    def model(params, x):
        for layer in params["layers"]:
            x = x @ layer["up"] @ layer["down"]
        return x * params["a_b"] * params["a"]["b"]

    layer = {"up": counting((4, 8)), "down": counting((8, 4))}
    params = {"layers": [layer] * 3, "a_b": counting((4,)), "a": {"b": counting((4,))}}
    module = wb.from_jax(model, params, counting((2, 4)))
    bound = BindParams("main", {"params_layers_1_down": layer["down"]})(module)
    annotate = AnnotateSharding(wb.DeviceMesh((4,), range(4)), {"*_up": "S[1]"})
    for each in annotate(module), annotate(bound), LowerDistIR()(annotate(bound)):
        export = wb.plan(wb.parse(each.script()) if each["main"].params[8:] else each).to_jax()
        specs, (paths, tree) = pasted(export.code)["specs"], jax.tree.flatten_with_path(params)
        specs = tree.unflatten(specs[f"params{jax.tree_util.keystr(path)}"] for path, _ in paths)
        split = {"up": jax.P(None, "axis0"), "down": jax.P("axis0")}
        assert specs == {"layers": [split] * 3, "a_b": jax.P(), "a": {"b": jax.P()}}
        assert export.code.count("for i in range(3)") == 2


def test_neither_library_is_imported():
    program = """if True:
        import sys, workbench as wb
        module = wb.parse('@R.function\\ndef main(x: R.Tensor((4,), "float32")):\\n    return R.exp(x)')
        plan = wb.plan(wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})(module))
        print(plan.to_jax().specs, plan.to_torch().placements, {"jax", "torch"} & set(sys.modules))
    """
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert printed == "{'x': ('axis0',)} {'x': (0,)} set()\n"


def test_bad_requests_are_named():
    with pytest.raises(wb.WorkbenchError, match="`main` is not sharded"):
        wb.plan(wb.from_jax(jax.numpy.exp, counting((4,)))).to_jax()
    for names in ["a"], ["a", "a"], "ab", ["a", 1]:
        with pytest.raises(wb.WorkbenchError, match="a different name for each of 2 mesh axes"):
            every_placement((8,), SHUFFLED).to_jax(names)
    with pytest.raises(wb.WorkbenchError, match="on 2 meshes"):
        _ = every_placement((8,), *STAGES).to_jax().mesh
