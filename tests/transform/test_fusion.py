"""Fusion of hand-written kernels, in the places that generated programs do not reach."""

import textwrap

import numpy as np
import pytest
from corpus_cases import assert_same
from tvm_oracle import to_tvm

import workbench as wb
from workbench.ir import PrimFunc
from workbench.transform import AnnotateTIROpPattern, FuseOps, FuseTIR, PassContext

KERNELS = """
I.module_global_infos({"vdevice": [I.vdevice("llvm", 0), I.vdevice("llvm", 1)],
                       "mesh": [R.device_mesh((2,), I.Range(0, 2)), R.device_mesh((2,), I.Range(2, 4))]})

@T.prim_func(private=True)
def add(A: T.Buffer(("n",), "float32"), B: T.Buffer(("n",), "float32"), C: T.Buffer(("n",), "float32")):
    n = T.int64()
    for i in range(n):
        with T.sblock("add"):
            v = T.axis.remap("S", [i])
            C[v] = A[v] + B[v]

@T.prim_func(private=True)
def scale(a: T.handle, factor: T.float32, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n,), "float32")
    B = T.match_buffer(b, (n,), "float32")
    Half = T.sblock_alloc_buffer((n,), "float32")
    for i in range(n):
        with T.sblock("halve"):
            v = T.axis.remap("S", [i])
            Half[v] = A[v] * 0.5
    for i in range(n):
        with T.sblock("scale"):
            v = T.axis.remap("S", [i])
            B[v] = Half[v] * factor * 2 + T.Cast("float32", n - 1)

@T.prim_func(private=True)
def signs(A: T.Buffer(("n",), "float32"), B: T.Buffer(("n",), "float32"), C: T.Buffer(("n",), "float32")):
    n = T.int64()
    for i in range(n):
        with T.sblock("signs"):
            v = T.axis.remap("S", [i])
            B[v] = T.max(A[v], 0)
            C[v] = T.min(A[v], 0)

@T.prim_func(private=True)
def bump(A: T.Buffer(("n",), "float32")):
    n = T.int64()
    for i in range(n):
        with T.sblock("bump"):
            v = T.axis.remap("S", [i])
            A[v] = A[v] + 1
"""
V = 'R.Tensor((4,), "float32")'
X = np.array([1, -2, 3, -4], "float32")


def module_of(params, *lines, more=""):
    body = "".join(f"    {line}\n" for line in ("cls = Module", *lines))
    text = f"{KERNELS}\n{textwrap.dedent(more)}\n@R.function(pure=False)\ndef main({params}):\n{body}"
    return wb.parse(f"@I.ir_module\nclass Module:\n{textwrap.indent(text, '    ')}")


def add(left, right, out=V):
    return f"R.call_tir(cls.add, ({left}, {right}), {out})"


def primitives(module):
    return sorted(name for name, f in module.relax_functions().items() if "Primitive" in f.attrs)


@pytest.fixture
def fuse(apply_pass):
    """Runs each stage on both executors, and gives the names of the groups."""

    def run(module, *args):
        expected = wb.interpret(module)["main"](*args)
        grouped = apply_pass(FuseOps(), apply_pass(AnnotateTIROpPattern(), module))
        fused = apply_pass(FuseTIR(), grouped)
        assert primitives(fused) == []
        for stage in (grouped, fused):
            for executor in (wb.interpret, wb.compile):
                assert_same(executor(stage)["main"](*args), expected)
        assert all(row.tier != "loop" for row in wb.kernel_tiers(fused))
        return primitives(grouped)

    return run


def test_pure_bindings_fuse_outside_dataflow_blocks_but_not_across_an_effect(fuse):
    wb.register_func("fusion.nothing", lambda: None)
    lines = [f"a = {add('x', 'x')}", f"b = {add('a', 'x')}", 'R.call_packed("fusion.nothing")']
    assert fuse(module_of(f"x: {V}", *lines, f"c = {add('b', 'x')}", "return c"), X) == ["fused_add_add"]


def test_a_value_that_a_branch_uses_stays_visible(fuse):
    branches = ["if flag:", f"    r = {add(add('a', 'b'), 'x')}", "else:", "    r = b"]
    lines = [f"a = {add('x', 'x')}", f"b = {add('a', 'x')}", *branches, "return r"]
    module = module_of(f'x: {V}, flag: R.Tensor((), "bool")', *lines)
    assert fuse(module, X, np.array(True)) == ["fused_add_add"]


def test_constants_tuples_and_several_outputs(fuse):
    lines = [
        "a = " + add("pair[0]", "R.const([1, 2, 3, 4], 'float32')"),
        f"s = R.call_tir(cls.signs, (a,), [{V}, {V}])",
        f"b = {add('s[1]', add('s[0]', 'pair[1]'))}",
        f"t = R.call_tir(cls.signs, (b,), [{V}, {V}])",
        "return t",
    ]
    assert fuse(module_of(f"pair: R.Tuple({V}, {V})", *lines), (X, -2 * X)) == [
        "fused_add_signs_add_add_signs"
    ]


@pytest.mark.parametrize("size", ["n", "n * 2", "4"])
def test_sizes_and_scalars_that_no_tensor_defines(size, fuse):
    tensor = f'R.Tensor(({size},), "float32")'
    scaled = f"R.call_tir(cls.scale, (R.call_tir(cls.scale, (x, k), {tensor}), T.float32(-1.5)), {tensor})"
    stated = "4" if size == "4" else repr(size)
    params = f's: R.Shape(["n"]), k: R.Prim("float32"), x: R.Tensor(({stated},), "float32")'
    module = module_of(params, "n = T.int64()", f"return {scaled}")
    assert fuse(module, wb.Shape([4 if size == "n" else 2]), -3.0, X) == ["fused_scale_scale"]
    grouped = FuseOps()(AnnotateTIROpPattern()(module))
    assert (
        "fused_scale_scale" in to_tvm(grouped).script()
        and "fused_scale_scale" in to_tvm(FuseTIR()(grouped)).script()
    )


def test_a_check_of_sizes_is_not_fused_away():
    tensor = 'R.Tensor((n,), "float32")'
    params = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")'
    module = module_of(params, "n = T.int64()", f"return {add(add('x', 'x', tensor), 'y', tensor)}")
    with pytest.raises(wb.WorkbenchError, match="must be n = 2"):
        wb.interpret(FuseTIR()(FuseOps()(AnnotateTIROpPattern()(module))))["main"](X[:2], X)


def test_no_read_moves_past_an_in_place_call(fuse):
    lines = [f"a = {add('x', 'x')}", f"y = R.call_tir_inplace(cls.bump, (x,), [0], {V})"]
    module = module_of(f"x: {V}", *lines, f"return {add(add('a', 'y'), 'y')}")
    assert fuse(module, X) == ["fused_add_add"]


@pytest.mark.parametrize(
    "tensor", ['R.Tensor((4,), "float32", "llvm:{}")', 'R.DTensor((4,), "float32", "mesh[{}]", "S[0]")']
)
def test_a_group_stays_on_one_device(tensor, fuse):
    here, there = tensor.format(0), tensor.format(1)
    lines = [f"a = {add(add('x', 'x', here), 'x', here)}", f"b = {add('a', 'a', there)}"]
    module = module_of(f"x: {here}", *lines, f"return {add(add('b', 'b', there), 'b', there)}")
    grouped = FuseOps()(AnnotateTIROpPattern()(module))
    assert primitives(grouped) == ["fused_add_add", "fused_add_add1"]
    fused = FuseTIR()(grouped)
    assert fused["main"].ret_struct_info == module["main"].ret_struct_info
    assert_same(wb.interpret(fused)["main"](X), 18 * X)
    assert fuse(module_of(f"x: {here}", lines[0], "return a"), X) == ["fused_add_add"]


def test_names_and_origins():
    module = module_of(f"x: {V}", f"a = {add('x', 'x')}", f"b = {add('a', 'x')}", "return b")
    a, b = module["main"].body.bindings
    grouped = FuseOps()(AnnotateTIROpPattern()(module))
    inner = grouped["fused_add_add"].body.bindings
    assert [(each.var.name, each.origin) for each in inner] == [("a", a.origin), ("b", b.origin)]
    (call,) = grouped["main"].body.bindings
    assert (call.var.name, call.origin.parents, call.origin.continues) == (
        "b",
        (b.origin, a.origin),
        (b.origin,),
    )
    fused = FuseTIR()(grouped)
    (last,) = fused["main"].body.bindings
    assert (last.var.name, last.origin.continues) == ("b", (call.origin,))
    assert sorted(fused) == ["fused_add_add", "main"]
    assert [buffer.name for buffer in fused["fused_add_add"].scratch] == ["a"]


def test_levels_and_bad_settings():
    module = AnnotateTIROpPattern()(module_of(f"x: {V}", f"return {add(add('x', 'x'), 'x')}"))
    assert FuseOps(0)(module) is module and FuseTIR()(module) is module
    with PassContext(opt_level=0):
        assert FuseOps()(module) is module and primitives(FuseOps(1)(module))
    with (
        PassContext(config={"relax.FuseOps.max_depth": 0}),
        pytest.raises(wb.WorkbenchError, match="positive"),
    ):
        FuseOps()(module)
    with pytest.raises(wb.WorkbenchError, match=r"FuseOps\(\)\(mod\)"):
        FuseOps(module)


def primitive(result, private=True):
    return f"""
    @R.function(private={private})
    def group(pair: R.Tuple({V}, {V})):
        R.func_attr({{"Primitive": True}})
        cls = Module
        x = pair[0]
        a = {add("x", "R.const([1, 2, 3, 4], 'float32')")}
        b = R.call_tir_inplace(cls.bump, (a,), [0], {V})
        c = R.call_tir_inplace(cls.bump, (x,), [0], {V})
        return {result}
    """


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("result", ["b", "(b,)", "(a, b, c, x, a)", "(a, (c, pair[1]))"])
def test_a_primitive_function_written_by_hand(result, private, fuse):
    module = module_of(f"x: {V}", "return cls.group((x, R.negative(x)))", more=primitive(result, private))
    assert fuse(module, X) == ["group"]
    assert isinstance(FuseTIR()(module)["group"], PrimFunc) == private


def test_a_primitive_function_that_is_a_value_remains_callable(fuse):
    assert fuse(module_of(f"x: {V}", "f = cls.group", "return f((x, x))", more=primitive("b")), X) == [
        "group"
    ]


def test_a_primitive_function_of_operators_is_left():
    module = module_of(f"x: {V}", "return cls.group((x, x))", more=primitive("R.exp(b)"))
    assert FuseTIR()(module) is module


def test_equal_groups_share_a_kernel():
    lines = [f"v{index + 1} = {add(f'v{index}', f'v{index}')}" for index in range(1024)]
    grouped = FuseOps()(AnnotateTIROpPattern()(module_of(f"v0: {V}", *lines, "return v1024")))
    assert [len(grouped[name].body.bindings) for name in primitives(grouped)] == [256] * 4
    assert len(FuseTIR()(grouped).functions) == 2
