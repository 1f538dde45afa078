"""Each lowering pass is given what TVM's earlier passes made, and must make of it what TVM does."""

import os

import corpus_cases
import pytest
import tvm
from tir.programs import Program
from tvm_oracle import from_tvm, to_tvm

import workbench as wb

WHOLE = os.environ.get("WORKBENCH_SWEEP") == "full"
LOWERING = [
    "CallTIRRewrite",
    "StaticPlanBlockMemory",
    "LowerAllocTensor",
    "KillAfterLastUse",
    "LowerRuntimeBuiltin",
]
PIPELINE = [
    "RealizeVDevice",
    "LambdaLift",
    "LegalizeOps",
    "RewriteDataflowReshape",
    "ToNonDataflow",
    "RemovePurityChecking",
    *LOWERING,
]
BEYOND_TVM = {
    "control/lifted_closures",  # its lowering forgets a type that a kernel needs
    "control/local_closures",  # it prints text that is not a module
    "dynamic/shape_and_prim_args",  # it cannot read the program
}
CASES = [
    case
    for case in corpus_cases.ALL
    if not case.name.startswith(("sharded/", "lowered/")) and case.name not in BEYOND_TVM
]


def compare_each_step(theirs, steps=PIPELINE):
    ours = None
    for name in steps:
        is_compared = name in (*LOWERING, "RewriteDataflowReshape")
        before = (ours or from_tvm(theirs)) if is_compared else None
        theirs = getattr(tvm.relax.transform, name)()(theirs)
        ours = from_tvm(theirs) if is_compared else None
        if is_compared:
            wb.assert_structural_equal(getattr(wb.transform, name)()(before), ours)


@pytest.mark.parametrize("case", CASES if WHOLE else CASES[1::6], ids=str)
def test_corpus(case):
    compare_each_step(to_tvm(wb.parse(case.text())))


@pytest.mark.parametrize("seed", range(25 if WHOLE else 3))
def test_random_programs(seed):
    compare_each_step(Program(seed).builder.get())


def chain(attrs, *outputs):
    """Packed calls in a row, which need no kernels, with these shapes and dtypes."""
    steps = "\n        ".join(
        f'v{i + 1} = R.call_dps_packed("f", (v{i},), R.Tensor({output}))' for i, output in enumerate(outputs)
    )
    return f"""
@I.ir_module
class Module:
    @R.function(pure=False)
    def main(v0: R.Tensor(("n", "m"), "float32")):
        R.func_attr({attrs})
        n = T.int64()
        m = T.int64()
        {steps}
        return v{len(outputs)}
"""


BOUNDS = {
    "none": {"num_input": 1},
    "one": {"tir_var_upper_bound": {"n": 8}},
    "both": {"tir_var_upper_bound": {"n": 8, "m": 20}, "tir_var_lower_bound": {"n": 2}},
    "sign": {"tir_var_upper_bound": {"n": 8}, "tir_non_negative_var": ["m"]},
    "outputs": {"tir_var_upper_bound": {"n": 8}, "relax.memory_plan_dynamic_func_output": True},
}


@pytest.mark.parametrize("attrs", BOUNDS.values(), ids=BOUNDS)
def test_bounds(attrs):
    shapes = ["(n, m)", "(n + 1, 2)", "(m, n)", "(10 - n,)", "(T.min(n, 4), 3)", "(n // 2, m)", "(n, 3)"]
    text = chain(attrs, *(f'{shape}, "float32"' for shape in shapes))
    compare_each_step(to_tvm(wb.parse(text)), LOWERING)


def test_storages_are_chosen_by_size_and_dtype():
    sizes = [64, 64, 4, 3, 1024, 1025, 20000, 64, 1, 0, 700, 64]
    dtypes = ["float32", "float32", "float32", "int32", "float32"]
    outputs = [f'({size},), "{dtypes[i % 5]}"' for i, size in enumerate(sizes * 2)]
    compare_each_step(to_tvm(wb.parse(chain({"num_input": 1}, *outputs))), LOWERING)


def test_in_place_calls_views_and_memory_scopes():
    text = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("llvm", 1, "local")]})

    @T.prim_func(private=True)
    def twice(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32"), c: T.Buffer((4,), "float32")):
        for i in range(4):
            b[i] = a[i]
            c[i] = a[i]

    @R.function(pure=False)
    def main(x: NEAR, y: FAR):
        cls = Module
        pair = R.call_tir(cls.twice, (x,), [NEAR, NEAR])
        first = pair[0]
        again = R.call_tir_inplace(cls.twice, (x, first), [1, -1], [NEAR, NEAR])
        half = R.memory.view(again[1], R.shape([2]), relative_byte_offset=8)
        aligned = R.memory.ensure_zero_offset(half)
        far = R.call_dps_packed("f", (y,), FAR)
        both = R.call_dps_packed("g", (far,), [NEAR, FAR])
        moved = R.to_vdevice(both[0], "llvm:1")
        shape = R.shape_of(moved)
        return (aligned, moved, shape)
"""
    for name, index in (("NEAR", 0), ("FAR", 1)):
        text = text.replace(name, f'R.Tensor((4,), "float32", "llvm:{index}")')
    compare_each_step(to_tvm(wb.parse(text)), LOWERING)


@pytest.mark.parametrize(
    "operator",
    [
        "R.reshape(x, (n * 3, 8))",
        "R.reshape(x, (2, n, 2, 6))",
        "R.reshape(y, (4, 3, 2))",
        "R.reshape(y, (3, 8))",
        "R.flatten(x)",
        "R.expand_dims(x, [1, 3])",
        "R.squeeze(y)",
        "R.permute_dims(y, [1, 0, 2, 3])",
        "R.permute_dims(y, [0, 1, 3, 2])",
        "R.strided_slice(y, [3], [0], [2])",
        "R.broadcast_to(y, (2, 2, 3, 4))",
        "R.flip(y, 3)",
        "R.astype(y, 'int32')",
    ],
)
def test_which_kernels_only_reshape(operator):
    text = f"""
@R.function
def main(x: R.Tensor(("n", 4, 6), "float32"), y: R.Tensor((2, 1, 3, 4), "float32")):
    n = T.int64()
    with R.dataflow():
        inner = {operator}
        outer = R.flatten(inner)
        R.output(outer)
    return outer
"""
    module = wb.IRModule({"main": wb.parse(text)})
    compare_each_step(to_tvm(module), ["LegalizeOps", "RewriteDataflowReshape"])
