"""The `Gradient` pass: its form, its errors, and what it keeps or computes again."""

import jax
import numpy as np
import pytest
import tvm
from tvm_oracle import after_tvm, to_tvm

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.analysis.training import phase_of, phases
from workbench.analysis.usage import callees
from workbench.script import relax as R
from workbench.transform import Gradient

MATRIX = 'R.Tensor((4, 4), "float64")'


def module_of(body, params=f"x: {MATRIX}, w: {MATRIX}", before="", header="@R.function"):
    lines = "".join(f"\n        {line}" for line in body.strip("\n").split("\n"))
    return wb.parse(f"@I.ir_module\nclass M:\n{before}\n    {header}\n    def main({params}):{lines}")


def matrices(count=2, shape=(4, 4)):
    return list(0.5 * np.random.default_rng(0).standard_normal((count, *shape)))


def check_against_differences(module, inputs, names=("x", "w")):
    """Along one random direction for each of the named parameters."""
    differentiated = Gradient("main", list(names))(module)
    wb.check_well_formed(differentiated)
    wb.assert_structural_equal(wb.parse(differentiated.script()), differentiated)
    wb.assert_structural_equal(differentiated["main"], module["main"])
    program, params = wb.interpret(differentiated), [param.name for param in module["main"].params]
    loss, gradients = program["main_adjoint"](*inputs)
    assert loss == pytest.approx(program["main"](*inputs))
    for name, gradient in zip(names, gradients, strict=True):
        step = 1e-6 * np.random.default_rng(1).standard_normal(gradient.shape)
        above, below = (
            program["main"](
                *(x + sign * step if at == name else x for at, x in zip(params, inputs, strict=True))
            )
            for sign in (1, -1)
        )
        assert (gradient * step).sum() == pytest.approx((above - below) / 2, rel=1e-5, abs=1e-14)
    return differentiated


def calls_of(root, op):
    return [each for each in nested_bindings(root) if getattr(each.value, "op", None) is op]


LAYER = """
    @R.function(private=True)
    def layer(x: R.Tensor(("n", 4), "float64"), w: R.Tensor((4, 4), "float64")):
        y = R.tanh(R.sin(R.linear(x, w)))
        return (y, R.argmax(y), x * y)
"""
LOOP = f"""
    @R.function(private=True)
    def loop(i: R.Tensor((), "int32"), h: {MATRIX}, w: {MATRIX}) -> {MATRIX}:
        if R.less(i, R.const(5, "int32")):
            result = M.loop(i + R.const(1, "int32"), R.tanh(h @ w), w)
        else:
            result = h
        return result
"""
CHECKPOINTED = """
with R.dataflow():
    start = R.grad.start_checkpoint(x)
    a = R.tanh(start @ w)
    b = R.tanh(a @ w)
    end = R.grad.end_checkpoint(b)
    loss = R.sum(end * end)
    R.output(loss)
return loss
"""
PROGRAMS = {
    "an input is used twice": ("return R.sum(x * x @ w)", ""),
    "an input is not used": ("return R.sum(x)", ""),
    "nested tuples": ("t = (x, (w, x @ w))\nu = t[1]\nreturn R.sum(u[1] * t[0] * u[0])", ""),
    "one field of a result": ("parts = R.split(x @ w, 2)\nreturn R.sum(R.exp(parts[1]))", ""),
    "a tuple operand": ("t = (x, R.exp(w), x)\nreturn R.sum(R.sin(R.concat(t)))", ""),
    "calls": ("a = M.layer(x, w)\nb = M.layer(a[2], w)\nreturn R.sum(b[0] * a[0])", LAYER),
    "a loop": ('return R.sum(M.loop(R.const(0, "int32"), x, w))', LOOP),
    "checkpoints": (CHECKPOINTED, ""),
    "a checkpointed call": (
        "a = M.layer(R.grad.start_checkpoint(x), w)\nreturn R.sum(R.exp(R.grad.end_checkpoint(a[2])))",
        LAYER,
    ),
    "a branch": (
        'if R.sum(x) < R.const(0, "float64"):\n    y = R.exp(x) @ w\nelse:\n    y = x\nreturn R.sum(y * y)',
        "",
    ),
    "sizes that only data tells": (
        "k = T.int64()\nrows = R.unique(R.argmax(x, axis=0))\n"
        'known = R.match_cast(rows, R.Tensor((k,), "int64"))\n'
        "return R.mean(R.sin(R.take(x, known, axis=0) @ w))",
        "",
    ),
    "a closure": (
        f"@R.function\ndef scaled(y: {MATRIX}):\n    return R.sin(y @ w)\nreturn R.sum(scaled(scaled(x)))",
        "",
    ),
}


@pytest.mark.sliced(second=0)
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_equal_finite_differences(name):
    body, before = PROGRAMS[name]
    x, w = matrices()
    for sign in (1, -1):
        check_against_differences(module_of(body, before=before), [sign * x, w])


def test_a_callee_gives_its_backward_function_the_sizes_that_no_residual_has():
    flat = """
    @R.function(private=True)
    def flat(x: R.Tensor(("a", "b"), "float64")):
        return R.exp(R.flatten(x))
"""
    module = module_of("return R.sum(M.flat(x))", 'x: R.Tensor(("n", "m"), "float64")', flat)
    check_against_differences(module, matrices(1, (2, 3)), ["x"])


def test_the_backward_pass_of_a_scan_keeps_no_copy_of_its_stacked_outputs():
    def scanned(x, w):
        return jax.lax.scan(lambda h, row: (jax.numpy.tanh(h @ w + row),) * 2, x[0], x)[1].prod()

    with jax.enable_x64(True):
        module = check_against_differences(wb.from_jax(scanned, *matrices()), matrices())
    loops = [module[name] for name in module if "backward" in name and name in callees(module[name])]
    assert loops and not any(param.name == "stack" for loop in loops for param in loop.params)


def test_an_effect_happens_once(capsys):
    module = module_of(
        'y = R.grad.start_checkpoint(x) @ w\nR.print(R.sum(y), format="sum {}")\nreturn R.sum(R.sin(y))',
        header="@R.function(pure=False)",
    )
    wb.interpret(Gradient("main")(module))["main_adjoint"](*matrices())
    assert capsys.readouterr().out.count("sum") == 1


@pytest.mark.sliced(first=2, second=0)
@pytest.mark.parametrize("require_grads", [None, ["w"], ["w", "x"], ["y"]])
def test_the_result_has_the_form_and_the_values_of_tvms(require_grads):
    module = module_of(
        "with R.dataflow():\n    y = R.matmul(x, w)\n    loss = R.sum(y * R.exp(y))\n"
        "    R.output(y, loss)\nreturn (y, loss)"
    )
    theirs = to_tvm(module)
    main = theirs["main"]
    variables = {var.name: var for var in (*main.params, *(x.var for x in main.body.blocks[0].bindings))}
    wanted = require_grads and [variables[name] for name in require_grads]
    expected = wb.from_tvm(tvm.relax.transform.Gradient("main", wanted, 1)(theirs))
    for given in (require_grads, wanted):
        actual = Gradient("main", given, target_index=1)(module)
        assert actual["main_adjoint"].struct_info == expected["main_adjoint"].struct_info
    ours, tvms = (wb.interpret(each)["main_adjoint"](*matrices()) for each in (actual, expected))
    np.testing.assert_allclose([ours[0][0], *ours[1]], [tvms[0][0], *tvms[1]])


def test_no_gradient_passes_a_mark():
    x, w = matrices()
    module = Gradient("main")(module_of("return R.sum(x * R.grad.no_grad(x + w))"))
    np.testing.assert_allclose(wb.interpret(module)["main_adjoint"](x, w)[1], [x + w, 0 * w])


def test_by_default_each_parameter_keeps_its_place():
    module = module_of(
        "return R.sum(R.take(pair[0], rows, axis=0))",
        f'pair: R.Tuple({MATRIX}, {MATRIX}), rows: R.Tensor((2,), "int64"), sizes: R.Shape(["n"])',
    )
    main = wb.interpret(Gradient("main")(module))["main_adjoint"]
    _, ((first, second), rows, sizes) = main(tuple(matrices()), np.array([1, 1]), wb.Shape([3]))
    assert first[:, 0].tolist() == [0, 2, 0, 0] and not second.any() and not rows.any() and sizes == ()


def test_a_callee_is_differentiated_once_and_returns_only_what_the_caller_lacks():
    body = "a = M.layer(x, w)[0]\nb = M.layer(a, w)[0]\nreturn R.sum(M.layer(b, w)[0])"
    module = Gradient("main")(module_of(body, before=LAYER))
    assert set(module) == {"layer", "layer_forward", "layer_backward", "main", "main_adjoint"}
    # The operand of the sine and the result of the tanh, but no parameter and no transposed weight.
    _, *residuals = module["layer_forward"].ret_struct_info.fields
    assert [str(each.shape[0]) for each in residuals] == ["n", "n"]


def test_each_backward_binding_leads_to_its_forward_one():
    module = module_of(CHECKPOINTED)
    adjoint = Gradient("main")(module)["main_adjoint"]
    originals = {binding.var.name: binding for binding in module["main"].body.bindings}
    found = phases(adjoint)
    for binding, (kind, forward) in found.items():
        assert kind == phase_of(binding.origin)
        assert originals[forward.var.name].origin in binding.origin.lineage()
    owners = {binding.var.name: (kind, forward.var.name) for binding, (kind, forward) in found.items()}
    assert owners["a"] == ("forward", "a") and owners["a_recomputed"] == ("recomputed", "a")
    assert originals[owners["a_adjoint"][1]].value.args[0] is originals["a"].var

    parsed = phases(wb.parse(adjoint.script()))
    assert [each.kind for each in parsed.values()] == [each.kind for each in found.values()]
    products = [
        [
            phase.forward.var.name
            for binding, phase in each.items()
            if getattr(binding.value, "op", 0) is R.matmul
        ]
        for each in (parsed, found)
    ]
    assert products[0] == products[1]


def test_recomputed_bindings_stay_recomputed():
    module = Gradient("main", "w")(module_of(CHECKPOINTED))
    cleanup = [wb.transform.CanonicalizeBindings(), wb.transform.EliminateCommonSubexpr()]
    cleaned = wb.transform.Sequential([*cleanup, *cleanup, wb.transform.DeadCodeElimination()])(module)
    assert len(calls_of(cleaned["main_adjoint"], R.tanh)) == 4
    adjoint = wb.compile(cleaned)["main_adjoint"]
    with jax.enable_x64(True):
        optimised = jax.jit(adjoint).lower(*matrices()).compile().as_text()
    assert optimised.count(" dot(") == len(calls_of(cleaned["main_adjoint"], R.matmul)) == 7


def test_the_result_is_lowered_here_and_read_by_tvm():
    module = Gradient("main")(module_of(CHECKPOINTED))
    expected = wb.interpret(module)["main_adjoint"](*matrices())[1]
    for lowered in (wb.transform.vm_pipeline()(module), after_tvm(module, "LegalizeOps")):
        np.testing.assert_allclose(wb.interpret(lowered)["main_adjoint"](*matrices())[1], expected)


MESH = wb.DeviceMesh((2,), range(2))


@pytest.mark.sliced(first=2, second=0)
@pytest.mark.parametrize("is_propagated", [False, True])
@pytest.mark.parametrize(
    "layouts", [{"x": "S[0]", "w": "R"}, {"x": "R", "w": "S[0]"}, {"x": "S[0]", "w": "S[1]"}]
)
def test_a_gradient_is_laid_out_as_its_primal(layouts, is_propagated):
    body = "a = M.layer(x, w)\nreturn R.sum(M.layer(a[2], w)[0])"
    scoped = {f"main:{name}": layout for name, layout in layouts.items()}
    module = wb.transform.AnnotateSharding(MESH, scoped)(module_of(body, before=LAYER))
    module = wb.transform.PropagateSharding()(module) if is_propagated else module
    differentiated = check_against_differences(module, matrices())
    adjoint = (differentiated if is_propagated else wb.transform.PropagateSharding()(differentiated))[
        "main_adjoint"
    ]
    for types in (adjoint.ret_struct_info.fields[1].fields, [x.struct_info for x in adjoint.params]):
        assert [str(each.placement) for each in types] == list(layouts.values())


def test_a_missing_rule_is_an_error_only_where_a_gradient_passes(monkeypatch):
    monkeypatch.setattr(R.exp, "gradient_rule", None)
    module = module_of("y = R.exp(x)\nreturn R.sum(y * w)")
    check_against_differences(module, matrices(), ["w"])
    with pytest.raises(wb.WorkbenchError, match=r"(?s)R.exp has no gradient rule.*y = R.exp"):
        Gradient("main")(module)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("other",), "other"),
        (("main", None, 0), "only a float scalar can be differentiated, and result 0"),
        (("main", None, 2), "has 2 results"),
        (("main", ["v"], 1), "no parameter or variable `v`"),
        (("main", ["x", "x"], 1), "lists `x` twice"),
        (("main", "rows", 1), "only floats have a gradient"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    module = module_of("return (x, R.sum(x))", f'x: {MATRIX}, rows: R.Tensor((2,), "int64")')
    with pytest.raises(wb.WorkbenchError, match=message):
        Gradient(*arguments)(module)


def test_kernels_are_refused_with_advice():
    module = wb.transform.LegalizeOps()(module_of("return R.sum(x @ w)"))
    with pytest.raises(wb.WorkbenchError, match="before LegalizeOps"):
        Gradient("main")(module)
