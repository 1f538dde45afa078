"""Partial sums share a collective where linear calls add them up, and travel in the dtype asked for."""

import numpy as np
import pytest

import workbench as wb
from workbench.ir.dtypes import numpy_dtype
from workbench.transform import AnnotateSharding, LegalizeOps, LowerDistIR

MESH = wb.DeviceMesh((2,), range(2))
PRODUCTS = """
@I.ir_module
class Module:
    @R.function(private=True)
    def layer(x: R.Tensor((4, 6), "{dtype}"), w: R.Tensor((6, 4), "{dtype}")):
        a = R.matmul(x, w)
        b = R.matmul(R.abs(x), w)
        y = {result}
        return y

    @R.function
    def main(x: R.Tensor((4, 6), "{dtype}"), w: R.Tensor((6, 4), "{dtype}")):
        R.func_attr({attrs})
        z = Module.layer(x, w)
        return z
"""


def checked(result, dtype="float32", attrs=(), placements=(), lower=lambda module: module):
    """The collectives of the products, whose small integers make every order of summing exact."""
    plain = wb.parse(PRODUCTS.format(dtype=dtype, result=result, attrs={"num_input": 2, **dict(attrs)}))
    module = lower(AnnotateSharding(MESH, {"x": "S[1]", "w": "S[0]", **dict(placements)})(plain))
    x, w = (np.arange(24).reshape(shape) % 5 - 2 for shape in [(4, 6), (6, 4)])
    args = [each.astype(numpy_dtype(dtype)) for each in (x, w)]
    found = wb.interpret(LowerDistIR()(module))["main"](*args)
    np.testing.assert_array_equal(found, wb.interpret(plain)["main"](*args))
    return [(each.kind, each.bytes) for each in wb.plan(module).collectives]


@pytest.mark.parametrize(
    ("result", "sent"),
    [
        ("R.permute_dims(a) - R.reshape(-b, (4, 4)) * R.const(2.0)", [64]),
        ("R.sum(a, 0) + R.take(b, R.const(1), 0)", [16]),
        ("a + b + R.const(1.0)", [64]),
        ("a + R.const(1.0) + b", [64, 64]),
        ("a * b", [64, 64]),
        ('a * R.const(float("inf")) + b', [64, 64]),
        ('R.astype(a, "float16") + R.astype(b, "float16")', [64, 64]),
    ],
)
def test_only_linear_calls_are_made_before_the_all_reduce(result, sent):
    with np.errstate(invalid="ignore"):
        assert checked(result) == [("all_reduce", nbytes) for nbytes in sent]


def test_a_sum_that_is_wanted_in_shards_takes_one_reduce_scatter():
    assert checked("a + b", placements={"z": "S[0]"}) == [("reduce_scatter", 64)]


@pytest.mark.parametrize(
    ("dtype", "placement", "lower"),
    [("bfloat16", "R", LegalizeOps()), ("bfloat16", "S[0]", LowerDistIR()), ("float32", "R", LowerDistIR())],
)
def test_a_callee_sends_the_dtype_that_its_caller_asks_for(dtype, placement, lower):
    found = checked("a * b", dtype, {"reduce_dtype": "bfloat16"}, {"z": placement}, lower)
    assert [nbytes for _, nbytes in found] == [32, 32]


def test_the_parts_are_rounded_but_a_scalar_is_not():
    module = wb.parse("""
@R.function
def main(x: R.Tensor((2, 2), "float32")):
    R.func_attr({"reduce_dtype": "bfloat16"})
    return R.sum(x, 0), R.sum(x)
""")
    x, module = np.array([[257, 1], [0, 1]], "float32"), AnnotateSharding(MESH, {"x": "S[0]"})(module)
    for program in (wb.compile(module), wb.interpret(LowerDistIR()(module))):
        assert [each.tolist() for each in program["main"](x)] == [[256, 2], 259]


def test_only_a_float_can_be_asked_for():
    with pytest.raises(wb.WorkbenchError, match="`main` has the reduce_dtype 'int8'"):
        checked("a + b", attrs={"reduce_dtype": "int8"})
