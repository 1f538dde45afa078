"""The time and the memory of a training step, scaled up from a profile."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

from workbench.planning.degrees.profiles import Cost, Profile
from workbench.planning.degrees.space import Degrees
from workbench.planning.hardware import COMPUTE, Hardware, Transfer, collective_transfer
from workbench.planning.plans import Plan
from workbench.planning.steps import Collective

_BACKWARD_SHARE = 2 / 3


class Figures(NamedTuple):
    """A step's seconds on its busiest device, and the bytes on its fullest."""

    computing: float = 0
    communicating: float = 0
    bubbles: float = 0
    state: float = 0
    """Weights, gradients and the optimizer's state."""
    activations: float = 0

    @classmethod
    def of(cls, plan: Plan) -> Self:
        activations = plan.bytes_by_kind["activations"]
        times = plan.timeline.busiest.compute_seconds, plan.communication_seconds, plan.bubble_seconds
        return cls(*times, plan.peak_bytes - activations, activations)

    @property
    def seconds(self) -> float:
        return self.computing + self.communicating + self.bubbles

    @property
    def peak_bytes(self) -> int:
        return round(self.state + self.activations)


def layers_by_chunk(profile: Profile | None, layers: int, chunks: int) -> tuple[int, ...]:
    """As even as can be. With a profile, the chunks at the ends get fewer, since they have other work."""
    if profile is None or not profile.layer.seconds:
        return _shared_out(layers, chunks, 0, 0)
    before, after = (each.seconds / profile.layer.seconds for each in (profile.before, profile.after))
    return _shared_out(layers, chunks, round(before, 1), round(after, 1))


@lru_cache(maxsize=1024)
def _shared_out(layers: int, chunks: int, before: float, after: float) -> tuple[int, ...]:
    """Each layer goes to the chunk with the least work. Of equals, the two at the ends come last."""
    last, counts = chunks - 1, [1] * chunks
    queue = [(before * (at == 0) + after * (at == last), at == last, -at) for at in range(chunks)]
    heapq.heapify(queue)
    for _ in range(layers - chunks):
        work, is_last, position = queue[0]
        counts[-position] += 1
        heapq.heapreplace(queue, (work + 1, is_last, position))
    return tuple(counts)


@dataclass(frozen=True)
class Estimate:
    profile: Profile
    degrees: Degrees
    microbatches: int
    layers: Sequence[int]
    """By chunk."""
    hardware: Hardware
    reduced_share: float
    """The bytes that are sent for each byte of a gradient."""
    waiting_in_layer: float = 0
    """With ZeRO's later stages, as a plan found it. Without it, computing hides all that it could."""

    def figures(self) -> Figures:
        p, v, m = self.degrees.pipeline, self.degrees.interleave, self.microbatches
        stages = {at: self._stage(at) for at in self._telling_stages()}
        rounds = {at: cost.seconds + self._exposed_each_time(cost) for at, cost in stages.items()}
        busiest = max(rounds, key=rounds.__getitem__)
        cost, slowest = stages[busiest], rounds[busiest]
        # The pipeline fills and drains with one chunk of each of the other stages.
        whole = self._with_layers(sum(self.layers), is_first=True, is_last=True)
        others = (whole.seconds - cost.seconds) * (slowest / cost.seconds if cost.seconds else 1)
        # With few microbatches, the way of one through all the chunks is longer still.
        hop = self._sent(self.profile.sends, 1).seconds
        one_way_through = whole.seconds + 2 * (p * v - 1) * hop + (min(m, p) - 1) * slowest / v
        bubbles = max(others / v + 2 * (p - 1) * hop * (v > 1), one_way_through - m * slowest) * (p > 1)
        updating = stages[0].updating / (self.degrees.data if self.degrees.zero else 1)
        once = self._exposed_once(stages[0]) + self._sent(self.profile.shared, p - 1).seconds
        memory = max((self._memory(at, cost) for at, cost in stages.items()), key=sum)
        return Figures(m * cost.computing + updating, m * (slowest - cost.computing) + once, bubbles, *memory)

    def _telling_stages(self) -> set[int]:
        """The slowest and the fullest are at an end, or are the first to have the most layers."""
        p = self.degrees.pipeline
        return {0, p - 1, max(range(p), key=lambda at: sum(self.layers[at::p]))}

    def _stage(self, at: int) -> Cost:
        p = self.degrees.pipeline
        return self._with_layers(sum(self.layers[at::p]), is_first=at == 0, is_last=at == p - 1)

    def _with_layers(self, count: int, *, is_first: bool, is_last: bool) -> Cost:
        profile = self.profile
        ends = Cost().plus(profile.before, is_first).plus(profile.after, is_last)
        return ends.plus(profile.duplicated, -(is_first and is_last)).plus(profile.layer, count)

    # Communication

    def _exposed_each_time(self, cost: Cost) -> float:
        """A stage's sends for one microbatch, and what ZeRO's later stages add."""
        degrees, send = self.degrees, self._sent(self.profile.sends, 1)
        sending = 2 * degrees.interleave * send.seconds
        if degrees.interleave == 1 and self._can_hide(send):
            # A microbatch goes there and back, while `p` of them are in flight.
            exposed = sending * (degrees.pipeline - 1) / degrees.pipeline
        else:
            exposed = self._beyond(send._replace(seconds=sending), cost.seconds)
        if degrees.zero < 2:
            return exposed
        scatter = self._along_data("reduce_scatter", cost.gradients * self.reduced_share)
        gathers = 2 * self._gather(cost).seconds if degrees.zero == 3 else 0
        hiding = cost.computing * (1 if degrees.zero == 3 else _BACKWARD_SHARE)
        at_best = self._beyond(scatter._replace(seconds=scatter.seconds + gathers), hiding)
        layer = self.profile.layer
        added = (self.waiting_in_layer - layer.communicating) * sum(self.layers) / degrees.pipeline
        return exposed + max(at_best, added)

    def _exposed_once(self, cost: Cost) -> float:
        """The gradients travel behind the last backward pass, but those of its end come too late for that."""
        zero, start = self.degrees.zero, self.profile.before.plus(self.profile.layer)
        kind = "reduce_scatter" if zero else "all_reduce"
        late, every = (self._along_data(kind, x.gradients * self.reduced_share) for x in (start, cost))
        reducing = max(late.seconds, self._beyond(every, cost.computing * _BACKWARD_SHARE) * (zero < 2))
        if zero > 1 and not self._can_hide(late):  # it is all counted with the microbatches
            return self._gather(cost).seconds * (zero == 2)
        return reducing + (self._gather(start if zero == 3 else cost).seconds if zero else 0)

    def _beyond(self, transfer: Transfer, computing: float) -> float:
        return max(transfer.seconds - computing * self._can_hide(transfer), 0)

    def _can_hide(self, transfer: Transfer) -> bool:
        return self.hardware.overlap and COMPUTE not in transfer.links

    def _gather(self, cost: Cost) -> Transfer:
        return self._along_data(
            "all_gather", (cost.casts if self.profile.layer.casts else cost.weights) / self.degrees.data
        )

    def _along_data(self, kind: str, nbytes: float) -> Transfer:
        return collective_transfer(self.hardware, kind, int(nbytes), self.degrees.stage_mesh(), [0])

    def _sent(self, sends: Sequence[Collective], stage: int) -> Transfer:
        """From the first stage to this one."""
        if self.degrees.pipeline == 1:
            return Transfer(0, ())
        source, target = map(self.degrees.stage_mesh, (0, stage))
        each = [replace(x, mesh=source, target_mesh=target, hardware=self.hardware).transfer for x in sends]
        return Transfer(sum(x.seconds for x in each), each[0].links if each else ())

    # Memory

    def _memory(self, at: int, cost: Cost) -> tuple[float, float]:
        profile, (data, _, p, _, v, _, zero) = self.profile, self.degrees
        # Of weights that are cast, the master copies count as the optimizer's.
        masters = min(cost.weights, cost.gradients) if profile.layer.casts else 0
        zero += zero == self.microbatches == 1  # with nothing to add them to, gradients are split at once
        by_stage = (0, cost.optimizer + masters, cost.gradients, cost.weights - masters + cost.casts)
        state = sum(nbytes / (data if zero >= stage else 1) for stage, nbytes in enumerate(by_stage))
        later = p - 1 - at
        chunks = min(1 + (later if v == 1 else 2 * later + (v - 1) * p), self.microbatches * v)
        working = max(profile.working) if later == 0 else profile.working[0]
        gathered = 2 * (profile.layer.casts or profile.layer.weights) if zero == 3 else 0
        return state + gathered, cost.kept * chunks / v + working
