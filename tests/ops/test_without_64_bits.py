"""Inside the user's own trace JAX has no 64-bit types, and operators on narrower ones must not need any."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from ops.dialects import Ours
from ops.harness import FULL_SWEEP, Case, Data, case, data, given, sample, tables
from ops.results import assert_close

import workbench as wb
from workbench.ir import Op

pytestmark = pytest.mark.filterwarnings("error")

LARGE = [2**31 - 1, 2**31 - 2, 2**31 - 7, 5]
HARD = [
    *(case(name, given(LARGE), dtypes=["int32"]) for name in ("mean", "variance")),
    case("std", given([100_000, -100_000, 3]), dtypes=["int32"]),
    case("log_add_exp", given([2**30 + 1]), given([0]), dtypes=["int32"]),
    case("astype", given([4e9, -1.5, 2.0**40 + 2.0**20, np.nan, 1e30]), "uint32"),
    case("dequantize", given(LARGE, "int32"), given(0.5), given(-9, "int32")),
    *(case("take", data(3), given([2**32 - 2, 1], "uint32"), mode=mode) for mode in ("clip", "wrap")),
    case("nn.avg_pool1d", given([[[2**31, 2**30]]]), 2, dtypes=["uint32"]),
    case("image.resize2d", given([[[LARGE]]]), (1, 7), dtypes=["int32"]),
    case("nn.nll_loss", data(2, 3), given([2, -100], "int32")),
]


def narrowed(original: Case, dtype: str) -> Case:
    return original.typed(dtype).map(
        lambda x: replace(x, dtype="int32") if isinstance(x, Data) and x.dtype == "int64" else x
    )


def is_32_bit(each: Case) -> bool:
    try:
        results = Ours().inferred(each)
    except wb.WorkbenchError:  # it takes no other indices than int64
        return False
    dtypes = [x.dtype for x in (*results, *each.tensors)]
    return not any(dtype == "shape" or dtype.endswith("64") for dtype in dtypes)


def test_no_operator_asks_for_64_bits():
    for name, cases in tables().cases.items():
        if not Op.registry[name].on_host:
            typed = [narrowed(x, dtype) for x in cases for dtype in ("float32", "int32") if dtype in x.dtypes]
            for each in filter(is_32_bit, sample(typed, 1, name)):
                main = wb.compile(Ours.module([each]))["main"]
                if each.tensors:
                    results = jax.tree.leaves(jax.eval_shape(main, *each.draw()))
                    assert [x.dtype.name for x in results] == [x.dtype for x in Ours().inferred(each)], each


def test_values_that_need_more_than_32_bits_on_the_way():
    cases = [each.typed() for each in HARD]
    module, args = Ours.module(cases), [array for each in cases for array in each.draw()]
    main, expected = wb.compile(module)["main"], wb.interpret(module)["main"](*args)
    batched = jax.jit(jax.vmap(jax.jit(main)))(*(x[None] for x in args))
    runs = [[x[0] for x in batched], *([jax.jit(main)(*args)] if FULL_SWEEP else [])]
    for results in runs:
        for each, got, wanted in zip(cases, results, expected, strict=True):
            assert_close(got, wanted, each, "jax.jit")


def test_a_gradient_passes_beside_integers():
    main = wb.compile(
        wb.parse("""
@R.function
def main(scores: R.Tensor((2, 3), "float32"), targets: R.Tensor((2,), "int32")):
    scale = R.astype(R.mean(targets), "float32") + R.sum(R.arange(0.5, 2, 1, "float32"))
    return R.nn.nll_loss(scores, targets) * scale
""")
    )["main"]
    gradient = jax.grad(jax.jit(main))(np.zeros((2, 3), "float32"), np.int32([2, 0]))
    assert gradient.tolist() == [[0, 0, -1.5], [-1.5, 0, 0]]
