"""`wb.training_step`, against `torch.optim` and against the same step without its options."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from gpt import Gpt, losses

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.analysis.training import parameter_roles, phase_of
from workbench.script import relax as R

RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape).astype("float32") for shape in ((8, 4), (4, 4), (4,)))
LABELS = np.array([0, -100, 1, -100, 2, -100, 3, 1])
MESH = wb.DeviceMesh((4,), range(4))


def model_of(body, batch=8, dtype="float32", before=""):
    """`main(x, labels, w, b)`, in which `y` is a linear layer's result."""
    lines = "".join(f"\n        {line}" for line in body.split("\n"))
    return wb.parse(f"""@I.ir_module\nclass M:\n{before}
    @R.function
    def main(x: R.Tensor(({batch!r}, 4), "{dtype}"), labels: R.Tensor(({batch!r},), "int64"),
             w: R.Tensor((4, 4), "{dtype}"), b: R.Tensor((4,), "{dtype}")):
        y = x @ w + b{lines}""")


def stepped(step, count=1, x=X, **more):
    main, state = wb.interpret(step)["main"], wb.training_state(step, {"w": W, "b": B})
    for _ in range(count):
        loss, *new = main(x, LABELS, **state, **more)
        state.update(zip(state, new, strict=False))
    return loss, state, new


SQUARES = "return R.mean(y * y)"


@pytest.mark.sliced(first=3)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {}),
        ("Adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_the_optimizers_are_pytorchs(name, options, clip_norm):
    step = wb.training_step(
        model_of(SQUARES),
        trainable=["w", "b"],
        optimizer=name.lower(),
        learning_rate=0.05,
        clip_norm=clip_norm,
        **options,
    )
    w, b = (torch.tensor(each, requires_grad=True) for each in (W, B))
    optimizer = getattr(torch.optim, name)([w, b], lr=0.05, **options)
    for _ in range(5):
        optimizer.zero_grad()
        (expected := (torch.tensor(X) @ w + b).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_([w, b], clip_norm or np.inf)
        optimizer.step()
    loss, state, _ = stepped(step, 5)
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(state["w"], w.detach(), rtol=1e-5, atol=1e-6)
    for slot, value in optimizer.state[w].items():
        np.testing.assert_allclose(state["step_count" if slot == "step" else f"w_{slot}"], value, atol=1e-5)


def test_the_signature_has_the_batch_the_weights_and_the_state():
    step = wb.training_step(model_of(SQUARES), trainable="w", learning_rate=None)
    wb.check_well_formed(step)
    wb.assert_structural_equal(wb.parse(step.script()), step)
    assert {param.name: role for param, role in parameter_roles(wb.parse(step.script())["main"]).items()} == {
        "x": "batch",
        "labels": "batch",
        "w": "weights",
        "b": "frozen",
        "w_exp_avg": "state",
        "w_exp_avg_sq": "state",
        "step_count": "state",
    }
    _, state, new = stepped(step, learning_rate=np.float32(0.5))
    assert len(new) == 4 and state["b"] is B
    np.testing.assert_allclose(np.abs(state["w"] - W), 0.5, rtol=1e-4)


def test_a_weight_that_the_loss_does_not_read_stays_as_it_is():
    _, state, _ = stepped(
        wb.training_step(model_of("return R.sum(x @ w)"), trainable=["w", "b"], optimizer="adamw")
    )
    assert (state["b"] == B).all() and (state["w"] != W).all()


COUNTING = """
    @R.function(private=True)
    def masked_mean(losses: R.Tensor(("k",), "float32"), labels: R.Tensor(("k",), "int64")):
        mask = R.astype(labels >= R.const(0, "int64"), "float32")
        return R.sum(losses * mask) / R.sum(mask)
"""
LOOP = """
    @R.function(private=True)
    def loop(i: R.Tensor((), "int32"), h: R.Tensor(("k", 4), "float32"), y: R.Tensor(("k", 4), "float32")) -> R.Tensor(("k", 4), "float32"):
        if R.less(i, R.const(2, "int32")):
            result = M.loop(i + R.const(1, "int32"), R.tanh(h + y), y)
        else:
            result = h
        return result
"""  # noqa: E501
LOSSES = {
    "a mean": SQUARES,
    "a sum": "return R.sum(y * y)",
    "a sum in two steps": "return R.mean(R.sum(y * y, axis=0))",
    "ignored labels": "return R.nn.nll_loss(R.nn.log_softmax(y), labels)",
    "summed labels": 'return R.nn.nll_loss(R.nn.log_softmax(y), labels, reduction="sum")',
    "soft labels": "return R.nn.cross_entropy_with_logits(R.nn.log_softmax(y), R.nn.softmax(x))",
    "weighted labels": "return R.nn.nll_loss(y, labels, R.const([1.0, 2.0, 3.0, 4.0]))",
    "a count in a callee": "return M.masked_mean(R.sum(y * y, axis=1), labels)",
    "a penalty on the weights": "return R.sum(y * y) * R.const(0.5) + R.sum(w * w) + R.const(1.0)",
    "standardised inputs": "return R.mean(R.tanh((x - R.mean(x, axis=0)) @ w + y))",
    "a flattened batch": "return R.mean(R.exp(R.flatten(y)) * R.flatten(R.flip(x, axis=0)))",
    "a transposed batch": "return R.sum(R.tanh(w @ R.permute_dims(y)))",
    "a division by a size": (
        'k = R.shape_to_tensor(R.shape_of(y))\nreturn R.sum(y) / R.astype(R.prod(k), "float32")'
    ),
    "a frozen batch norm": "return R.sum(R.nn.batch_norm(y, b, b, b, R.exp(b), 1, training=False)[0] * x)",
    "a branch": "if R.sum(x) < R.const(0.0):\n    z = R.exp(y)\nelse:\n    z = R.sin(y)\nreturn R.mean(z)",
    "a loop": 'return R.mean(M.loop(R.const(0, "int32"), R.zeros_like(y), y))',
}
OF_A_STATIC_BATCH = {
    "positions in the batch": 'return R.sum(R.sin(R.sum(y, axis=1) * R.arange(8, dtype="float32")))',
    "a constant for each sample": f"return R.sum(R.sin(y * R.const({[[float(x)] for x in range(8)]})))",
    "a pick from each row": "return R.sum(R.index_tensor(y, [R.arange(8), R.argmax(x, axis=1)]))",
    "picks from each row": (
        f'rows = R.const({[[x] for x in range(8)]}, "int64")\n'
        'return R.sum(R.sin(R.index_tensor(y, [rows, R.const([-1, 0, 0], "int64")])))'
    ),
    "pairs of samples": "return R.mean(R.prod(R.reshape(y, (4, 2, 4)), axis=1))",
    "a weight for each sample": "return R.sum(R.sin(y * R.concat((w, w))))",
    "a broadcast weight": "return R.sum(R.sin(R.concat((y, R.broadcast_to(b, (8, 4))), axis=1)))",
}


@pytest.mark.sliced(first=10)
@pytest.mark.parametrize(
    ("name", "batch"),
    [*((name, 8) for name in LOSSES | OF_A_STATIC_BATCH), *((name, "n") for name in LOSSES)],
)
def test_microbatches_change_no_number(name, batch):
    model = model_of((LOSSES | OF_A_STATIC_BATCH)[name], batch, before=COUNTING + LOOP)
    (expected_loss, expected, _), (loss, state, _) = (
        stepped(
            wb.training_step(
                model, trainable=["w", "b"], optimizer="sgd", learning_rate=1, microbatches=count
            )
        )
        for count in (1, 4)
    )
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    for weight in ("w", "b"):
        np.testing.assert_allclose(state[weight], expected[weight], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("n = R.nn.batch_norm(y, b, b, b, R.exp(b), axis=1)\nreturn R.sum(n[0] * x)", "R.nn.batch_norm"),
        ("n = y - R.mean(y, axis=0)\nreturn R.sum(n * n)", "a statistic of the batch"),
        ("n = R.nn.softmax(y, axis=0)\nreturn R.sum(n * x)", "mixes the samples"),
        ("n = y @ R.permute_dims(y)\nreturn R.sum(n)", "mixes the samples"),
        ("n = R.sqrt(R.mean(y * y))\nreturn n", "R.sqrt is not linear"),
        ("n = R.sum(y) * R.mean(y)\nreturn n", "R.multiply is not linear"),
        ("n = R.index_tensor(y, [R.arange(7, -1, -1), labels])\nreturn R.sum(n)", "mixes the samples"),
        ("n = R.mod(R.sum(y), R.const(0.3))\nreturn n", "R.mod is not linear"),
        ("n = R.max(y)\nreturn n", "R.max reduces the batch"),
    ],
)
def test_what_couples_samples_is_refused_at_its_line(body, message):
    with pytest.raises(wb.WorkbenchError, match=rf"(?s)needs the whole batch.*{message}.*n = "):
        wb.training_step(model_of(body), trainable=["w", "b"], microbatches=2)


@pytest.mark.parametrize("count", [1, 4])
def test_other_results_come_last(count):
    model = model_of("return (y, R.mean(y * y), R.sum(y, axis=0), w * w)")
    step = wb.training_step(model, trainable="w", microbatches=count, target_index=1, also_return=[0, 2, 3])
    expected = wb.interpret(model)["main"](X, LABELS, W, B)
    for actual, index in zip(stepped(step)[2][-3:], (0, 2, 3), strict=True):
        np.testing.assert_allclose(actual, expected[index], rtol=1e-5)


def test_the_loss_function_may_call_the_model_as_main():
    loss = """
    @R.function
    def loss(x: R.Tensor((8, 4), "float32"), labels: R.Tensor((8,), "int64"),
             w: R.Tensor((4, 4), "float32"), b: R.Tensor((4,), "float32")):
        y = M.main(x, labels, w, b)
        return R.mean(y * y)
"""
    step = wb.training_step(
        model_of("return y", before=loss), function="loss", trainable="w", recompute="full"
    )
    assert stepped(step, 2)[0] == stepped(wb.training_step(model_of(SQUARES), trainable="w"), 2)[0]


def test_a_symbolic_batch_must_divide():
    step = wb.training_step(model_of(SQUARES, "n"), trainable="w", microbatches=3)
    with pytest.raises(wb.WorkbenchError, match="divisible_x"):
        stepped(step)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trainable": "v*"}, "matches no parameter"),
        ({"trainable": "labels"}, "only a float tensor"),
        ({"microbatches": 3}, "8 samples, which 3 microbatches do not divide"),
        ({"microbatches": 0}, "a positive integer"),
        ({"optimizer": "lion"}, "must be one of"),
        ({"momentum": 0.9}, "give `betas`"),
        ({"recompute": "some"}, "must be one of"),
        ({"compute_dtype": "int8"}, "must be one of"),
        ({"zero": 1}, "needs one mesh"),
        ({"batch": "w"}, "cannot be the batch"),
        ({"also_return": [1]}, "returns no tensor"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.training_step(model_of(SQUARES), **{"trainable": "w"} | options)


@pytest.mark.parametrize(("dtype", "compute_dtype"), [("float16", None), ("float32", "float16")])
def test_float16_keeps_small_gradients_and_small_updates(dtype, compute_dtype):
    """These gradients are below float16's least number, and the updates below its spacing."""
    body, options = (
        'return R.mean(R.astype(y, "float32")) * R.const(1e-7)',
        {"optimizer": "sgd", "learning_rate": 1e3},
    )
    expected = stepped(wb.training_step(model_of(body), trainable="w", **options))[1]["w"] - W
    options |= {"trainable": "w", "compute_dtype": compute_dtype}
    model, weights = model_of(body, dtype=dtype), {"w": W, "b": B.astype(dtype)}

    def change(**more):
        step = wb.training_step(model, **options, **more)
        return wb.interpret(step)["main"](X.astype(dtype), LABELS, **wb.training_state(step, weights))[1] - W

    np.testing.assert_allclose(change(), expected, rtol=0.05, atol=2e-7)
    assert not change(loss_scale=None).any()


def test_an_overflow_skips_the_step_and_halves_the_scale():
    step = wb.training_step(model_of("return R.sum(y)"), trainable=["w", "b"], compute_dtype="float16")
    _, state, _ = stepped(step)
    assert (state["w"] == W).all() and not state["w_exp_avg"].any()
    assert (state["step_count"], state["loss_scale_doublings"]) == (0, -1)
    _, state, _ = stepped(step, 5)  # eight samples times 2 ** 12 is the first gradient that fits
    assert (state["step_count"], state["loss_scale_doublings"], state["loss_scale_good_steps"]) == (2, -3, 2)
    main = wb.interpret(step)["main"]
    assert main(X, LABELS, **state | {"loss_scale_good_steps": np.int32(1999)})[-2:] == (-2, 0)


def gpt_step(model, **options):
    return wb.training_step(model.module(), trainable=model.trainable, learning_rate=0.01, **options)


def recomputed_products(step):
    """How many run in one step."""

    def count(name, is_recomputed):
        for binding in nested_bindings(step[name]):
            op = getattr(binding.value, "op", None)
            again = is_recomputed or phase_of(binding.origin) == "recomputed"
            yield sum(count(op.name, again)) if isinstance(op, wb.GlobalVar) else again and op is R.matmul

    return sum(count("microbatch", False))


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize(
    ("calls", "recompute", "products"),
    [(True, "selective", 1), (False, "selective", 1), (True, "full", 8), (False, "full", 7)],
)
def test_recomputation_repeats_the_right_products_and_changes_no_number(calls, recompute, products):
    model = Gpt(layers=3, calls=calls)
    plain, step = gpt_step(model), gpt_step(model, recompute=recompute)
    assert (recomputed_products(plain), recomputed_products(step)) == (0, 3 * products)
    assert losses(step, model, 2, wb.interpret)[0] == losses(plain, model, 2, wb.interpret)[0]


LARGE = Gpt(layers=4, batch=16, sequence=1024, hidden=1024, heads=16, vocabulary=1024, dtype="bfloat16")


def sent(plan):
    totals = Counter()
    for each in plan.collectives:
        totals[each.kind] += each.bytes_sent
    return totals


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize(
    ("zero", "held", "reduced", "scattered", "gathered"),
    [
        (0, 18, 8, 0, 0),
        (1, 2 + 4 + 12 / 4, 0, 4, 2),
        (2, 2 + 16 / 4, 0, 2 * 4, 2),
        (3, 18 / 4, 0, 2 * 4, 2 * 4),
    ],
)
def test_zero_holds_and_sends_what_its_paper_says(zero, held, reduced, scattered, gathered):
    """In bytes for each parameter, with two microbatches and float32 gradients."""
    model = replace(LARGE, tied=False, sequence=16, layers=2)
    plan = wb.plan(gpt_step(model, microbatches=2, zero=zero, mesh=MESH))
    parameters = sum(np.prod(shape) for shape in model.shapes.values())
    state = sum(size for kind, size in plan.bytes_by_kind.items() if kind != "activations")
    assert held * 0.95 < state / parameters < held * 1.02 + (zero == 3)  # and one layer, gathered
    found = [
        sent(plan)[kind] / parameters / (3 / 4) for kind in ("all_reduce", "reduce_scatter", "all_gather")
    ]
    assert found == pytest.approx([reduced, scattered, gathered], rel=0.05, abs=0.05)


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize("calls", [True, False])
@pytest.mark.parametrize("sequence_parallel", [True, False])
def test_a_layer_sends_what_megatron_does(calls, sequence_parallel):
    """The embedding and the head add one reduction each, and with sequence parallelism three gathers."""
    model = replace(
        LARGE,
        layers=1,
        vocabulary=2**16,
        mesh=MESH,
        tensor=0,
        calls=calls,
        sequence_parallel=sequence_parallel,
    )
    found = Counter(x.kind for x in wb.plan(gpt_step(model)).collectives if x.bytes > 2**21)
    assert found == (
        {"reduce_scatter": 4 + 2, "all_gather": 6 + 3} if sequence_parallel else {"all_reduce": 4 + 2}
    )


@pytest.mark.parametrize("microbatches", [1, 2])
def test_reduce_dtype_halves_what_is_sent(microbatches):
    steps = (
        wb.training_step(
            model_of(SQUARES), trainable="w", mesh=MESH, microbatches=microbatches, reduce_dtype=x
        )
        for x in (None, "bfloat16")
    )
    assert [max(each.bytes for each in wb.plan(step).collectives) for step in steps] == [64, 32]


def test_annotations_on_the_step_reach_the_gradients_and_the_state():
    layouts = {"tokens": "S[0], R", "l?_[qkv]": "R, S[0]", "l?_up": "R, S[0]", "l?_down": "R, S[1]"}
    step = gpt_step(Gpt(), microbatches=2)
    sharded = wb.transform.AnnotateSharding(wb.DeviceMesh((2, 2), range(4)), layouts)(step)
    main = wb.transform.PropagateSharding()(sharded)["main"]
    placed = {param.name: str(param.struct_info.placement) for param in main.params}
    assert [placed[name] for name in ("labels", "l1_o", "l1_down_exp_avg")] == [
        "S[0], R",
        "R, S[1]",
        "R, S[1]",
    ]
    assert [x.placement for x in main.ret_struct_info.fields[1:]] == [
        x.struct_info.placement for x in main.params[2:]
    ]
    assert set(sent(wb.plan(sharded))) == {"all_reduce"}
