"""What `LegalizeOps` replaces, what it leaves, and how it is customised."""

import numpy as np
import pytest
import tvm
from corpus_cases import SUPPORTED
from tvm_oracle import after_tvm, to_tvm

import workbench as wb
from workbench import ir
from workbench.ops import operator
from workbench.ops.parameters import Float, Tensor
from workbench.ops.rules import like_input
from workbench.script import relax as R, te
from workbench.transform import LegalizeOps

X = np.linspace(-2, 2, 12, dtype="float32").reshape(3, 4)


def module_of(params, *lines):
    body = "".join(f"        {line}\n" for line in lines)
    return wb.parse(f"@I.ir_module\nclass Module:\n    @R.function\n    def main({params}):\n{body}")


def operators(module):
    bindings = [binding for block in module["main"].body.blocks for binding in block.bindings]
    return [binding.value.op.name for binding in bindings if isinstance(binding.value, ir.Call)]


LAYER = module_of(
    'x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")',
    "h = R.nn.relu(R.matmul(x, w))",
    "y = R.nn.softmax(R.exp(R.matmul(h, R.permute_dims(w))) + h)",
    "return R.reshape(R.astype(y, 'float16'), (-1, 2, 2))",
)


def test_kernels_are_private_shared_and_named_as_in_tvm(apply_pass):
    legal = apply_pass(LegalizeOps(), LAYER)
    assert set(operators(legal)) == {"call_tir"}
    assert sorted(legal) == sorted(after_tvm(LAYER, "LegalizeOps"))
    assert [name for name in legal if "global_symbol" in legal[name].attrs] == ["main"]


@pytest.mark.parametrize(
    ("x", "call", "block", "tier"),
    [
        ((8, 16), "R.matmul(x, R.permute_dims(x))", "matmul", "dot"),
        ((4, 4, 3, 3), "R.nn.conv2d(x, x, padding=1, strides=2)", "conv2d_nchw", "dot"),
        ((4, 4, 3, 3), "R.nn.conv2d(R.concat([x, x], 1), x, groups=2)", "conv2d_nchw", "dot"),
        ((4, 4, 3, 3), "R.nn.conv2d_transpose(x, x, strides=2)", "conv2d_transpose_nchw", "dot"),
        ((2, 5, 3, 4), "R.nn.attention(x, x, x)", "attention", "dot"),
        ((6, 10, 4), "R.reshape(x, (4, 15, 4))", "T_reshape", "view"),
        ((6, 10, 4), "R.flatten(x)", "T_reshape", "view"),
        ((6, 10, 4), "R.split(x, 2, 1)", "T_split_1", "view"),
        ((6, 10, 4), "R.argmax(x, 1)", "argmax_red", "reduce"),
    ],
)
def test_tiers(x, call, block, tier):
    legal = LegalizeOps()(module_of(f'x: R.Tensor({x}, "float32")', f"return {call}"))
    assert {row.block: row.tier for row in wb.kernel_tiers(legal)}[block] == tier


def test_what_cannot_be_a_kernel_stays_and_is_reported():
    module = module_of(
        'x: R.Tensor(("n", "k"), "float32"), y: R.Tensor(("m", 4), "float32"), z: R.Tensor(ndim=2)',
        "either = R.add(x, y)",
        "unproved = R.matmul(x, y)",
        "untyped = R.abs(z)",
        "return (either, unproved, untyped, R.sort(x))",
    )
    with pytest.warns(UserWarning, match="LegalizeOps leaves") as caught:
        legal = LegalizeOps(enable_warning=True)(module)
    assert legal["main"] is module["main"]
    assert "R.matmul as it is, in `unproved`" in str(caught[1].message)
    assert len(caught) == 4


def test_narrow_floats_accumulate_in_float32():
    module = module_of(
        'x: R.Tensor((4096,), "float16")',
        "return (R.sum(x), R.matmul(x, x), R.mean(x * R.const(64, 'float16')))",
    )
    assert list(wb.interpret(LegalizeOps()(module))["main"](np.ones(4096, "float16"))) == [4096, 4096, 64]


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_an_index_counts_from_the_end_and_fails_out_of_range(executor):
    module = module_of('x: R.Tensor((3, 4), "float32"), i: R.Tensor((1,), "int32")', "return R.take(x, i, 0)")
    main = executor(LegalizeOps()(module))["main"]
    np.testing.assert_array_equal(main(X, np.array([-3], "int32")), X[:1])
    for index in (3, -4):
        with pytest.raises(wb.WorkbenchError, match="out of bounds"):
            main(X, np.array([index], "int32"))


def test_branches_local_functions_and_tuple_variables(apply_pass):
    module = module_of(
        'x: R.Tensor(("n", 4), "float32"), c: R.Tensor((), "bool")',
        "@R.function",
        'def twice(y: R.Tensor(("m", 4), "float32")):',
        "    parts = R.split(y, 2, 1)",
        "    return R.concat(parts, 0)",
        "if c:",
        "    r = twice(R.exp(x))",
        "else:",
        "    r = twice(R.negative(x))",
        "return r",
    )
    legal = apply_pass(LegalizeOps(), module)
    assert sorted(legal) == ["concatenate", "main", "split", "tir_exp", "tir_negative"]
    for c in map(np.array, (True, False)):
        np.testing.assert_array_equal(wb.interpret(legal)["main"](X, c), wb.interpret(module)["main"](X, c))


@pytest.mark.parametrize(
    ("infos", "struct_info"),
    [
        ('{"vdevice": [I.vdevice("llvm"), I.vdevice("llvm", 1)]}', 'R.Tensor((4, 4), "float32", "llvm:1")'),
        ('{"mesh": [R.device_mesh((2,), I.Range(0, 2))]}', 'R.DTensor((4, 4), "float32", "mesh[0]", "S[0]")'),
    ],
)
def test_results_stay_on_their_vdevice_or_mesh(apply_pass, infos, struct_info):
    module = wb.parse(
        f"@I.ir_module\nclass Module:\n    I.module_global_infos({infos})\n"
        f"    @R.function\n    def main(x: {struct_info}):\n        y = R.exp(x)\n        return y"
    )
    legal = apply_pass(LegalizeOps(), module)
    assert operators(legal) == ["call_tir"]
    assert legal["main"].ret_struct_info == module["main"].ret_struct_info


def test_skipped_operators_stay():
    legal = LegalizeOps(skip_ops=["relax.matmul", "nn.softmax"])(LAYER)
    assert set(operators(legal)) == {"call_tir", "matmul", "nn.softmax"}
    with pytest.raises(wb.WorkbenchError, match=r"no operator 'relax\.matmull'"):
        LegalizeOps(skip_ops=["relax.matmull"])


def test_custom_rules_make_kernels_or_other_operators():
    def halved(A):
        return te.compute(A.shape, lambda i, j: A[i, j] / 2)

    rules = {
        "relax.exp": lambda bb, call: bb.call_te(halved, call.args[0]),
        "relax.abs": lambda bb, call: R.abs(R.add(bb.emit_te(halved, call.args[0]), call.args[0])),
    }
    legal = LegalizeOps(rules)(module_of('x: R.Tensor((3, 4), "float32")', "return R.abs(R.exp(x))"))
    assert sorted(legal) == ["add", "halved", "main", "tir_abs"]
    np.testing.assert_allclose(wb.interpret(legal)["main"](X), np.abs(X * 0.75), rtol=1e-6)


def test_a_users_operator_declares_its_own_loop_nest(monkeypatch):
    monkeypatch.setattr(ir.Op, "registry", dict(ir.Op.registry))

    @operator("shifted", infer=like_input)
    def shifted(xp, x: Tensor, by: Float = 1.0):
        return x + by

    module = module_of('x: R.Tensor((3, 4), "float32")', "return R.shifted(x, 2.5)")
    shifted.as_loop_nest(lambda x, *, by: te.compute(x.shape, lambda *at: x[at] + by))
    legal = LegalizeOps()(module)
    assert sorted(legal) == ["main", "shifted"]
    np.testing.assert_array_equal(wb.interpret(legal)["main"](X), X + 2.5)

    shifted.as_loop_nest(lambda x: te.compute((4, 3), lambda i, j: x[j, i]))
    with pytest.raises(wb.WorkbenchError, match=r"the loop nest of R\.shifted gives"):
        LegalizeOps()(module)


def test_repeated_calls_keep_their_own_operands_and_attributes():
    module = module_of(
        'x: R.Tensor(("n", 4), "float32")',
        "twice = R.concat([x, x])",
        "pads = (R.nn.pad(twice, [1, 0, 0, 0], pad_value=0.0), R.nn.pad(twice, [1, 0, 0, 0], pad_value=1.0))",
        "return (R.exp(R.exp(twice)), pads[0], pads[1])",
    )
    results = (wb.interpret(each)["main"](X) for each in (LegalizeOps()(module), module))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "case", [case for case in SUPPORTED if not case.name.startswith("kernels/")], ids=str
)
def test_the_corpus_keeps_its_answers(case):
    case.check(wb.interpret(LegalizeOps()(wb.parse(case.text()))))


def test_tvm_builds_reductions_over_symbolic_sizes_that_may_be_empty():
    module = module_of(
        'x: R.Tensor(("n", "k"), "float32")', "return R.prod(R.nn.softmax(R.concat([x, x], 1)), 1)"
    )
    main = tvm.relax.VirtualMachine(tvm.compile(to_tvm(LegalizeOps()(module)), "llvm"), tvm.cpu())["main"]
    for x in (X, X[:, :0]):
        np.testing.assert_allclose(
            main(tvm.runtime.tensor(x)).numpy(), wb.interpret(module)["main"](x), rtol=1e-5
        )
