"""The operators that view, inspect, allocate and communicate."""

import numpy as np
import pytest
import tvm
from corpus_cases import assert_same

import workbench as wb
from workbench.script import relax as R

TEMPLATE = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [0, 1])]})

    @R.function(pure=False)
    def main(x: R.Tensor((4, 6), "float32")%s):
        %s
        return out
"""
MORE = ', y: R.Tensor((4, "n"), "int8"), u: R.Tensor(ndim=2), d: R.DTensor((4, 6), "int8", "mesh[0]", "R")'
X = np.arange(24, dtype="float32").reshape(4, 6)
VIEWS = {
    "R.memory.view(x)": X,
    "R.memory.view(x, [2, 3])": X[0].reshape(2, 3),
    "R.memory.view(x, R.shape([]), relative_byte_offset=20)": np.array(X[0, 5]),
    'R.memory.view(x, dtype="int16")': X.view("int16")[:2].reshape(4, 6),
    'R.memory.view(x, [3], "float64", 8)': X.ravel()[2:8].view("float64"),
    "R.memory.ensure_zero_offset(x)": X,
}
LOWERED = [
    's = R.memory.alloc_storage(R.shape([8]), 0, "global", "float32"); '
    'out = R.memory.alloc_tensor(s, 0, R.shape([2]), "float32"); '
    "R.memory.kill_tensor(out); R.memory.kill_storage(s)",
    's = R.vm.alloc_storage(R.shape([8]), 0, "uint8"); out = R.vm.alloc_tensor(s, 0, R.shape([2]), "int8"); '
    "R.vm.kill_object(s)",
    'out = R.builtin.alloc_tensor(R.shape([2]), "float32", 0)',
    'out = R.ccl.allreduce(y, "max")',
    "out = (R.ccl.allgather(y, 2), R.ccl.allgather(u, 2))",
    "out = R.ccl.broadcast_from_worker0(u)",
    "out = R.ccl.scatter_from_worker0(x, 2, 1)",
    "out = (R.dist.redistribute_replica_to_shard(x, 2, 1), R.dist.redistribute_replica_to_shard(d, 2, 1))",
]


@pytest.mark.parametrize("body", [*LOWERED, *(f"out = {view}" for view in VIEWS)])
def test_inference_and_spelling_are_tvms(body):
    text = TEMPLATE % (MORE, body)
    ours, theirs = wb.parse(text), wb.parse(tvm.script.from_source(text).script())
    assert ours["main"].ret_struct_info.script() == theirs["main"].ret_struct_info.script()
    assert tvm.script.from_source(ours.script())["main"].ret_ty is not None
    wb.assert_structural_equal(wb.parse(theirs.script()), theirs)


@pytest.mark.parametrize(
    "call",
    [
        "R.memory.view(x, [5, 6])",
        "R.memory.view(x, relative_byte_offset=4)",
        'R.memory.view(x, dtype="float64")',
        "R.ccl.scatter_from_worker0(x, 3, 0)",
        "R.dist.redistribute_replica_to_shard(x, 3, 0)",
    ],
)
def test_refusals_are_tvms(call):
    text = TEMPLATE % (MORE, f"out = {call}")
    with pytest.raises(Exception, match="-->"):
        tvm.script.from_source(text)
    with pytest.raises(wb.WorkbenchError):
        wb.parse(text)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_reads_the_bytes(view, executor):
    text = TEMPLATE % ("", f"out = {view}")
    for module in (wb.parse(text), wb.parse(tvm.script.from_source(text).script())):
        assert_same(executor(module)["main"](X), VIEWS[view])


@pytest.mark.parametrize(
    "field",
    ["ndim", "dtype_code", "dtype_bits", "dtype_lanes", "byte_offset", "elem_offset", "shape_i", "stride_i"],
)
def test_a_header_field_is_tvms(field):
    builder, x = tvm.relax.BlockBuilder(), tvm.relax.Var("x", tvm.relax.TensorType(dtype="float32", ndim=2))
    axis = [tvm.relax.prim_value(0)] * field.endswith("_i")
    with builder.function("main", [x]):
        builder.emit_func_output(tvm.relax.Call(tvm.ir.Op.get(f"relax.inspect.tensor_{field}"), [x, *axis]))
    theirs = builder.get()
    expected = tvm.relax.VirtualMachine(tvm.compile(theirs, "llvm"), tvm.cpu())["main"](tvm.runtime.tensor(X))
    ours = wb.parse(theirs.script())
    (binding,) = ours["main"].body.bindings
    assert binding.value.op is getattr(R.inspect, f"tensor_{field}")
    assert binding.value.struct_info == binding.var.struct_info
    assert wb.compile(ours)["main"](X) == wb.interpret(ours)["main"](X) == expected
