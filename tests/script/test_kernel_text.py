"""Kernels as text: every spelling reads, printing loses nothing, and mistakes are shown at their line."""

from dataclasses import replace

import pytest
import tvm
from runtime.kernels.running import kernel

import workbench as wb
from workbench.ir.kernel import Store
from workbench.symbolic import Imm

CURRENT = """
@T.prim_func(s_tir=True)
def total(A: T.Buffer((4, 8), "float32"), B: T.Buffer((4,), "float32")):
    T.func_attr({"tirx.noalias": True})
    Sum = T.sblock_alloc_buffer((4,))
    for i, k in T.grid(4, 8):
        with T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            T.sblock_attr({"layout_free_placeholders": [A]})
            with T.init():
                Sum[vi] = T.float32(0.0)
            v: T.let[T.float32] = T.exp(A[vi, vk])
            Sum[vi] = Sum[vi] + v
    for i in range(4):
        B[i] = Sum[i]
"""
TUTORIAL = """
from tvm.script import tir as T

@T.prim_func
def total(A: T.Buffer[(4, 8), "float32"], b: T.handle) -> None:
    T.func_attr({"global_symbol": "total", "tir.noalias": T.bool(True)})
    B = T.match_buffer(b, [4], dtype="float32")
    Y = T.alloc_buffer([4], dtype="float32")
    for i in T.serial(0, 4):
        for k in range(8):
            with T.block("Y"):
                vi = T.axis.spatial(4, i)
                vk = T.axis.R(8, k)
                T.block_attr({"layout_free_placeholders": [A]})
                with T.init():
                    Y[vi] = 0
                v: T.float32 = T.exp(A[vi, vk], dtype="float32")
                Y[vi] += v
    for i in T.grid(4):
        B[i] = Y[i]
"""
EVERYTHING = """
@T.prim_func(private=True, s_tir=True)
def f(A: T.Buffer(("n * 2", 8), "float32"), n: T.int32, h: T.handle, scale: T.float32):
    m = T.int32()
    N = T.match_buffer(h, (m,), "int64")
    Shared = T.sblock_alloc_buffer((4,), "float16", scope="shared")
    assert n > 0, "n must be positive"
    for i in T.thread_binding(4, thread="threadIdx.x"):
        Local = T.alloc_buffer((1,), "float32", scope="local")
        Local[0] = T.float32("-inf")
        Shared[i] = T.Cast("float16", T.max(Local[0], scale * -0.0))
    for i in T.serial(1, 4, annotations={"pragma_unroll": 1}):
        for j in range(0, 8, 2):
            A[i, j] = T.if_then_else(0 <= i - j and not j == 2, A[i, j] - (scale - 1), 0.5)
    while N[0] < 3:
        N[0] = (N[0] << T.int64(1)) | T.int64(1)
    for i in T.parallel(2, n):
        with T.sblock("outer"):
            v = T.axis.scan((2, n), i)
            w = T.axis.opaque(T.int64(8), T.int64(0))
            T.where(i < 5)
            T.reads(A[v, 0:4])
            T.writes()
            Row = T.match_buffer(A[v, 0:4], (4,))
            if v > 2:
                Row[0] = Row[1]
            elif v == 1:
                Row[1] = T.Cast("float32", w)
            else:
                for j in T.vectorized(4):
                    Row[j] = 2
"""


def test_the_tutorials_spelling_is_the_same_kernel():
    older, current = wb.parse(TUTORIAL), wb.parse(CURRENT)
    wb.assert_structural_equal(older, current)
    assert wb.structural_hash(older) == wb.structural_hash(current)


@pytest.mark.parametrize("text", [CURRENT, EVERYTHING], ids=["current", "everything"])
def test_we_and_tvm_read_back_what_we_print(text):
    ours = wb.parse(text)
    wb.assert_structural_equal(wb.parse(ours.script()), ours)
    theirs = tvm.script.from_source(text)
    tvm.ir.assert_structural_equal(tvm.script.from_source(ours.script()), theirs)
    wb.check_well_formed(wb.parse(theirs.script()))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"SR"', '"SS"'),
        ("A[vi, vk]", "A[vk, vi]"),
        ("= Sum[i]", "= B[i]"),
        ("0.0", "-0.0"),
        ("in range(4)", "in T.unroll(4)"),
        ("(4, 8), ", "(T.int64(4), 8), "),
    ],
)
def test_equality_sees_each_difference(old, new):
    with pytest.raises(AssertionError, match="not structurally equal"):
        wb.assert_structural_equal(wb.parse(CURRENT.replace(old, new)), wb.parse(CURRENT))


def test_awkward_names_and_values_survive():
    function = kernel('I: T.Buffer((1,), "float32")', 'for range in T.grid(1):\n I[range] = T.float32("nan")')
    module = wb.IRModule({"my kernel": function.with_attr("global_symbol", "my kernel")})
    wb.assert_structural_equal(wb.parse(module.script()), module)


@pytest.mark.parametrize(
    ("statement", "says"),
    [
        ("A[0] = 1", "`A` has 2 dimensions, but is indexed with 1"),
        ("A[0.5, 0] = 1", "must be an integer"),
        ("A[0, 0] = B[0]", "`B` is not defined"),
        ("A[0, 0] = A", "expected a scalar"),
        ("A[0, 0] = A[0, 0] << 1", "works on integers"),
        ("A[0, 0] = T.int8(300)", "does not fit in int8"),
        ("A[0, 0] = A.__class__", "cannot read the attribute"),
        ("A[0, 0] = T.axis.__dict__", "cannot read the attribute"),
        ("A[0, 0] = T.unary", "`unary` is missing"),
        ("if A[0, 0]: pass", "a condition must be a bool"),
        ("for i in [1, 2]: pass", "a loop runs over"),
        ("for i, j in T.grid(2): pass", "declares 1 variables"),
        ("for i in range(0, 4, -1): pass", "step must be positive"),
        ("for i in range(A[0, 0]): pass", "must be an integer"),
        ("v = T.axis.spatial(4, 0)", r"directly inside `with T.sblock"),
        ("with T.init(): pass", r"directly inside `with T.sblock"),
        ("with R.dataflow(): pass", "a `with` in a kernel"),
        ("n = T.int64(); A[n, 0] = 1", "`n` is used where nothing defines it"),
    ],
)
def test_mistakes_are_shown_at_their_line(statement, says):
    with pytest.raises(wb.WorkbenchError, match=says) as raised:
        kernel('A: T.Buffer((4, 4), "float32")', f"A[1, 1] = 0\n{statement}")
    assert raised.value.location.line == 4


def test_an_attribute_may_name_a_buffer_that_is_gone():
    body = 'with T.sblock("b"):\n Gone = T.Buffer((2,))\n T.sblock_attr({"placeholders": [Gone]})\n A[0] = '
    function = kernel("A: T.Buffer((2,))", body + "1")
    wb.assert_structural_equal(wb.parse(function.script()), function)
    with pytest.raises(wb.WorkbenchError, match="is used where nothing defines it"):
        kernel("A: T.Buffer((2,))", body + "Gone[0]")


def test_well_formedness_checks_kernels_that_were_made_by_hand():
    function = wb.parse(CURRENT)
    escaped = function.body[1].body[0]
    mistyped = Store(function.params[1][0], Imm(1))
    for statement, says in [(escaped, "`i` is used where nothing defines it"), (mistyped, "is int64")]:
        with pytest.raises(wb.WorkbenchError, match=f"ill-formed in `total`: .*{says}"):
            wb.check_well_formed(replace(function, body=(statement,)))
