"""Lowering keeps the numbers where memory is shared, also in the programs that TVM gets wrong."""

import os
import random
import textwrap

import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench.analysis import nested_bindings, uses
from workbench.ir import Call, If
from workbench.ops.declaration import operator
from workbench.ops.parameters import Tensor
from workbench.ops.rules import like_input
from workbench.script import relax as R
from workbench.transform import (
    CallTIRRewrite,
    KillAfterLastUse,
    LowerAllocTensor,
    LowerRuntimeBuiltin,
    RewriteDataflowReshape,
    StaticPlanBlockMemory,
)

LOWERING = [
    CallTIRRewrite(),
    StaticPlanBlockMemory(),
    LowerAllocTensor(),
    KillAfterLastUse(),
    LowerRuntimeBuiltin(),
]
PLAN = wb.transform.Sequential(LOWERING[:2])
X = np.array([1, -2, 3, 5], "float32")

wb.register_func("lowering.same", lambda x: x)

TEMPLATE = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def mix(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32"), c: T.Buffer((4,), "float32")):
        for i in range(4):
            c[i] = a[i] - b[3 - i] + T.float32(1)

    @T.prim_func(private=True)
    def bump(a: T.Buffer((4,), "float32")):
        for i in range(4):
            a[i] = a[i] + T.float32(1)

    @T.prim_func(private=True)
    def copy(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
        for i in range(4):
            b[i] = a[i]

    @T.prim_func(private=True)
    def pick(a: T.Buffer((4,), "float32"), index: T.int32, b: T.Buffer((4,), "float32")):
        for i in range(4):
            b[i] = a[index]

    @R.function(private=True)
    def second(a: VECTOR, b: VECTOR) -> VECTOR:
        return b

    @R.function(pure=PURE)
    def main(x: VECTOR, flag: R.Tensor((), "bool")):
        cls = Module
BODY
"""


def program(body, pure=False):
    text = TEMPLATE.replace("BODY", textwrap.indent(textwrap.dedent(body), " " * 8))
    return wb.parse(text.replace("PURE", str(pure)).replace("VECTOR", 'R.Tensor((4,), "float32")'))


def mix(a, b):
    return f"R.call_tir(cls.mix, ({a}, {b}), VECTOR)"


def check_every_stage(module, apply_pass, passes=LOWERING):
    expected = {flag: wb.interpret(module)["main"](X, np.array(flag)) for flag in (True, False)}
    for each in passes:
        module = apply_pass(each, module)
        for flag, answer in expected.items():
            assert_same(wb.interpret(module)["main"](X, np.array(flag)), answer)
    assert_same(wb.compile(module)["main"](X, np.array(True)), expected[True])
    return module


def calls_of(op, expr):
    return [b for b in nested_bindings(expr) if isinstance(b.value, Call) and b.value.op is op]


ALIASES = {
    "variable": "{new} = {old}",
    "tuple": "{new}_pair = (x, ({old}, x))\n{new} = {new}_pair[1][0]",
    "reshape": "{new}_square = R.reshape({old}, (2, 2))\n{new} = R.reshape({new}_square, (4,))",
    "view": "{new} = R.memory.ensure_zero_offset(R.memory.view({old}, R.shape([4])))",
    "cast": "{new} = R.match_cast({old}, VECTOR)",
    "tuple cast": "{new}_pair = R.match_cast(({old}, x), R.Tuple(VECTOR, VECTOR))\n{new} = {new}_pair[0]",
    "branch": "if flag:\n    {new} = {old}\nelse:\n    {new} = x",
    "function": "{new} = cls.second(x, {old})",
    "packed function": '{new} = R.call_packed("lowering.same", {old}, ty_args=VECTOR)',
    "closure": "{new}_f = R.make_closure(cls.second, ({old},))\n"
    "{new} = R.invoke_closure({new}_f, (x,), ty_args=VECTOR)",
    "local function": "@R.function\ndef {new}_f() -> VECTOR:\n    return {old}\n{new} = {new}_f()",
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("result", [mix("kept", "d"), "(kept, d)"], ids=["read", "returned"])
@pytest.mark.sliced(second=8)
def test_storage_is_not_reused_under_an_alias(alias, result, apply_pass):
    lines = [f"a = {mix('x', 'x')}", alias.format(new="kept", old="a"), f"b = {mix('a', 'x')}"]
    lines += [f"c = {mix('b', 'x')}", f"d = {mix('c', 'b')}", f"return {result}"]
    check_every_stage(program("\n".join(lines)), apply_pass)


def test_the_arms_of_a_branch_share_no_storage(apply_pass):
    arm = f"p = {mix('x', 'x')}; q = {mix('p', 'x')}; r = {mix('q', 'x')}; y = {mix('r', 'x')}"
    module = program(f"""
        a = {mix("x", "x")}
        b = {mix("a", "x")}
        if flag:
            {arm}
        else:
            {arm}
        c = {mix("y", "b")}
        return {mix("c", "x")}
    """)
    check_every_stage(module, apply_pass)
    main = PLAN(module)["main"]
    (choice,) = (b.value for b in main.body.bindings if isinstance(b.value, If))
    first, second = (
        {b.value.args[0] for b in calls_of(R.memory.alloc_tensor, arm)}
        for arm in (choice.true_branch, choice.false_branch)
    )
    assert (len(first), len(second), first & second) == (2, 2, set())


def test_devices_share_no_storage():
    steps = "".join(
        f'        v{i + 1} = R.call_dps_packed("f", (v{i},), R.Tensor((4,), "float32", "llvm:{i // 2}"))\n'
        for i in range(4)
    )
    module = wb.parse(f"""
@I.ir_module
class Module:
    I.module_global_infos({{"vdevice": [I.vdevice("llvm", 0), I.vdevice("llvm", 1)]}})
    @R.function
    def main(v0: R.Tensor((4,), "float32")):
{steps}        return v4
""")
    assert len(calls_of(R.memory.alloc_storage, PLAN(module)["main"])) == 3


def random_lines(rng, values, names, length, depth=0):
    """Kernel calls, aliases and branches over `values`, to which the new variables are added."""
    lines = []
    for _ in range(length):
        new, old, draw = next(names), rng.choice(values[-4:]), rng.random()
        if draw < 0.1 and depth < 2:
            for keyword in ("if flag:", "else:"):
                inner = list(values)
                arm = [*random_lines(rng, inner, names, 5, depth + 1), f"{new} = {rng.choice(inner[-3:])}"]
                lines += [keyword, textwrap.indent("\n".join(arm), "    ")]
        elif draw < 0.35:
            lines.append(rng.choice(list(ALIASES.values())).format(new=new, old=old))
        else:
            lines.append(f"{new} = {mix(old, rng.choice(values))}")
        values.append(new)
    return lines


@pytest.mark.parametrize("seed", range(30 if os.environ.get("WORKBENCH_SWEEP") == "full" else 3))
@pytest.mark.sliced(second=1)
def test_random_aliasing(seed, apply_pass):
    rng, values = random.Random(seed), ["x"]
    lines = random_lines(rng, values, (f"v{i}" for i in range(1000)), 16)
    lines.append(f"return ({values[-1]}, {rng.choice(values)})")
    check_every_stage(program("\n".join(lines)), apply_pass)


ZERO_START = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def kernel(a: T.Buffer(("n",), "float32"), b: T.Buffer((4,), "float32")):
        n = T.int64()
BODY

    @R.function
    def main(x: VECTOR, y: R.Tensor(("n",), "float32")):
        with R.dataflow():
            used = R.negative(R.add(x, x))
            result = R.add(CALL, used)
            R.output(result)
        return result
"""
EACH = "for i in range(4):\n    "
SUM = """
for i, k in T.grid(4, %s):
    with T.sblock("sum"):
        vi = T.axis.spatial(4, i)
        vk = T.axis.reduce(8, %s)
        with T.init():
            b[vi] = T.float32(1)
        b[vi] = b[vi] + T.float32(2)
"""
IF_EMPTY = EACH + 'with T.sblock("empty"):\n        T.where(n <= %d)\n        b[i] = T.float32(1)'
WINDOW = 'with T.sblock("w"):\n    w = T.match_buffer(b[0:2], (2,), "float32")\n    b[3] = w[0]\n'
# The body, what it gives when `n` is zero, and whether its output may have a used storage.
WRITES = {
    "elementwise": (EACH + "b[i] = T.float32(1)", [1, 1, 1, 1], True),
    "split": ("for j, i in T.grid(2, 2):\n    b[i * 2 + j] = T.float32(1)", [1, 1, 1, 1], True),
    "fill, then add": (EACH + "b[i] = T.float32(1)\n" + EACH + "b[0] += b[i]", [5, 1, 1, 1], True),
    "init": (SUM % (2, "k"), [5, 5, 5, 5], True),
    "init, or empty": (IF_EMPTY % 0 + SUM % ("n", "k"), [1, 1, 1, 1], True),
    "init of an empty loop": (SUM % ("n", "k"), [0, 0, 0, 0], False),
    "init, or the wrong guard": (IF_EMPTY % -1 + SUM % ("n", "k"), [0, 0, 0, 0], False),
    "init that never runs": (SUM % (2, "k + 1"), [4, 4, 4, 4], False),
    "no init": (EACH + "b[i] += T.float32(1)", [1, 1, 1, 1], False),
    "short": ("for i in range(3):\n    b[i] = T.float32(1)", [1, 1, 1, 0], False),
    "late": ("for i in range(1, 4):\n    b[i] = T.float32(1)", [0, 1, 1, 1], False),
    "strided": ("for i in range(0, 4, 2):\n    b[i] = T.float32(1)", [1, 0, 1, 0], False),
    "overlapping": ("for i, j in T.grid(2, 2):\n    b[i + j] = T.float32(1)", [1, 1, 1, 0], False),
    "conditional": (EACH + "if i < 2:\n        b[i] = T.float32(1)", [1, 1, 0, 0], False),
    "predicate": (IF_EMPTY % -1, [0, 0, 0, 0], False),
    "reads ahead": (EACH + "b[i] = T.float32(1)\n    b[i] += b[3]", [1, 1, 1, 2], False),
    "window": (WINDOW + EACH + "b[i] = T.float32(1)", [1, 1, 1, 1], False),
    "untouched": ("T.evaluate(0)", [0, 0, 0, 0], False),
}


def zero_start(body, call="R.call_tir(Module.kernel, (y,), VECTOR)"):
    text = ZERO_START.replace("BODY", textwrap.indent(body, " " * 8)).replace("CALL", call)
    return wb.parse(text.replace("VECTOR", 'R.Tensor((4,), "float32")'))


@pytest.mark.parametrize(("body", "expected", "is_reused"), WRITES.values(), ids=WRITES)
def test_an_output_gets_a_used_storage_only_if_its_kernel_initializes_it(body, expected, is_reused):
    lowered = wb.transform.vm_pipeline()(zero_start(body))
    assert_same(wb.interpret(lowered)["main"](X, X[:0]), np.float32(expected) - 2 * X)
    assert lowered.script().count("alloc_storage") == (3 if is_reused else 4)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
@pytest.mark.parametrize("call", ["R.call_tir(Module.kernel, ", 'R.call_dps_packed("kernel", '])
def test_outputs_start_as_zeros_in_every_run_and_after_fusion(call, executor):
    module = zero_start(WRITES["no init"][0], call + "(y,), VECTOR)")
    t = wb.transform
    elementwise = module.with_functions({"kernel": module["kernel"].with_attr("op_pattern", 0)})
    fused = t.Sequential([t.LegalizeOps(), t.AnnotateTIROpPattern(), t.FuseOps(), t.FuseTIR()])(elementwise)
    for each in (module, fused):
        main = executor(t.vm_pipeline()(each))["main"]
        assert_same((main(X, X), main(X, X)), (1 - 2 * X, 1 - 2 * X))


def test_legalized_reductions_over_symbolic_sizes_reuse_storage():
    module = wb.parse("""
@R.function
def main(x: R.Tensor(("n", "m"), "float32")):
    total = R.negative(R.negative(R.sum(x)))
    return total + R.sum(x)
""")
    lowered = wb.transform.vm_pipeline()(module)
    assert lowered.script().count("alloc_storage") == 3
    assert wb.interpret(lowered)["main"](X.reshape(2, 2)) == 2 * X.sum()


def test_a_long_chain_needs_two_storages():
    lines = [f"v{i + 1} = {mix(f'v{i}', 'x')}" for i in range(1200)]
    planned = PLAN(program("\n".join(["v0 = x", *lines, "return v1200"])))
    assert len(calls_of(R.memory.alloc_storage, planned["main"])) == 2


def test_pure_functions_and_dataflow_blocks_need_no_preparation(apply_pass):
    body = """
        with R.dataflow():
            a = R.call_tir_with_grad(cls.mix, (x, x), VECTOR, te_grad_name="mix")
            b = R.reshape(R.exp(a), (2, 2))
            c = R.negative(b)
            R.output(c)
        return c
    """
    lowered = check_every_stage(program(body, pure=True), apply_pass)
    assert not calls_of(R.call_tir_with_grad, lowered["main"])
    for each in LOWERING[1:]:
        check_every_stage(program(body, pure=True), apply_pass, [each])


@pytest.mark.parametrize(("written", "read"), ["ab", "ba"])
def test_a_copy_that_is_written_to_stays_a_copy(written, read, apply_pass):
    body = f"""
        with R.dataflow():
            a = {mix("x", "x")}
            b = R.call_tir(cls.copy, (a,), VECTOR)
            c = R.call_tir_inplace(cls.bump, ({written},), [0], VECTOR)
            d = {mix(read, "c")}
            R.output(d)
        return d
    """
    check_every_stage(program(body), apply_pass, [RewriteDataflowReshape(), *LOWERING])


def test_an_integer_takes_the_width_of_its_parameter(apply_pass):
    check_every_stage(program("return R.call_tir(cls.pick, (x, R.prim_value(2)), VECTOR)"), apply_pass)


def test_a_kill_in_the_input_is_respected(apply_pass):
    body = f"""
        a = {mix("x", "x")}
        b = a
        R.memory.kill_tensor(a)
        return {mix("b", "x")}
    """
    check_every_stage(program(body), apply_pass)


def test_a_shape_variable_outlives_its_last_operand_use(apply_pass):
    body = """
        shape = R.call_packed("lowering.same", R.shape([4]), ty_args=R.Shape(ndim=1))
        a = R.reshape(x, shape)
        b = R.match_cast(R.exp(a), R.Tensor(shape, "float32"))
        return R.negative(b)
    """
    main = check_every_stage(program(body), apply_pass)["main"]
    killed = {use.name for binding in calls_of(R.vm.kill_object, main) for use in uses(binding)}
    assert "a" in killed
    assert "shape" not in killed


def test_a_closure_result_keeps_the_type_that_an_operator_needs(apply_pass):
    body = ALIASES["closure"].format(new="a", old="x") + "\nreturn R.exp(a)"
    check_every_stage(program(body), apply_pass)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("use", ["R.exp(a)", "R.call_tir_inplace(cls.bump, (a,), [0], VECTOR)"])
def test_a_closure_result_keeps_its_type_through_a_branch(use, nested, apply_pass):
    body = "a = R.invoke_closure(f, (x,), ty_args=VECTOR)"
    for _ in range(1 + nested):
        body = f"if flag:\n{textwrap.indent(body, '    ')}\nelse:\n    a = x"
    module = program(f"f = R.make_closure(cls.second, (x,))\n{body}\nreturn ({use}, x)")
    check_every_stage(module, apply_pass)


@pytest.mark.parametrize(
    "name", ["CanonicalizeBindings", "ConvertToDataflow", "InlinePrivateFunctions", "EliminateCommonSubexpr"]
)
@pytest.mark.parametrize("other", ["a", "R.negative(x)", "cls.second(x, a)"])
def test_an_overwritten_tensor_may_be_passed_twice(other, name, apply_pass):
    call = "R.call_tir_inplace(cls.mix, (x, b, a), [2], VECTOR)"
    module = program(f"a = R.negative(x)\nb = {other}\nreturn {call}")
    lowered = check_every_stage(module, apply_pass, [getattr(wb.transform, name)(), *LOWERING])
    assert_same(wb.interpret(lowered)["main"](X, np.array(True)), X + X[::-1] + 1)


def test_an_in_place_packed_call_may_return_the_tensor_that_it_was_given_twice(apply_pass):
    wb.register_func("lowering.last", lambda *args: args[-1])
    body = """
    a = R.negative(x)
    b = R.call_inplace_packed("lowering.last", a, a, inplace_indices=[0], ty_args=VECTOR)
    return (R.call_tir_inplace(cls.bump, (a,), [0], VECTOR), b)
    """
    lowered = check_every_stage(program(body), apply_pass)
    assert_same(wb.interpret(lowered)["main"](X, np.array(True)), (1 - X, -X))


def test_an_operator_can_bring_its_own_builtin(monkeypatch):
    monkeypatch.setattr(wb.ir.Op, "registry", dict(wb.ir.Op.registry))

    @operator("lowering_identity", infer=like_input)
    def identity(xp, x: Tensor):
        return x

    identity.as_builtin(lambda call: R.call_packed("lowering.same", *call.args, ty_args=call.struct_info))
    with (ws := wb.Workspace()).function("main"):
        R.func_ret_value(identity(R.arg("x", R.Tensor((4,), "float32"))))
    lowered = LowerRuntimeBuiltin()(ws.module)
    assert 'R.call_packed("lowering.same", x' in lowered.script()
    assert_same(wb.interpret(lowered)["main"](X), X)


def test_a_leftover_allocation_names_the_missing_pass():
    with pytest.raises(wb.WorkbenchError, match=r"at `alloc`.*Run LowerAllocTensor first"):
        LowerRuntimeBuiltin()(CallTIRRewrite()(program(f"return {mix('x', 'x')}")))


def test_a_reshape_needs_a_shape():
    x, anything = wb.ir.Var("x", R.Tensor((4,), "float32")), wb.ir.Var("anything", wb.ir.OBJECT)
    with pytest.raises(wb.WorkbenchError, match="must be a shape"):
        R.reshape.builtin_rule(Call(R.reshape, (x, anything)))


@pytest.mark.parametrize(
    "attrs",
    [
        {"tir_var_upper_bound": {"n": -1}},
        {"tir_var_upper_bound": {"n": "eight"}},
        {"tir_var_upper_bound": 8},
        {"tir_var_upper_bound": {"n": 2}, "tir_var_lower_bound": {"n": 3}},
    ],
    ids=str,
)
def test_bad_bounds_are_refused(attrs):
    function = wb.parse('@R.function\ndef main(x: R.Tensor(("n",), "float32")):\n    return x')
    with pytest.raises(wb.WorkbenchError, match="bound"):
        StaticPlanBlockMemory()(function.with_attr(attrs))


OVERWRITTEN = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def bump(a: T.Buffer((4,), "float32")):
        for i in range(4):
            a[i] = a[i] + T.float32(1)

    @R.function
    def main(x: R.Tensor((4,), "float32"), shape: R.Shape(["a", "b"])):
        e = R.exp(x)
        other = %s
        bumped = R.call_tir_inplace(Module.bump, (e,), [0], R.Tensor((4,), "float32"))
        return (other, bumped)
"""


@pytest.mark.parametrize("other", ["e", "R.reshape(e, shape)", "(x, e)", "(x, e)[0]", "R.negative(e)"])
def test_a_tensor_is_copied_before_it_is_overwritten_only_if_it_is_read_again(other):
    module, args = wb.parse(OVERWRITTEN % other), (np.zeros(4, "float32"), wb.Shape([2, 2]))
    lowered = wb.transform.vm_pipeline()(module)
    assert_same(wb.interpret(lowered)["main"](*args), wb.interpret(module)["main"](*args))
    assert ("R.astype" in lowered.script()) == (other in ("e", "R.reshape(e, shape)", "(x, e)"))


OVERWRITTEN_BY_A_CALLEE = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def bump(a: T.Buffer((4,), "float32")):
        for i in range(4):
            a[i] = a[i] + T.float32(1)

    @R.function(private=True)
    def callee(a: FOUR, b: FOUR) -> FOUR:
        bumped = R.call_tir_inplace(Module.bump, (a,), [0], FOUR)
        return R.multiply(bumped, b)

    @R.function
    def main(x: FOUR):
        @R.function
        def local(a: FOUR) -> FOUR:
            return R.call_tir_inplace(Module.bump, (a,), [0], FOUR)

        e = R.exp(x)
        return %s
""".replace("FOUR", 'R.Tensor((4,), "float32")')


@pytest.mark.parametrize("result", ["(Module.callee(e, x), e)", "Module.callee(e, e)", "(local(e), e)"])
@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_a_callee_does_not_overwrite_its_callers_tensor(result, executor):
    module, x = wb.parse(OVERWRITTEN_BY_A_CALLEE % result), np.zeros(4, "float32")
    lowered = wb.transform.vm_pipeline()(module)
    assert_same(executor(lowered)["main"](x), wb.interpret(module)["main"](x))
