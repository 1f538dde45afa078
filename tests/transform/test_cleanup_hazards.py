"""What a clean-up pass must leave alone: symbols, effects, scopes, overwritten memory and kills."""

import numpy as np
import pytest
from cleanup_programs import CLEANUP_PASSES, EXAMPLES, KERNEL, SIZED, SYMBOLS, impure, program

import workbench as wb
from workbench.transform import (
    CanonicalizeBindings,
    ConvertToDataflow,
    DeadCodeElimination,
    EliminateCommonSubexpr,
    RemovePurityChecking,
)

X, YES = np.arange(4, dtype="float32"), np.array(True)
ALLOCATE = 'R.builtin.alloc_tensor(R.shape([4]), "float32", 0)'
STORAGE = 'R.vm.alloc_storage(R.shape([16]), 0, "uint8")'
BUMP = "R.call_tir_inplace(Module.bump, ({},), [0], VEC)"
BUMPING_FUNCTION = f"""
@R.function(private=True)
def bumping(p: VEC) -> VEC:
    return {BUMP.format("p")}
"""


def bindings(module):
    return {binding.var.name: binding for binding in module["main"].body.bindings}


@pytest.mark.parametrize("name", CLEANUP_PASSES)
def test_a_use_through_a_symbol_or_a_shape_variable_counts(name, apply_pass):
    module = program(
        """
        m = T.int64()
        with R.dataflow():
            distinct = R.unique(x)
            sized = R.match_cast(distinct, R.Tensor((m,), "float32"))
            shape = R.shape_of(y)
            alias = shape
            R.output(alias)
        like_y = R.match_cast(z, R.Tensor(alias, "float32"))
        return (R.ones(R.shape([m]), "float32"), R.sum(like_y))
        """,
        'x: VEC, y: R.Tensor(ndim=1, dtype="float32"), z: R.Tensor(ndim=1, dtype="float32")',
    )
    main = wb.interpret(apply_pass(getattr(wb.transform, name)(), module))["main"]
    ones, total = main(X // 2, X, X)
    assert (ones.tolist(), total) == ([1, 1], 6)
    with pytest.raises(wb.WorkbenchError):
        main(X, X, X[:3])


def test_a_cast_to_a_symbol_that_is_defined_already_stays_a_check(apply_pass):
    module = program(
        'm = T.int64(); a = R.match_cast(x, R.Tensor((m,), "float32")); return a',
        'x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")',
    )
    with pytest.raises(wb.WorkbenchError):
        wb.interpret(apply_pass(CanonicalizeBindings(), module))["main"](X, X[:3])


def test_a_known_size_ends_with_its_arm(apply_pass):
    module = program(
        """
        n, m = T.int64(), T.int64()
        if c:
            a = R.match_cast(x, R.Tensor((m, 4), "float32"))
            if m > 1:
                r = R.sum(a)
            else:
                r = R.max(a)
        else:
            b = R.match_cast(y, R.Tensor((m, 4), "float32"))
            r = R.sum(R.ones(R.shape([m]), "float32"))
        return r
        """,
        SIZED,
    )
    result = apply_pass(CanonicalizeBindings(), module)
    assert "n > 1" in result.script()
    x, y = np.ones((2, 4), "float32"), np.ones((5, 4), "float32")
    assert [wb.interpret(result)["main"](x, y, np.array(c)) for c in (True, False)] == [8, 5]


@pytest.mark.parametrize(
    "body",
    [
        "a: VEC = x; return R.exp(a)",
        "t = (x, x); u = R.match_cast(t, R.Tuple(VEC, VEC)); a = u[0]; return R.exp(a)",
    ],
)
def test_a_variable_that_knows_more_than_its_source_stays(body):
    module = program(body, "x: R.Tensor(ndim=1)")
    assert CanonicalizeBindings()(module)["main"] is module["main"]


def test_a_cast_is_trivial_once_the_alias_that_forgot_is_gone(apply_pass):
    module = program(
        SYMBOLS + 'a: R.Object = x; b = R.match_cast(a, R.Tensor((m, k), "float32")); return b', SIZED
    )
    wb.assert_structural_equal(apply_pass(CanonicalizeBindings(), module), program("return x", SIZED))


NEVER_MERGED = {
    "tensors": f"a = {ALLOCATE}; b = {ALLOCATE}",
    "storages": f"a = {STORAGE}; b = {STORAGE}",
    "impure calls": "; ".join(f'{name} = R.call_packed("double", x, sinfo_args=VEC)' for name in "ab"),
    "overwritten first": f"a = R.exp(x); d = {BUMP.format('a')}; b = R.exp(x)",
    "overwritten later": f"a = R.exp(x); b = R.exp(x); d = {BUMP.format('b')}",
    "in-place calls": f"a = {BUMP.format('x')}; b = {BUMP.format('x')}",
    "overwritten operand": f"a = R.exp(x); d = {BUMP.format('x')}; b = R.exp(x)",
    "direct kernel call": "a = R.exp(x); b = R.exp(x); Module.bump(b)",
    "kernel by an alias": "a = R.exp(x); b = R.exp(x); f = Module.bump; f(b)",
    "kernel's operand": "a = R.exp(x); Module.bump(x); b = R.exp(x)",
    "through a view": "a = R.exp(x); b = R.exp(x); v = R.reshape(b, R.shape([4])); Module.bump(v)",
    "through a tuple": "a = R.exp(x); b = R.exp(x); t = (b, c); v = t[0]; Module.bump(v)",
    "through a function": "a = R.exp(x); b = R.exp(x); d = Module.bumping(b)",
    "through a branch": "a = R.exp(x); b = R.exp(x)\n"
    "if c:\n    r = b\nelse:\n    r = R.sin(x)\nModule.bump(r)",
    "packed in place": "a = R.exp(x); b = R.exp(x); "
    'd = R.call_inplace_packed("f", x, b, inplace_indices=[1], sinfo_args=VEC)',
    "constants": "a = R.const([1.0, 2, 3, 4]); b = R.const([1.0, 2, 3, 4]); Module.bump(b)",
    "killed": "d = R.exp(x); R.vm.kill_object(d); a = R.exp(x); b = x",
    "arms": "if c:\n    a = R.exp(x)\nelse:\n    a = R.exp(x)\nb = R.exp(x)",
    "out of a block": "with R.dataflow():\n    d = R.exp(x)\n    a = R.sin(d)\n    R.output(a)\nb = R.exp(x)",
    "arms that capture differently": "d = R.exp(x)\nif c:\n    a = d\nelse:\n    a = d\n"
    "if c:\n    b = x\nelse:\n    b = x",
    "signed zeros": "a = x * R.const(0.0); b = x * R.const(-0.0)",
}


@pytest.mark.parametrize("hazard", NEVER_MERGED)
def test_what_only_looks_repeated_is_not_merged(hazard):
    module = impure(f"{NEVER_MERGED[hazard]}\nreturn (a, b)", others=KERNEL + BUMPING_FUNCTION)
    assert EliminateCommonSubexpr()(module)["main"] is module["main"]


def test_an_operand_that_an_in_place_call_only_reads_is_merged():
    module = program(
        "a = R.exp(x); b = R.exp(x); d = R.sin(x); "
        "return (a, R.call_tir_inplace(Module.increment, (b, d), [1], VEC))",
        others=KERNEL,
    )
    merged = bindings(EliminateCommonSubexpr()(module))
    assert merged["b"].value is merged["a"].var


def test_three_repeats_need_no_second_run(apply_pass):
    module = program("a = R.exp(x); b = R.exp(x); d = R.exp(x); return (a, b, d)")
    expected = program("a = R.exp(x); b = a; d = a; return (a, a, a)")
    wb.assert_structural_equal(apply_pass(EliminateCommonSubexpr(), module), expected)


@pytest.mark.parametrize(
    "body",
    [
        "a = R.exp(x); b = a; R.vm.kill_object(a); return R.sin(b)",
        "a = R.exp(x); b = a; R.memory.kill_tensor(b); return a",
        "a = R.exp(x); b = a; R.vm.kill_object(a); R.vm.kill_object(b); return x",
        "a = R.exp(x); t = (a, x); R.vm.kill_object(a); b = t[0]; return b",
        "a = R.const(1.0); b = x + a; R.vm.kill_object(a); return b",
        "a = R.const([1.0, 2, 3, 4]); Module.bump(a); return a",
    ],
)
def test_a_variable_that_a_kill_or_a_write_tells_apart_stays(body):
    module = impure(body, others=KERNEL)
    assert CanonicalizeBindings()(module)["main"] is module["main"]


def test_aliases_merge_up_to_a_kill(apply_pass):
    module = impure("a = R.exp(x); b = a; d = b; e = R.sin(b); R.vm.kill_object(b); return (d, e)")
    expected = impure("a = R.exp(x); d = a; e = R.sin(a); R.vm.kill_object(a); return (d, e)")
    wb.assert_structural_equal(apply_pass(CanonicalizeBindings(), module), expected)


@pytest.mark.parametrize("name", CLEANUP_PASSES)
def test_explicit_memory_keeps_its_values(name, apply_pass):
    tensor = 'R.vm.alloc_tensor({}, 0, R.shape([4]), "float32")'
    module = impure(
        f"""
        first = {STORAGE}
        second = {STORAGE}
        a = {tensor.format("first")}
        b = {tensor.format("second")}
        Module.increment(x, a)
        Module.increment(a, b)
        before = R.negative(a)
        Module.bump(b)
        Module.increment(b, a)
        after = R.negative(a)
        alias = b
        R.vm.kill_object(b)
        return (before, after, alias)
        """,
        others=KERNEL,
    )
    result = wb.interpret(apply_pass(getattr(wb.transform, name)(), module))["main"](X, YES)
    np.testing.assert_array_equal(result, [-(X + 1), -(X + 4), X + 3])


def test_an_unwrapped_in_place_call_says_what_it_overwrites(apply_pass):
    module = program('return R.call_inplace_packed("f", c, x, inplace_indices=[1], sinfo_args=VEC)')
    result = wb.parse(apply_pass(RemovePurityChecking(), module).script())
    (call,) = [binding.value for binding in result["main"].body.bindings]
    assert (call.op.global_symbol, call.attrs["inplace_indices"]) == ("f", (1,))


def test_an_unwrapped_call_leaves_its_dataflow_block(apply_pass):
    module = program(
        """
        with R.dataflow():
            a = R.negative(x)
            b = R.call_pure_packed("cleanup.triple", a, sinfo_args=VEC)
            R.output(b)
        return b
        """
    )
    wb.register_func("cleanup.triple", lambda x: 3 * x)
    np.testing.assert_array_equal(
        wb.interpret(apply_pass(RemovePurityChecking(), module))["main"](X, YES), -3 * X
    )


@pytest.mark.parametrize("each", [CanonicalizeBindings(), EliminateCommonSubexpr()], ids=repr)
def test_a_merged_binding_continues_in_the_one_that_stays(each):
    module = program("a = R.exp(x); b = a; d = R.exp(x); return (b, d)")
    gone = "b" if each.name == "CanonicalizeBindings" else "d"
    assert bindings(module)[gone].origin in bindings(each(module))["a"].origin.continues


def test_entry_functions_keep_what_they_call():
    module = EXAMPLES["functions that only dead code calls"]
    assert set(DeadCodeElimination(["second"])(module)) == {"first", "second", "third", "main"}
    with pytest.raises(wb.WorkbenchError, match="no function 'fourth'"):
        DeadCodeElimination(["fourth"])(module)


@pytest.mark.parametrize("make", [ConvertToDataflow, DeadCodeElimination, EliminateCommonSubexpr])
def test_a_module_is_no_option(make):
    with pytest.raises(wb.WorkbenchError, match=r"\(\)\(mod\)"):
        make(EXAMPLES["alias chain"])


def test_merging_hashes_only_the_weights_of_calls_that_may_be_repeats():
    module = wb.parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        lone = R.add(x, R.const([1, 2], "float32"))
        first = R.multiply(lone, R.const([3, 4], "float32"))
        again = R.multiply(lone, R.const([3, 4], "float32"))
        other = R.multiply(lone, R.const([3, 5], "float32"))
        return (first, again, other)
""")
    first, again, other = EliminateCommonSubexpr()(module)["main"].body.body.fields
    assert first is again is not other
    assert "digest" not in vars(module["main"].body.bindings[0].value.args[1])
