"""Fits the constants of the named hardware to measured steps, and prints them with the errors."""

import argparse
import json
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import workbench as wb
from benchmarks.published import RUNS, read_runs
from workbench.analysis.training import primal_name
from workbench.planning.hardware import FITTED, Efficiency

Array: TypeAlias = np.ndarray[Any, Any]

EXPECTED = Efficiency(arithmetic=0.85, memory=0.85, link=0.8, launch_seconds=5e-6)
"""A first guess. Runs of one kind of model hardly tell the constants apart, so the fit is drawn to it."""
PULL = 0.1
"""A constant that is 10% from the guess weighs as much as a run that is 1% off."""
_NUDGE = 0.05
_KINDS_OF_STATE = ("weights", "gradients", "optimizer state")


def layers_gib(plan: wb.Plan) -> tuple[float, float]:
    """The state and the activations of the transformer layers, on one device of the first stage."""
    first = plan.devices[0]
    state = tuple(each for each in first.tensors if "layer" in each.name and "adam" not in each.function)
    # What is computed outside the layers belongs to the embedding or to the loss. The papers count what the
    # forward pass keeps, and not the backward pass's temporaries.
    inside = tuple(
        each
        for each in first.tensors
        if each.function.startswith(("layer", "bias_", "dropout")) or "microbatches keep" in each.name
        if primal_name(each.name) == each.name
    )
    return (
        replace(first, tensors=state).most_bytes(*_KINDS_OF_STATE) / 2**30,
        replace(first, tensors=inside).most_bytes("activations") / 2**30,
    )


def _slowness(efficiency: Efficiency) -> Array:
    """A step's time is piecewise linear in these four numbers."""
    *shares, launch = astuple(efficiency)
    return np.array([*(1 / share for share in shares), launch])


def _efficiency(slowness: Array) -> Efficiency:
    return Efficiency(*map(float, 1 / slowness[:3]), float(slowness[3]))


def _seconds_with(plan: wb.Plan, slowness: Array) -> float:
    """The constants change no step, so the plan need not be made again."""
    hardware = plan.steps[0].hardware.replace(efficiency=_efficiency(slowness))
    steps = tuple(replace(step, hardware=hardware) for step in plan.steps)
    return replace(plan, steps=steps, _order=replace(plan._order, steps=steps)).seconds


def _fitted(shares: Array) -> Array:
    """Ridge regression, for the factors by which to scale the slowness of `EXPECTED`."""
    pulled = np.vstack([shares, PULL * np.eye(4)])
    return np.linalg.lstsq(pulled, np.r_[np.ones(len(shares)), np.full(4, PULL)], rcond=None)[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting", description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=RUNS, help="runs, each with its `seconds`")
    path = parser.parse_args().file
    runs, measured = read_runs(path), json.loads(path.read_bytes())["runs"]
    now, expected, rows = _slowness(FITTED), _slowness(EXPECTED), []
    for run, known in zip(runs, measured, strict=True):
        plan = run.best().plan
        nudged = [_seconds_with(plan, now * (1 + _NUDGE * axis)) for axis in np.eye(4)]
        parts = np.array(nudged) - plan.seconds
        # What no constant scales, the links' latency, is shared out among them.
        rows.append(parts / parts.sum() * plan.seconds * expected / now / known["seconds"])
        state, activations = layers_gib(plan)
        error = plan.seconds / known["seconds"] - 1
        print(
            f"{run.name}: {plan.seconds:.4g} s ({error:+.1%}), {state:.2f} + {activations:.2f} GiB",
            flush=True,
        )
    shares = np.array(rows)
    left_out = [row @ _fitted(np.delete(shares, at, 0)) - 1 for at, row in enumerate(shares)]
    print(_efficiency(expected * _fitted(shares)))
    for title, errors in (
        ("With these", shares @ _fitted(shares) - 1),
        ("Leaving each out", np.array(left_out)),
    ):
        each = " ".join(f"{error:+.1%}" for error in errors)
        print(f"{title}: {each}; mean {np.abs(errors).mean():.1%}, worst {np.abs(errors).max():.1%}")


if __name__ == "__main__":
    main()
