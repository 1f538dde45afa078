"""Predicted training steps against published measurements, and the command that reads such runs."""

import json
from functools import cache

import numpy as np
import pytest

from benchmarks.fitting import layers_gib
from benchmarks.megatron import Gpt
from benchmarks.published import RUNS, main, read_runs

MEASURED = json.loads(RUNS.read_bytes())["runs"]
SMALL = MEASURED[0] | {
    "hidden": 384,
    "heads": 6,
    "layers": 3,
    "tensor": 2,
    "sequence": 128,
    "vocabulary": 999,
}


@cache
def errors(position):
    """Of the time, and then of the state and the activations if they are known."""
    plan, known = read_runs(RUNS)[position].best().plan, MEASURED[position]
    assert plan.fits
    found = dict(
        zip(("seconds", "state_gib", "activation_gib"), (plan.seconds, *layers_gib(plan)), strict=True)
    )
    return [abs(found[key] / known[key] - 1) for key in found if key in known]


def assert_close(positions):
    times = [errors(position)[0] for position in positions]
    assert np.mean(times) < 0.04 and max(times) < 0.09
    assert max(error for position in positions for error in errors(position)[1:]) < 0.15


@pytest.mark.slow
def test_the_runs_of_22_billion_parameters():
    assert_close(range(2))


@pytest.mark.slow
@pytest.mark.sliced(first=0, second=0)
def test_all_eight_runs():
    assert_close(range(8))


def test_the_model_has_the_parameters_that_the_papers_count():
    h, layers = 12288, 96
    shapes = Gpt(h, 96, layers, 64, 2048, 50257, tensor=8).shapes
    assert sum(map(np.prod, shapes.values())) == layers * (12 * h * h + 13 * h) + (51200 + 2048 + 2) * h


def run_command(tmp_path, content):
    (path := tmp_path / "runs.json").write_bytes(
        content if isinstance(content, bytes) else json.dumps(content).encode()
    )
    main([str(path)])


def test_nulls_are_chosen_and_only_the_seconds_are_printed(tmp_path, capsys):
    given = {"pipeline": 2, "batch": 4, "microbatch": None, "interleave": None, "recompute": "none"}
    run = SMALL | given | {"hardware": "h100", "dtype": "bfloat16", "seconds": "never read"}
    run_command(tmp_path, json.dumps({"runs": [run]}).encode("utf-8-sig"))
    printed = capsys.readouterr()
    (seconds,) = json.loads(printed.out)
    assert 0 < seconds < 0.01 and "data 2 x tensor 2 x pipeline 2, microbatches of" in printed.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{", "is not JSON"),
        ({"run": []}, 'no list of "runs"'),
        ([3], "run 1 must be an object"),
        ([{"hidden": 8}], "run 1: it has no `heads`"),
        ([SMALL | {"layers": "48"}], '`layers` must be a positive integer, not "48"'),
        ([SMALL | {"tensor": None}], "`tensor` must be a positive integer, not null"),
        ([SMALL | {"tensor": 4}], "`tensor` must divide `heads`"),
        ([SMALL | {"pipeline": 3}], "`tensor` times `pipeline` must divide `devices`"),
        ([SMALL | {"recompute": True}], "`recompute` must be"),
        ([SMALL | {"hardware": "v100"}], "no hardware named 'v100'"),
        ([SMALL | {"batch": 6}], "recomputation: the batch of 6 cannot be divided among 4 data-parallel"),
        ([SMALL | {"pipeline": 4}], "3 layers are fewer than `pipeline` times `interleave`"),
    ],
)
def test_bad_input_is_named(tmp_path, content, message):
    with pytest.raises(SystemExit, match=message):
        run_command(tmp_path, content)
