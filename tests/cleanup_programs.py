"""Small programs, each of which shows one thing that a clean-up pass must get right."""

import textwrap

import workbench as wb
from workbench.script import relax as R
from workbench.symbolic import Symbol
from workbench.tracing.fuzzing import FEATURES, random_program

CLEANUP_PASSES = [
    "CanonicalizeBindings",
    "ConvertToDataflow",
    "DeadCodeElimination",
    "EliminateCommonSubexpr",
    "RemovePurityChecking",
    "ToNonDataflow",
]
VECTOR = 'R.Tensor((4,), "float32")'
KERNEL = """
@T.prim_func(private=True)
def increment(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
    for i in range(4):
        b[i] = a[i] + T.float32(1)

@T.prim_func(private=True)
def bump(a: T.Buffer((4,), "float32")):
    for i in range(4):
        a[i] = a[i] + T.float32(1)
"""


def program(body, params='x: VEC, c: R.Tensor((), "bool")', options="", others=""):
    """A module whose `main` has this body. `VEC` stands for the type of a vector."""
    main = f"@R.function({options})\ndef main({params}):\n"
    main += textwrap.indent(textwrap.dedent(body).strip(), "    ")
    members = textwrap.indent(f"{textwrap.dedent(others)}\n{main}", "    ")
    return wb.parse(f"@I.ir_module\nclass Module:\n{members}\n".replace("VEC", VECTOR))


def impure(body, **keywords):
    return program(body, options="pure=False", **keywords)


SIZED = 'x: R.Tensor(("n", 4), "float32"), y: R.Tensor(dtype="float32", ndim=2), c: R.Tensor((), "bool")'
SYMBOLS = "n, m, k = T.int64(), T.int64(), T.int64(); "

EXAMPLES = {
    "alias chain": program("a = x; b = a; d = R.add(b, a); e = d; return e"),
    "constant": program("a = R.const(1.0); b = a; d = R.add(x, b); return (d, a)"),
    "constant in a tuple": program("t = (x, R.const(1.0)); a = t[1]; d = R.add(x, a); return d"),
    "cast constant": program('a = R.match_cast(R.const(1.0), R.Tensor((), "float32")); return R.add(x, a)'),
    "bound shape": program("s = R.shape([2, 2]); return R.reshape(x, s)"),
    "repeated shapes": program("s = R.shape([4]); t = R.shape([4]); return (s, t)"),
    "repeated strings": program('s = R.str("a"); t = R.str("a"); return (s, t)'),
    "repeated externs": program('s = R.ExternFunc("a"); t = R.ExternFunc("a"); return (s, t)'),
    "repeated bound constants": program("a = R.const(1.0); b = R.const(1.0); return (x + a, x + b)"),
    "repeated inline constants": program(
        "a = x + R.const(1.0); b = x + R.const(1.0); d = x + R.const(2.0); return (a, b, d)"
    ),
    "repeated aliases": program("a = x; b = x; return (R.exp(a), R.exp(b), R.exp(x))"),
    "repeated chains": program("a = R.exp(x); b = R.exp(x); d = R.sin(a); e = R.sin(b); return (d, e)"),
    "repeated tuples": program("t = (x, x); u = (x, x); a = t[0]; b = u[0]; return (a, b, t, u)"),
    "other attributes": program("a = R.sum(x); b = R.sum(x, keepdims=True); return (a, b)"),
    "other annotations": program("a: R.Tensor(ndim=1) = R.exp(x); b = R.exp(x); return (a, b)"),
    "unpack": program("a = R.exp(x); t = (x, a); u = t; b = u[1]; return R.add(b, t[0])"),
    "unpack nested": program("t = ((x, c), x); u = t[0]; a = u[0]; return (a, u)"),
    "unpack a shape": program("t = (R.shape([2, 2]), x); s = t[0]; return R.reshape(x, s)"),
    "repack": program("t = R.split(x, 2); a = t[0]; b = t[1]; u = (a, b); return u"),
    "repack as an operand": program(
        "t = R.split(x, 2); a = t[0]; b = t[1]; return (R.concat((a, b)), (a, b))"
    ),
    "repack as the result": program("t = R.split(x, 2); a = t[0]; b = t[1]; return (a, b)"),
    "repack otherwise": program("t = R.split(x, 2); a = t[0]; b = t[1]; u = (b, a); v = (a,); return (u, v)"),
    "repack a known tuple": program("e = R.exp(x); t = (x, e); a = t[0]; b = t[1]; u = (a, b); return u"),
    "repack a parameter": program("a = t[0]; b = t[1]; d = b; u = (a, d); return u", "t: R.Tuple(VEC, VEC)"),
    "needless cast": program("a = R.match_cast(x, VEC); return R.exp(a)"),
    "widening cast": program("a = R.match_cast(x, R.Tensor(ndim=1)); return R.exp(a)"),
    "cast of a call": program("a = R.match_cast(R.exp(x), VEC); b = R.exp(x); return (a, b)"),
    "cast of a call on an alias": program(
        "m = T.int64(); a = x; u = R.match_cast(R.unique(a), R.Tensor((m,), 'float32')); return R.exp(u)"
    ),
    "cast of a call in a block": program(
        """
        m = T.int64()
        with R.dataflow():
            u = R.match_cast(R.unique(x), R.Tensor((m,), "float32"))
            a = R.exp(u)
            R.output(a)
        return a
        """
    ),
    "arms of two shapes": program("if c:\n    r = x\nelse:\n    r = R.concat((x, x))\nreturn r"),
    "unused cast": program("a = R.match_cast(x, VEC); return x", "x: R.Tensor(ndim=1)"),
    "repeated casts": program(
        "a = R.match_cast(x, VEC); b = R.match_cast(x, VEC); return (a, b)", "x: R.Tensor(ndim=1)"
    ),
    "repeated casts of a call": program(
        "a = R.match_cast(R.exp(x), VEC); b = R.match_cast(R.exp(x), VEC); return (a, b)",
        "x: R.Tensor(ndim=1)",
    ),
    "cast that renames": program(
        SYMBOLS + 'a = R.match_cast(x, R.Tensor((m, k), "float32")); return R.reshape(a, R.shape([m * k]))',
        SIZED,
    ),
    "cast that learns": program(
        SYMBOLS
        + 'a = R.match_cast(y, R.Tensor((m, k), "float32")); b = R.match_cast(a, R.Tensor((m, k), "float32"))'
        "; return R.reshape(b, R.shape([m * k]))",
        SIZED,
    ),
    "cast that renames and learns": program(
        SYMBOLS + "a = R.match_cast(x, R.Tensor((m, 4))); return R.zeros(R.shape([m + 1]), 'float32')", SIZED
    ),
    "cast of a shape": program(
        SYMBOLS
        + "s = R.match_cast(R.shape([n * 2, 2]), R.Shape([m, k])); return R.reshape(x, R.shape([m, k]))",
        SIZED,
    ),
    "cast of a tuple": program(
        SYMBOLS
        + 't = (x, x); u = R.match_cast(t, R.Tuple(R.Tensor((m, 4), "float32"), R.Tensor((m, k), "float32")))'
        "; return (u[0], R.shape([m, k]))",
        SIZED,
    ),
    "cast in a branch": program(
        """
        n, m, k = T.int64(), T.int64(), T.int64()
        if c:
            a = R.match_cast(x, R.Tensor((m, 4), "float32"))
            r = R.exp(a)
        else:
            r = R.sin(x)
        return r
        """,
        SIZED,
    ),
    "shape variable": program(
        's = R.shape_of(x); t = s; a = R.match_cast(x, R.Tensor(t, "float32")); return R.sum(a)',
        'x: R.Tensor(dtype="float32", ndim=2)',
    ),
    "output of an alias": program(
        """
        with R.dataflow():
            a = R.exp(x)
            b = a
            d = R.sin(a)
            e = b
            R.output(d, e)
        return (d, e)
        """
    ),
    "outputs that nothing needs": program(
        """
        with R.dataflow():
            a = R.exp(x)
            b = R.sin(a)
            d = R.cos(b)
            e = R.cos(x)
            R.output(a, d, e)
        return d
        """
    ),
    "output with an alias inside": program(
        """
        with R.dataflow():
            a = R.exp(x)
            b = a
            d = R.cos(b)
            R.output(a, d)
        return d
        """
    ),
    "two outputs of one value": program(
        """
        with R.dataflow():
            a = R.exp(x)
            b = a
            d = b
            e = x
            R.output(b, d, e)
        return (b, d, e)
        """
    ),
    "tuple out of a block": program(
        """
        with R.dataflow():
            a = R.exp(x)
            t = (a, x)
            R.output(t)
        b = t[0]
        return R.sin(b)
        """
    ),
    "repeats around a block": program(
        """
        a = R.exp(x)
        with R.dataflow():
            b = R.exp(x)
            d = R.sin(x)
            e = R.sin(x)
            f = R.cos(x)
            g = R.add(b, R.cos(x))
            R.output(e, f, g)
        i = R.cos(x)
        return (a, e, f, g, i)
        """
    ),
    "repeat of a block's own value": program(
        """
        with R.dataflow():
            a = R.exp(x)
            b = R.sin(a)
            R.output(b)
        d = R.exp(x)
        e = R.exp(x)
        return (b, d, e)
        """
    ),
    "repeats around branches": program(
        """
        a = R.exp(x)
        if c:
            b = R.exp(x)
            d = R.sin(x)
            r = R.add(b, d)
        else:
            e = R.sin(x)
            f = R.sin(x)
            r = f
        g = R.sin(x)
        return (a, r, g)
        """
    ),
    "repeated branches": program(
        """
        if c:
            r = R.exp(x)
        else:
            r = x
        if c:
            s = R.exp(x)
        else:
            s = x
        return (r, s)
        """
    ),
    "closure": program(
        """
        a = R.exp(x)
        b = a
        unused = R.cos(x)
        @R.function
        def inner(p: VEC) -> VEC:
            d = R.exp(x)
            e = R.exp(x)
            return R.add(R.add(b, p), e)
        alias = inner
        f = alias(x)
        g = alias(x)
        return (f, g)
        """
    ),
    "repeated closures": program(
        """
        @R.function
        def first(p: VEC) -> VEC:
            return R.add(x, p)
        @R.function
        def second(p: VEC) -> VEC:
            return R.add(x, p)
        return (first(x), second(x))
        """
    ),
    "closure in a block": program(
        """
        with R.dataflow():
            a = R.exp(x)
            @R.function
            def inner(p: VEC) -> VEC:
                b = R.add(a, p)
                return R.sin(b)
            d = inner(x)
            R.output(a, d)
        return d
        """
    ),
    "recursive closure": program(
        """
        @R.function
        def loop(p: VEC) -> VEC:
            if c:
                r = p
            else:
                q = p
                r = loop(q)
            return r
        a = R.exp(x)
        return loop(a)
        """
    ),
    "effects": impure(
        """
        a = R.exp(x)
        b = R.sin(a)
        R.print(b, format="{}")
        R.print(b, format="{}")
        d = R.call_packed("double", b, sinfo_args=VEC)
        e = R.call_packed("double", b, sinfo_args=VEC)
        f = R.cos(d)
        R.print(f, format="{}")
        g = R.exp(x)
        return R.add(g, f)
        """
    ),
    "unused branch with effects": impure(
        """
        if c:
            r = R.call_packed("double", x, sinfo_args=VEC)
        else:
            r = R.exp(x)
        return x
        """
    ),
    "unused closure with effects": program(
        """
        @R.function(pure=False)
        def inner(p: VEC) -> VEC:
            return R.call_packed("double", p, sinfo_args=VEC)
        return R.exp(x)
        """
    ),
    "pure packed calls": program(
        """
        a = R.call_pure_packed("double", x, sinfo_args=VEC)
        b = R.call_pure_packed("double", x, sinfo_args=VEC)
        d = R.call_dps_packed("corpus.copy_plus_one", (x,), out_sinfo=VEC)
        return (a, b, d)
        """
    ),
    "lifted closure": program(
        "f = R.make_closure(Module.lifted, (x,)); return R.invoke_pure_closure(f, (x,), sinfo_args=VEC)",
        others="""
        @R.function(private=True)
        def lifted(p: VEC, q: VEC) -> VEC:
            return R.add(p, q)
        """,
    ),
    "kernels": program(
        "a = R.call_tir(Module.increment, (x,), VEC); b = R.call_tir(Module.increment, (x,), VEC); "
        "return (a, b)",
        others=KERNEL,
    ),
    "kernel by name": program('return R.call_dps_packed("increment", (x,), VEC)', others=KERNEL),
    "functions that only dead code calls": program(
        "a = Module.first(x); f = Module.third; g = Module.third; return (f(x), g(x))",
        others="""
        @R.function(private=True)
        def first(p: VEC) -> VEC:
            return Module.second(p)
        @R.function(private=True)
        def second(p: VEC) -> VEC:
            return Module.first(p)
        @R.function(private=True)
        def third(p: VEC) -> VEC:
            return R.exp(p)
        """,
    ),
    "runs around a block": impure(
        """
        R.print(x, format="{}")
        a = R.exp(x)
        with R.dataflow():
            b = R.sin(a)
            e = R.sin(b)
            R.output(b, e)
        d = R.cos(e)
        R.print(d, format="{}")
        f = R.cos(d)
        R.print(f, format="{}")
        return f
        """
    ),
    "long runs around a block": program(
        """
        a = R.exp(x)
        a2 = R.exp(a)
        with R.dataflow():
            b = R.sin(a2)
            R.output(b)
        d = R.cos(b)
        d2 = R.cos(d)
        return d2
        """
    ),
}


def repetitive_program(seed, without=()):
    """Every feature around so few operators that many calls repeat."""
    features = {*FEATURES} - {"private", "weights", "captured sizes", *without}  # TVM forgets such sizes
    swarm = {"sizes": [Symbol.named("n")], "rank": 1, "dtype": "float32", "constants": 0.8}
    return random_program(seed, 9, operators=[R.sin, R.add, R.multiply], features=features, **swarm)
