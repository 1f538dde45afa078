"""`wb.search_training`: a best-first search, in which a bound becomes an estimate, and an estimate a plan."""

import math
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import accumulate
from typing import Any, NamedTuple

from workbench import limits
from workbench.analysis import nested_bindings
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, Placement, as_module
from workbench.ir.dtypes import BITS
from workbench.ir.struct_info import stated_dtype
from workbench.ops.gradients import dims_of
from workbench.planning.degrees.estimates import Estimate, Figures, layers_by_chunk
from workbench.planning.degrees.models import Model
from workbench.planning.degrees.profiles import Profile, profile, waiting_in_layer
from workbench.planning.degrees.results import Basis, TrainingCandidate, TrainingSearch, verdict
from workbench.planning.degrees.space import (
    RECOMPUTATIONS,
    ZERO_STAGES,
    Counts,
    Degrees,
    Space,
    choices,
    counts,
    is_count,
)
from workbench.planning.degrees.tensor_layouts import (
    annotated_meshes,
    found_patterns,
    with_data_axis,
    with_patterns,
)
from workbench.planning.hardware import Hardware, checked_hardware, for_devices
from workbench.planning.plans import Plan, plan
from workbench.planning.search.request import positive
from workbench.progress import Progress
from workbench.transform.autodiff.preparation import prepared
from workbench.transform.autodiff.residuals import Recomputation
from workbench.transform.functions.arguments import relax_function
from workbench.transform.training.recomputation import recompute_scores
from workbench.transform.training.request import Names, roles_of
from workbench.transform.training.step import training_step

_MOST_TENSOR = 8
"""Where no node says how many devices a fast link joins."""
_CHOSEN_HERE = ("mod", "microbatches", "mesh", "data_axis")
_MEMORY_DOUBT = 1.02
"""A step whose estimate is this little above the limit is planned, to be sure."""
_TIME_DOUBT = 0.95
"""So is one whose estimate is below this share of the best plan's time."""


@bulk_work()
def search_training(
    mod: IRModule,
    devices: int,
    *,
    trainable: Names,
    hardware: Hardware | None = None,
    memory_limit: float | None = None,
    tensor_layout: Mapping[str, str | Placement] | None = None,
    tensor: Counts = None,
    pipeline: Counts = None,
    microbatch: Counts = None,
    interleave: Counts = None,
    recompute: str | Iterable[str | None] | None = RECOMPUTATIONS,
    zero: int | Iterable[int] = ZERO_STAGES,
    equal_layers: bool = False,
    plans: int = 2,
    time_limit: float = 120,
    function: str = "main",
    batch: Names | None = None,
    **options: Any,
) -> TrainingSearch:
    """Choose how to train on `devices`: the degrees of parallelism, the microbatch and the recomputation.

    `function` returns the loss of the whole batch. The tensor axis splits what the model's annotations say,
    or else `tensor_layout`, or else what `auto_shard` finds. `tensor` to `zero` take one value, or several to
    choose from. The best estimates are planned in full, until `plans` of them fit and no other promises much
    more. Any other keyword, such as `compute_dtype`, is passed to `wb.training_step`.
    """
    seconds = positive("time_limit", "seconds", time_limit)
    deadline, hardware = time.monotonic() + seconds, checked_hardware(hardware)
    if memory_limit is not None:
        hardware = hardware.replace(memory=positive("memory_limit", "bytes", memory_limit))
    for name, value in (("devices", devices), ("plans", plans)):
        if not is_count(value):
            raise WorkbenchError(f"`{name}` must be a positive integer, not {value!r}")
    limits.MESH_DEVICES.check(devices)
    if unknown := options.keys() - (signature(training_step).parameters.keys() - _CHOSEN_HERE):
        raise WorkbenchError(f"search_training takes no `{min(unknown)}`")
    space = Space(
        int(devices),
        counts("tensor", tensor),
        counts("pipeline", pipeline),
        counts("microbatch", microbatch),
        counts("interleave", interleave),
        choices("recompute", recompute, RECOMPUTATIONS),
        choices("zero", zero, ZERO_STAGES),
    )

    roles = roles_of(given := relax_function(as_module(mod), function), trainable, batch)
    inputs, weights = ([name for name in roles if roles[name] == role] for role in ("batch", "weights"))
    samples = next((dims_of(param)[0] for param in given.params if param.name in inputs), None)
    if not isinstance(samples, int):
        raise WorkbenchError(
            "the search needs a batch whose size is a number. "
            + (
                "Name its parameters in `batch`."
                if samples is None
                else f"Apply BindSymbolicVars to {samples}."
            )
        )
    module = prepared(as_module(mod), function)
    node = hardware.levels[0].devices if hardware.levels and not hardware.torus else _MOST_TENSOR
    widest = max(space.tensor or [each for each in range(1, node + 1) if devices % each == 0])
    if tensor_layout is None and widest > 1 and not annotated_meshes(module):
        tensor_layout = found_patterns(
            module, function, inputs, weights, samples, widest, hardware, seconds / 4
        )
    if tensor_layout is not None:
        module = with_patterns(module, tensor_layout)
    module = with_data_axis(module, function, inputs, weights)

    recompute_scores(scores := Recomputation(), module)
    if not scores.inside and None in space.recompute:  # as with `R.nn.attention`, which keeps no scores
        space = replace(space, recompute=[each for each in space.recompute if each != "selective"])

    search = _Search(Model(module, function, inputs, weights, samples, options), hardware, equal_layers)
    is_finished = search.run(space.degrees(samples, search.layers, widest), plans, deadline)
    if not is_finished:
        warnings.warn(
            f"the search stopped at its time limit of {time_limit:g} s, and may have missed a faster way",
            stacklevel=3,
        )
    return search.result(timed_out=not is_finished)


class _Standing(NamedTuple):
    figures: Figures
    basis: Basis


class _Search:
    def __init__(self, model: Model, hardware: Hardware, equal_layers: bool) -> None:
        self._model, self._hardware, self._equal_layers = model, hardware, equal_layers
        products = (
            getattr(getattr(each.value, "op", None), "fusion", None) == "product"
            for each in nested_bindings(model.module)
        )
        self.layers = len(model.layers) if model.layers else max(sum(products), 1)
        """Of a model that repeats nothing, each product counts as one."""
        self._standings: dict[Degrees, _Standing] = {}
        self._profiles: dict[tuple[int, int, str | None], Profile] = {}
        self._waiting: dict[Degrees, float] = {}
        self._failures: dict[Degrees, WorkbenchError] = {}
        self._modules: dict[Degrees, IRModule] = {}
        self._plans: dict[Degrees, Plan] = {}

    def run(self, ways: list[Degrees], wanted: int, deadline: float) -> bool:
        """Returns whether it has finished in time. Even if not, it plans the best estimate that it has."""
        # Of equal bounds the first is taken: the widest tensor axis, which is the likeliest to fit.
        ways = sorted(ways, key=lambda each: (-each.tensor, each.microbatch))
        self._standings = dict.fromkeys(ways, _Standing(Figures(), "bound"))
        self._in_use = for_devices(self._hardware, math.prod(ways[0].mesh.shape))
        with Progress("Searching for a way to train") as progress:
            while way := self._most_promising("bound", "estimate"):
                fitting = [each.seconds for each in self._plans.values() if each.fits]
                if (
                    len(fitting) >= wanted
                    and self._standings[way].figures.seconds > min(fitting) * _TIME_DOUBT
                ):
                    break
                if self._profiles and time.monotonic() > deadline:
                    if not fitting and (way := self._most_promising("estimate")):
                        self._plan_in_full(way)
                    return False
                progress.done, progress.step = progress.done + 1, str(way)
                if self._standings[way].basis == "bound":
                    self._refine(way)
                else:
                    self._plan_in_full(way)
        return True

    def _most_promising(self, *bases: Basis) -> Degrees | None:
        limit = self._hardware.memory * _MEMORY_DOUBT
        open_ways = {
            way: figures.seconds
            for way, (figures, basis) in self._standings.items()
            if basis in bases and figures.peak_bytes <= limit
        }
        return min(open_ways, key=open_ways.__getitem__, default=None)

    def _refine(self, way: Degrees) -> None:
        """Make the profile that the way lacks. That also tightens the bounds of others."""
        try:
            if _key(way) in self._profiles:
                self._waiting[_zero_key(way)] = waiting_in_layer(self._model, way, self._in_use)
            else:
                self._profiles[_key(way)] = profile(self._model, way, self._in_use, self.layers)
        except WorkbenchError as error:
            same = _zero_key if _key(way) in self._profiles else _key
            for other in [each for each in self._standings if same(each) == same(way)]:
                # A batch that cannot be cut into microbatches may still be taken whole.
                if other.pipeline == other.microbatches(self._model.samples) == 1:
                    self._standings[other] = _Standing(Figures(), "estimate")
                else:
                    self._fail(other, error)
            return
        for other, standing in self._standings.items():
            if other.tensor == way.tensor and standing.basis == "bound":
                self._standings[other] = self._updated(other, standing.figures, way)

    def _updated(self, way: Degrees, bound: Figures, profiled: Degrees) -> _Standing:
        """More recomputation takes no less time, and less of it takes no less memory."""
        known = self._profiles[_key(profiled)]
        if _key(way) == _key(profiled):
            is_known = way.zero < 2 or _zero_key(way) in self._waiting
            return _Standing(self._estimate(way, known), "estimate" if is_known else "bound")
        found = self._estimate(way, known.at_best(way.microbatch))
        more = RECOMPUTATIONS.index(way.recompute) - RECOMPUTATIONS.index(profiled.recompute)
        slower = found if more >= 0 and found.seconds > bound.seconds else bound
        activations = max(bound.activations, found.activations if more <= 0 else 0)
        return _Standing(slower._replace(state=found.state, activations=activations), "bound")

    def _estimate(self, way: Degrees, known: Profile) -> Figures:
        sent = stated_dtype(self._model.options.get("reduce_dtype")) or "float32"
        count, layers = way.microbatches(self._model.samples), self._layers_by_chunk(way, known)
        waiting = self._waiting.get(_zero_key(way), 0)
        return Estimate(known, way, count, layers, self._in_use, BITS[sent] / 32, waiting).figures()

    def _layers_by_chunk(self, way: Degrees, known: Profile | None) -> tuple[int, ...]:
        return layers_by_chunk(
            None if self._equal_layers else known, self.layers, way.pipeline * way.interleave
        )

    def _plan_in_full(self, way: Degrees) -> None:
        try:
            self._standings[way] = _Standing(Figures.of(self._plan(way)), "plan")
        except WorkbenchError as error:
            self._fail(way, error)

    def _fail(self, way: Degrees, error: WorkbenchError) -> None:
        del self._standings[way]
        self._failures[way] = error

    def _module(self, way: Degrees) -> IRModule:
        if way not in self._modules:
            cuts = None
            if (layers := self._model.layers) and way.pipeline > 1:
                if _key(way) not in self._profiles and not self._equal_layers:
                    self._profiles[_key(way)] = profile(self._model, way, self._in_use, self.layers)
                *ends, _ = accumulate(self._layers_by_chunk(way, self._profiles.get(_key(way))))
                cuts = [layers.end_of(end - 1) for end in ends]
            self._modules[way] = self._model.step(way, cuts)
        return self._modules[way]

    def _plan(self, way: Degrees) -> Plan:
        if way not in self._plans:
            self._plans[way] = plan(self._module(way), self._hardware)
        return self._plans[way]

    def result(self, *, timed_out: bool) -> TrainingSearch:
        if not self._standings:
            raise next(iter(self._failures.values()))
        limit, standings = self._hardware.memory, self._standings
        fitting = [way for way, each in self._plans.items() if each.fits]
        best = min(fitting, key=lambda way: standings[way].figures.seconds, default=None)

        def rank(way: Degrees) -> tuple[bool, bool, bool, float]:
            figures = standings[way].figures
            is_over = figures.peak_bytes > limit
            return (
                way != best,
                is_over,
                not figures.seconds,
                figures.peak_bytes if is_over else figures.seconds,
            )

        candidates = tuple(
            TrainingCandidate(
                way,
                *standings[way],
                standings[way].figures.peak_bytes <= limit,
                verdict(*standings[way], standings[best].figures if best else None, limit),
                partial(self._module, way),
                partial(self._plan, way),
            )
            for way in sorted(standings, key=rank)
        )
        failures = {way: error.message for way, error in self._failures.items()}
        return TrainingSearch(candidates, candidates[0] if best else None, failures, limit, timed_out)


def _key(way: Degrees) -> tuple[int, int, str | None]:
    """What a profile depends on."""
    return way.tensor, way.microbatch, way.recompute


def _zero_key(way: Degrees) -> Degrees:
    """What a layer's waiting for ZeRO depends on."""
    return way._replace(interleave=1)
