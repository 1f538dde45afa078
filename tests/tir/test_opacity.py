"""The analyses of kernels assume nothing of what pointers, aliases, jumps and calls may do."""

import numpy as np
import pytest

import workbench as wb
from workbench.ir.kernel import written_params
from workbench.planning.kernels import kernel_work
from workbench.sharding.kernel_factors import kernel_factors
from workbench.tir.initialization import initialized_buffers

HEADER = """
    @T.prim_func(private=True, s_tir=True)
    def f(A: T.Buffer((4,), "float32", offset_factor=1), B: T.Buffer((4,), "float32")):
"""
LOOP = """
        for i in range(4):
            BEFORE
            with T.sblock("copy"):
                vi = T.axis.spatial(4, i)
                B[vi] = VALUE
"""
CALLER = """
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():
            y = R.call_tir(Module.f, (x,), out_ty=R.Tensor((4,), "float32"))
            z = R.call_tir(Module.f, (y,), out_ty=R.Tensor((4,), "float32"))
            R.output(z)
        return z
"""


def module_of(before="pass", value="A[vi] * T.float32(2)"):
    body = LOOP.replace("BEFORE", before).replace("VALUE", value)
    return wb.parse(f"@I.ir_module\nclass Module:{HEADER}{body}{CALLER}")


def fused(module):
    passes = wb.transform
    return passes.Sequential([passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()])(module)


def operations(kernel):
    return kernel_work(kernel, [buffer.struct_info for buffer in kernel.buffers]).operations


@pytest.mark.parametrize(
    ("statement", "written"),
    [
        ('C = T.decl_buffer((4,), "float32", data=A.data); C[0] = 1', "AB"),
        ('C = T.decl_buffer((4,), "float32", data=A.data); B[0] = C[0]', "B"),
        ('p: T.let = T.address_of(A[1]); C = T.decl_buffer((1,), "float32", data=p); C[0] = 1', "AB"),
        ("C = A.view(2, 2); D = C.view(4); D[0] = 1", "AB"),
        ('T.call_extern("int32", "f", A.data)', "AB"),
        ('T.call_extern("int32", "f", T.address_of(A[0]))', "AB"),
        ('T.call_extern("int32", "f", A.access_ptr("rw"))', "AB"),
        ('T.call_extern("int32", "f", A.access_ptr("r"))', "B"),
        ('T.call_extern("int32", "f", A[0])', "B"),
        ('T.call_packed("f", A)', "AB"),
        ("T.tvm_thread_allreduce(T.uint32(1), B[0], T.bool(True), A[0], i)", "AB"),
        ("A[0:2] = T.Broadcast(T.float32(0), 2)", "AB"),
        ("if A[i] < 0: break", "B"),
        ("if A[i] < 0: continue", "B"),
        ("B[0] = T.Cast('float32', A.elem_offset)", "B"),
        ('C = T.alloc_buffer((4,), "int4")', "AB"),
    ],
)
def test_an_opaque_kernel_is_left_alone(statement, written):
    module = module_of(statement)
    kernel = module["f"]
    assert "".join(param.name for param in written_params(kernel)) == written
    assert not initialized_buffers(kernel)
    assert kernel_factors(kernel, 1, (1,)) is None
    assert operations(kernel) is None
    assert sorted(fused(module)) == ["f", "main"]


@pytest.mark.parametrize(
    ("before", "value"),
    [
        ('T.attr(0, "pragma_unroll", 1)', "A[vi] * T.float32(2)"),
        ("x = T.float32()", "T.Let(x + x, where={x: A[vi]})"),
        ("pass", 'T.reinterpret("float32", T.reinterpret("uint32", A[vi]) + T.uint32(8388608))'),
    ],
)
def test_hints_and_pure_expressions_are_seen_through(before, value):
    module = module_of(before, value)
    kernel = module["f"]
    assert initialized_buffers(kernel) == {kernel.params[1]}
    assert kernel_factors(kernel, 1, (1,)).factors.results[0][0] is not None
    assert operations(kernel) == 4
    assert "f" not in (after := fused(module))
    assert wb.interpret(after)["main"](np.arange(1, 5, dtype="float32")).tolist() == [4, 8, 12, 16]


def test_a_kernel_that_only_another_kernel_calls_is_not_dead():
    caller = """
    @T.prim_func(s_tir=True)
    def host(A: T.Buffer((4,), "float32")):
        Module.device(A.data)

    @T.prim_func(private=True, s_tir=True)
    def device(p: T.handle("float32", "global")):
        T.evaluate(0)
"""
    module = wb.parse(f"@I.ir_module\nclass Module:{caller}")
    assert sorted(wb.transform.DeadCodeElimination()(module)) == ["device", "host"]
