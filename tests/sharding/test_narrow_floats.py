"""The parts of a reduction of 16-bit floats travel as float32."""

import numpy as np
import pytest
from sharding.sharded_programs import covering

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.transform import (
    AnnotateSharding,
    LegalizeOps,
    LowerDistIR,
    LowerGlobalViewToLocalView,
    PropagateSharding,
)

MESH = wb.DeviceMesh((2,), range(2))
VALUES = {"float16": [40000, 40000, -40000, -39968], "bfloat16": [256, 1, -256, 0]}
RESULTS = {
    "R.sum(x)": lambda x: x.sum(),
    "R.mean(x)": lambda x: x.mean(),
    "R.matmul(x, w)": lambda x: x.sum(),
    'R.einsum((x, w), "ij,jk->ik")': lambda x: x.sum(),
    "R.nn.conv1d(R.reshape(x, (1, 4, 1)), R.reshape(w, (1, 4, 1)))": lambda x: x.sum(),
}
BY_HAND = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def mean(X: T.Buffer((4,), "float16"), Y: T.Buffer((), "float16")):
        total = T.sblock_alloc_buffer((), "float16")
        total[()] = T.float16(0)
        for i in range(4):
            total[()] = total[()] + X[i]
        Y[()] = total[()] * T.float16(0.25)

    @R.function
    def main(x: R.Tensor((4,), "float16")):
        return R.call_tir(Module.mean, (x,), R.Tensor((), "float16"))
"""


def annotated(results, dtype):
    head = f'def main(x: R.Tensor((1, 4), "{dtype}"), w: R.Tensor((4, 1), "{dtype}"))'
    return AnnotateSharding(MESH, {"x": "S[1]", "w": "S[0]"})(
        wb.parse(f"@R.function\n{head}:\n    return {results}")
    )


@pytest.mark.parametrize(("dtype", "stage"), covering(VALUES, ["operators", "kernels", "local view"]))
def test_a_part_is_not_rounded_and_the_plan_counts_its_bytes(dtype, stage):
    module = annotated(f"({', '.join(RESULTS)})", dtype)
    module = module if stage == "operators" else PropagateSharding()(LegalizeOps()(module))
    module = LowerGlobalViewToLocalView()(module) if stage == "local view" else module
    x, w = np.array([VALUES[dtype]], numpy_dtype(dtype)), np.ones((4, 1), numpy_dtype(dtype))
    expected = [formula(x.astype("float64")) for formula in RESULTS.values()]
    for program in (wb.compile(module), wb.interpret(LowerDistIR()(module))):
        assert [float(each.item()) for each in program["main"](x, w)] == expected
    assert [(each.kind, each.bytes) for each in wb.plan(module).collectives] == [("all_reduce", 4)] * 5


def test_a_product_and_a_variance_stay_finite():
    module = annotated("(R.prod(x), R.variance(x))", "float16")
    x = np.array([[400, 400, 2**-6, 2**-6]], "float16")
    for stage in (module, LegalizeOps()(module)):
        found = wb.compile(stage)["main"](x, x.T)
        np.testing.assert_allclose(found, [x.prod(dtype="float64"), x.var(dtype="float64")], rtol=1e-3)


def test_a_kernel_that_sums_in_float16_is_widened():
    module = AnnotateSharding(MESH, {"x": "S[0]"})(wb.parse(BY_HAND))
    assert wb.compile(module)["main"](np.array(VALUES["float16"], "float16")) == 8


def test_an_explicit_all_reduce_is_wide_too():
    module = wb.parse(
        '@R.function\ndef main(x: R.Tensor((1,), "float16")):\n    return R.ccl.allreduce(x, "sum")'
    )
    stacked, x = wb.per_worker(module, num_workers=4), np.array(VALUES["float16"], "float16")[:, None]
    assert wb.compile(stacked)["main_per_worker"](x).ravel().tolist() == [32] * 4
    assert [each.bytes for each in wb.plan(stacked, function="main_per_worker").collectives] == [4]
