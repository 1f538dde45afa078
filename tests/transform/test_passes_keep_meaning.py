"""No pass lets a write in place be seen, or turns a run that fails a check of sizes into an answer."""

import re
from functools import partial

import numpy as np
import pytest
from corpus_cases import assert_same
from function_programs import module_of

import workbench as wb
from workbench import transform

KERNELS = """
    @T.prim_func(private=True)
    def double(A: T.Buffer((2,), "float32")):
        for i in range(2):
            A[i] = A[i] * 2

    @T.prim_func(private=True)
    def add_reversed(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "float32")):
        for i in range(2):
            A[i] = A[i] + B[1 - i]
"""
# `WRITE(a)` doubles `a` in place, by a kernel or by a registered function.
WRITERS = {
    "kernel": r"R.call_tir_inplace(Module.double, (\1,), [0], PAIR)",
    "packed": r'R.call_inplace_packed("keep_meaning.double", \1, inplace_indices=[0], ty_args=PAIR)',
}
WRITES = {
    "read again": """
    @R.function
    def main(x: PAIR):
        a = x + x
        return WRITE(a) + a""",
    "in a callee": """
    @R.function(private=True)
    def f(a: PAIR) -> PAIR:
        return WRITE(a)

    @R.function
    def main(x: PAIR):
        a = x + x
        return Module.f(a) + Module.f(x) + a + x""",
    "two calls down, in a tuple": """
    @R.function
    def g(t: R.Tuple(PAIR, PAIR)) -> PAIR:
        a = t[0]
        return WRITE(a) + t[1]

    @R.function(private=True)
    def f(a: PAIR) -> PAIR:
        return Module.g((a, a))

    @R.function
    def main(x: PAIR):
        a = x + x
        return Module.f(a) + a""",
    "a callee returns one tensor twice": """
    @R.function(private=True)
    def f(a: PAIR):
        b = a + a
        return (b, b)

    @R.function
    def main(x: PAIR):
        t = Module.f(x)
        a = t[0]
        return WRITE(a) + t[1]""",
    "a callee makes one tensor from nothing and returns it twice": """
    @R.function(private=True)
    def f():
        b = R.ones((2,), "float32")
        return (b, b)

    @R.function
    def main(x: PAIR):
        t = Module.f()
        a = t[0]
        return WRITE(a) + t[1]""",
    "a closure is called twice": """
    @R.function
    def main(x: PAIR):
        a = x + x

        @R.function
        def f(b: PAIR) -> PAIR:
            return WRITE(a) + WRITE(b)

        return f(x) + f(x)""",
    "a local function calls itself": """
    @R.function
    def main(x: PAIR):
        @R.function
        def f(b: PAIR) -> PAIR:
            if R.sum(b) < R.const(20.0):
                c = f(WRITE(b)) + b
            else:
                c = WRITE(b)
            return c

        return f(x + x)""",
    "through a view and a branch": """
    @R.function(private=True)
    def f(a: R.Tensor((1, 2), "float32")) -> PAIR:
        if R.sum(a) > R.const(0.0):
            b = R.reshape(a, (2,))
        else:
            b = R.zeros((2,), "float32")
        return WRITE(b)

    @R.function
    def main(x: PAIR):
        a = R.expand_dims(x + x, 0)
        return Module.f(a) + a""",
    "another operand is the same tensor": """
    @R.function
    def main(x: PAIR):
        a = x + x
        b = R.memory.view(a)
        return R.call_tir_inplace(Module.add_reversed, (a, b), [0], PAIR)""",
    "a tensor of unknown type": """
    @R.function(private=True)
    def f(a: R.Any) -> PAIR:
        return R.call_inplace_packed("keep_meaning.double", a, inplace_indices=[0], ty_args=PAIR)

    @R.function
    def main(x: PAIR):
        a = x + x
        return Module.f(a) + a""",
}
# Each is given vectors of the lengths 2 and 3.
MAIN = """
    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
        n, m = T.int64(), T.int64()"""
CHECKS = {
    "a local function's parameter": f"""{MAIN}
        @R.function
        def f(a: R.Tensor((n,), "float32")):
            return R.ones((n,), "float32")

        return f(y)""",
    "a local function's shape parameter, through an alias": f"""{MAIN}
        @R.function
        def f(a: R.Shape([n])):
            return R.ones((n,), "float32")

        g = f
        return (f(R.shape([n])), g(R.shape([m])))""",
    "a local function that calls itself": f"""{MAIN}
        @R.function
        def f(a: R.Tensor((n,), "float32"), b: R.Tensor((m,), "float32")) -> R.Tensor((), "float32"):
            if R.sum(a) < R.sum(b):
                c = f(b, a)
            else:
                c = R.sum(a)
            return c

        return f(x, y)""",
    "a local function inside another": f"""{MAIN}
        @R.function
        def f(b: R.Tensor(ndim=1, dtype="float32")):
            @R.function
            def g(a: R.Tensor((n,), "float32")):
                return R.ones((n,), "float32")

            return g(b)

        return f(y)""",
    "a local function's result": f"""{MAIN}
        @R.function
        def f(a: R.Tensor(ndim=1, dtype="float32")) -> R.Tensor((n,), "float32"):
            return a

        return f(y)""",
    "a local function's cast": f"""{MAIN}
        @R.function
        def f(a: R.Tensor(ndim=1, dtype="float32")):
            b = R.match_cast(a, R.Tensor((n,), "float32"))
            return R.ones((n,), "float32")

        return f(y)""",
    "a callee's parameters": f"""
    @R.function(private=True)
    def f(a: R.Tensor(("k",), "float32"), b: R.Tensor(("k",), "float32")):
        return a
{MAIN}
        return Module.f(x, y)""",
    "a callee's local function": f"""
    @R.function(private=True)
    def f(a: R.Tensor(("k",), "float32"), b: R.Tensor(ndim=1, dtype="float32")):
        k = T.int64()

        @R.function
        def g(c: R.Tensor((k,), "float32")):
            return R.ones((k,), "float32")

        return g(b)
{MAIN}
        return Module.f(x, y)""",
    "a callee's result": f"""
    @R.function(private=True)
    def f(a: R.Tensor(("k",), "float32"), b: VECTOR) -> R.Tensor(("k",), "float32"):
        return b
{MAIN}
        return R.exp(Module.f(x, y))""",
    "a callee's scalar": f"""
    @R.function(private=True)
    def f(a: R.Tensor(("k",), "float32"), b: R.Prim(value="k")):
        return a
{MAIN}
        return Module.f(x, R.prim_value(m))""",
    "a cast whose result is not used": f"""{MAIN}
        a = R.match_cast(y, R.Tensor((n,), "float32"))
        return R.ones((n,), "float32")""",
    "a cast that repeats a new symbol": f"""{MAIN}
        k = T.int64()
        a = R.match_cast((x, y), R.Tuple(R.Tensor((k,), "float32"), R.Tensor((k,), "float32")))
        return R.ones((k,), "float32")""",
    "an annotation": f"""{MAIN}
        a: R.Tensor((n,), "float32") = y
        return R.exp(a)""",
    "an annotation of a repeated call": f"""{MAIN}
        a = R.exp(y)
        b: R.Tensor((n,), "float32") = R.exp(y)
        return (a, b)""",
    "an annotation of a kernel's call": f"""{MAIN}
        with R.dataflow():
            a: R.Tensor((n,), "float32") = R.exp(y)
            b = R.sum(a)
            R.output(b)
        return b""",
    "the sizes of operands": f"""{MAIN}
        return R.sum(R.add(x, y))""",
    "the count of a reshape": f"""{MAIN}
        return R.sum(R.reshape(y, (n, 1)))""",
    "a kernel that only reshapes": f"""
    @T.prim_func(private=True)
    def copy(A: T.Buffer((2,), "float32"), B: T.Buffer((2, 1), "float32")):
        for i, j in T.grid(2, 1):
            with T.sblock("copy"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi]
{MAIN}
        with R.dataflow():
            a = R.call_tir(Module.copy, (y,), R.Tensor((m, 1), "float32"))
            b = R.exp(a)
            R.output(b)
        return b""",
}
FUSION = [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FuseOps(), transform.FuseTIR()]
CLEANUP = [
    transform.EliminateCommonSubexpr(),
    transform.CanonicalizeBindings(),
    transform.DeadCodeElimination(),
    transform.FoldConstant(),
]
LOWERING = list(transform.vm_pipeline().passes)
PIPELINES = [
    [*LOWERING, transform.InlinePrivateFunctions(), *CLEANUP],
    [*CLEANUP, transform.InlinePrivateFunctions(), transform.ConvertToDataflow(), *FUSION, *LOWERING],
    [transform.CallTIRRewrite(), transform.RemovePurityChecking(), transform.LambdaLift(), *LOWERING],
]


def double(a):
    a *= 2
    return a


wb.register_func("keep_meaning.double", double)


def stages(module):
    """The module after each pass of each pipeline that changes it."""
    for pipeline in PIPELINES:
        current = module
        for each in pipeline:
            previous, current = current, each(current)
            if current.functions != previous.functions:
                yield each.name, current


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", WRITES)
@pytest.mark.sliced(first=10, second=4)
def test_a_write_in_place_is_never_seen(name, writer):
    module = module_of(KERNELS + re.sub(r"WRITE\((\w)\)", WRITERS[writer], WRITES[name]))
    x = np.array([1, 2], "float32")
    expected = wb.interpret(module)["main"](x)
    for after, stage in stages(module):
        np.testing.assert_array_equal(wb.interpret(stage)["main"](x), expected, err_msg=after)
    np.testing.assert_array_equal(wb.compile(transform.vm_pipeline()(module))["main"](x), expected)


@pytest.mark.parametrize("name", CHECKS)
def test_a_failing_check_of_sizes_goes_on_failing(name):
    module, short, long = module_of(CHECKS[name]), np.ones(2, "float32"), np.ones(3, "float32")
    for after, stage in [("nothing", module), *stages(module)]:
        assert fails(lambda stage=stage: stage, short, long), after
    for sizes in ({"n": 2}, {"m": 3}, {"n": 2, "m": 3}):
        assert fails(partial(transform.BindSymbolicVars(sizes, "main"), module), short, long), sizes
    assert fails(partial(transform.BindParams("main", {"x": short}), module), long)
    assert fails(partial(transform.BindParams("main", {"y": long}), module), short)
    expected = wb.interpret(module)["main"](short, short)
    assert_same(wb.interpret(transform.vm_pipeline()(module))["main"](short, short), expected)


def fails(make_module, *args):
    try:
        wb.interpret(make_module())["main"](*args)
    except wb.WorkbenchError as error:
        return bool(re.search("must be|does not fit|can never|cannot|dimension|elements", error.message))
    return False
