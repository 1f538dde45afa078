"""Every spelling of a kernel call is recognised, with the same account of the kernel's arguments."""

from dataclasses import replace

import pytest
from cleanup_programs import impure

import workbench as wb
from workbench.analysis import check_well_formed
from workbench.analysis.kernel_calls import kernel_call
from workbench.errors import WorkbenchError
from workbench.symbolic import Symbol

MEMBERS = """
@T.prim_func
def scale(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32"), k: T.int64):
    for i in range(4):
        b[i] = a[i] * T.Cast("float32", k)

@T.prim_func
def square(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
    for i in range(4):
        b[i] = a[i] * a[i] + T.float32(1)

@T.prim_func(private=True)
def hidden(a: T.Buffer((4,), "float32")):
    a[0] = T.float32(0)

@R.function
def same(p: VEC) -> VEC:
    return p
"""
THREE = "R.shape([3])"
# The form, the call, how many inputs it has, its scalars, and the parameters that hold its results.
SPELLINGS = [
    ("call_tir", f"R.call_tir(Module.scale, (x,), VEC, tir_vars={THREE})", 1, (3,), (1,)),
    ("inplace", f"R.call_tir_inplace(Module.scale, (x, y), [1], VEC, tir_vars={THREE})", 2, (3,), (1,)),
    ("with_grad", f'R.call_tir_with_grad(Module.scale, (x,), VEC, "g", tir_vars={THREE})', 1, (3,), (1,)),
    ("direct", "Module.scale(x, y, R.prim_value(3))", 3, (), ()),
    ("extern", 'R.call_packed("scale", x, y, R.prim_value(3))', 3, (), ()),
    ("dynamic", f"R.vm.call_tir_dyn(Module.scale, (x, y, {THREE}))", 2, (3,), ()),
    ("builtin", f'R.call_packed("vm.builtin.call_tir_dyn", Module.scale, x, y, {THREE})', 2, (3,), ()),
]


def matched(call):
    module = impure(f"z = {call}\nreturn x", params="x: VEC, y: VEC", others=MEMBERS)
    return module, kernel_call(module.functions, module["main"].body.bindings[-1].value)


@pytest.mark.parametrize(("form", "text", "inputs", "scalars", "outputs"), SPELLINGS)
def test_each_spelling(form, text, inputs, scalars, outputs):
    module, call = matched(text)
    assert (call.form, call.callee, call.kernel) == (form, "scale", module["scale"])
    assert (len(call.inputs), call.scalars, call.output_positions) == (inputs, scalars, outputs)
    assert call.inputs[0] is module["main"].params[0]
    assert call.is_lowered == (not outputs)
    assert [int(value) for value in call.symbols.values()] == [3]


@pytest.mark.parametrize(
    "text", ["R.exp(x)", "Module.same(x)", 'R.call_packed("same", x)', 'R.call_packed("hidden", x)']
)
def test_other_calls_are_not_kernel_calls(text):
    assert matched(text)[1] is None


def test_a_plan_counts_the_kernel_that_call_dps_packed_names():
    module, call = matched('R.call_dps_packed("square", (x,), VEC)')
    assert (call.form, call.output_positions) == ("dps_packed", (1,))
    plan = wb.plan(module)
    (step,) = plan.steps
    # Four multiplications and four additions, which read four floats and write four.
    assert (step.name, step.operations, step.touched_bytes) == ("square", 8, 32)
    assert not plan.unplanned


def test_a_call_whose_kernel_has_gained_a_parameter_is_ill_formed():
    module, call = matched(SPELLINGS[0][1])
    longer = replace(call.kernel, params=(*call.kernel.params, Symbol("extra")))
    with pytest.raises(WorkbenchError, match=r"ill-formed in `main`.*`scale` has 4 parameters"):
        check_well_formed(module.with_functions({"scale": longer}))
