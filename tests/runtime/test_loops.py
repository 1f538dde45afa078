"""Functions that call themselves last run as loops, on both executors."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import workbench as wb
from workbench import limits
from workbench.analysis.loops import loop_of
from workbench.runtime.numpy_backend import NumpyBackend

both_executors = pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
INDEX, VECTOR = 'R.Tensor((), "int32")', 'R.Tensor(("n",), "float32")'
X = np.arange(4, dtype="float32")


def looping(step, goes_on="i < R.const(4)", *, pure=True):
    """`step` gives `new` from the counter `i`, the carried `y` and the unchanged `x`."""
    lines = "\n            ".join(step.splitlines())
    return wb.parse(f"""
@I.ir_module
class Module:
    @R.function(private=True, pure={pure})
    def loop(i: {INDEX}, y: {VECTOR}, x: {VECTOR}) -> {VECTOR}:
        n = T.int64()
        if {goes_on}:
            {lines}
            out = Module.loop(i + R.const(1), new, x)
        else:
            out = y
        return out

    @R.function(pure={pure})
    def main(y: {VECTOR}, x: {VECTOR}):
        return Module.loop(R.const(0), y, x)""")


WRITE = "new = R.scatter_nd(y, R.reshape(i, (1, 1)), R.take(x, R.reshape(i, (1,))))"


@both_executors
def test_a_loop_needs_no_stack(executor, monkeypatch):
    monkeypatch.setattr(limits, "CALL_DEPTH", replace(limits.CALL_DEPTH, most=10))
    assert executor(looping("new = y + x", "i < R.const(50)"))["main"](X, X).tolist() == (51 * X).tolist()


def test_a_loop_with_a_branch_in_it_is_one_program(compilations):
    module = looping("if R.sum(y) > R.const(10.0):\n    new = y - x\nelse:\n    new = y + x + x")
    assert wb.compile(module)["main"](X, X).tolist() == (3 * X).tolist()  # by way of 3, 2 and 1 times X
    assert len(compilations) == 1


def test_a_counted_loop_has_a_gradient_inside_jit():
    main = wb.compile(looping("new = y * x"))["main"]
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: main(X, x).sum()))(X), 4 * X**4)


def test_a_loop_on_data_works_under_vmap_and_a_bare_grad():
    main = wb.compile(looping("new = y * x", "R.max(y) < R.const(20.0)"))["main"]
    assert jax.vmap(main)(np.float32([[1], [3]]), np.float32([[2], [3]])).tolist() == [[32], [27]]
    assert jax.grad(lambda x: main(np.float32([3]), x).sum())(np.float32([3])).tolist() == [18]


@both_executors
@pytest.mark.parametrize("pure", [True, False])
def test_rows_are_written_in_place_and_the_argument_is_not(executor, pure, monkeypatch):
    module = looping(WRITE if pure else f'R.assert_op(i < R.const(9), format="")\n{WRITE}', pure=pure)
    monkeypatch.delattr(NumpyBackend, "scatter")  # which copies
    zeros = np.zeros(4, "float32")
    assert executor(module)["main"](zeros, X).tolist() == X.tolist()
    assert not zeros.any()


def test_a_tensor_that_is_read_again_is_not_written_in_place():
    module = looping(WRITE.replace("new", "written") + "\nnew = written + y")
    assert not loop_of(module, "loop").stacks
    assert wb.interpret(module)["main"](np.zeros(4, "float32"), X).tolist() == [0, 4, 4, 3]


@both_executors
@pytest.mark.parametrize("size", [3, 0])
def test_a_failed_check_in_a_step_names_its_line(executor, size):
    with pytest.raises(wb.WorkbenchError, match="out of range") as caught:
        executor(looping(WRITE))["main"](X[:size], X[:size])
    assert "R.take" in caught.value.location.text


@both_executors
def test_what_is_never_reached_need_not_fit(executor):
    empty, read = X[:0], "new = y + R.take(x, i)"
    guarded = f"if i > R.const(9):\n    {read}\nelse:\n    new = y"
    for module in looping(read, "i < R.const(0)"), looping(guarded):
        assert executor(module)["main"](empty, empty).shape == (0,)


@both_executors
def test_only_a_loop_with_no_count_has_a_limit(executor, monkeypatch):
    monkeypatch.setattr(limits, "LOOP_STEPS", replace(limits.LOOP_STEPS, most=3))
    assert executor(looping("new = y + x"))["main"](X, X).tolist() == (5 * X).tolist()
    assert executor(looping("new = y + x", "i != R.const(3)"))["main"](X, X).tolist() == (4 * X).tolist()
    with pytest.raises(wb.WorkbenchError, match="Does it ever end"):
        executor(looping("new = y - x", "i != R.const(4)"))["main"](X, X)
