"""Users' kernel passes: what the hooks see, what stays shared, and how mistakes are reported."""

import inspect
from dataclasses import dataclass, replace

import numpy as np
import pytest
from tir.nests import Nests

import workbench as wb
from workbench import limits, tir
from workbench.runtime.structure import Structure
from workbench.script import tir as T
from workbench.transform import prim_func_pass

MODULE = wb.parse("""
@I.ir_module
class Module:
    @T.prim_func
    def kernel(A: T.Buffer((4, 2), "float32"), B: T.Buffer((4,), "float32")):
        S = T.alloc_buffer((4,), "float32")
        for i, k in T.grid(4, 2):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.writes(S[vi])
                with T.init():
                    S[vi] = T.float32(0)
                S[vi] = S[vi] + A[vi, vk]
        for i in range(4):
            B[i] = S[i] / T.float32(2)

    @R.function
    def main(a: R.Tensor((4, 2), "float32")):
        b = R.call_tir(Module.kernel, (a,), R.Tensor((4,), "float32"))
        return b
""")
KERNEL, DATA = MODULE["kernel"], np.arange(8, dtype="float32").reshape(4, 2)


def mutator(**hooks):
    return type("Mine", (tir.PyStmtExprMutator,), hooks)


def test_a_visitor_sees_each_load_with_its_loops_and_no_target():
    seen = []

    class Reads(tir.PyStmtExprVisitor):
        def visit_load(self, load):
            seen.append((repr(load), [each.var.name for each in self.path if isinstance(each, tir.For)]))

        def visit_stmt(self, statement):
            seen.append(type(statement).__name__)

        def visit_for(self, loop):
            pass

    Reads().visit(MODULE)
    in_sum = [("S[vi]", ["i", "k"]), ("A[vi, vk]", ["i", "k"])]
    assert seen == ["Block", "Store", "Store", *in_sum, "Store", ("S[i]", ["i"])]


def test_post_order_visits_each_node_once_after_its_children():
    seen = []
    tir.post_order_visit(KERNEL.body[1].body[0].value, seen.append)
    names = [getattr(node, "name", None) or repr(node) for node in seen if not isinstance(node, tir.Imm)]
    assert names[:3] == ["S", "i", "S[i]"] and seen[-1].op == "div" and len(names) == 4


def test_what_does_not_change_is_shared():
    def visit_apply(self, apply):
        return apply.args[0] * 0.5 if apply.op == "div" else None

    new = mutator(visit_apply=visit_apply)().rewrite(MODULE)
    assert new["main"] is MODULE["main"] and new["kernel"].body[0] is KERNEL.body[0]
    old_store, store = (each.body[1].body[0] for each in (KERNEL, new["kernel"]))
    assert store.value.op == "mul" and store.target is old_store.target
    assert mutator(visit_expr=lambda self, expr: expr)().rewrite(MODULE) is MODULE


def test_renaming_everything_reaches_every_use():
    def renamed(self, node):
        return replace(node)

    for seed in range(40):
        kernel = wb.parse(Nests(seed).kernel())
        new = mutator(visit_symbol=renamed, visit_buffer=renamed)().rewrite(kernel)
        wb.check_well_formed(wb.IRModule({"main": new}))
        wb.assert_structural_equal(new, kernel)
        assert not set(new.params) & set(kernel.params)


def test_a_statement_can_become_several_which_keep_its_line(apply_pass):
    def visit_for(self, loop):
        if loop.var.name == "i" and isinstance(store := loop.body[0], tir.Store):
            fresh = tir.Store(store.target, store.value)
            return [tir.substitute(fresh, {loop.var: n}) for n in range(4)]
        return None

    unrolled = apply_pass(prim_func_pass(mutator(visit_for=visit_for))(), MODULE)
    assert [each.location for each in unrolled["kernel"].body[1:]] == [KERNEL.body[1].location] * 4
    np.testing.assert_array_equal(wb.interpret(unrolled)["main"](DATA), DATA.mean(1))


def test_operations_are_typed_again_when_a_buffer_changes_dtype():
    def visit_store(self, store):
        return replace(store, value=store.value.astype(store.target.dtype))

    def visit_buffer(self, buffer):
        return replace(buffer, dtype="float64") if buffer.name == "S" else None

    wide = prim_func_pass(mutator(visit_store=visit_store, visit_buffer=visit_buffer))()(MODULE)
    data = np.tile(np.float32(3e38), (4, 2))  # whose sum overflows a float32
    np.testing.assert_array_equal(wb.interpret(wb.parse(wide.script()))["main"](data), data[:, 0])


def test_a_new_kind_of_statement_is_traversed_by_its_fields():
    @dataclass(frozen=True, eq=False)
    class Launch(tir.Stmt):
        extent: tir.PrimExpr
        body: tuple

    n, out = tir.Symbol("n", "int32"), KERNEL.params[1]
    new = tir.substitute(Launch(n * 2, (tir.Store(out[n], T.float32(1)),)), {n: 3})
    assert (new.extent.value, new.body[0].target.indices[0].value) == (6, 3)


def test_the_deepest_kernel_can_be_rewritten():
    text = "@T.prim_func\ndef k(A: T.Buffer((4,), 'int32')):\n    a = T.meta_var(A[1])\n"
    text += "    a = T.meta_var(a + 1)\n" * (limits.SCALAR_DEPTH.most - 4)
    loops = range(limits.SCOPE_DEPTH.most - 2)
    text += f"    for {', '.join(f'i{n}' for n in loops)} in T.grid({'1, ' * len(loops)}):\n"
    kernel = wb.parse(text + "        A[0] = a")
    other, seen = replace(kernel.params[0]), []
    tir.post_order_visit(tir.substitute(kernel, {kernel.params[0]: other}), seen.append)
    assert {node for node in seen if isinstance(node, tir.Buffer)} == {other}


def test_a_trace_finds_the_kernel_pass_that_is_wrong():
    def pass_that_multiplies(by, name):
        def visit_apply(self, apply):
            return apply.args[0] * by if apply.op in ("div", "mul") else None

        return prim_func_pass(mutator(visit_apply=visit_apply), name=name)()

    passes = [pass_that_multiplies(0.5, "Right"), pass_that_multiplies(2, "Wrong")]
    assert wb.trace(passes, MODULE, inputs=[DATA]).first_divergence.pass_name == "Wrong"


def test_a_bool_may_replace_a_bool():
    kernel = wb.parse("@T.prim_func\ndef k(A: T.Buffer((2,), 'bool')):\n    A[0] = A[1]")
    assert repr(mutator(visit_load=lambda self, x: False)().rewrite(kernel).body[0].value.value) == "False"


def row_kernel(*lines):
    text = "@T.prim_func\ndef k(A: T.Buffer((4, 2), 'float32'), B: T.Buffer((4,), 'float32')):"
    return wb.parse("\n    ".join((text, *lines)))


def program_key(kernel):
    return Structure(MODULE, [kernel]).key


ROW_SUMS = {
    "let": ("v: T.let[T.float32] = A[n // 2, n % 2]", "B[n // 2] = B[n // 2] + v"),
    "allocate": ("S = T.alloc_buffer((1,))", "S[0] = A[n // 2, n % 2]", "B[n // 2] = B[n // 2] + S[0]"),
    "loop": ("for i in range(4):", "    v: T.let[T.float32] = A[i, n % 2]", "    B[i] = B[i] + v / 4"),
    "block": (
        "with T.sblock('sum'):",
        "    vi = T.axis.spatial(4, n // 2)",
        "    S = T.alloc_buffer((1,))",
        "    W = T.match_buffer(A[vi, 0:2], (2,))",
        "    S[0] = W[n % 2]",
        "    B[vi] = B[vi] + S[0]",
    ),
}


@pytest.mark.parametrize("body", ROW_SUMS)
def test_an_unrolled_loop_computes_the_same_and_survives_its_text(body):
    kernel = row_kernel("for n in T.unroll(8):", *(f"    {line}" for line in ROW_SUMS[body]))
    (loop,) = kernel.body

    def unrolled(copy):
        copies = (tir.substitute(copy(loop.body), {loop.var: n}) for n in range(8))
        return replace(kernel, body=sum(copies, ()))

    renewed = unrolled(tir.renew_defs)
    for each in (renewed, unrolled(tuple)) if body in ("loop", "block") else (renewed,):
        wb.check_well_formed(module := MODULE.with_functions({"kernel": each}))
        np.testing.assert_array_equal(wb.interpret(module)["main"](DATA), DATA.sum(1))
        wb.assert_structural_equal(wb.parse(each.script()), each)
        assert wb.structural_hash(each) == wb.structural_hash(renewed)
        assert program_key(each) == program_key(renewed)


def test_an_allocation_that_opens_a_block_equals_its_scratch():
    kernel = row_kernel("with T.sblock('b'):", "    S = T.alloc_buffer((1,))", "    B[0] = S[0]")
    (block,) = kernel.body
    moved = replace(block, scratch=(), body=(tir.Allocate(*block.scratch), *block.body))
    wb.assert_structural_equal(replace(kernel, body=(moved,)), kernel)


def test_copies_that_give_one_buffer_two_shapes_are_refused():
    kernel = row_kernel(
        "for k in T.unroll(2):",
        "    with T.sblock('s'):",
        "        v = T.axis.spatial(2, k)",
        "        S = T.alloc_buffer((2 - v,))",
        "        S[0] = A[v, 1]",
        "        B[v] = S[0]",
    )
    (loop,) = kernel.body

    def run(copy):
        body = sum((tir.substitute(copy(loop.body), {loop.var: n}) for n in range(2)), ())
        return wb.interpret(MODULE.with_functions({"kernel": replace(kernel, body=body)}))["main"](DATA)

    assert run(tir.renew_defs).tolist() == [1, 3, 0, 0]
    with pytest.raises(wb.UnsupportedError, match="the shape of `S` changes"):
        run(tuple)


def test_renewing_a_kernel_shares_no_symbol_or_buffer():
    def names(kernel):
        tir.post_order_visit(kernel, (nodes := []).append)
        return {node for node in nodes if isinstance(node, tir.Symbol | tir.Buffer)}

    for seed in range(10):
        kernel = wb.parse(Nests(seed).kernel())
        wb.assert_structural_equal(renewed := tir.renew_defs(kernel), kernel)
        assert names(renewed).isdisjoint(names(kernel))


def test_scoping_definitions_keeps_different_kernels_apart():
    """Scratch is first seen inside a loop, and must not be forgotten with the loop's variable."""
    kernels = [
        row_kernel(
            "S = T.alloc_buffer((2,))",
            "U = T.alloc_buffer((2,))",
            "for i in range(2):",
            "    for j in range(2):",
            f"        {first}[j] = A[j, 0]",
            "    for j in range(2):",
            f"        B[{index}] = {second}[j]",
        )
        for first in "SU"
        for second in "SU"
        for index in "ij"
    ]
    for key in (program_key, wb.structural_hash):
        assert len(set(map(key, kernels))) == 8


def storing(value):
    return {"visit_store": lambda self, store: replace(store, value=value)}


STRAY, ONE = tir.Symbol("stray", "int32"), T.float32(1)
MISTAKES = {
    "`stray` is used where nothing defines it": {"visit_load": lambda self, x: x + STRAY},
    "is float32, but .* is float64": {"visit_load": lambda self, x: x.astype("float64")},
    "must return a Stmt or None, not Load": {"visit_store": lambda self, x: x.target},
    "must return a PrimExpr or None, not str": {"visit_load": lambda self, x: "0"},
    "a body must be a tuple": {"visit_for": lambda self, x: replace(x, body=list(x.body))},
    "expected a scalar such as": {"visit_store": lambda self, x: replace(x, value=0)},
    "stands where a symbol or a buffer is defined": {"visit_symbol": lambda self, x: 0},
    "no operation `exp` of 2 operands": {"visit_apply": lambda self, x: replace(x, op="exp")},
    "cannot be int32": {"visit_store": lambda s, x: replace(x, value=tir.Apply("exp", (x.value,), "int32"))},
    "no statement Stmt": {"visit_store": lambda self, x: tir.Stmt()},
    "kind cannot be 'R'.*opaque, reduce, scan, spatial": {"visit_axis": lambda s, x: replace(x, kind="R")},
    "'vectorize'.*unroll, vectorized": {"visit_for": lambda self, x: replace(x, kind="vectorize")},
    "the thread of a thread_binding": {"visit_for": lambda self, x: replace(x, kind="thread_binding")},
    "only a thread_binding loop has": {"visit_for": lambda self, x: replace(x, thread="threadIdx.x")},
    "must be 1, not 2": {"visit_for": lambda s, x: replace(x, kind="thread_binding", thread="x", step=2)},
    "step must be a Python int": {"visit_for": lambda self, x: replace(x, step=1.5)},
    "variable must be an integer": {"visit_for": lambda s, x: replace(x, var=tir.Symbol("f", "float32"))},
    "the scope of `A` must be": {"visit_buffer": lambda self, x: replace(x, scope=None)},
    "`A` cannot be 'float'.*float32": {"visit_buffer": lambda self, x: replace(x, dtype="float")},
    "cannot be 'plus'.*add, and": {"visit_apply": lambda self, x: replace(x, op="plus")},
    "an operation cannot be 'f4'": storing(tir.Apply("cast", (ONE,), "f4")),
    "a literal cannot be 'f4'": storing(tir.Imm(1.0, "f4")),
    "1.5 does not fit in int32": storing(tir.Apply("cast", (tir.Imm(1.5, "int32"),), "float32")),
    "a condition of `select`": storing(tir.Apply("select", (ONE, ONE, ONE), "float32")),
    "works on integers": storing(tir.Apply("bitwise_not", (ONE,), "float32")),
    "returned the bool `False`": {"visit_load": lambda self, x: x.buffer.name == "S" and x * 2},
    "returned the bool `True`": {"visit_load": lambda self, x: x.buffer.name == "S" or None},
    "returned the bool `vi == ": {"visit_load": lambda self, x: x.indices[0] == 0 and x * 2},
    "takes a Store, not For": {"visit_for": lambda self, x: tir.match_reduction(x)},
    "ZeroDivisionError": {"visit_block": lambda self, x: 1 // 0},
    "ill-formed in `main`": {"visit_prim_func": lambda self, x: replace(x, params=(*x.params, STRAY))},
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_names_the_pass_and_a_line_of_the_users(complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint) as caught:
        prim_func_pass(mutator(**MISTAKES[complaint]))()(MODULE)
    assert caught.value.pass_name == "Mine" and "test_visitors.py" in str(caught.value)


def test_an_exception_points_at_the_line_that_raised_it():
    @prim_func_pass
    class Fails(tir.PyStmtExprMutator):
        def visit_store(self, store):
            self.line = inspect.currentframe().f_lineno + 1
            raise KeyError("oops")

    with pytest.raises(wb.WorkbenchError, match="Fails: the pass raised KeyError") as caught:
        (failing := Fails())(MODULE)
    assert caught.value.location.line == failing.line


def test_what_would_silently_do_nothing_is_refused():
    for hook in ("visit_for_", "visit_buffer_store"):
        with pytest.raises(wb.WorkbenchError, match=f"Mine.{hook} would never run.*visit_store"):
            mutator(**{hook: print})
    with pytest.raises(wb.WorkbenchError, match="not Function"):
        mutator()().rewrite(MODULE["main"])
    with pytest.raises(wb.WorkbenchError, match="keys are symbols or buffers"):
        tir.substitute(KERNEL, {"i": 0})
    with pytest.raises(wb.WorkbenchError, match="must return a function for `kernel`, not NoneType"):
        prim_func_pass(lambda func, mod, ctx: None)(MODULE)
