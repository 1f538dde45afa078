"""Programs are shared by structure: what is unchanged is not compiled again, and nothing else is reused."""

import gc
import os
import weakref

import jax
import numpy as np
import pytest
from corpus_cases import ALL, assert_same

import workbench as wb
from workbench.extend import Tensor, like_input, operator
from workbench.runtime import driver, jitted
from workbench.runtime.code_space import ProgramCache
from workbench.script import relax as R

FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
VECTOR = 'R.Tensor((4,), "float32")'
X = np.array([-1.5, 0, 2, 3], "float32")
MODULE = f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh((2,), [0, 1])]}})

    @T.prim_func(private=True)
    def kernel(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[3 - i] * T.float32(0.5)

    @R.function(private=True)
    def callee(v: {VECTOR}):
        return R.nn.leakyrelu(v, alpha=0.25) + R.const(1.0)

    @R.function(pure=False)
    def main(x: {VECTOR}):
        a = R.call_tir(Module.kernel, (x,), out_sinfo={VECTOR})
        b = Module.callee(a)
        c = R.power(b, R.const(2.0))
        d = R.astype(R.astype(c * R.const(1.001), "float16"), "float32")
        out = R.subtract(d, a)
        HOST
        return out
"""
both_routes = pytest.mark.parametrize(
    "text",
    [MODULE.replace("HOST", line) for line in ("", 'R.assert_op(R.const(True), format="")')],
    ids=["whole", "segment"],
)


def run(module, *args, **options):
    """On JAX, checked against NumPy."""
    module = wb.parse(module) if isinstance(module, str) else module
    result = wb.compile(module, **options)["main"](*args)
    assert_same(result, wb.interpret(module)["main"](*args), 1e-6, 0)
    return result


def linear(weight):
    ws = wb.Workspace()
    with ws.function("main"):
        R.func_ret_value(R.arg("x", R.Tensor(("n",), "float32")) @ R.const(weight))
    return ws.module


@both_routes
@pytest.mark.parametrize(
    "edit",
    [("main", "main"), ("(v", "(renamed"), ("callee", "helper"), ("kernel", "other"), ("1.0)", "7.0)")],
)
def test_names_and_weights_make_no_new_program(text, edit, compilations):
    run(text, X)
    run(text.replace(*edit), X)
    assert len(compilations) == 1


@both_routes
@pytest.mark.parametrize(
    "edit",
    [
        ("3 - i", "i"),
        ("float32(0.5)", "float32(0.75)"),
        ("alpha=0.25", "alpha=0.5"),
        ("R.subtract", "R.add"),
        ("(d, a)", "(a, d)"),
        ("(d, a)", "(d, b)"),
        ("const(2.0)", "const(3.0)"),
        ("const(2.0)", "const(4.0)"),
        ('"float16"', '"bfloat16"'),
        ("return out", "return c"),
    ],
)
def test_any_other_edit_gives_its_own_answer(text, edit):
    assert not np.array_equal(run(text, X), run(text.replace(*edit), X))


def test_zeros_of_either_sign_are_different_attributes():
    text = f"@R.function\ndef main(x: {VECTOR}):\n    return R.nn.leakyrelu(x, alpha=ALPHA)"
    assert [np.signbit(run(text.replace("ALPHA", zero), X)[0]) for zero in ("0.0", "-0.0")] == [True, False]


def test_one_constant_used_twice_is_not_two_constants():
    def module(first, second):
        ws = wb.Workspace()
        with ws.function("main"):
            R.func_ret_value(R.arg("x", R.Tensor((4,), "float32")) * first + second)
        return ws.module

    one, other = R.const(X), R.const(-X)
    for pair in (one, one), (one, other), (other, one):
        run(module(*pair), X)


def test_precision_and_devices_are_part_of_the_key(compilations):
    for precision in "highest", "default", "highest":
        run(linear(np.eye(4, dtype="float32")), X, precision=precision)
    assert len(compilations) == 2
    for ids in [0, 1], [3, 2]:
        text = f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh((2,), {ids})]}})

    @R.function
    def main():
        return R.dist.annotate_sharding(R.ones((4,), "float32"), "mesh[0]", "S[0]")"""
        result = wb.compile(wb.parse(text), platform="cpu", results="jax")["main"]()
        assert [device.id for device in result.sharding.mesh.devices] == ids


@pytest.mark.parametrize("case", ALL if FULL else ALL[::8], ids=str)
def test_a_program_that_is_parsed_again_compiles_nothing(case, compilations):
    case.check(wb.compile(wb.parse(case.text())))
    compilations.clear()
    case.check(wb.compile(wb.parse(case.text())))
    assert compilations == []


def test_a_users_operator_is_traced_afresh_for_each_module():
    factor = [2]

    def declare(offset):
        @operator("sharing.scale", infer=like_input)
        def scale(xp, data: Tensor):
            return data * factor[0] + offset

    text = f"@R.function\ndef main(x: {VECTOR}):\n    return R.sharing.scale(x)"
    declare(0)
    assert_same(run(text, X), 2 * X)
    factor[0] = 3
    assert_same(run(text, X), 3 * X)
    declare(1)
    assert_same(run(text, X), 3 * X + 1)


def layered(length, activations):
    """`main` calls a function of `length` operators for each activation, and does some work of its own."""
    lines = ["@I.ir_module", "class Module:"]
    for n, activation in enumerate(activations):
        lines += ["    @R.function", f"    def layer{n}(x: {VECTOR}):"]
        lines += [*[f"        x = R.{activation}(x)"] * length, "        return x"]
    lines += ["    @R.function", f"    def main(x: {VECTOR}):"]
    lines += [f"        x = Module.layer{n}(x)" for n in range(len(activations))]
    return "\n".join([*lines, "        return x + x"])


def test_editing_a_long_function_compiles_only_that_function(compilations):
    length = driver.LONGEST_INLINED + 1
    run(layered(length, ["negative", "abs", "negative"]), X)
    assert len(compilations) == 3  # the first and the last layer are one program
    run(layered(length, ["negative", "sign", "negative"]), X)
    assert len(compilations) == 4


@pytest.mark.parametrize(
    "case", [case for case in ALL if case.text().count("@R.function") > 1][:: 1 if FULL else 3], ids=str
)
def test_functions_that_are_kept_apart_give_the_same_answers(case, monkeypatch):
    monkeypatch.setattr(driver, "LONGEST_INLINED", -1)
    case.check(wb.compile(wb.parse(case.text())))


def test_short_functions_are_part_of_their_callers_program(compilations):
    run(layered(driver.LONGEST_INLINED, ["negative", "abs", "sign"]), X)
    assert len(compilations) == 1


@pytest.mark.parametrize("host_line", ["", 'R.assert_op(R.const(True), format="")'])
def test_a_shared_programs_errors_name_the_module_that_ran_it(host_line, compilations):
    def text(name, blank_lines):
        return (
            "\n" * blank_lines
            + f"""
@R.function(pure=False)
def main(x: R.Tensor(("n",), "float32"), at: R.Tensor((1,), "int32")):
    {name}_first = R.take(x, R.const([0]))
    {name} = R.take(x, at)
    total = {name} + {name}_first
    {host_line}
    return total"""
        )

    for name, blank_lines in ("early", 0), ("late", 5):
        main = wb.compile(wb.parse(text(name, blank_lines)))["main"]
        assert_same(main(X, np.int32([3])), X[3:] + X[0])
        with pytest.raises(wb.WorkbenchError, match=f"(?s)out of range.*{name} = R.take") as caught:
            main(X, np.int32([4]))
        assert (caught.value.binding, caught.value.location.line) == (name, blank_lines + 5)
        with pytest.raises(wb.WorkbenchError, match=f"{name}_first = R.take"):  # met while tracing
            main(X[:0], np.int32([0]))
    assert len(compilations) == 1


def test_a_use_after_a_kill_names_the_module_that_ran_it(compilations):
    for name in "early", "late":
        text = f"""
@R.function(pure=False)
def main(x: {VECTOR}):
    y = x + x
    {name} = R.memory.kill_tensor(y)
    R.print(y)
    return x"""
        with pytest.raises(wb.WorkbenchError, match=f"after `{name}`"):
            wb.compile(wb.parse(text))["main"](X)
    assert len(compilations) == 1


def test_the_oldest_programs_go_but_a_compiled_module_keeps_its_own(compilations, monkeypatch):
    monkeypatch.setattr(jitted, "shared", ProgramCache(2 * jitted.LEAST_OPERATORS))
    modules = [linear(np.ones((4, columns), "float32")) for columns in (1, 2, 3)]
    kept = wb.compile(modules[0])["main"]
    kept(X)
    for module in *modules, modules[2], modules[1]:
        run(module, X)
    kept(X)
    assert len(compilations) == 3
    run(modules[0], X)
    assert len(compilations) == 4


def test_a_program_that_goes_is_freed(monkeypatch):
    def live_after(sizes):
        for columns in sizes:
            run(linear(np.ones((4, columns), "float32")), X)
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(jitted, "shared", ProgramCache(jitted.LEAST_OPERATORS))
    assert live_after([1]) >= live_after(range(2, 6))


def test_a_shared_program_keeps_no_weight_alive(compilations):
    module = linear(np.ones((4, 1000), "float32"))
    weight = weakref.ref(module["main"].body.bindings[0].value.args[1].data)
    run(module, X)
    del module
    gc.collect()
    run(linear(np.zeros((4, 1000), "float32")), X)  # JAX lets go of NumPy's memory at its next call
    assert weight() is None and len(compilations) == 1
