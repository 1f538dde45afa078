"""`R.call_microbatched` on a mesh: the numbers of one device, and one all-reduce of each sum."""

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import nested_bindings, reachable

TEXT = """
@I.ir_module
class Module:
    @R.function(private=True)
    def products(a: R.Tensor((4, 8), "DTYPE"), w: R.Tensor((8, 6), "DTYPE")):
        y = R.matmul(a, w)
        outer = R.matmul(R.permute_dims(y), a)
        gradient = R.permute_dims(outer)
        return (y, gradient)

    @R.function(private=True)
    def part(index: R.Tensor((), "int32"), x: R.Tensor((4, 3, 8), "DTYPE"), w: R.Tensor((8, 6), "DTYPE")):
        cls = Module
        rows = R.take(x, index, axis=1)
        first = cls.products(rows, w)
        second = cls.products(R.abs(rows), w)
        both = R.add(first[1], second[1])
        return (R.astype(both, "float32"), first[0])

    @R.function
    def main(x: R.Tensor((4, 3, 8), "DTYPE"), w: R.Tensor((8, 6), "DTYPE")):
        cls = Module
        results = R.call_microbatched(cls.part, (x, w), microbatches=3, stacked=[1])
        summed = results[0]
        total = summed
        once = cls.products(R.sum(x, axis=[1]), w)
        return (total, results[1], once)
"""
LAYOUTS = {
    "data": ((2,), {"x": "S[0]"}),
    "uneven": ((3,), {"x": "S[0]"}),
    "data and tensor": ((2, 2), {"x": "S[0], R", "w": "R, S[1]"}),
    "two data axes": ((2, 2), {"x": "S[0], S[0]"}),
    "scattered": ((2,), {"x": "S[0]", "w": "R", "summed": "R", "total": "S[0]"}),
}


def collectives(lowered, function):
    """The kinds of collective in a function and all that it calls."""
    calls = (b.value for name in reachable(lowered, [function]) for b in nested_bindings(lowered[name]))
    return [kind for call in calls if (kind := getattr(getattr(call, "op", None), "collective", None))]


@pytest.mark.filterwarnings("ignore:dimension")
@pytest.mark.sliced(first=5, second=2)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sums_are_reduced_after_the_loop(layout, dtype):
    shape, placements = LAYOUTS[layout]
    mod = wb.parse(TEXT.replace("DTYPE", dtype))
    annotated = wb.transform.AnnotateSharding(wb.DeviceMesh(shape, range(np.prod(shape))), placements)(mod)
    rng = np.random.default_rng(0)
    args = [rng.integers(-2, 3, shape).astype(dtype) for shape in [(4, 3, 8), (8, 6)]]
    lowered = wb.transform.LowerDistIR()(annotated)
    assert collectives(lowered, "part") == []
    after = "reduce_scatter" if layout == "scattered" else "all_reduce"
    assert sorted(collectives(lowered, "main")) == sorted([after, "all_reduce"])
    assert wb.structural_equal(wb.parse(lowered.script()), lowered)
    for run in [wb.interpret(lowered), *([wb.compile(annotated)] if dtype == "float32" else [])]:
        np.testing.assert_equal(run["main"](*args), wb.interpret(mod)["main"](*args))


def test_addends_written_by_hand_add_up_to_the_value():
    mod = wb.parse("""
@R.function
def main(x: R.Tensor((4, 6), "float32")):
    copies = R.dist.annotate_sharding(x, R.device_mesh((2,), I.Range(0, 2)), "R")
    stack = R.dist.addends(copies, R.device_mesh((2,), I.Range(0, 2)), [0])
    return (stack, R.dist.sum_addends(R.concat([stack, stack])))
""")
    x = np.arange(24, dtype="float32").reshape(4, 6)
    stack, total = wb.interpret(wb.transform.LowerDistIR()(mod))["main"](x)
    np.testing.assert_equal((stack.sum(0), total), (x, 2 * x))
