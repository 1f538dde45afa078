"""What one layer costs, and what comes before and after the layers, from a plan of the shortened model.

That plan is a pipeline of three stages: all up to the end of the first layer, the second layer, and the rest.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from workbench.planning.degrees.layers import Layers
from workbench.planning.degrees.models import PROFILED_LAYERS, Model
from workbench.planning.degrees.space import Degrees
from workbench.planning.hardware import Hardware, call_seconds
from workbench.planning.memory import ACTIVATIONS, GRADIENTS, OPTIMIZER, WEIGHTS, DeviceGroup, Lifetime
from workbench.planning.plans import Plan, plan
from workbench.planning.sizes import numbers
from workbench.planning.steps import Collective, Step
from workbench.planning.timeline import Lane, Span, Task
from workbench.symbolic import Dim

_CASTS = "casts"


class Cost(NamedTuple):
    """Of a part of the model, on one device and without data parallelism. Times are seconds."""

    computing: float = 0
    """For one microbatch, as are the next three."""
    communicating: float = 0
    avoidable: float = 0
    """The time that a larger microbatch might spread over more samples."""
    kept: float = 0
    """The bytes of activations that wait for the backward pass."""
    updating: float = 0
    """For one step."""
    weights: float = 0
    """The bytes of the parameters. The remaining fields are bytes too."""
    casts: float = 0
    gradients: float = 0
    optimizer: float = 0

    @property
    def seconds(self) -> float:
        return self.computing + self.communicating

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(*(max(own + times * each, 0) for own, each in zip(self, other, strict=True)))


@dataclass(frozen=True, slots=True)
class Profile:
    microbatch: int
    before: Cost
    layer: Cost
    after: Cost
    working: tuple[float, float]
    """The bytes that a layer, and what follows the layers, need for a moment."""
    sends: Sequence[Collective]
    """Between two chunks, for one microbatch in one direction."""
    shared: Sequence[Collective]
    """Between the ends of the pipeline, once a step, as for a tied embedding."""
    duplicated: Cost
    """The memory that those take twice in a pipeline, and that one stage would need only once."""

    def at_best(self, microbatch: int) -> "Profile":
        """With another microbatch, if that wasted no time at all."""
        scale = microbatch / self.microbatch

        def scaled(cost: Cost) -> Cost:
            share = scale * (1 - cost.avoidable / cost.seconds if scale > 1 and cost.seconds else 1)
            times = {"computing": cost.computing * share, "communicating": cost.communicating * share}
            return cost._replace(**times, kept=cost.kept * scale)

        before, layer, after = map(scaled, (self.before, self.layer, self.after))
        sends = [replace(each, bytes=int(_number(each.bytes) * scale)) for each in self.sends]
        return Profile(microbatch, before, layer, after, (0, 0), sends, self.shared, self.duplicated)


def profile(model: Model, degrees: Degrees, hardware: Hardware, pieces: int) -> Profile:
    """A model without layers is planned whole, and taken as so many equal `pieces` that send nothing."""
    alone = degrees._replace(data=1, pipeline=1, interleave=1, zero=0)
    if not (layers := model.layers):
        whole = plan(model.step(alone, None), hardware)
        cost, activations = _cost(whole, whole.devices[0], whole.timeline.lanes[0], None)
        piece = Cost().plus(cost._replace(kept=activations), 1 / pieces)
        return Profile(degrees.microbatch, Cost(), piece, Cost(), (0, 0), (), (), Cost())
    lanes = (short := _shortened_plan(model, layers, alone, hardware)).timeline.lanes
    turn = lanes[-1].tasks[0].spans[0].first_step
    (first, _), (layer, in_layer), (after, at_end) = (
        _cost(short, group, lane, turn if lane is not lanes[-1] else None)
        for group, lane in zip(short.devices, lanes, strict=True)
    )
    sends = list(_sends(short, lanes[1].tasks[0].spans))
    out, back = (list(_sends(short, lane.spans)) for lane in (lanes[0], lanes[-1]))
    casts, gradients = (sum(_number(x.bytes) for x in each) for each in (out, back))
    parts, duplicated = (first.plus(layer, -1), layer, after), Cost(casts=casts, gradients=gradients)
    return Profile(degrees.microbatch, *parts, (in_layer, at_end), sends, out + back, duplicated)


def waiting_in_layer(model: Model, degrees: Degrees, hardware: Hardware) -> float:
    """How long a layer pauses for collectives, ZeRO's included. Its neighbours hide those at its ends."""
    if not (layers := model.layers):
        return 0
    seconds = 0.0
    for task in _shortened_plan(model, layers, degrees, hardware).timeline.lanes[1].tasks:
        computing = (span for span in task.spans if span.stream == "compute")
        seconds += sum(later.start - earlier.end for earlier, later in pairwise(computing))
    return seconds


def _shortened_plan(model: Model, layers: Layers, degrees: Degrees, hardware: Hardware) -> Plan:
    cuts = list(map(layers.end_of, range(PROFILED_LAYERS)))
    return plan(model.shortened.step(degrees._replace(pipeline=len(cuts) + 1, interleave=1), cuts), hardware)


def _cost(whole: Plan, group: DeviceGroup, lane: Lane, turn: int | None) -> tuple[Cost, float]:
    """A stage's cost, and its working memory. What it holds at the step `turn`, it keeps."""
    computing = sum(_seconds(task.spans) for task in lane.tasks)
    busy = sum(_busy_seconds(whole, task) for task in lane.tasks)
    spans = (span for task in lane.tasks for span in task.spans)
    steps = (step for span in spans for step in whole.steps[span.first_step : span.last_step + 1])
    avoidable = min(sum(map(_avoidable, steps)), busy)

    own = [each for each in group.tensors if each.kind == ACTIVATIONS and _is_of_one_microbatch(each)]
    kept = sum(_number(each.bytes) for each in own if turn and each.first <= turn <= each.last)
    working = replace(group, tensors=tuple(own)).most_bytes(ACTIVATIONS) - kept
    end = max(span.last_step for task in lane.tasks for span in task.spans)  # before the updates' temporaries
    held: Counter[str] = Counter()
    for each in (each for each in group.tensors if each.first <= end <= each.last):
        held[_CASTS if (each.kind, each.role) == (WEIGHTS, "value") else each.kind] += _number(each.bytes)
    state = (held[kind] for kind in (WEIGHTS, _CASTS, GRADIENTS, OPTIMIZER))
    return Cost(computing, busy - computing, avoidable, kept, _seconds(lane.spans), *state), working


def _is_of_one_microbatch(tensor: Lifetime) -> bool:
    return tensor.role != "parameter" and not tensor.name.startswith("what ")


def _seconds(spans: Sequence[Span]) -> float:
    return sum(span.end - span.start for span in spans if span.stream == "compute")


def _busy_seconds(whole: Plan, task: Task) -> float:
    """Of one run, without its sends, which depend on where the next stage is."""
    spans = tuple(span for span in task.spans if not _is_send(whole.steps[span.first_step]))
    return task.seconds - Lane((), task.seconds, spans, ()).idle_seconds


def _is_send(step: Step) -> bool:
    return isinstance(step, Collective) and step.target_mesh is not None


def _sends(whole: Plan, spans: Sequence[Span]) -> Iterator[Collective]:
    steps = (whole.steps[span.first_step] for span in spans)
    return (replace(step, repeats=1) for step in steps if isinstance(step, Collective) and _is_send(step))


def _avoidable(step: Step) -> float:
    """Launches, latencies, and all by which a product falls short of a large one."""
    if isinstance(step, Collective):
        return 0 if _is_send(step) else replace(step, bytes=0).transfer.seconds
    if not step.arithmetic.product:
        return 0 if step.is_fused or not step.seconds else step.hardware.efficiency.launch_seconds
    untiled = step.hardware.replace(tiling=None)
    least = call_seconds(untiled, _number(step.operations), 0, step.arithmetic, is_fused=True)
    return replace(step, repeats=1).seconds - least


def _number(size: Dim) -> int:
    return numbers("the search", size)[0]
