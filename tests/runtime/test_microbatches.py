import jax
import numpy as np
import pytest

import workbench as wb

TEXT = """
@I.ir_module
class Module:
    @R.function(private=True)
    def part(
        index: R.Tensor((), "int32"), x: R.Tensor(("n", 3, 4), "float16"), w: R.Tensor((4, 2), "float16")
    ):
        rows = R.take(x, index, axis=1)
        y = R.matmul(rows, w)
        total = R.sum(y, axis=[0])
        return (total, y, index)

    @R.function
    def main(x: R.Tensor(("n", 3, 4), "float16"), w: R.Tensor((4, 2), "float16")):
        cls = Module
        results = R.call_microbatched(cls.part, (x, w), microbatches=3, stacked=[1])
        return results
"""
X = np.arange(48, dtype="float16").reshape(4, 3, 4) * 64
W = np.float16([[1, 0], [1, 0], [1, 0], [1, 1]])


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_results_are_summed_in_float32_or_stacked(executor):
    total, stack, indices = executor(wb.parse(TEXT))["main"](X, W)
    assert total.dtype == "float32" and total[0] > np.finfo("float16").max
    np.testing.assert_array_equal(total, (X.astype("float32") @ W).sum((0, 1)))
    np.testing.assert_array_equal(stack, (X @ W).swapaxes(0, 1))
    assert indices == 0 + 1 + 2


def test_it_runs_under_the_users_jit_and_grad():
    main = wb.compile(wb.parse(TEXT), results="jax")["main"]
    found = jax.jit(jax.grad(lambda w: main(X / 64, w)[0].sum()))(W)
    np.testing.assert_array_equal(found, np.tile((X / 64).sum((0, 1))[:, None], 2))


def test_it_prints_and_parses_back():
    mod = wb.parse(TEXT)
    assert wb.structural_equal(wb.parse(mod.script()), mod)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("stacked=[1]", "stacked=[3]", "there are 3 results"),
        ("(total, y, index)", "total", "must return a tuple"),
        ("(total, y, index)", "(total, y, index > index)", "has no sum"),
        ("(x, w), micro", "(x,), micro", "takes 3 arguments"),
    ],
)
def test_mistakes_are_named(old, new, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.parse(TEXT.replace(old, new))
