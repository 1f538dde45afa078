"""KV heads that a model repeats itself are sharded as if attention had been given them as they were."""

import numpy as np
import pytest

import workbench as wb
from workbench.script import relax as R
from workbench.transform import AnnotateSharding

MESH = wb.DeviceMesh((2,), range(2))
REPEATS = {
    "repeat": lambda x: R.repeat(x, 3, axis=1),
    "expand": lambda x: R.reshape(R.broadcast_to(R.expand_dims(x, 2), (1, 2, 3, 8, 4)), (1, 6, 8, 4)),
    "tile": lambda x: R.reshape(R.broadcast_to(R.expand_dims(x, 1), (1, 3, 2, 8, 4)), (1, 6, 8, 4)),
}


@pytest.mark.parametrize(
    ("for_keys", "for_values", "is_returned", "heads"),
    [
        ("repeat", "expand", False, 2),
        ("expand", "expand", True, 6),
        ("tile", "tile", False, 6),
        ("expand", "tile", False, 6),
    ],
)
def test_only_the_heads_themselves_are_gathered(for_keys, for_values, is_returned, heads):
    ws = wb.Workspace()
    with ws.function("main"):
        q, k, v = (R.arg(name, R.Tensor((1, 6 if name == "q" else 2, 8, 4), "float32")) for name in "qkv")
        keys, values = REPEATS[for_keys](k), REPEATS[for_values](v)
        operands = (R.permute_dims(each, [0, 2, 1, 3]) for each in (q, keys, values))
        R.func_ret_value((R.nn.attention(*operands, causal_mask="TopLeft"), keys if is_returned else k))
    annotated = AnnotateSharding(MESH, {"[qkv]": "S[2]"})(ws.module)
    gathers = [each.bytes for each in wb.plan(annotated).collectives if each.kind == "all_gather"]
    assert gathers == [heads * 4 * 4 * 4] * 2
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=x.struct_info.dims).astype("float32") for x in ws.module["main"].params]
    found, expected = (
        wb.interpret(x)["main"](*inputs) for x in (wb.transform.LowerDistIR()(annotated), ws.module)
    )
    np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
