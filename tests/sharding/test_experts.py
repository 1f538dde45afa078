"""Top-k experts that `take` chooses stay on their devices, and the tokens travel."""

import jax
import numpy as np
import pytest
from sharding.sharded_programs import covering

import workbench as wb
from workbench.script import relax as R
from workbench.transform import AnnotateSharding, Gradient, LowerDistIR, PropagateSharding

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")


def by_matmul(x, up, down, bias, chosen, gates):
    tokens, width = x.struct_info.shape
    hidden = R.matmul(R.reshape(x, (tokens, 1, 1, width)), R.take(up, chosen, 0))
    y = R.squeeze(R.matmul(R.nn.gelu(hidden), R.take(down, chosen, 0)), 2) + R.take(bias, chosen, 0)
    return R.sum(y * R.expand_dims(gates, -1), 1)


def by_einsum(x, up, down, bias, chosen, gates):
    hidden = R.einsum((x, R.take(up, chosen, 0)), "td,tkdf->tkf")
    hidden = R.sigmoid(hidden) * R.expand_dims(gates, -1)
    return R.einsum((R.take(down, chosen, 0), hidden), "tkfd,tkf->td")


def as_transformers_does(x, up, down, bias, chosen, gates):
    """Flat choices, and each transposed matrix times a column."""
    (tokens, width), choices = x.struct_info.shape, R.flatten(chosen)

    def linear(rows, table):
        matrices = R.permute_dims(R.take(table, choices, 0), [0, 2, 1])
        return R.squeeze(R.matmul(matrices, R.expand_dims(rows, -1)), -1)

    hidden = linear(R.repeat(x, 2, 0), up)
    first, second = R.split(R.concat([hidden, -hidden], -1), 2, -1)
    y = R.reshape(linear(R.nn.silu(first) * second, down), (tokens, 2, width))
    return R.sum(y * R.expand_dims(gates, -1), 1)


def layer(form, tokens, experts, width, hidden, dtype="float32", ending=lambda y: y):
    ws = wb.Workspace()
    shapes = {
        "x": (tokens, width),
        "router": (width, experts),
        "up": (experts, width, hidden),
        "down": (experts, hidden, width),
        "bias": (experts, width),
    }
    with ws.function("main"):
        x, router, *weights = (R.arg(name, R.Tensor(shape, dtype)) for name, shape in shapes.items())
        gates, chosen = R.topk(R.nn.softmax(x @ router), 2)
        R.func_ret_value(ending(x + form(x, *weights, chosen, gates)))
    return ws.module


def sharded(module, mesh_shape, experts, **others):
    mesh = wb.DeviceMesh(mesh_shape, range(np.prod(mesh_shape)))
    return AnnotateSharding(mesh, {"up": experts, "down": experts, "bias": experts, **others})(module)


FORMS = [by_matmul, by_einsum, as_transformers_does]
LAYOUTS = [
    ((4,), "S[0]", {}),
    ((4,), "S[0]", {"x": "S[0]"}),
    ((2, 3), "R, S[0]", {"x": "S[0], S[0]"}),
    ((2, 2), "S[0], R", {"up": "S[0], S[2]", "down": "S[0], S[1]"}),
    ((2, 2), "S[0], S[0]", {"x": "R, S[0]"}),
]


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize(("form", "layout", "sizes"), covering(FORMS, LAYOUTS, [(12, 8), (7, 5)]))
def test_the_numbers_and_the_gradients_are_the_unsharded_ones(form, layout, sizes):
    plain, rng = layer(form, *sizes, 4, 6), np.random.default_rng(0)
    args = [rng.normal(size=x.struct_info.shape).astype("float32") for x in plain["main"].params]
    # No token chooses the first expert, which is also what a device reads for another's tokens.
    args[0], args[1][:, [0, -1]] = np.abs(args[0]), -9
    args[2][[0, -1]], args[3][[0, -1]] = np.nan, np.inf
    module, expected = sharded(plain, layout[0], layout[1], **layout[2]), wb.interpret(plain)["main"](*args)
    assert np.isfinite(expected).all()
    for program in (wb.interpret(LowerDistIR()(module)), wb.compile(module)):
        np.testing.assert_allclose(program["main"](*args), expected, rtol=1e-4, atol=1e-5)

    def gradients(main):
        return jax.jit(jax.grad(lambda *xs: (main(*xs) ** 2).mean(), range(5)))(*args)

    for ours, theirs in zip(*(gradients(wb.compile(each)["main"]) for each in (module, plain)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tokens", ["R", "S[0]"])
def test_only_tokens_travel_and_each_device_does_its_share(form, tokens):
    count, width, hidden = 8192, 4096, 14336
    plan = wb.plan(sharded(layer(form, count, 8, width, hidden, "bfloat16"), (8,), "S[0]", x=tokens))
    # The tokens go out in bfloat16, and their results come back as float32 partial sums.
    out = 0 if tokens == "R" else 4 if form is as_transformers_does else 2  # which repeats them first
    back = 8 if tokens == "R" else 4
    assert plan.bytes_sent == pytest.approx((out + back) * count * width * 7 / 8, rel=0.01)
    products = 2 * count * 2 * 2 * width * hidden
    assert products / 8 < plan.operations < 1.05 * products / 8
    assert plan.peak_bytes < 3 * 2**30


@pytest.mark.parametrize("form", FORMS)
def test_narrow_experts_may_be_tensor_parallel(form):
    plain, rng = layer(form, 6, 4, 4, 6, "float16"), np.random.default_rng(0)
    args = [rng.normal(size=x.struct_info.shape).astype("float16") for x in plain["main"].params]
    lowered = LowerDistIR()(sharded(plain, (2, 2), "S[0], R", down="R, S[1]"))
    found, expected = (wb.interpret(each)["main"](*args) for each in (lowered, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-2, atol=1e-2)


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize("form", FORMS)
def test_the_search_copies_no_expert_for_each_token(form):
    plain = layer(form, 2048, 8, 1024, 4096, "bfloat16")
    by_hand = wb.plan(sharded(plain, (8,), "S[0]", x="S[0]"))
    found = wb.auto_shard(plain, wb.DeviceMesh((8,), range(8)), memory_limit=by_hand.peak_bytes)
    assert wb.plan(found).seconds <= by_hand.seconds


def test_every_token_may_choose_one_expert_and_a_stray_choice_fails():
    module = wb.parse("""
@R.function
def main(x: R.Tensor((9, 1, 3), "float32"), w: R.Tensor((4, 3, 2), "float32"), ids: R.Tensor((9,), "int32")):
    return R.matmul(x, R.take(w, ids, 0))
""")
    module = AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"w": "S[0]"})(module)
    x, w = (np.arange(np.prod(shape), dtype="float32").reshape(shape) for shape in [(9, 1, 3), (4, 3, 2)])
    for main in (wb.compile(module)["main"], wb.interpret(LowerDistIR()(module))["main"]):
        np.testing.assert_array_equal(main(x, w, np.full(9, -1, "int32")), x @ w[3])
        with pytest.raises(wb.WorkbenchError, match="out of range"):
            main(x, w, np.full(9, 4, "int32"))


@pytest.mark.sliced(first=2, second=1)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "before", [lambda module: module, PropagateSharding()], ids=["annotated", "propagated"]
)
def test_the_gradient_pass_leaves_the_experts_where_they_are(form, before):
    plain, rng = layer(form, 6, 4, 4, 6, ending=R.sum), np.random.default_rng(0)
    args = [rng.normal(size=x.struct_info.shape).astype("float32") for x in plain["main"].params]
    lowered = LowerDistIR()(Gradient("main")(before(sharded(plain, (2,), "S[0]"))))
    (_, found), (_, wanted) = (
        wb.interpret(each)["main_adjoint"](*args) for each in (lowered, Gradient("main")(plain))
    )
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    assert {each.kind for each in wb.plan(lowered, function="main_adjoint").collectives} == {"all_reduce"}
