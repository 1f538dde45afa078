"""Predicts the time of published Megatron-LM training steps, and prints the seconds as a JSON list."""

import argparse
import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, Self

import workbench as wb
from benchmarks.megatron import Gpt
from workbench.planning.degrees.space import RECOMPUTATIONS, is_count

RUNS = Path(__file__).with_name("training-runs.json")
"""The runs that the constants of the named hardware are fitted on."""
_MOST_PROCESSES = 4
_DTYPES = ("float16", "bfloat16", "float32")


@dataclass(frozen=True, kw_only=True)
class Run:
    """How a step was run. What was measured is no part of it."""

    name: str
    hidden: int
    heads: int
    layers: int
    sequence: int
    vocabulary: int
    devices: int
    tensor: int
    pipeline: int
    batch: int
    microbatch: int | None = None
    interleave: int | None = None
    dtype: str
    hardware: str
    recompute: str | None
    sequence_parallel: bool = False

    @classmethod
    def read(cls, entry: object, position: int) -> Self:
        if not isinstance(entry, dict):
            raise wb.WorkbenchError(f"run {position} must be an object, not {entry!r}")
        known = {each.name: each for each in fields(cls)}
        given: dict[str, Any] = {"name": f"run {position}"} | {
            key: entry[key] for key in known if key in entry
        }
        try:
            if missing := [key for key in known if key not in given and known[key].default is MISSING]:
                raise wb.WorkbenchError(f"it has no `{missing[0]}`")
            return cls(**{key: _checked(key, value, known[key].type) for key, value in given.items()})
        except wb.WorkbenchError as error:
            raise wb.WorkbenchError(f"{given['name']}: {error.message}") from None

    def __post_init__(self) -> None:
        wb.Hardware.named(self.hardware)
        for whole, parts, what in (
            (self.hidden, self.heads, "`heads` must divide `hidden`"),
            (self.heads, self.tensor, "`tensor` must divide `heads`"),
            (self.devices, self.tensor * self.pipeline, "`tensor` times `pipeline` must divide `devices`"),
        ):
            if whole % parts:
                raise wb.WorkbenchError(f"{what}, and {parts} does not divide {whole}")

    def best(self) -> Any:
        """The candidate of a search in which only the nulls are left to choose."""
        sizes = self.hidden, self.heads, self.layers, self.batch, self.sequence, self.vocabulary
        model = Gpt(*sizes, self.dtype, self.tensor, self.sequence_parallel)
        search = wb.search_training(
            model.module(),
            self.devices,
            trainable=list(model.shapes),
            batch=["tokens", "labels"],
            # Megatron waited for its sends between stages, and for the all-reduce of its gradients.
            hardware=wb.Hardware.named(self.hardware).replace(overlap_between_nodes=False),
            tensor=self.tensor,
            pipeline=self.pipeline,
            microbatch=self.microbatch,
            interleave=self.interleave,
            recompute=self.recompute,
            zero=0,
            equal_layers=True,
            plans=1,
            time_limit=float("inf"),
            clip_norm=1.0,
            reduce_dtype=self.dtype,
        )
        return search.candidates[0]


def _checked(key: str, value: Any, kind: object) -> Any:
    if key == "recompute":
        value = None if value in ("none", False) else value
        is_valid, wanted = value in RECOMPUTATIONS, '"full", "selective", "none" or null'
    elif key == "dtype":
        is_valid, wanted = value in _DTYPES, f"one of {', '.join(_DTYPES)}"
    elif kind in (int, int | None):
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        is_valid, wanted = is_count(value) or (value is None and kind is not int), "a positive integer"
    elif kind is bool:
        is_valid, wanted = isinstance(value, bool), "true or false"
    else:
        is_valid, wanted = isinstance(value, str), "a string"
    if not is_valid:
        raise wb.WorkbenchError(f"`{key}` must be {wanted}, not {json.dumps(value)}")
    return value


def read_runs(path: Path) -> list[Run]:
    """The file holds a list of runs, or an object with that list as "runs"."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise wb.WorkbenchError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise wb.WorkbenchError(f"{path} is not JSON: {error}") from None
    if not isinstance(runs := content.get("runs") if isinstance(content, dict) else content, list):
        raise wb.WorkbenchError(f'{path} has no list of "runs"')
    return [Run.read(entry, position) for position, entry in enumerate(runs, 1)]


def predicted_seconds(run: Run) -> float:
    try:
        plan = (best := run.best()).plan
    except wb.WorkbenchError as error:
        raise wb.WorkbenchError(f"{run.name}: {error.message}") from None
    misfit = f", though it needs {plan.peak_bytes / 2**30:.0f} GiB a device" * (not plan.fits)
    print(f"{run.name}: {plan.seconds:.4g} s with {best.degrees}{misfit}", file=sys.stderr, flush=True)
    return float(plan.seconds)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument("file", type=Path, help=f"runs in the format of benchmarks/{RUNS.name}")
    try:
        runs = read_runs(parser.parse_args(arguments).file)
        if (processes := min(len(runs), os.cpu_count() or 1, _MOST_PROCESSES)) > 1:
            with ProcessPoolExecutor(processes, max_tasks_per_child=1) as pool:  # each gives its memory back
                seconds = list(pool.map(predicted_seconds, runs))
        else:
            seconds = list(map(predicted_seconds, runs))
    except wb.WorkbenchError as error:
        sys.exit(f"error: {error.message}")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
