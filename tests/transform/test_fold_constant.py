import random
import textwrap

import numpy as np
import pytest
from corpus_cases import SUPPORTED, assert_same
from runtime.kernels.running import FULL_SWEEP
from tvm_oracle import after_tvm

import workbench as wb
from workbench.analysis import subexpressions
from workbench.ir import Call
from workbench.transform import FoldConstant

PRELUDE = """
I.module_global_infos({"vdevice": [I.vdevice("llvm", 0)], "mesh": [R.device_mesh((2,), I.Range(0, 2))]})

@T.prim_func(private=True)
def bump(A: T.Buffer((2,), "int64")):
    for i in range(2):
        A[i] = A[i] + 1

@T.prim_func(private=True)
def twice(A: T.Buffer((2,), "int64"), B: T.Buffer((2,), "int64")):
    for i in range(2):
        B[i] = A[i] * 2

@R.function(private=True, pure=False)
def bumps(x: R.Tensor((2,), "int64")):
    Module.bump(x)
    return x
"""
C, PAIR = 'R.const([1, 2], "int64")', 'R.Tensor((2,), "int64")'


def module_of(*lines, params="", prelude=PRELUDE):
    body = "".join(f"    {line}\n" for line in lines)
    text = f"{prelude}\n@R.function(pure=False)\ndef main({params}):\n{body}"
    return wb.parse(f"@I.ir_module\nclass Module:\n{textwrap.indent(text, '    ')}")


def calls(module):
    return [part.op.name for part in subexpressions(module["main"]) if isinstance(part, Call)]


def assert_same_bits(folded, module, *args):
    got, expected = (wb.interpret(each)["main"](*args) for each in (folded, module))
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize(
    "value",
    [
        f"R.add({C}, {C})",
        'R.zeros((32, 32), "float32")',
        'R.ones((1025,), "float32")',
        'R.arange(0, 5000, 1, "int64")',
        'R.full((100, 100), R.const(1, "float32"))',
        f"R.broadcast_to({C}, (1000, 2))",
        f"R.concat(({C}, R.negative({C})))",
        f"R.split({C}, 2)",
        f"R.reshape({C}, (2, 1))",
        f"R.tensor_to_shape({C})",
        "R.shape_to_tensor(R.shape([2, 3]))",
        f"R.shape_of({C})",
        f"R.unique({C})",
        f"R.builtin.stop_lift_params({C})",
        f'R.call_pure_packed("double", {C}, ty_args={PAIR})',
        f"R.call_tir(Module.twice, ({C},), {PAIR})",
        f"R.add(x, R.negative({C}))",
    ],
)
@pytest.mark.sliced(first=7)
def test_it_leaves_what_tvm_leaves(value, apply_pass):
    prelude = PRELUDE[PRELUDE.index("@T") : PRELUDE.index("@R")]
    lines = ["with R.dataflow():", f"    y = {value}", "    R.output(y)", "return y"]
    module, x = module_of(*lines, params=f"x: {PAIR}", prelude=prelude), np.array([3, 4])
    folded = apply_pass(FoldConstant(), module)
    assert calls(folded) == calls(after_tvm(module, "FoldConstant"))
    assert_same(wb.interpret(folded)["main"](x), wb.interpret(module)["main"](x))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (f'R.add(R.const({2**62 + 1}, "int64"), R.const(2, "int64"))', np.int64(2**62 + 3)),
        (f'R.divide(R.const({-(2**62) - 3}, "int64"), R.const(2, "int64"))', np.int64(-(2**61) - 1)),
        ('R.floor_divide(R.const(-7, "int32"), R.const(2, "int32"))', np.int32(-4)),
        ('R.multiply(R.const(100, "int8"), R.const(2, "int8"))', np.int8(-56)),
        ('R.const(2048, "float16") + R.const(1, "float16") + R.const(1, "float16")', np.float16(2048)),
    ],
)
def test_arithmetic_is_that_of_a_run(value, expected):
    result = FoldConstant()(module_of(f"return {value}"))["main"].body.body
    np.testing.assert_array_equal(result.data, expected, strict=True)


@pytest.mark.parametrize("seed", range(200 if FULL_SWEEP else 20))
def test_random_programs_fold_to_the_same_bits(seed):
    generator = random.Random(seed)
    dtype = generator.choice(["float16", "bfloat16", "float32", "float64", "int8", "int64", "uint32"])
    forms = [
        "{} + {}",
        "{} * {}",
        "{} / {}",
        "{} // {}",
        "{} @ {}",
        "R.permute_dims({})",
        "R.maximum({}, {})",
    ]
    forms += ["R.split(R.concat(({}, {})), 2)[1]", "R.sum({}, [0], keepdims=True) - {}"]
    data = [[generator.randint(0, 99) for _ in range(3)] for _ in range(3)]
    lines = [f'v0 = R.const({data}, "int32").astype("{dtype}")']
    for index in range(1, 8):
        lines.append(
            f"v{index} = " + generator.choice(forms).format(f"v{index - 1}", f"v{generator.randrange(index)}")
        )
    module = module_of(*lines, "return v7", prelude="")
    folded = FoldConstant()(module)
    assert calls(folded) == []
    assert_same_bits(folded, module)


def test_sizes_that_only_a_run_knows_are_left():
    lines = ["n = T.int64()", 'return R.full((n,), R.const(1, "int64")) + R.shape_to_tensor(R.shape([n]))']
    module = module_of(*lines, params='s: R.Shape(["n"])')
    assert FoldConstant()(module)["main"] is module["main"]


def test_a_shape_that_becomes_known_is_used(apply_pass):
    module = module_of(f"s = R.tensor_to_shape({C} + {C})", 'return R.ones(s, "int8")')
    folded = apply_pass(FoldConstant(), module)
    assert calls(folded) == []
    assert_same_bits(folded, module)


@pytest.mark.parametrize(
    "lines",
    [
        [f'y = R.take({C}, R.const(5, "int64"), 0)'],
        [f"y = R.match_cast(R.tensor_to_shape({C}), R.Shape([3, 3]))"],
    ],
)
def test_a_mistake_is_left_for_the_run(lines):
    folded = FoldConstant()(module_of(*lines, "return y"))
    with pytest.raises(wb.WorkbenchError, match=r"bounds|range|must be 3"):
        wb.interpret(folded)["main"]()


@pytest.mark.parametrize(
    "tensor", ['R.Tensor((2,), "int64", "llvm:0")', 'R.DTensor((2,), "int64", "mesh[0]", "S[0]")']
)
def test_a_result_keeps_its_place(tensor, apply_pass):
    module = module_of(f"return R.negative(R.call_tir(Module.twice, ({C},), {tensor}))")
    folded = apply_pass(FoldConstant(), module)
    assert set(calls(folded)) <= {"to_vdevice"}
    assert folded["main"].ret_struct_info == module["main"].ret_struct_info
    assert_same(wb.compile(folded)["main"](), np.array([-2, -4]))


@pytest.mark.parametrize(
    "value",
    [
        f'R.to_vdevice({C}, "llvm:0")',
        f'R.dist.annotate_sharding({C}, "mesh[0]", "S[0]")',
        'R.builtin.alloc_tensor(R.shape([2]), "int64", 0)',
        f"R.broadcast_to({C}, (1048577, 2))",
    ],
)
def test_moves_marks_allocations_and_huge_results_are_left(value):
    module = module_of(f"return {value}")
    assert FoldConstant()(module)["main"] is module["main"]


@pytest.mark.parametrize(
    "write",
    [
        "Module.bump(a)",
        "Module.bump((a, a)[1])",
        "Module.bump(R.reshape(a, (2,)))",
        "b = Module.bumps(a)",
        f"b = R.call_tir_inplace(Module.bump, (a,), [0], {PAIR})",
    ],
)
def test_what_is_overwritten_is_not_folded(write):
    module = module_of(f"a = R.negative({C} + {C})", write, "return R.abs(a)")
    folded = FoldConstant()(module)
    assert "add" not in calls(folded) and {"negative", "abs"} <= set(calls(folded))
    assert_same_bits(folded, module)


@pytest.mark.parametrize("case", SUPPORTED if FULL_SWEEP else SUPPORTED[::4], ids=str)
def test_the_corpus_keeps_its_answers(case, apply_pass):
    case.check(wb.interpret(apply_pass(FoldConstant(), wb.parse(case.text()))))
