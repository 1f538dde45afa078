import numpy as np
import pytest
from corpus_cases import SUPPORTED
from function_programs import LONG, SEEDS, X, Y, assert_computes, module_of, program_with
from tvm_oracle import after_tvm

import workbench as wb
from workbench.transform import InlinePrivateFunctions

AS_IN_TVM = {
    "blocks, tuples and unused functions": """
    @R.function(private=True)
    def cube(x: SIZED) -> SIZED:
        with R.dataflow():
            y = x * x * x
            R.output(y)
        return y
    @R.function(private=True)
    def unused(x: SIZED):
        return x
    @R.function(private=True)
    def pair(x: SIZED):
        return (x + x, x * x)
    @R.function
    def main(x: PAIR):
        a = Module.cube(x)
        with R.dataflow():
            b = Module.pair(Module.cube(a))[0] - a
            R.output(b)
        return b""",
    "nested calls, and a public callee": """
    @R.function(private=True)
    def inner(x: PAIR):
        return x + x
    @R.function(private=True)
    def outer(x: PAIR):
        return Module.inner(Module.inner(x))
    @R.function
    def public(x: PAIR):
        alias = x
        return alias
    @R.function
    def main(x: PAIR):
        return Module.public(Module.outer(x))""",
    "recursion": """
    @R.function(private=True)
    def twice(x: PAIR) -> PAIR:
        return x + x
    @R.function(private=True)
    def ping(x: PAIR) -> PAIR:
        if R.sum(x) < R.const(9.0):
            r = Module.pong(Module.twice(x))
        else:
            r = x
        return r
    @R.function(private=True)
    def pong(x: PAIR) -> PAIR:
        return Module.ping(x)
    @R.function
    def main(x: PAIR):
        return Module.ping(x)""",
    "effects": """
    @R.function(private=True, pure=False)
    def effect(x: PAIR):
        R.print(x)
        return x
    @R.function(pure=False)
    def main(x: PAIR):
        unused = Module.effect(x)
        return x""",
}

BEYOND_TVM = {
    "one name for two sizes": (
        """
    @R.function(private=True)
    def padded(x: SIZED):
        n = T.int64()
        return R.concat((x, R.ones((n,), "float32")))
    @R.function
    def main(x: SIZED):
        return Module.padded(Module.padded(x))""",
        (X,),
        np.array([1, 2, 1, 1, 1, 1, 1, 1], "float32"),
    ),
    "casts that define one name": (
        """
    @R.function(private=True)
    def ones(x: VECTOR):
        m = T.int64()
        y = R.match_cast(x, R.Tensor((m,), "float32"))
        return R.ones((m,), "float32")
    @R.function
    def main(x: VECTOR, y: VECTOR):
        m = T.int64()
        a = Module.ones(x)
        z = R.match_cast(y, R.Tensor((m,), "float32"))
        return R.concat((a, Module.ones(R.concat((z, x)))))""",
        (LONG, X),
        np.ones(10, "float32"),
    ),
    "sizes that only the arguments know": (
        """
    @R.function(private=True)
    def f(long: R.Tensor(("n * 2",), "float32"), short: SIZED):
        n = T.int64()
        return R.reshape(long, (2, n)) + short
    @R.function
    def main(x: VECTOR, y: VECTOR):
        return Module.f(x, y)""",
        (LONG, Y),
        LONG.reshape(2, 2) + Y,
    ),
    "scalars and shapes": (
        """
    @R.function(private=True)
    def f(k: T.int64, s: R.Shape(ndim=1), x: R.Tensor(s, "float32")):
        return R.concat((R.ones(R.shape([k]), "float32"), R.zeros(s, "float32"), x))
    @R.function
    def main(x: SIZED):
        n = T.int64()
        return Module.f(R.prim_value(n + 1), R.shape([n]), x)""",
        (X,),
        np.array([1, 1, 1, 0, 0, 1, 2], "float32"),
    ),
    "a branch, called in a dataflow block": (
        """
    @R.function(private=True)
    def f(x: SIZED):
        n = T.int64()
        if n > 2:
            r = R.ones((n - 1,), "float32")
        else:
            r = x
        return r
    @R.function
    def main(x: PAIR):
        with R.dataflow():
            y = Module.f(x + x) + x
            R.output(y)
        return y""",
        (X,),
        3 * X,
    ),
    "a recursive local function, twice": (
        """
    @R.function(private=True)
    def f(x: PAIR):
        @R.function
        def loop(a: PAIR) -> PAIR:
            if R.sum(a) < R.const(5.0):
                r = loop(a + x)
            else:
                r = a
            return r
        return loop(x)
    @R.function
    def main(x: PAIR, y: PAIR):
        return Module.f(x) + Module.f(y)""",
        (X, Y),
        2 * X + Y,
    ),
}


@pytest.mark.parametrize("name", AS_IN_TVM)
def test_it_equals_tvms(name, apply_pass):
    module = module_of(AS_IN_TVM[name])
    inlined = apply_pass(InlinePrivateFunctions(), module)
    wb.assert_structural_equal(inlined, after_tvm(module, "InlinePrivateFunctions"))
    assert_computes(inlined, (X,), wb.interpret(module)["main"](X))


@pytest.mark.parametrize("name", BEYOND_TVM)
def test_inlined_bodies_run(name, apply_pass):
    source, args, expected = BEYOND_TVM[name]
    inlined = apply_pass(InlinePrivateFunctions(), module_of(source))
    assert list(inlined) == ["main"]
    assert_computes(inlined, args, expected)


@pytest.mark.parametrize(
    "signature", ["(x: SIZED, y: SIZED)", "(x: VECTOR, y: PAIR)", "(x: SIZED, y: VECTOR) -> SIZED"]
)
def test_what_the_call_checked_is_still_checked(signature, apply_pass):
    module = module_of(f"""
    @R.function(private=True)
    def second{signature}:
        return y
    @R.function
    def main(x: VECTOR, y: VECTOR):
        return Module.second(x, y)""")
    inlined = apply_pass(InlinePrivateFunctions(), module)
    assert_computes(inlined, (X, Y), Y)
    with pytest.raises(wb.WorkbenchError, match="is 4, but must be"):
        wb.interpret(inlined)["main"](X, LONG)


def test_a_call_stays_if_its_sizes_make_nonsense_of_a_branch(apply_pass):
    source, args, expected = BEYOND_TVM["a branch, called in a dataflow block"]
    assert_computes(
        apply_pass(InlinePrivateFunctions(), module_of(source.replace("n - 1", "n - 3"))), args, expected
    )


def test_a_function_that_is_used_as_a_value_stays(apply_pass):
    module = module_of("""
    @R.function(private=True)
    def subtract(a: PAIR, b: PAIR):
        return a - b
    @R.function
    def main(x: PAIR, y: PAIR):
        closure = R.make_closure(Module.subtract, (x,))
        return R.invoke_pure_closure(closure, (Module.subtract(y, x),), ty_args=PAIR)""")
    assert_computes(apply_pass(InlinePrivateFunctions(), module), (X, Y), Y - 2 * X)


def test_a_function_that_is_called_through_an_alias_is_inlined_at_once(apply_pass):
    module = module_of("""
    @R.function(private=True)
    def twice(a: PAIR):
        return a + a
    @R.function
    def main(x: PAIR):
        alias = Module.twice
        return alias(Module.twice(x))""")
    inlined = apply_pass(InlinePrivateFunctions(), module)
    assert list(inlined) == ["main"]
    assert_computes(inlined, (X,), 4 * X)


def test_effects_that_are_declared_pure_stay_behind_their_call(apply_pass):
    module = module_of("""
    @R.function(private=True)
    def f(x: PAIR):
        R.func_attr({"relax.force_pure": True})
        y = R.call_packed("double", x, ty_args=PAIR)
        return y
    @R.function
    def main(x: PAIR):
        return Module.f(x)""")
    assert_computes(apply_pass(InlinePrivateFunctions(), module), (X,), 2 * X)


def test_the_corpus(apply_pass):
    for case in SUPPORTED:
        module = wb.parse(case.text())
        if any(function.is_private for function in module.relax_functions().values()):
            inlined = apply_pass(InlinePrivateFunctions(), module)
            if "make_closure" not in case.text():  # TVM removes the function that the closure needs
                wb.assert_structural_equal(inlined, after_tvm(module, "InlinePrivateFunctions"))
            case.check(wb.interpret(inlined))


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_programs(seed, apply_pass):
    program = program_with("private", seed)
    inlined = apply_pass(InlinePrivateFunctions(), program.module)
    assert list(inlined) == ["main"]
    assert_computes(inlined, program.inputs, program.result)
