"""However a reduction is spelled, the executor, sharding and fusion see the same one."""

import random

import numpy as np
import pytest

import workbench as wb
from workbench.runtime.kernels.reference import run_reference

MODULE = """
@I.ir_module
class Module:
    @T.prim_func
    def kernel(A: T.Buffer((4, 6), "int32"), B: T.Buffer((6, 3), "int32"), C: T.Buffer((4, 3), "int32")):
        for i, j, k in T.grid(4, 3, 6):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = {start}
                C[vi, vj] = {update}

    @R.function
    def main(a: R.Tensor((4, 6), "int32"), b: R.Tensor((6, 3), "int32")):
        return R.call_tir(Module.kernel, (a, b), R.Tensor((4, 3), "int32"))
"""
OWN, LEFT, RIGHT = "C[vi, vj]", "A[vi, vk]", "B[vk, vj]"
FORMS = {"add": "({} + {})", "mul": "({} * {})", "min": "T.min({}, {})", "max": "T.max({}, {})"}
STARTS = {"add": 0, "mul": 1, "min": 99, "max": -99}
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
REDUCTION, ANCHOR = 3, 4
A, B = (
    np.random.default_rng(0).choice([-2, -1, 1, 2, 3], shape).astype("int32") for shape in [(4, 6), (6, 3)]
)


def spelled(rng, combiner, operands):
    """Any order and association of pairs of a sign and a text. At least one sign is positive."""
    if len(operands) == 1:
        return operands[0][1]
    while True:
        operands, cut = rng.sample(operands, len(operands)), rng.randrange(1, len(operands))
        left, right = operands[:cut], operands[cut:]
        sign = rng.choice(right)[0]
        if any(each > 0 for each, _ in left):
            sides = (left, [(each * sign, text) for each, text in right])
            form = FORMS[combiner] if sign > 0 else "({} - {})"
            return form.format(*(spelled(rng, combiner, side) for side in sides))


def findings(update, start=0):
    """The tier, the collectives and the fusion pattern, and the result, which sharding must keep."""
    module = wb.parse(MODULE.format(update=update, start=start))
    sharded = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"a": "S[1]", "b": "S[0]"})(module)
    *_, result = run_reference(module["kernel"], [A, B, np.zeros((4, 3), "int32")])
    for each in (module, wb.transform.LowerDistIR()(sharded)):
        np.testing.assert_array_equal(wb.interpret(each)["main"](A, B), result, update)
    tier = wb.kernel_tiers(module)[0].tier
    pattern = wb.transform.AnnotateTIROpPattern()(module)["kernel"].attrs["op_pattern"]
    return (tier, {each.kind for each in wb.plan(sharded).collectives}, pattern), result


@pytest.mark.parametrize("combiner", FORMS)
def test_every_spelling_is_one_reduction(combiner):
    rng, arrays = random.Random(combiner), {LEFT: A[:, :, None], RIGHT: B[None]}
    for _ in range(12):
        texts = [LEFT, RIGHT, *rng.choices([LEFT, RIGHT], k=rng.randrange(3))]
        terms = [(rng.choice([1, -1]) if combiner == "add" else 1, text) for text in texts]
        update = spelled(rng, combiner, [(1, OWN), *terms])
        found, result = findings(update, STARTS[combiner])
        assert found == ("reduce", {"all_reduce"}, REDUCTION), update
        stacked = np.stack(np.broadcast_arrays(*(sign * arrays[text] for sign, text in terms)))
        np.testing.assert_array_equal(result, UFUNCS[combiner].reduce(stacked, (0, 2), "int32"), update)


@pytest.mark.parametrize("update", ["{c} + {a} * {b}", "{a} * {b} + {c}", "{b} * {a} + {c}"])
def test_every_spelling_of_a_matmul_is_one(update):
    found, result = findings(update.format(c=OWN, a=LEFT, b=RIGHT))
    assert found == ("dot", {"all_reduce"}, ANCHOR)
    np.testing.assert_array_equal(result, A @ B)


@pytest.mark.parametrize(
    "update",
    [
        "{a} * {b} - {c}",
        "{a} - ({b} + {c})",
        "{c} + {a} + {b} + {c}",
        "{c} * {a} + {b}",
        "{c} + {c} * {a} * {b}",
        "T.max({c} + {a}, {b})",
        "T.max(T.min({c}, {a}), {b})",
    ],
)
def test_a_near_miss_is_a_reduction_to_none(update):
    (tier, collectives, pattern), _ = findings(update.format(c=OWN, a=LEFT, b=RIGHT))
    assert tier == "loop" and "all_reduce" not in collectives and pattern != ANCHOR


def test_the_parentheses_of_a_term_are_kept():
    """Opening them would add the small number to a large one, and lose it."""
    total, x = wb.tir.Buffer("C", ())[()], wb.tir.Symbol("x", "float32")
    term = 1.0 + (x - x * 1.5)
    assert wb.tir.match_reduction(wb.tir.Store(total, term + total)) == ("add", term)
