import numpy as np
import pytest
from corpus_cases import SUPPORTED
from function_programs import LONG, SEEDS, X, Y, assert_computes, module_of, program_with
from tvm_oracle import after_tvm

import workbench as wb
from workbench.analysis import subexpressions
from workbench.ir import Function
from workbench.transform import LambdaLift, vm_pipeline

AS_IN_TVM = {
    "captures in order of use": (
        """
    @R.function
    def main(x: PAIR, y: PAIR):
        @R.function
        def free(a: PAIR) -> PAIR:
            return a * a
        @R.function
        def closed(a: PAIR) -> PAIR:
            return y - a * x
        return closed(free(x))""",
        (X, Y),
        Y - X * X * X,
    ),
    "returned": (
        """
    @R.function
    def main(x: PAIR, y: PAIR):
        @R.function
        def outer(a: PAIR) -> R.Callable((PAIR,), PAIR):
            @R.function
            def inner(b: PAIR) -> PAIR:
                return a - b
            return inner
        made = outer(x)
        return made(y)""",
        (X, Y),
        X - Y,
    ),
    "recursive": (
        """
    @R.function
    def main(x: PAIR, y: PAIR):
        @R.function
        def loop(a: PAIR) -> PAIR:
            if R.sum(a) < R.const(12.0):
                r = loop(a + x)
            else:
                r = a
            return r
        return loop(y)""",
        (X, Y),
        Y + 2 * X,
    ),
    "a name that is taken": (
        """
    @R.function
    def main_f(x: PAIR):
        return x
    @R.function
    def main(x: PAIR):
        @R.function
        def f(a: PAIR) -> PAIR:
            return a * a
        return f(x)""",
        (X,),
        X * X,
    ),
    "a symbol among the variables": (
        """
    @R.function
    def main(x: SIZED, y: PAIR):
        n = T.int64()
        @R.function
        def f(a: PAIR):
            return R.sum(R.concat((a * y, R.ones((n,), "float32"))))
        return f(y)""",
        (LONG, Y),
        np.array(38, "float32"),
    ),
    "one name at two places": (
        """
    @R.function
    def main(x: PAIR):
        @R.function
        def first(a: PAIR) -> PAIR:
            @R.function
            def f(b: PAIR) -> PAIR:
                return a * b
            return f(a)
        @R.function
        def second(a: PAIR) -> PAIR:
            @R.function
            def f(b: PAIR) -> PAIR:
                return a + b
            return f(a)
        return second(first(x))""",
        (X,),
        2 * X * X,
    ),
    "in a branch": (
        """
    @R.function
    def main(x: PAIR, c: FLAG):
        if c:
            @R.function
            def f(a: PAIR) -> PAIR:
                return a * x
            r = f(x)
        else:
            r = x
        return r""",
        (X, np.array(True)),
        X * X,
    ),
}

BEYOND_TVM = {
    "impure": (
        """
    @R.function(pure=False)
    def main(x: PAIR, y: PAIR):
        @R.function(pure=False)
        def effect(a: PAIR) -> PAIR:
            r = R.call_packed("add", a, x, ty_args=PAIR)
            return r
        r = effect(y)
        return r""",
        (X, Y),
        X + Y,
    ),
    "a symbol only in a shape": (
        """
    @R.function
    def main(x: SIZED, y: PAIR):
        n = T.int64()
        @R.function
        def f(a: PAIR):
            return R.concat((a, R.ones((n,), "float32")))
        return f(y)""",
        (LONG, Y),
        np.array([5, 3, 1, 1, 1, 1], "float32"),
    ),
    "a symbol that no captured tensor defines": (
        """
    @R.function
    def main(x: SIZED):
        n = T.int64()
        twice = R.concat((x, x))
        @R.function
        def f(a: R.Tensor((n * 2,), "float32")):
            return a * twice
        return f(twice)""",
        (LONG,),
        np.tile(LONG, 2) ** 2,
    ),
    "a scalar parameter": (
        """
    @R.function
    def main(k: T.int64):
        @R.function
        def f():
            return R.ones((k + 1,), "float32")
        return f()""",
        (2,),
        np.ones(3, "float32"),
    ),
    "a symbol that a later cast defines again": (
        """
    @R.function
    def main(x: VECTOR, y: VECTOR):
        m = T.int64()
        @R.function
        def f(a: VECTOR):
            b = R.match_cast(a, R.Tensor((m,), "float32"))
            return R.ones((m,), "float32")
        z = R.match_cast(x, R.Tensor((m,), "float32"))
        return f(y)""",
        (LONG, Y),
        np.ones(2, "float32"),
    ),
    "a shape variable": (
        """
    @R.function
    def main(x: VECTOR, s: R.Shape(ndim=1)):
        z = R.match_cast(x, R.Tensor(s, "float32"))
        @R.function
        def f(a: R.Tensor(s, "float32")):
            return a * z
        return f(z)""",
        (LONG, wb.Shape([4])),
        LONG * LONG,
    ),
    "aliased, in a tuple and passed": (
        """
    @R.function(private=True)
    def apply(f: R.Callable((PAIR,), PAIR), a: PAIR) -> PAIR:
        return f(a)
    @R.function
    def main(x: PAIR, y: PAIR):
        @R.function
        def f(a: PAIR) -> PAIR:
            return a - x
        g = f
        both = (f, y)
        h = both[0]
        return Module.apply(f, h(g(y)))""",
        (X, Y),
        Y - 3 * X,
    ),
    "captures other functions": (
        """
    @R.function
    def main(x: PAIR, y: PAIR):
        @R.function
        def square(a: PAIR) -> PAIR:
            return a * a
        @R.function
        def shift(a: PAIR) -> PAIR:
            return a + x
        @R.function
        def both(a: PAIR) -> PAIR:
            return shift(square(a))
        return both(y)""",
        (X, Y),
        Y * Y + X,
    ),
    "calls the function around it, and passes itself": (
        """
    @R.function(private=True)
    def apply(f: R.Callable((PAIR,), PAIR), a: PAIR) -> PAIR:
        return f(a)
    @R.function
    def main(x: PAIR, y: PAIR):
        @R.function
        def outer(a: PAIR) -> PAIR:
            @R.function
            def inner(b: PAIR) -> PAIR:
                if R.sum(b) < R.const(10.0):
                    r = outer(b + x)
                else:
                    r = Module.apply(outer, b + y)
                return r
            if R.sum(a) < R.const(12.0):
                s = inner(a)
            else:
                s = a
            return s
        return outer(y)""",
        (X, Y),
        2 * Y + X,
    ),
    "recursive with nothing captured": (
        """
    @R.function
    def main(x: PAIR):
        @R.function
        def grow(a: PAIR) -> PAIR:
            if R.sum(a) < R.const(12.0):
                r = grow(a + a)
            else:
                r = a
            return r
        return grow(x)""",
        (X,),
        4 * X,
    ),
    "chosen by a branch": (
        """
    @R.function
    def main(x: PAIR, c: FLAG):
        @R.function
        def f(a: PAIR) -> PAIR:
            return a * x
        @R.function
        def g(a: PAIR) -> PAIR:
            return a + a
        if c:
            chosen = f
        else:
            chosen = g
        return chosen(x)""",
        (X, np.array(False)),
        X + X,
    ),
    "in a dataflow block": (
        """
    @R.function
    def main(x: PAIR):
        with R.dataflow():
            @R.function
            def f(a: PAIR) -> PAIR:
                return a * x
            y = f(x)
            R.output(f, y)
        return f(y)""",
        (X,),
        X**3,
    ),
}
PROGRAMS = AS_IN_TVM | BEYOND_TVM


def has_local_functions(module):
    bodies = (function.body for function in module.relax_functions().values())
    return any(isinstance(part, Function) for body in bodies for part in subexpressions(body))


@pytest.mark.parametrize("name", AS_IN_TVM)
def test_it_equals_tvms(name):
    module = module_of(AS_IN_TVM[name][0])
    wb.assert_structural_equal(LambdaLift()(module), after_tvm(module, "LambdaLift"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_lifted_closures_run(name, apply_pass):
    source, args, expected = PROGRAMS[name]
    lifted = apply_pass(LambdaLift(), module_of(source))
    assert not has_local_functions(lifted)
    assert_computes(lifted, args, expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_closures_run_as_builtins(name):
    source, args, expected = PROGRAMS[name]
    assert_computes(vm_pipeline()(module_of(source)), args, expected)


def test_a_returned_closure_can_be_called_from_python():
    source = AS_IN_TVM["returned"][0].replace("made(y)", "made")
    for executor in (wb.interpret, wb.compile):
        np.testing.assert_array_equal(executor(LambdaLift()(module_of(source)))["main"](X, Y)(Y), X - Y)


def test_a_cast_to_a_captured_symbol_still_checks(apply_pass):
    module = module_of("""
    @R.function
    def main(x: SIZED, y: VECTOR):
        n = T.int64()
        @R.function
        def f(a: VECTOR):
            b = R.match_cast(a, R.Tensor((n,), "float32"))
            return b
        return f(y)""")
    with pytest.raises(wb.WorkbenchError, match="must be n = 4"):
        wb.interpret(apply_pass(LambdaLift(), module))["main"](LONG, Y)


def test_an_impure_closure_is_invoked_as_one():
    assert "R.invoke_closure(" in LambdaLift()(module_of(PROGRAMS["impure"][0])).script()


def test_lifted_bindings_keep_their_names_and_origins():
    module = module_of(PROGRAMS["impure"][0])
    (before,) = module["main"].body.bindings[0].value.body.bindings
    (after,) = LambdaLift()(module)["main_effect"].body.bindings
    assert (after.var.name, after.origin) == ("r", before.origin)


def test_the_corpus(apply_pass):
    for case in SUPPORTED:
        module = wb.parse(case.text())
        if has_local_functions(module):
            case.check(wb.interpret(apply_pass(LambdaLift(), module)))
        else:
            assert LambdaLift()(module) is module


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_programs(seed, apply_pass):
    program = program_with("local", seed)
    lifted = apply_pass(LambdaLift(), program.module)
    assert not has_local_functions(lifted)
    assert_computes(lifted, program.inputs, program.result)
