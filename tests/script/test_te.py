"""Kernels from index expressions, by themselves and through `R.emit_te`."""

import numpy as np
import pytest
import tvm
from tvm_oracle import from_tvm, to_tvm

import workbench as wb
from workbench.builder import Rewriter
from workbench.ir import Call
from workbench.script import ir as I, relax as R, te, tir as T
from workbench.script.ir_builder import IRBuilder

X = np.arange(12, dtype="float32").reshape(3, 4) - 5


def row_sums(A, te=te):
    k = te.reduce_axis((0, A.shape[1]), "k")
    return te.compute((A.shape[0],), lambda i: te.sum(A[i, k], axis=k), "row_sums")


def module_of(body, **params):
    with IRBuilder() as builder, I.ir_module(), R.function():
        R.func_name("main")
        R.func_ret_value(body(*(R.arg(name, struct_info) for name, struct_info in params.items())))
    module = builder.get()
    wb.check_well_formed(module)
    wb.assert_structural_equal(wb.parse(module.script()), module)
    return module


def test_create_prim_func_is_what_tvm_makes():
    def kernel(te):
        A = te.placeholder((te.const(3, "int64"), te.const(4, "int64")), name="A")
        sums = row_sums(A, te)
        return te.create_prim_func([A, te.compute(sums.shape, lambda i: te.exp(sums[i]) * 2.0, "scaled")])

    ours = to_tvm(wb.ir.IRModule({"main": kernel(te)}))
    wb.assert_structural_equal(from_tvm(ours), from_tvm(tvm.IRModule({"main": kernel(tvm.te)})))


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_reductions_with_conditions_starts_and_several_outputs(executor):
    def statistics(A, floor):
        k = te.reduce_axis((1, A.shape[1]), "k")
        return [
            te.compute(A.shape[:1], lambda i: te.sum(A[i, k], axis=k, where=A[i, k] > 0)),
            te.compute(A.shape[:1], lambda i: te.max(A[i, k], axis=[k], init=floor)),
            te.compute(A.shape, lambda i, j: te.if_then_else(j > 0, te.min(A[i, j - 1], 0), 1.5)),
            A,
        ]

    main = executor(
        module_of(lambda x: R.emit_te(statistics, x, floor=1), x=R.Tensor(("n", "m"), "float32"))
    )["main"]
    for x in (X, X[:, :1]):
        sums, peaks, shifted, copy = main(x)
        np.testing.assert_array_equal(sums, np.maximum(x[:, 1:], 0).sum(1))
        np.testing.assert_array_equal(peaks, x[:, 1:].max(1, initial=1))
        np.testing.assert_array_equal(shifted, np.c_[np.full(3, 1.5), np.minimum(x[:, :-1], 0)])
        np.testing.assert_array_equal(copy, x)


def test_a_size_that_no_buffer_defines_is_passed_before_the_outputs():
    def halves(A):
        n = A.shape[0] // 2
        return te.compute((n + 1,), lambda i: A[te.min(i * 2, A.shape[0] - 1)])

    module = module_of(
        lambda x: R.emit_te(halves, R.concat([x, x]), primfunc_name_hint="every_other"),
        x=R.Tensor(("n",), "float32"),
    )
    assert [param.name for param in module["every_other"].params] == ["A", "n", "compute"]
    x = np.array([1, 2, 3], "float32")
    assert wb.interpret(module)["main"](x).tolist() == [1, 3, 2, 3]
    built = tvm.relax.VirtualMachine(tvm.compile(to_tvm(module), "llvm"), tvm.cpu())
    assert built["main"](tvm.runtime.tensor(x)).numpy().tolist() == [1, 3, 2, 3]


def test_scalars_shapes_and_tuples_are_operands():
    def blend(pair, shape, weight):
        return te.compute(shape, lambda i: pair[0][i] * weight + pair[1][i])

    vector = R.Tensor((4,), "float32")
    module = module_of(
        lambda pair, shape, weight: R.emit_te(blend, pair, shape, weight),
        pair=R.Tuple(vector, vector),
        shape=R.Shape(["m"]),
        weight=R.Prim("float32"),
    )
    np.testing.assert_array_equal(wb.compile(module)["main"]((X[0], X[1]), (3,), 0.5), (X[0] / 2 + X[1])[:3])


def test_equal_kernels_are_shared_and_others_get_new_names():
    module = module_of(
        lambda x, y: (R.emit_te(row_sums, x), R.emit_te(row_sums, x), R.emit_te(row_sums, y)),
        x=R.Tensor((3, 4), "float32"),
        y=R.Tensor((3, 5), "float32"),
    )
    assert sorted(module) == ["main", "row_sums", "row_sums1"]


def test_emit_te_in_a_decorated_function():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor((3, 4), "float32")):
            y = R.emit_te(row_sums, x)
            return y

    np.testing.assert_array_equal(wb.interpret(Module)["main"](X), X.sum(1))


def test_a_pass_can_call_index_expressions():
    class SumByKernel(Rewriter):
        def rewrite_binding(self, binding):
            is_sum = isinstance(binding.value, Call) and binding.value.op is R.sum
            return te.call_te(self, row_sums, binding.value.args[0]) if is_sum else binding.value

    module = SumByKernel(module_of(lambda x: R.sum(x, 1), x=R.Tensor(("n", 4), "float32"))).rewrite_module()
    assert [row.tier for row in wb.kernel_tiers(module)] == ["reduce"]
    np.testing.assert_array_equal(wb.interpret(module)["main"](X), X.sum(1))


def nested_reduction(A):
    k = te.reduce_axis((0, 4), "k")
    return te.compute((3,), lambda i: te.sum(A[i, k], axis=k) / 4)


@pytest.mark.parametrize(
    ("func", "says"),
    [
        (nested_reduction, "must be the whole of a te.compute"),
        (lambda A: te.compute((3,), lambda i: A[i]), "`A` has 2 dimensions, but is indexed with 1"),
        (lambda A: te.compute((3,), lambda i, j: A[i, j]), "has 1 dimensions, but its formula takes"),
        (lambda A: te.compute((3,), lambda i: A[i, 0.5]), "must be an integer"),
        (lambda A: te.compute((3,), lambda i: A[i, te.reduce_axis((0, 4), "k")]), "outside a reduction"),
        (lambda A: te.compute((3,), lambda i: te.sum(A[i, 0], axis=i)), "te.reduce_axis"),
        (lambda A: te.compute((3,), lambda i: te.placeholder((3,), name="B")[i]), "`B` is read"),
        (lambda A: te.compute((T.int64(),), lambda i: A[0, 0]), "nothing defines the size"),
        (lambda A: A[0, 0], "must return a tensor"),
    ],
)
def test_mistakes_are_named(func, says):
    with pytest.raises(wb.WorkbenchError, match=says):
        module_of(lambda x: R.emit_te(func, x), x=R.Tensor((3, 4), "float32"))


def test_an_operand_needs_its_sizes():
    with pytest.raises(wb.WorkbenchError, match=r"R\.match_cast"):
        module_of(lambda x: R.emit_te(row_sums, x), x=R.Tensor(dtype="float32", ndim=2))


def start(ws, shape):
    with ws.function("main", key="params"):
        x = R.arg("x", R.Tensor(shape, "float32"))
    return x


def test_a_workspace_makes_the_kernel_again_for_new_shapes():
    ws = wb.Workspace()
    x = start(ws, (2, 2))
    with ws.function("main"):
        sums = R.emit_te(row_sums, x)
        R.func_ret_value(sums)
    start(ws, ("n", 4))
    assert not ws.stale
    assert sorted(ws.module) == ["main", "row_sums"]
    assert "sums: R.Tensor" in ws.module.script()
    np.testing.assert_array_equal(wb.interpret(ws.module)["main"](X), X.sum(1))


def test_a_replay_never_reads_a_captured_variable_that_has_changed():
    ws, factor = wb.Workspace(), 2
    x = start(ws, (2, 2))
    with ws.function("main"):
        R.func_ret_value(R.emit_te(lambda A: te.compute(A.shape, lambda i, j: A[i, j] * factor), x))
    factor = 3
    with pytest.warns(Warning, match="reads a Python variable that has changed"):
        start(ws, (3, 4))
