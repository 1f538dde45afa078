"""Users' kernel passes: what the hooks see, what stays shared, and how mistakes are reported."""

import inspect
from dataclasses import dataclass, replace

import numpy as np
import pytest
from tir.nests import Nests

import workbench as wb
from workbench import limits, tir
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


STRAY = tir.Symbol("stray", "int32")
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
