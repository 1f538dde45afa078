import pytest
import tvm
from corpus_cases import SUPPORTED, Case

import workbench as wb
from workbench.builder import Rewriter
from workbench.ir import Call
from workbench.script import relax as R
from workbench.transform import DeadCodeElimination, PassContext, Sequential, UpdateVDevice

DEAD = """
@I.ir_module
class Module:
    @R.function(private=True)
    def only_from_dead_code(t: R.Tensor((2,), "float32")) -> R.Tensor((2,), "float32"):
        return t

    @R.function(pure=False)
    def main(x: R.Tensor((2,), "float32"), c: R.Tensor((), "bool"), u: R.Tensor(dtype="int8", ndim=1)):
        n = T.int64()
        called = Module.only_from_dead_code(x)
        with R.dataflow():
            a = R.exp(x)
            b = R.sin(a)
            dead = R.cos(b)
            R.output(a, dead)
        shown = R.negative(x)
        R.print(shown, format="{}")
        sized = R.match_cast(u, R.Tensor((n,), "int8"))
        if c:
            waste = R.tanh(x)
            y = R.add(a, a)
        else:
            y = R.abs(a)
        return (y, R.shape([n]))
"""


def test_dead_code_goes_as_in_tvm(apply_pass):
    result = apply_pass(DeadCodeElimination(), wb.parse(DEAD))
    assert list(result) == ["main"]
    assert "R.match_cast" in result.script()  # used only through `n`
    without_symbol = DEAD.replace(", R.shape([n])", ",")
    theirs = tvm.relax.transform.DeadCodeElimination()(tvm.script.from_source(without_symbol))
    wb.assert_structural_equal(DeadCodeElimination()(wb.parse(without_symbol)), wb.parse(theirs.script()))


@pytest.mark.parametrize("case", SUPPORTED, ids=str)
def test_dead_code_elimination_keeps_the_answers(case, apply_pass):
    case.check(wb.interpret(apply_pass(DeadCodeElimination(), wb.parse(case.text()))))


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("name", ["copy_there_and_back", "hints_realized", "list_order_not_ids"])
def test_update_vdevice_changes_every_use(name, index, apply_pass):
    case = Case(f"devices/{name}")
    module, new = wb.parse(case.text()), wb.VDevice("llvm", 5)
    old = module.global_infos["vdevice"][index]
    expected = wb.parse(case.text().replace(f'}}, {old.vdevice_id}, "global")', '}, 5, "global")'))
    result = apply_pass(UpdateVDevice(new, index), module)
    assert result.global_infos["vdevice"][index] == new
    wb.assert_structural_equal(result, expected)
    case.check(wb.compile(result))


def test_update_vdevice_reaches_tuples_casts_and_callees(apply_pass):
    text = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("cuda")]})

    @R.function
    def first(pair: R.Tuple(R.Tensor((2,), "int8", "cuda"), R.Object)):
        return R.match_cast(pair[1], R.Tensor((2,), "int8", "cuda"))

    @R.function
    def main(x: R.Tensor((2,), "int8", "cuda")):
        @R.function
        def local(t: R.Tensor((2,), "int8", "cuda")) -> R.Tensor((2,), "int8", "cuda"):
            return local(t)

        return Module.first((local(x), x))
"""
    result = apply_pass(UpdateVDevice(wb.VDevice("llvm"), 0), wb.parse(text))
    wb.assert_structural_equal(result, wb.parse(text.replace("cuda", "llvm")))
    with pytest.raises(wb.WorkbenchError, match="lists 1 vdevices"):
        UpdateVDevice(wb.VDevice("llvm"), 1)(result)


class SplitGelu(Rewriter):
    def rewrite_binding(self, binding):
        if isinstance(binding.value, Call) and binding.value.op is R.nn.gelu:
            return R.multiply(binding.value.args[0], R.sigmoid(binding.value.args[0]))
        return binding.value


@wb.transform.module_pass(name="CheapGelu", opt_level=3)
def cheap_gelu(mod, context):
    return SplitGelu(mod).rewrite_module()


def test_a_users_pass_gets_origins_and_shares_what_it_left(apply_pass):
    module = wb.parse(Case("graph/mlp_classifier").text())
    result = apply_pass(cheap_gelu, module)
    old = module["main"].body.bindings
    made = [binding for binding in result["main"].body.bindings if binding not in old]
    assert [binding.origin.pass_name for binding in made] == ["CheapGelu"] * 2
    assert all("R.nn.gelu" in binding.origin.location.text for binding in made)
    difference = wb.diff(module, result)
    assert (len(difference.added), len(difference.removed), [c.name for c in difference.changed]) == (
        1,
        0,
        ["h2"],
    )


def test_the_context_selects_passes():
    module, passes = wb.parse(Case("graph/mlp_classifier").text()), Sequential([cheap_gelu])
    assert passes(module) is module
    with PassContext(opt_level=3):
        assert "gelu" not in passes(module).script()
    with PassContext(opt_level=3, disabled_pass=["CheapGelu"]):
        assert passes(module) is module


def test_a_pass_that_breaks_the_module_is_named():
    @wb.transform.function_pass
    def lose_params(function, mod, context):
        return type(function)((), function.body, function.ret_struct_info)

    with pytest.raises(wb.WorkbenchError, match="lose_params left the module ill-formed in `main`, at `gv`"):
        lose_params(wb.parse(Case("graph/mlp_classifier").text()))
