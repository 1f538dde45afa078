from functools import partial

import jax
import numpy as np
import pytest

import workbench as wb
from workbench.extend import Float, Int, Tensor, like_input, operator, per_input_element, pointwise, tensor
from workbench.ir import Op
from workbench.script import relax as R, te

SHARDED = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @R.function
    def main(x: R.Tensor((4, 6), "float32")):
        rows = R.dist.annotate_sharding(x, "mesh[0]", "S[1]")
        scaled = R.my.scale(rows, by=3)
        return scaled
"""


@pytest.fixture(autouse=True)
def forget_new_operators(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))


def scale(xp, data: Tensor, by: Float = 2.0):
    return xp.multiply(data, by)


def shadowing(xp, data: Tensor, out: Float = 2.0):
    return data * out


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_an_operator_prints_parses_shards_and_runs(executor):
    operator("my.scale", infer=like_input, factors=pointwise)(scale)
    module = wb.transform.PropagateSharding()(wb.parse(SHARDED))
    wb.assert_structural_equal(wb.parse(module.script()), module)
    assert module["main"].ret_struct_info.placement == wb.Placement("S[1]")
    x = np.arange(24, dtype="float32").reshape(4, 6)
    np.testing.assert_array_equal(executor(module)["main"](x), 3 * x)


@pytest.mark.parametrize(
    ("name", "implementation", "message"),
    [
        ("add", scale, "already declared"),
        ("const", scale, "clash with R.const"),
        ("nn", scale, "clash with R.nn."),
        ("add.more", scale, "clash with R.add"),
        ("my scale", scale, "needs a name"),
        ("my.scale", lambda xp, data: data, "annotate `data`"),
        ("my.scale", shadowing, "rename `out`"),
        ("my.scale", lambda: None, "must be `xp`"),
    ],
)
def test_a_bad_declaration_is_explained(name, implementation, message):
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        operator(name, infer=like_input)(implementation)
    assert "operator(name, infer=like_input)" in caught.value.location.text


def test_a_cost_is_a_rule_and_not_a_number():
    with pytest.raises(wb.WorkbenchError, match="`flops` must be a function, not 2"):
        operator("my.scale", infer=like_input, flops=2)(scale)


def module_of(op):
    with (ws := wb.Workspace()).function("main"):
        R.func_ret_value(op(R.arg("x", R.Tensor((4, 6), "float32"))))
    return ws.module


def test_a_rule_gets_its_attributes_though_it_copies_the_implementations_signature():
    @operator("my.running", infer=like_input, factors=lambda x, axis=0: whole_rows(axis))
    def running(xp, x: Tensor, axis: Int = 0):
        return xp.cumsum(x, axis)

    def whole_rows(axis):
        labels = [None if each == axis else each for each in range(2)]
        return wb.extend.Factors([labels], [labels])

    x = np.ones((4, 6), "float32")
    sharded = wb.parse(SHARDED.replace("my.scale(rows, by=3)", "my.running(rows, axis=1)"))
    lowered = wb.transform.LowerDistIR()(wb.transform.PropagateSharding()(sharded))
    np.testing.assert_array_equal(wb.interpret(lowered)["main"](x), x.cumsum(1))

    op = operator("my.scale", infer=like_input)(scale)
    op.as_loop_nest(lambda data, by=2.0: te.compute(data.shape, lambda *at: data[at] * by))
    legal = wb.transform.LegalizeOps()(module_of(partial(op, by=5.0)))
    np.testing.assert_array_equal(wb.interpret(legal)["main"](x), 5 * x)


def test_a_rule_may_bind_values_of_its_own():
    op = operator("my.scale", infer=like_input)(scale)
    for rule in lambda x, each=3: x.size * each, partial(lambda x, *, each: x.size * each, each=3):
        op.counted_by(rule)
        assert wb.plan(module_of(op)).operations == 72


def test_a_plan_says_that_it_cannot_count_an_operator_until_it_has_a_cost():
    op = operator("my.scale", infer=like_input)(scale)
    plan = wb.plan(module_of(op))
    assert plan.operations == 0
    assert "is not known" in str(plan) and "my.scale" in str(plan)
    op.counted_by(per_input_element(3))
    plan = wb.plan(module_of(op))
    assert plan.operations == 72
    assert "is not known" not in str(plan)


def test_a_gradient_rule_agrees_with_jax():
    @operator("my.rows", infer=lambda x, rows: tensor([*rows.dims, x.dims[1]], x.dtype))
    def exp_of_rows(xp, x: Tensor, rows: Tensor, by: Float = 1.0):
        return xp.exp(x[rows] * by)

    @exp_of_rows.differentiated_by
    def _(call, result, result_grad):
        x, rows = call.args
        updates = result * result_grad * R.const(call.attrs.by, "float32")
        return [R.scatter_nd(R.zeros_like(x), R.expand_dims(rows, 1), updates, "add"), None]

    random, picked = np.random.default_rng(0), np.array([2, 0, 2])
    values, weights = random.random((4, 6), "float32"), random.random((3, 6), "float32")
    with (ws := wb.Workspace()).function("main"):
        operands = R.arg("x", R.Tensor((4, 6), "float32")), R.const(picked)
        call, result = exp_of_rows.call(*operands, by=0.5), exp_of_rows(*operands, by=0.5)
        of_x, of_rows = exp_of_rows.gradient(call, result, R.const(weights))
        R.func_ret_value(of_x)
    assert of_rows is None
    expected = jax.grad(lambda x: (jax.numpy.exp(x[picked] * 0.5) * weights).sum())(values)
    np.testing.assert_allclose(wb.interpret(ws.module)["main"](values), expected, rtol=1e-5)


def differentiate(op):
    x = wb.Var("x", R.Tensor((4, 6), "float32"))
    return op.gradient(op.call(x), x, x)


def test_an_operator_without_a_gradient_rule_is_named():
    with pytest.raises(wb.WorkbenchError, match=r"R\.my\.scale has no gradient rule"):
        differentiate(operator("my.scale", infer=like_input)(scale))


USES = {
    "infer": module_of,
    "factors": lambda op: wb.transform.PropagateSharding()(wb.parse(SHARDED)),
    "counted_by": lambda op: wb.plan(module_of(op)),
    "as_loop_nest": lambda op: wb.transform.LegalizeOps()(module_of(op)),
    "decomposed_by": lambda op: wb.transform.DecomposeOpsForInference()(module_of(op)),
    "as_builtin": lambda op: wb.transform.LowerRuntimeBuiltin()(module_of(op)),
    "differentiated_by": differentiate,
}


@pytest.mark.parametrize(
    ("slot", "rule", "message"),
    [
        ("infer", lambda x: x.dims, r"must return struct info, not \(4, 6\)"),
        ("infer", lambda x, *, bye: like_input(x), "'bye'. By keyword, this rule can take by"),
        ("as_loop_nest", lambda x, *, bye=2.0: x, "'bye'. By keyword, this rule can take by, out"),
        ("factors", lambda x: wb.extend.Factors(["ij"], ["ij"], reduction="add"), "not 'add'"),
        ("factors", lambda x: wb.extend.Factors(["ij"], ["ij"], needs_rule="j"), "with `partitioned_by`"),
        ("counted_by", lambda x: -1, "cannot be negative"),
        ("factors", lambda x: "ij", "must return Factors"),
        ("factors", lambda x: wb.extend.Factors(["i"], ["i"]), "its factors have the ranks"),
        ("counted_by", lambda x: 1.5, "must return an integer"),
        ("as_loop_nest", lambda: None, "takes 0 positional arguments"),
        ("as_builtin", lambda call: "my.scale", "must return a Relax expression"),
        ("decomposed_by", lambda call: R.sum(*call.args), "the decomposition must be"),
        ("differentiated_by", lambda call, y, dy: dy, "must return a list with an entry for each of 1"),
        ("differentiated_by", lambda call, y, dy: [1.0], "a Relax expression as the gradient of `x`"),
        ("differentiated_by", lambda call, y, dy: [R.sum(dy)], "the gradient of `x` must be"),
    ],
)
def test_a_bad_rule_is_blamed_at_its_own_line(slot, rule, message):
    keywords = {slot: rule} if slot in ("infer", "factors") else {}
    op = operator("my.scale", **{"infer": like_input, **keywords})(scale)
    if not keywords:
        getattr(op, slot)(rule)
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        USES[slot](op)
    assert caught.value.message.count("R.my.scale") == 1
    assert (caught.value.location.source, caught.value.location.line) == (
        __file__,
        rule.__code__.co_firstlineno,
    )


def with_partition_rule(rule):
    """`R.my.scale` by the position in each row, on columns that are split."""

    def factors(x):
        return wb.extend.Factors(["ij"], ["ij"], needs_rule=["j"])

    @operator("my.scale", infer=like_input, factors=factors)
    def by_position(xp, data: Tensor, by: Float):
        return data * xp.arange(data.shape[1], dtype=data.dtype)

    by_position.partitioned_by(rule)
    return wb.parse(SHARDED)


@pytest.mark.parametrize(
    ("rule", "kinds"),
    [
        (lambda call, split: call.args[0] * split.positions("j").astype("float32"), []),
        (lambda call, split: None, ["all_gather"]),
    ],
)
def test_a_partition_rule_writes_a_devices_part_or_declines(rule, kinds):
    module = with_partition_rule(rule)
    assert [each.kind for each in wb.plan(module).collectives] == kinds
    found = wb.interpret(wb.transform.LowerDistIR()(module))["main"](np.ones((4, 6), "float32"))
    assert found.tolist() == [list(range(6))] * 4


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda call, split: 1, "must return a Relax expression or None, not 1"),
        (lambda call, split: R.sum(call.args[0]), r"must return R.Tensor\(\(4, 3\)"),
        (lambda call, split: split.offset("k"), "'k' is not one of the call's factors"),
    ],
)
def test_a_bad_partition_rule_is_named(rule, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.plan(with_partition_rule(rule))
