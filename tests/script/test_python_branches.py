"""Python's own branches never take one side of a condition that only a run can decide."""

from contextlib import nullcontext

import numpy as np
import pytest

import workbench as wb
from workbench.script import ir as I, relax as R, te, tir as T
from workbench.script.ir_builder import IRBuilder

# Each is given an index and an element.
BRANCHES = [
    lambda i, x: 1 if i == 0 else 2,
    lambda i, x: 1 if i != 0 else 2,
    lambda i, x: 1 if i % 2 == 0 else 2,
    lambda i, x: 1 if np.int64(0) == i else 2,
    lambda i, x: 1 if i == np.array(0) else 2,
    lambda i, x: 1 if x == 0 else 2,
    lambda i, x: 1 if x != x else 2,
    lambda i, x: 1 if (x > 0) == np.True_ else 2,
    lambda i, x: 1 if (i, 1) == (0, 1) else 2,
    lambda i, x: 1 if i in [0, 1] else 2,
    lambda i, x: 1 if i in {0, 1} else 2,
    lambda i, x: 1 if i + 1 in range(2) else 2,
    lambda i, x: {0: 1}.get(i // 2, 2),
    lambda i, x: i == 0 or x > 0,
    lambda i, x: i == 0 and x > 0,
    lambda i, x: not i == 0,  # noqa: SIM201
    lambda i, x: all([i == 0]),
    lambda i, x: max(x, 0),
    lambda i, x: min(i, 2),
]


def in_frames(formula):
    with IRBuilder(), T.prim_func():
        X = T.arg("X", T.Buffer((4,), "float32"))
        with T.serial(4) as i:
            T.buffer_store(X, formula(i, X[i]), [i])


def in_a_formula(formula):
    X = te.placeholder((4,))
    te.compute((4,), lambda i: formula(i, X[i]))


def beside_a_formula(formula):
    formula(te.reduce_axis((0, 4)), te.placeholder((4,))[0])


def in_emit_te(formula):
    with wb.Workspace().function("main"):
        x, k = R.arg("x", R.Tensor((4,), "float32")), R.arg("k", T.int64)
        R.emit_te(lambda X, index: formula(index, X[0]), x, k)


def in_a_helper(formula):
    @T.prim_func
    def kernel(X: T.Buffer((4,), "float32")):
        for i in range(4):
            X[i] = formula(i, X[i])


@pytest.mark.parametrize("write", [in_frames, in_a_formula, in_emit_te, in_a_helper])
def test_a_branch_is_refused_at_its_line(write):
    for branch in BRANCHES:
        with pytest.raises(
            wb.WorkbenchError, match=r"only known when the program runs.*T\.if_then_else"
        ) as caught:
            write(branch)
        assert caught.value.location.line == branch.__code__.co_firstlineno
    assert T.int64() != 4  # the kernel has ended


def test_the_pieces_of_a_formula_are_refused_outside_it():
    for branch in BRANCHES[:10]:
        with pytest.raises(wb.WorkbenchError, match="only known when the program runs"):
            beside_a_formula(branch)
    flag = te.placeholder(())
    for use in (lambda: 1 if flag else 2, lambda: flag == 0, lambda: flag[()] in np.arange(2)):
        with pytest.raises(wb.WorkbenchError):
            use()


def test_a_builtin_in_a_decorated_kernel_is_refused():
    with pytest.raises(wb.WorkbenchError, match=r"(?s)cannot branch.*any\(\[i == 0"):

        @T.prim_func
        def kernel(X: T.Buffer((4,), "float32")):
            for i in range(4):
                X[i] = any([i == 0, i == 3])


def test_decorated_source_branches_when_it_runs():
    scale = None

    @I.ir_module
    class Module:
        @T.prim_func
        def kernel(Out: T.Buffer((4,), "int32")):
            for i in range(4):
                Out[i] = (scale or 7) if i == 0 or i == 3 else i

        @R.function
        def main():
            return R.call_tir(Module.kernel, (), R.Tensor((4,), "int32"))

    assert wb.interpret(Module)["main"]().tolist() == [7, 1, 2, 7]


def test_a_comparison_of_shapes_that_a_run_decides_is_refused():
    A, B = (te.placeholder((size, 4)) for size in "nm")
    for branch in (
        lambda: 1 if A.shape == (4, 4) else 2,
        lambda: 1 if A.shape != (4, 4) else 2,
        lambda: 1 if A.shape == B.shape else 2,
        lambda: 1 if (4, 4) in [A.shape] else 2,
        lambda: 1 if A.shape in {(4, 4)} else 2,
    ):
        with pytest.raises(wb.WorkbenchError, match="only known when the program runs") as caught:
            te.compute((), branch)
        assert caught.value.location.line == branch.__code__.co_firstlineno


def test_shapes_still_compare():
    def add(A, B, C):
        n = A.shape[0]
        assert A.shape == B.shape == (n, 4) != C.shape
        assert A.shape != (4, 5)
        assert A.shape != (n + 1, 4)
        assert A.shape == (2 * n - n, np.int64(4))
        assert C.shape in {(4,)}
        assert B.shape[0] == n != n + 1
        assert n * 2 == n + n
        return te.compute(A.shape, lambda i, j: A[i, j] + (B[i, j] if A.shape == B.shape else C[j]))

    ws = wb.Workspace()
    with ws.function("main"):
        x, y = (R.arg(name, R.Tensor(("n", 4), "float32")) for name in "xy")
        assert x.struct_info.shape == y.struct_info.shape != (4, 4)
        assert x.struct_info.shape[0] not in {1, 4}
        R.func_ret_value(R.emit_te(add, x, y, R.const([0.0] * 4)))
    ones = np.ones((2, 4), "float32")
    np.testing.assert_array_equal(wb.interpret(ws.module)["main"](ones, ones), ones * 2)


@pytest.mark.parametrize("opened", [lambda: wb.Workspace().function("main"), IRBuilder])
def test_python_cannot_branch_on_a_relax_value(opened):
    with opened() as outer, R.function() if isinstance(outer, IRBuilder) else nullcontext():
        x, y = (R.arg(name, R.Tensor((), "float32")) for name in "xy")
        flag = R.arg("flag", T.bool)
        for condition in (
            lambda: x == y,
            lambda: x != y,
            lambda: x == 0,
            lambda: x == R.const(0.0),
            lambda: x > y,
            lambda: flag,
            lambda: R.const(False),
        ):
            with pytest.raises(wb.WorkbenchError, match=r"(?s)R\.If.*test_python_branches"):
                bool(condition())
        assert {x: 1, y: 2}[y] == 2
        R.func_ret_value(x)


def test_an_index_map_cannot_branch():
    with pytest.raises(wb.WorkbenchError, match="cannot branch"):
        T.index_map(lambda i: (1 if i == 0 else i,))


def test_a_loop_nest_cannot_branch_on_a_size(monkeypatch):
    monkeypatch.setattr(R.exp, "loop_nest_rule", lambda x: x if x.shape[0] == 1 else None)
    module = wb.parse('@R.function\ndef main(x: R.Tensor(("n",), "float32")):\n    return R.exp(x)')
    with pytest.raises(wb.WorkbenchError, match="cannot branch"):
        wb.transform.LegalizeOps()(module)
