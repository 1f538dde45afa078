import jax.numpy as jnp
import numpy as np
import pytest
import tvm
from corpus_cases import SUPPORTED, assert_same
from function_programs import LONG, SEEDS, X, Y, assert_computes, module_of, program_with
from tvm_oracle import after_tvm

import workbench as wb
from workbench.script import relax as R
from workbench.transform import BindParams, BindSymbolicVars

MODULE = module_of("""
    @R.function
    def other(x: R.Tensor(("m",), "float32")):
        return x + x
    @R.function
    def main(
        x: R.Tensor(("n", "m"), "float32"), w: R.Tensor(("m",), "float32"), s: R.Shape(["k"]), u: VECTOR
    ):
        R.func_attr({"num_input": 1})
        k, j = T.int64(), T.int64()
        with R.dataflow():
            a = Module.other(w) + x
            b = R.zeros((k * 2,), "float32")
            twice = u + u
            c = R.match_cast(twice, R.Tensor((j,), "float32"))
            R.output(a, b, c)
        return (a, b, c)""")
MATRIX = np.ones((3, 2), "float32")
ARGS = {"x": MATRIX, "w": Y, "s": wb.Shape([2]), "u": LONG}
EXPECTED = (MATRIX + 2 * Y, np.zeros(4, "float32"), 2 * LONG)


def applied_once(each, module):
    """What is bound is gone, so these passes cannot run a second time."""
    text = module.script()
    result = each(module)
    assert module.script() == text
    wb.check_well_formed(result)
    wb.assert_structural_equal(wb.parse(result.script()), result)
    return result


@pytest.mark.parametrize("names", ["x", "w", "u", "wu", "xwu"])
def test_binding_parameters_equals_tvms(names):
    params = {name: ARGS[name] for name in names}
    bound = applied_once(BindParams("main", params), MODULE)
    wb.assert_structural_equal(bound, after_tvm(MODULE, tvm.relax.transform.BindParams("main", params)))
    assert_computes(bound, [value for name, value in ARGS.items() if name not in names], EXPECTED)
    assert bound["other"] is MODULE["other"]


@pytest.mark.parametrize("shape", [wb.Shape([2]), (2,), R.shape([2])])
@pytest.mark.parametrize("weights", [jnp.asarray(Y), [5, 3], R.const(Y)])
def test_values_of_every_kind(shape, weights):
    bound = applied_once(BindParams("main", {MODULE["main"].params[1]: weights, "s": shape}), MODULE)
    assert bound["main"].ret_struct_info.fields[1].dims == (4,)
    assert_same(wb.interpret(bound)["main"](MATRIX, LONG), EXPECTED)


def test_scalars_tuples_and_shape_variables():
    module = module_of("""
    @R.function
    def main(
        k: T.int64,
        scale: R.Tensor((), "float32"),
        pair: R.Tuple(SIZED, R.Shape(ndim=1)),
        s: R.Shape(ndim=1),
        x: R.Tensor(s, "float32"),
    ):
        return (R.ones((k + 1,), "float32") * scale, pair[0] + x)""")
    params = {"k": 2, "scale": 0.5, "pair": (X, (7,)), "s": (2,)}
    bound = applied_once(BindParams("main", params), module)
    assert [field.dims for field in bound["main"].ret_struct_info.fields] == [(3,), (2,)]
    assert_computes(bound, [Y], (np.full(3, 0.5, "float32"), X + Y))


def test_a_bound_tensor_stays_where_its_parameter_was():
    module = module_of("""
    I.module_global_infos({"vdevice": [I.vdevice("llvm", 1)], "mesh": [R.device_mesh((2,), I.Range(0, 2))]})
    @R.function
    def main(a: R.Tensor((2,), "float32", "llvm:0"), b: R.DTensor((2,), "float32", "mesh[0]", "S[0]")):
        return (a + a, b * b)""")
    bound = applied_once(BindParams("main", {"a": X, "b": Y}), module)
    assert bound["main"].ret_struct_info == module["main"].ret_struct_info
    assert_computes(bound, (), (X + X, Y * Y))


def test_the_array_is_copied():
    weights = Y.copy()
    bound = BindParams("main", {"w": weights})(MODULE)
    weights[:] = 0
    assert_same(wb.interpret(bound)["main"](MATRIX, wb.Shape([2]), LONG), EXPECTED)


def test_a_size_that_depends_on_an_unbound_parameter_is_still_checked():
    module = module_of("""
    @R.function
    def main(x: SIZED, w: R.Tensor(("n * 2",), "float32")):
        return R.sum(w) * x""")
    bound = applied_once(BindParams("main", {"w": LONG}), module)
    assert_computes(bound, [X], 6 * X)
    with pytest.raises(wb.WorkbenchError, match=r"must be n \* 2"):
        wb.interpret(bound)["main"](LONG)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("main", {"z": X}, "`z` is not a parameter; the function has x, w, s, u"),
        ("main", {"w": X, MODULE["main"].params[1]: X}, "`w` is given twice"),
        ("main", {"w": X.astype("float64")}, "`w` does not fit: its dtype is float64"),
        ("main", {"x": MATRIX, "w": LONG}, "`w` does not fit: dimension 0 is 4, not 2"),
        ("main", {"w": object()}, "the value for `w`"),
        ("missing", {}, "no function 'missing'"),
        ("other", {"x": X}, "`main` calls it"),
    ],
)
def test_bad_parameters(name, params, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        BindParams(name, params)(MODULE)


@pytest.mark.parametrize("name", [None, "main"])
@pytest.mark.parametrize("sizes", [{"m": 2}, {"n": 3, "k": 2}, {"j": 4}])
def test_binding_symbols_equals_tvms(sizes, name):
    bound = applied_once(BindSymbolicVars(sizes, name), MODULE)
    wb.assert_structural_equal(bound, after_tvm(MODULE, tvm.relax.transform.BindSymbolicVars(sizes, name)))
    assert_computes(bound, ARGS.values(), EXPECTED)


def test_a_scalar_parameter_goes_with_its_symbol():
    module = module_of("""
    @R.function
    def main(x: PAIR, k: T.int64):
        return R.concat((x, R.ones((k + 1,), "float32")))""")
    bound = applied_once(BindSymbolicVars({"k": 0}), module)
    wb.assert_structural_equal(bound, after_tvm(module, tvm.relax.transform.BindSymbolicVars({"k": 0})))
    assert_computes(bound, [X], np.array([1, 2, 1], "float32"))


def test_symbols_are_replaced_all_at_once():
    n, m = MODULE["main"].params[0].struct_info.dims
    swapped = applied_once(BindSymbolicVars({n: m, m: n}, "main"), MODULE)
    assert swapped["main"].params[0].struct_info.dims == (m, n)
    wb.assert_structural_equal(swapped, MODULE)


def test_a_symbol_can_be_tied_to_another():
    main = wb.interpret(applied_once(BindSymbolicVars({"n": "m + 1"}), MODULE))["main"]
    assert_same(main(*ARGS.values()), EXPECTED)
    with pytest.raises(wb.WorkbenchError, match=r"must be m \+ 1"):
        main(MATRIX[:2], Y, wb.Shape([2]), LONG)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"z": 1}, "no symbol `z`; it has j, k, m, n"),
        ({"n": -1}, "negative size"),
        ({"n": 1.5}, "does not fit in int64"),
        ({"n": "q * 2"}, "`q`"),
    ],
)
def test_bad_symbols(sizes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        BindSymbolicVars(sizes)(MODULE)


def test_binding_every_argument_in_the_corpus():
    for case in SUPPORTED:
        module, call = wb.parse(case.text()), case.spec["calls"][0]
        name = call["function"]
        if "raises" not in call and f"cls.{name}(" not in case.text():
            params = dict(zip(module[name].params, map(case.value, call["args"]), strict=True))
            bound = applied_once(BindParams(name, params), module)
            assert_same(wb.interpret(bound)[name](), case.value(call["expect"]), call["rtol"], call["atol"])


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_programs(seed):
    program = program_with("local", seed)
    module, (*others, last) = program.module, program.inputs
    bound = applied_once(BindParams("main", {module["main"].params[-1]: last}), module)
    assert_same(wb.interpret(bound)["main"](*others), program.result, 1e-3, 1e-3)
    fixed = applied_once(BindSymbolicVars({"n": 5}), module)
    assert_computes(fixed, program.inputs, program.result)
