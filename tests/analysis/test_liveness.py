"""Live ranges against their definition, and the copies of in-place calls against what a program computes."""

import random

import numpy as np
import pytest
from cleanup_programs import KERNEL, impure, program, repetitive_program

import workbench as wb
from workbench.analysis import subexpressions, uses
from workbench.analysis.liveness import Liveness, operands_to_copy
from workbench.ir import SeqExpr

X, YES = np.arange(4, dtype="float32"), np.array(True)
BUMP = "R.call_tir_inplace(Module.bump, ({},), [0], VEC)"

wb.register_func("liveness.second", lambda a, b: b)


@pytest.mark.parametrize("seed", range(5))
def test_a_variable_is_live_while_a_later_binding_or_the_result_uses_it(seed):
    for scope in (
        part for part in subexpressions(repetitive_program(seed).module["main"]) if isinstance(part, SeqExpr)
    ):
        bindings, liveness = scope.bindings, Liveness(scope.bindings, scope.body)
        dying, live = liveness.dying(), set()
        for position, binding in enumerate(bindings):
            used_later = {use for later in [*bindings[position + 1 :], scope.body] for use in uses(later)}
            defined = [each.var for each in bindings[: position + 1]]
            expected = {var for var in defined if var in used_later}
            live = (live | {binding.var}) - set(dying[binding])
            assert live == expected == {var for var in defined if liveness.is_live_after(var, binding)}


def copied(module):
    return sorted(binding.var.name for binding, _ in operands_to_copy(module))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"a = R.exp(x); b = {BUMP.format('a')}; d = {BUMP.format('b')}; return d", []),
        (f"a = R.exp(x); b = {BUMP.format('a')}; return (a, b)", ["b"]),
        (f"a = R.exp(x); v = R.reshape(a, (2, 2)); b = {BUMP.format('a')}; return (v, b)", ["b"]),
        (f"t = (R.exp(x), R.sin(x)); a = t[0]; k = t[1]; b = {BUMP.format('a')}; return (k, b)", []),
        (f"a = Module.same(R.exp(x)); k = Module.same(R.sin(x)); b = {BUMP.format('a')}; return (k, b)", []),
        (
            f"e = R.exp(x); a = Module.same(e); k = Module.same(e); b = {BUMP.format('a')}; return (k, b)",
            ["b"],
        ),
    ],
)
def test_an_operand_is_copied_only_if_an_alias_of_it_is_live(body, expected):
    same = "@R.function(private=True)\ndef same(p: VEC) -> VEC:\n    return p"
    assert copied(program(body, others=KERNEL + same)) == expected


def test_a_recursive_closure_may_return_what_it_captures():
    module = program(
        f"""
        a = R.exp(x)
        @R.function
        def f(again: R.Tensor((), "bool")) -> VEC:
            if again:
                inner = f(R.const(False))
                r = {BUMP.format("inner")}
            else:
                r = a
            return r
        return (f(c), a)
        """,
        others=KERNEL,
    )
    result = wb.interpret(wb.transform.vm_pipeline()(module))["main"](X, YES)
    np.testing.assert_allclose(result, [np.exp(X) + 1, np.exp(X)], rtol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_lowering_random_writes_through_aliases_keeps_every_value(seed):
    rng, names, lines = random.Random(seed), ["x"], []
    forms = [
        BUMP,
        BUMP,
        "R.add({}, {})",
        "R.reshape({}, (4,))",
        "R.match_cast({}, VEC)",
        'R.call_packed("liveness.second", {}, {}, ty_args=VEC)',
    ]
    for name in map("v{}".format, range(12)):
        lines.append(f"{name} = " + rng.choice(forms).format(*rng.choices(names[-3:], k=2)))
        names.append(name)
    module = impure("\n".join([*lines, f"return ({', '.join(rng.sample(names, 3))})"]), others=KERNEL)
    lowered = wb.transform.vm_pipeline()(module)
    np.testing.assert_array_equal(wb.interpret(lowered)["main"](X, YES), wb.interpret(module)["main"](X, YES))
