"""Kernels written in Python: with the decorator, with frames, and in a workspace."""

import runpy

import numpy as np
import pytest
from corpus_cases import Case

import workbench as wb
from workbench.script import ir as I, relax as R, tir as T
from workbench.script.ir_builder import IRBuilder

COLUMNS = 3


@T.prim_func
def positive_sums(X: T.Buffer(("n", COLUMNS), "float32"), Out: T.Buffer((COLUMNS,), "float32")):
    n = T.int64()
    for j, i in T.grid(COLUMNS, n):
        with T.sblock("sum"):
            vj, vi = T.axis.remap("SR", [j, i])
            with T.init():
                Out[vj] = 0
            if X[vi, vj] > 0:
                Out[vj] = Out[vj] + X[vi, vj] * 2
            else:
                Out[vj] = Out[vj] - 1


def say_positive_sums(scale=2):
    with T.prim_func():
        T.func_name("positive_sums")
        X = T.arg("X", T.Buffer(("n", COLUMNS), "float32"))
        Out = T.match_buffer(T.arg("out", T.handle()), (COLUMNS,), "float32")
        with T.grid(COLUMNS, X.shape[0]) as (j, i), T.sblock("sum"):
            vj, vi = T.axis.remap("SR", [j, i])
            with T.init():
                T.buffer_store(Out, 0, [vj])
            with T.If(X[vi, vj] > 0):
                with T.Then():
                    T.buffer_store(Out, Out[vj] + X[vi, vj] * scale, [vj])
                with T.Else():
                    T.buffer_store(Out, Out[vj] - 1, [vj])


X = np.float32([[1, -2, 3], [4, 5, -6]])


def test_frames_build_what_the_decorator_reads():
    with IRBuilder() as builder:
        say_positive_sums()
    wb.assert_structural_equal(builder.get(), positive_sums)
    assert "Out[v_i0] = Out[v_i0] - T.float32(1.0)" in builder.get().script()


def test_a_decorated_module_calls_its_kernel():
    @I.ir_module
    class Module:
        @T.prim_func
        def fill(value: T.float32, Out: T.Buffer((COLUMNS,), "float32")):
            for i in range(COLUMNS):
                Out[i] = value * i

        @R.function
        def main(value: R.Prim("float32")):
            cls = Module
            return R.call_tir(cls.fill, (value,), R.Tensor((COLUMNS,), "float32"))

    for executor in (wb.interpret, wb.compile):
        np.testing.assert_array_equal(executor(Module)["main"](1.5), [0, 1.5, 3])


@pytest.mark.parametrize("name", ["fused_dense_symbolic", "stencil_edges", "scalar_kernel_argument"])
def test_printed_text_runs_as_a_python_file(name, tmp_path):
    module = wb.parse(Case(f"kernels/{name}").text())
    imports = "from typing import TypeVar\nfrom workbench.script import ir as I, relax as R, tir as T\n"
    (tmp_path / "printed.py").write_text(imports + module.script())
    wb.assert_structural_equal(runpy.run_path(str(tmp_path / "printed.py"))["Module"], module)


def test_running_a_kernels_cell_again_changes_its_callers():
    ws = wb.Workspace()
    with ws.cell("kernel"):
        say_positive_sums()
    with ws.function("main"):
        x = R.arg("x", R.Tensor(("n", COLUMNS), "float32"))
        R.func_ret_value(R.call_tir(ws.global_var("positive_sums"), x, R.Tensor((COLUMNS,), "float32")))
    np.testing.assert_array_equal(wb.interpret(ws.module)["main"](X), [10, 9, 5])
    with pytest.raises(wb.WorkbenchError, match="expected a scalar"), ws.cell("kernel"), T.prim_func():
        T.buffer_store(T.arg("A", T.Buffer((1,))), "one", [0])
    with ws.cell("kernel"):
        say_positive_sums(scale=3)
    np.testing.assert_array_equal(wb.interpret(ws.module)["main"](X), [15, 14, 8])


def test_a_scalar_parameter_can_size_a_buffer():
    with IRBuilder() as builder, T.prim_func():
        size = T.arg("size", T.int32())
        A = T.arg("A", T.Buffer((size * 2,), "int32"))
        with T.serial(size) as i:
            T.buffer_store(A, T.bind(i + 1), [i])
    assert 'size: T.int32, A: T.Buffer(("size * 2",), "int32")' in builder.get().script()


def test_a_statement_needs_its_frame():
    with pytest.raises(wb.WorkbenchError, match="needs a kernel frame"), IRBuilder():
        T.func_name("f")
    with pytest.raises(wb.WorkbenchError, match="holds only"), IRBuilder(), T.prim_func(), T.If(True):
        T.bind(1)
