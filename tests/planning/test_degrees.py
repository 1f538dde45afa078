"""The search over a training step's degrees, against planning every one of them."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pytest
from gpt import Gpt, losses

import workbench as wb
from workbench.planning.degrees.estimates import _shared_out
from workbench.planning.degrees.layers import find_layers
from workbench.script import relax as R

H100 = wb.Hardware.named("h100")
SPLIT = {"up*": "S[1]", "down*": "S[0]"}


@cache
def mlp(layers=4, batch=16, rows=512, width=2048):
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor((batch, rows, width), "bfloat16"))
        for layer in range(layers):
            up = R.arg(f"up{layer}", R.Tensor((width, 4 * width), "bfloat16"))
            x = x + R.nn.relu(x @ up) @ R.arg(f"down{layer}", R.Tensor((4 * width, width), "bfloat16"))
        R.func_ret_value(R.mean((x * x).astype("float32")))
    return ws.module


def search(module=None, devices=4, **options):
    given = {"trainable": ["up*", "down*"], "hardware": H100, "tensor_layout": SPLIT, "plans": 1} | options
    return wb.search_training(module or mlp(), devices, **given)


def assert_is_nearly_the_best(found):
    plans = {each: each.plan for each in found.candidates}
    assert found.best.seconds == pytest.approx(found.best.plan.seconds) and found.best.plan.fits
    assert found.best.seconds <= 1.03 * min(plan.seconds for plan in plans.values() if plan.fits)
    for each, plan in plans.items():
        if each.basis == "estimate":
            assert each.seconds == pytest.approx(plan.seconds, rel=0.25), each
            assert each.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.3), each


def test_it_finds_what_planning_every_way_finds():
    found = search(tensor=[1, 2], microbatch=4, interleave=1, recompute=None, zero=0, memory_limit=2 * 2**30)
    assert len(found.candidates) == 5 and sum(each.basis == "plan" for each in found.candidates) == 1
    assert_is_nearly_the_best(found)
    loser = found.candidates[-1]
    assert loser.degrees[:3] == (4, 1, 1) and not loser.plan.fits and "optimizer state" in loser.verdict
    assert loser.verdict in repr(found) and loser.verdict in found._repr_html_()


@pytest.mark.sliced(first=0, second=0)
@pytest.mark.parametrize(
    ("hardware", "gib"),
    [(H100.replace(levels=[(2, 25e9, 5e-6)]), 1.5), (wb.Hardware(), 0.9)],
)
def test_it_finds_the_best_of_all_the_ways(hardware, gib):
    found = search(mlp(4, 4, 2048), hardware=hardware, memory_limit=gib * 2**30, plans=2)
    assert len(found.candidates) > 50 and sum(each.basis == "plan" for each in found.candidates) < 16
    assert_is_nearly_the_best(found)


@pytest.mark.sliced(first=0, second=0)
def test_the_step_that_it_returns_trains_as_the_plain_one():
    plain = Gpt(layers=4, calls=False)
    annotated = replace(plain, mesh=wb.DeviceMesh((2,), range(2)), tensor=0, sequence_parallel=True)
    fixed = {"microbatch": 1, "interleave": 2, "recompute": "selective", "zero": 1}
    found = wb.search_training(
        annotated.module(), 8, trainable=plain.trainable, tensor=2, pipeline=2, **fixed
    )
    expected, _ = losses(wb.training_step(plain.module(), trainable=plain.trainable), plain, 3, wb.interpret)
    np.testing.assert_allclose(losses(found.best.module, plain, 3, wb.interpret)[0], expected, rtol=1e-4)


def test_auto_shard_lays_out_a_model_that_has_no_annotations():
    found = search(mlp(2), 2, tensor_layout=None, tensor=2, microbatch=16, recompute=None)
    placed = {x.name: str(x.struct_info.placement) for x in found.best.plan.module["main"].params}
    assert (placed["x"], placed["up1"], placed["down1"]) == ("S[0], R", "R, S[1]", "R, S[0]")


def test_a_model_without_layers_is_searched_whole():
    found = search(mlp(1), 2, tensor=1, microbatch=8, recompute=None, zero=0, interleave=1)
    assert [each.degrees.pipeline for each in found.candidates] == [1, 2]
    assert found.best.plan.seconds < found.candidates[1].plan.seconds


@pytest.mark.parametrize("calls", [True, False])
def test_the_shortened_model_is_the_model_with_fewer_layers(calls):
    deep, shallow = Gpt(layers=5, calls=calls), Gpt(layers=2, calls=calls)
    layers = find_layers(module := deep.module(), "main", ["tokens", "labels"])
    assert [layers.end_of(at) for at in range(len(layers))] == [f"h{at}" for at in range(5)]
    short = wb.interpret(layers.shortened(module, "main", 2))["main"]
    given = shallow.data_for(), shallow.weights()
    assert short(*given[0], **given[1]) == wb.interpret(shallow.module())["main"](*given[0], **given[1])


def test_the_chunks_at_the_ends_get_the_fewest_layers():
    assert _shared_out(10, 4, 0, 0) == (2, 3, 3, 2)
    assert _shared_out(10, 4, 0, 2) == (3, 3, 3, 1)


def test_nothing_fits_or_the_time_runs_out():
    small = search(tensor=1, memory_limit=2**20)
    assert small.best is None and small.summary.startswith("Nothing fits in 1 MiB")
    with pytest.warns(UserWarning, match="time limit"):
        hurried = search(time_limit=1e-9)
    assert hurried.timed_out and hurried.best.plan.fits


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 0}, "`devices` must be a positive integer"),
        ({"tensor": 3}, "must divide the 4 devices"),
        ({"tensor": "2"}, "`tensor` must be a positive integer"),
        ({"microbatch": 3}, "batch of 16 cannot be divided .* in microbatches of 3"),
        ({"pipeline": 4, "interleave": 2}, "4 layers are fewer"),
        ({"recompute": "some"}, "`recompute` must be one of"),
        ({"microbatches": 2}, "takes no `microbatches`"),
        ({"optimizer": "lion"}, "`optimizer` must be one of"),
        ({"hardware": "h100"}, "wb.Hardware.named"),
        ({"module": mlp(1, "n")}, "BindSymbolicVars"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        search(**options)


def test_the_notebook_has_the_model_that_it_names():
    """The whole notebook takes a minute, so it runs only in the sweep."""
    cells, names = (
        nbformat.read(Path(__file__).parents[2] / "notebooks/training.ipynb", as_version=4).cells,
        {},
    )
    exec("\n".join(cell.source for cell in cells if cell.id in ("setup", "model")), names)
    _, _, *weights = (module := names["ws"].module)["main"].params
    assert sum(math.prod(each.struct_info.dims) for each in weights) == 70_553_706_496
    assert len(find_layers(module, "main", ["tokens", "labels"])) == 80
