"""A run of bindings that is too long for one per-device function."""

import numpy as np
import pytest

import workbench as wb
from workbench.script import relax as R
from workbench.sharding import spmd_lowering


@pytest.mark.parametrize("most", [16, 17, 18, 19])
def test_it_is_not_cut_between_a_transpose_and_the_product_that_takes_it_in(most, monkeypatch):
    ws = wb.Workspace()
    with ws.function("main"):
        x, w = R.arg("x", R.Tensor((2, 64), "float32")), R.arg("w", R.Tensor((64, 64), "float32"))
        for _ in range(15):
            x = R.tanh(R.linear(x, w))
        R.func_ret_value(x)
    annotated = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})(ws.module)
    whole = wb.plan(annotated)
    monkeypatch.setattr(spmd_lowering, "MAX_REGION_BINDINGS", most)
    lowered = wb.transform.LowerDistIR()(annotated)
    assert len(lowered.functions) > 3 and wb.plan(lowered).peak_bytes < whole.peak_bytes + 64 * 64
    inputs = np.ones((2, 64), "float32"), np.eye(64, dtype="float32")
    np.testing.assert_allclose(*(wb.interpret(each)["main"](*inputs) for each in (lowered, ws.module)), 1e-6)
