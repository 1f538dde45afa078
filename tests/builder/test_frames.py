"""TVM's one-shot frames."""

import numpy as np
import pytest

import workbench as wb
from workbench.script.ir_builder import IRBuilder, ir as I, relax as R

VECTOR = R.Tensor((4,), "float32")


def build_with(builder_type, I, R, vector):
    with builder_type() as builder, I.ir_module(), R.function():
        R.func_name("main")
        R.func_attr({"num_input": 1})
        x = R.arg("x", vector)
        with R.dataflow() as block:
            inner = R.emit(R.add(x, R.exp(x)))
            R.output(R.emit(R.multiply(inner, x)))
        with R.If(R.greater(R.sum(x), R.const(0.0, "float32"))) as choice:
            with R.Then():
                builder_type.name("y", R.emit(R.sin(block.output_vars[0])))
            with R.Else():
                builder_type.name("y", R.emit(R.cos(x)))
        R.func_ret_value(R.tuple(choice.var, x))
    return builder.get()


def test_the_same_calls_build_the_same_module_as_in_tvm():
    import tvm
    from tvm.script import ir_builder
    from tvm.script.ir_builder import ir, relax

    theirs = build_with(ir_builder.IRBuilder, ir, relax, tvm.relax.TensorType((4,), "float32"))
    wb.assert_structural_equal(build_with(IRBuilder, I, R, VECTOR), wb.parse(theirs.script()))


def unary(op):
    with IRBuilder() as builder, R.function():
        R.func_ret_value(op(R.arg("x", VECTOR)))
    return builder.get()


@pytest.fixture
def module_frame():
    with IRBuilder(), I.ir_module():
        yield


def test_a_declared_function_can_be_called_before_it_is_defined():
    with IRBuilder() as builder, I.ir_module():
        helper = I.decl_function("helper", unary(R.negative))
        with R.function():
            R.func_name("main")
            R.func_ret_value(helper(R.arg("x", VECTOR)))
        I.def_function("helper", unary(R.exp))
    assert wb.interpret(builder.get())["main"](np.zeros(4, "float32")).tolist() == [1] * 4


def test_declaring_and_defining_out_of_turn(module_frame):
    I.decl_function("f", unary(R.exp))
    with pytest.raises(wb.WorkbenchError, match="`f` already exists"):
        I.decl_function("f", unary(R.exp))
    with pytest.raises(wb.WorkbenchError, match="`g` does not exist"):
        I.def_function("g", unary(R.exp))


def test_module_attrs(module_frame):
    I.module_attrs({"a": 1})
    with pytest.raises(wb.WorkbenchError, match="duplicate"):
        I.module_attrs({"b": 2})
    I.module_attrs({"b": 2}, allow_overwrite=True)
    assert (I.module_get_attr("a"), I.module_get_attr("b")) == (None, 2)
    with pytest.raises(wb.WorkbenchError, match="duplicate"):
        I.module_set_attr("b", 3)
    I.module_set_attr("b", 3, allow_overwrite=True)
    assert I.module_get_attr("b") == 3
    I.module_set_attr("b", None)
    assert I.module_get_attr("b") is None


def test_lookup_vdevice(module_frame):
    with pytest.raises(wb.WorkbenchError, match="not defined"):
        I.lookup_vdevice("llvm", 0)
    vdevices = [I.vdevice("llvm", 2), I.vdevice("cuda"), I.vdevice("llvm", 0)]
    I.module_global_infos({"vdevice": vdevices})
    with pytest.raises(wb.WorkbenchError, match="duplicate"):
        I.module_global_infos({"vdevice": vdevices})
    assert I.lookup_vdevice("llvm", 1) == vdevices[2]
    assert I.lookup_vdevice("vdevice", 1) == vdevices[1]
    for index in (-1, 3):
        with pytest.raises(wb.WorkbenchError, match="not found"):
            I.lookup_vdevice("llvm", index)
    with pytest.warns(UserWarning, match="no cuda:1"):
        assert I.lookup_vdevice("cuda", 1) is None


def test_outside_any_frame():
    I.module_attrs({"a": 1})
    I.module_global_infos({})
    assert I.module_get_attr("a") is None
    with pytest.raises(wb.WorkbenchError, match="no frame is open"):
        I.module_set_attr("a", 1)
    with pytest.raises(wb.WorkbenchError, match="needs a module frame"), IRBuilder():
        I.module_attrs({"a": 1})


def escapes_its_block(x):
    with R.dataflow():
        inner = R.exp(x)
    return inner


def returns_twice(x):
    R.func_ret_value(x)
    return x


def breaks_its_signature(x):
    R.func_ret_struct_info(R.Tensor((5,), "float32"))
    return x


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (escapes_its_block, "`inner` is local to its dataflow block"),
        (returns_twice, "already returns"),
        (breaks_its_signature, "dimension 0 is 4, not 5"),
        (lambda x: R.print(x), "needs `pure=False`"),
        (lambda x: R.output(x), "belongs inside"),
        (lambda x: x + 1.0, r"Write R\.const\(1\.0, dtype\)"),
        (lambda x: x + np.ones(4, "float32"), r"R\.const\(array\)"),
        (lambda x: x + R.const(1), "`x` is float32, but operand 2 is int32"),
        (lambda x: x[0], "only a tuple can be indexed"),
        (lambda x: x if x > x else -x, "R.If"),
        (lambda x: R.reshape(x, ("m", 2)), "nothing defines the size `m`"),
        (lambda x: R.emit(R.exp(x), R.Tensor((3,), "float32")), "does not fit its annotation"),
        (lambda x: R.arg("y", R.Tensor(("n * 2",), "float32")), "the signature mentions `n`"),
        (lambda x: R.dist.annotate_sharding(x, "mesh[0]", "S[0]"), "is not in the module"),
        (lambda x: R.relu(x), r"Did you mean R\.nn\.relu"),
        (lambda x: R.sum(x, axes=0), "unexpected keyword"),
    ],
)
def test_mistakes_are_named(body, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        unary(body)


def test_a_constant_is_a_copy_and_is_never_narrowed():
    data = np.array([2**40])
    constant = R.const(data)
    data[0] = 0
    assert constant.data.tolist() == [2**40]
    assert (R.const(1).struct_info.dtype, R.const(1.5).struct_info.dtype) == ("int32", "float32")
    with pytest.raises(wb.WorkbenchError, match="does not fit in int32"):
        R.const(2**40)


@pytest.mark.slow
def test_a_hundred_thousand_bindings_need_no_deep_recursion():
    def chain(x):
        for _ in range(100_000):
            x = R.negative(x)
        return x

    module = wb.transform.DeadCodeElimination(["main"])(unary(chain))
    assert module.script().count("R.negative") == 100_000
    assert wb.interpret(module)["main"](np.ones(4, "float32")).tolist() == [1] * 4


def test_each_call_in_a_loop_keeps_its_own_line():
    with IRBuilder() as builder, R.function():
        x = R.arg("x", R.Tensor((2,), "float32"))
        for _ in range(2):
            x = R.exp(x)
            x = R.tanh(x)
        R.func_ret_value(x)
    lines = [binding.origin.location.text.strip() for binding in builder.get().body.bindings]
    assert lines == ["x = R.exp(x)", "x = R.tanh(x)"] * 2
