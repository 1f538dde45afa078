"""Pipelines give the numbers of the plain function or step, and send what a pipeline should."""

import math
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np
import pytest
from gpt import Gpt, losses

import workbench as wb
from workbench.runtime.machine import Machine
from workbench.sharding.schedules import STAGE, tasks_of
from workbench.transform import AnnotateSharding, Pipeline

CUBE = wb.DeviceMesh((2, 2, 2), range(8))
MLP = """
@R.function
def main(x: R.Tensor(("n", 8), "float32"), a: R.Tensor((8, 8), "float32"), b: R.Tensor((8, 32), "float32")):
    mask = R.astype(R.greater(x, R.const(0.0)), "float32")
    first = R.matmul(x, a)
    wide = R.matmul(first, b)
    parts = R.split(wide, 4, axis=1)
    narrow = R.add(parts[0], parts[3])
    third = R.matmul(R.multiply(narrow, mask), a)
    fourth = R.matmul(third, b)
    return (fourth, first, a)
"""


def line(stages):
    return wb.DeviceMesh((stages,), range(stages))


def layers(count):
    weights = ", ".join(f'w{n}: R.Tensor((4, 4), "float32")' for n in range(count))
    body = "".join(f"    h{n} = R.tanh({f'h{n - 1}' if n else 'x'} @ w{n})\n" for n in range(count))
    signature = f'def main(x: R.Tensor((8, 4), "float32"), {weights}):'
    return wb.parse(f"@R.function\n{signature}\n{body}    return R.mean(h{count - 1})")


def step_of(model, **options):
    return wb.training_step(model.module(), trainable=model.trainable, learning_rate=0.01, **options)


@cache
def plain_losses(model, count):
    return losses(step_of(model), model, count, wb.interpret)


def stage_of(param):
    return param.struct_info.mesh.device_ids


@pytest.mark.parametrize("stages, interleave", [(1, 1), (2, 1), (4, 1), (2, 2)])
def test_a_plain_function_keeps_its_results(stages, interleave):
    mod, rng = wb.parse(MLP), np.random.default_rng(0)
    args = [rng.integers(-3, 4, shape).astype("float32") for shape in [(6, 8), (8, 8), (8, 32)]]
    cut = Pipeline(line(stages), 0, interleave=interleave)(mod)
    wb.check_well_formed(cut)
    assert {cut[name].attrs[STAGE] for name in cut if name != "main"} == set(range(stages))
    for run in (wb.interpret, wb.compile) if interleave > 1 else (wb.interpret,):
        np.testing.assert_equal(run(cut)["main"](*args), wb.interpret(mod)["main"](*args))


def test_a_named_cut_sends_the_activation_and_the_shared_inputs():
    cut = Pipeline(line(2), 0, stages=["narrow"])(wb.parse(MLP))
    sent = {each.cause for each in wb.plan(cut, sizes={"n": 6}).collectives}
    assert sent == {f"stage 1 needs `{name}`" for name in ("narrow", "x", "a", "b")}


def test_stages_take_their_devices_along_the_axis():
    mesh = wb.DeviceMesh((2, 2), [3, 1, 0, 2])
    for annotated_on, placement in [(mesh, "S[0], R"), (wb.DeviceMesh((2,), [0, 1]), "S[0]")]:
        cut = Pipeline(mesh, -1)(AnnotateSharding(annotated_on, {"x": placement})(wb.parse(MLP)))
        assert [stage_of(cut[f"chunk{at}_forward"].params[-1]) for at in (0, 1)] == [(3, 0), (1, 2)]


@pytest.mark.parametrize("calls", [True, False])
def test_balanced_cuts_fall_between_layers(calls):
    model = Gpt(layers=8, hidden=256, sequence=128, vocabulary=512, calls=calls)
    cut = Pipeline(line(4), 0)(step_of(model, microbatches=4))
    homes = {param.name: stage_of(param) for param in cut["main"].params}
    for name, (device,) in homes.items():
        if name[0] == "l" and name[1].isdigit():
            assert device == int(name[1]) // 2, name
    assert (homes["tokens"], homes["labels"], homes["embedding"]) == ((0,), (3,), (0,))


@pytest.mark.sliced(first=4, second=0)
@pytest.mark.parametrize("calls", [True, False])
@pytest.mark.parametrize("recompute", [None, "selective", "full"])
@pytest.mark.parametrize(
    "stages, options",
    [(2, {"schedule": "gpipe"}), (4, {}), (2, {"schedule": "interleaved", "interleave": 2})],
    ids=["gpipe", "1f1b", "interleaved"],
)
def test_a_step_keeps_its_numbers(stages, options, recompute, calls):
    model = Gpt(layers=4, calls=calls)
    step = Pipeline(line(stages), 0, **options)(step_of(model, microbatches=4, recompute=recompute))
    (found, state), (expected, plain) = losses(step, model, 2, wb.interpret), plain_losses(model, 2)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    for name in state:
        np.testing.assert_allclose(state[name], plain[name], atol=2e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.sliced(second=0)
def test_a_gpt_trains_alike_with_data_tensor_and_pipeline_parallelism():
    model = Gpt()
    sharded = replace(model, mesh=CUBE, data=1, tensor=2, sequence_parallel=True)
    step = Pipeline(CUBE, 0)(step_of(sharded, microbatches=2))
    found, expected = losses(step, model, 20)[0], plain_losses(model, 20)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert found[-1] < found[0] / 2


@pytest.mark.sliced(first=2, second=0)
@pytest.mark.parametrize(
    "options",
    [
        {"zero": 1, "data_axis": 1},
        {"zero": 2, "data_axis": 1},
        {"zero": 3, "data_axis": 1},
        {"clip_norm": 0.1},
        {"optimizer": "sgd", "momentum": 0.9},
    ],
    ids=str,
)
def test_the_optimizer_follows_its_weights(options):
    model = Gpt(batch="n")
    sharded = replace(model, mesh=CUBE, data=1, tensor=2)
    step = Pipeline(CUBE, 0)(step_of(sharded, microbatches=2, **options))
    alone = step_of(
        model, **{key: value for key, value in options.items() if key not in ("zero", "data_axis")}
    )
    found, expected = (losses(each, model, 3, wb.interpret)[0] for each in (step, alone))
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    params, results = step["main"].params[2:], step["main"].ret_struct_info.fields[1:]
    assert [param.struct_info for param in params] == list(results)


def test_a_step_read_back_from_text_is_cut_alike():
    step = step_of(Gpt(), microbatches=2, optimizer="sgd")
    cut = Pipeline(line(2), 0)(step)
    assert wb.structural_equal(wb.parse(cut.script()), cut)
    assert wb.plan(Pipeline(line(2), 0)(wb.parse(step.script()))).bytes_sent == wb.plan(cut).bytes_sent


@pytest.mark.sliced(first=3, second=1)
@pytest.mark.parametrize(
    "order",
    [
        "cut annotate step",
        "annotate cut step",
        "step cut annotate",
        "cut step annotate",
        "annotate propagate step cut",
    ],
)
@pytest.mark.parametrize("stages", [None, ["h0", "h1", "h3"]])
def test_the_order_of_the_passes_does_not_matter(order, stages):
    mesh = wb.DeviceMesh((2, 2), [3, 1, 2, 0])
    passes = {
        "annotate": AnnotateSharding(mesh, {"x": "R, S[0]"}),
        "propagate": wb.transform.PropagateSharding(),
        "step": partial(wb.training_step, trainable="w*", optimizer="sgd", learning_rate=1, microbatches=4),
        "cut": lambda mod: wb.parse(
            Pipeline(mesh, 0, stages=stages, schedule="gpipe", interleave=2)(mod).script()
        ),
    }
    rng = np.random.default_rng(0)
    args = [rng.standard_normal((rows, 4), "float32") for rows in (8, *[4] * 5)]

    def outcome(names):
        step = reduce(lambda mod, name: passes[name](mod), names.split(), layers(5))
        plan = wb.plan(step)
        tasks = [[(x.chunk, x.is_backward, x.in_flight) for x in lane.tasks] for lane in plan.timeline.lanes]
        types = [param.struct_info for param in step["main"].params]
        return (types, plan.bytes_sent, tasks), wb.interpret(step)["main"](*args)

    (layout, values), (expected_layout, expected_values) = outcome(order), outcome("annotate step cut")
    assert layout == expected_layout
    for value, expected in zip(values, expected_values, strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-5)


def test_the_gradient_of_a_pipeline_has_backward_tasks():
    gradient, args = wb.transform.Gradient("main"), [np.eye(rows, 4, dtype="float32") for rows in (8, 4, 4)]
    cut = gradient(Pipeline(line(2), 0)(layers(2)))
    tasks = [(task.stage, task.is_backward) for task in tasks_of(cut, cut["main_adjoint"])]
    assert tasks == [(0, False), (1, False), (1, True), (0, True)]
    found, expected = (wb.interpret(each)["main_adjoint"](*args)[1] for each in (cut, gradient(layers(2))))
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-6)


def test_zero_goes_along_the_axis_that_the_stages_leave():
    mesh = wb.DeviceMesh((2, 2), range(4))
    step = wb.training_step(Pipeline(mesh, 0)(layers(2)), trainable="w*", zero=3)
    weights = [(stage_of(param), str(param.struct_info.placement)) for param in step["main"].params[1:3]]
    assert weights == [((0, 1), "R, S[0]"), ((2, 3), "R, S[0]")]
    with pytest.raises(wb.WorkbenchError, match="Annotate before Pipeline"):
        AnnotateSharding(mesh, {"w0": "R, S[1]"})(step)
    with pytest.raises(wb.WorkbenchError, match="a training step already"):
        wb.training_step(step, trainable="w*")


def test_only_activations_travel_for_each_microbatch():
    model = Gpt(mesh=CUBE, data=1, tensor=2)
    plan = wb.plan(Pipeline(CUBE, 0)(step_of(model, microbatches=4)))
    activation = 4 * math.prod((model.batch // 2 // 4, model.sequence, model.hidden))
    table = 4 * model.vocabulary // 2 * model.hidden
    sends = [(each.repeats, each.bytes) for each in plan.collectives if each.target_mesh and each.bytes > 8]
    assert sorted(sends) == [(1, table)] * 2 + [(4, activation)] * 2
    assert all(each.repeats == 1 for each in plan.collectives if each.mesh_axes == (1,) and each.bytes > 8)


@pytest.mark.parametrize("schedule, order", [("gpipe", "FFFFBBBB"), ("1f1b", "FFBFBFBB")])
def test_the_executor_follows_the_schedule(schedule, order, monkeypatch):
    model, called, call = Gpt(), [], Machine.call
    monkeypatch.setattr(
        Machine, "call", lambda self, f, args: (called.append(f.name), call(self, f, args))[1]
    )
    losses(Pipeline(line(2), 0, schedule=schedule)(step_of(model, microbatches=4)), model, 1, wb.interpret)
    letters = {"chunk0_forward": "F", "chunk0_backward": "B"}
    assert "".join(letters.get(name, "") for name in called) == order


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda mod: Pipeline((2,), 0), "takes a mesh"),
        (lambda mod: Pipeline(line(2), 1), "has no axis 1"),
        (lambda mod: Pipeline(line(2), 0, schedule="zigzag"), '"gpipe", "1f1b" or "interleaved"'),
        (lambda mod: Pipeline(line(2), 0, interleave=0), "from 1"),
        (lambda mod: Pipeline(line(2), 0, stages=3), "has 2 stages, not 3"),
        (lambda mod: Pipeline(line(2), 0, stages="wide"), "a list of names"),
        (lambda mod: Pipeline(line(3), 0, stages=["wide"]), "first 2, but it has 1"),
        (lambda mod: Pipeline(line(2), 0, stages=["wid"])(mod), "Did you mean `wide`"),
        (lambda mod: Pipeline(line(3), 0, stages=["third", "first"])(mod), "leaves a chunk empty"),
        (lambda mod: Pipeline(line(16), 0)(mod), "too few for 16 chunks"),
        (
            lambda mod: Pipeline(line(2), 0)(AnnotateSharding(line(2), {"x": "S[0]"})(mod)),
            "is for the stages",
        ),
        (lambda mod: Pipeline(line(2), 0)(AnnotateSharding(CUBE, {"x": "R, R, R"})(mod)), "neither"),
        (lambda mod: Pipeline(line(2), 0)(Pipeline(line(2), 0)(mod)), "on 2 meshes already"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        make(wb.parse(MLP))


@pytest.mark.sliced(second=0)
def test_a_pytorch_model_is_cut_after_a_module():
    import torch  # which the second environment lacks

    layers = [torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()) for _ in range(3)]
    model, x = torch.nn.Sequential(*layers), torch.ones(2, 4)
    cut = Pipeline(line(2), 0, stages=["0"])(wb.from_torch(model, (x,), weights="parameters"))
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    homes = {param.name: stage_of(param) for param in cut["main"].params[1:]}
    assert homes == {name: (int(name[0] != "0"),) for name in weights}
    np.testing.assert_allclose(wb.interpret(cut)["main"](x.numpy(), **weights), model(x).detach(), atol=1e-6)
