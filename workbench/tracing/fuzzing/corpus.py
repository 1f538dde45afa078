"""The programs that a pass has changed, and variations on them.

A changed program is cut down to its trigger, the few calls that the pass needs in order to act. A variation
is those calls on other shapes and attributes, or with more calls around them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from random import Random

from workbench.tracing.fuzzing.generator import GraphGenerator
from workbench.tracing.fuzzing.graphs import Graph
from workbench.tracing.shrinking.search import chunks


@dataclass(frozen=True, slots=True)
class Case:
    """A graph, how to write it as a module, and how far to lower that."""

    graph: Graph
    features: frozenset[str]
    seed: int
    stage: int

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(sorted(node.op.name for node in self.graph.nodes))


class Effect(IntEnum):
    """How much a pass did to a program."""

    NONE = 0
    OTHER = 1
    CALLS = 2
    """It added or removed calls of operators, or changed their attributes."""


class Corpus:
    """It keeps the programs on which the pass had its greatest effect so far, and those that it refused."""

    def __init__(
        self, random: Random, generator: GraphGenerator, effect_on: Callable[[Case], Effect | None]
    ) -> None:
        self._random, self._generator, self._effect_on = random, generator, effect_on
        self._effect = Effect.OTHER
        self.drawn = 0
        self.hits = 0
        """Of the new programs that were drawn, those on which the pass had that effect."""
        self.refusals = 0
        self._uncut: list[tuple[Case, Effect | None]] = []
        self._triggers: dict[tuple[str, ...], list[Case]] = {}
        """By their operators, so that a rare pattern is varied as often as a common one."""

    @property
    def is_easily_triggered(self) -> bool:
        return self.hits + self.refusals >= 0.4 * self.drawn

    def add(self, case: Case, effect: Effect | None, *, is_new: bool) -> None:
        """An effect of None stands for a refusal, which is often one step from a wrong result."""
        if effect is None:
            self.refusals += is_new
        elif effect < self._effect:
            return
        elif effect > self._effect:
            self._effect, self.hits, self._uncut, self._triggers = effect, 1, [], {}
        else:
            self.hits += is_new
        if case.operators in self._triggers:
            self._triggers[case.operators].append(case)
        else:
            self._uncut.append((case, effect))

    def variation(self) -> Case | None:
        """None if a new program is the better bet, as it is for a pass that changes most programs."""
        random, generator = self._random, self._generator
        share = (
            0.9 * (1 - self.hits / max(self.drawn, self.hits)) ** 2
            if self.hits
            else 0.4 * bool(self.refusals)
        )
        if random.random() >= share:
            return None
        if self._uncut and (not self._triggers or random.random() < 0.06):
            trigger = self._cut(*self._uncut.pop(random.randrange(len(self._uncut))))
            self._triggers.setdefault(trigger.operators, []).append(trigger)
        case = random.choice(random.choice(list(self._triggers.values())))
        # One call alone is soon exhausted, and a pass that it triggers may go wrong on its neighbours.
        grows = random.random() < (0.7 if len(case.graph.nodes) == 1 else 0.3)
        graph = case.graph if grows and random.random() < 0.5 else generator.varied(case.graph)
        if grows:
            swarm = generator.swarm()
            own = [node.op for node in graph.nodes] * random.choice([0, len(swarm.operators) // 2])
            swarm = replace(swarm, operators=[*swarm.operators, *own])
            graph = generator.grown(graph, random.randint(1, 8), swarm)
        return replace(case, graph=graph, seed=random.getrandbits(32))

    def _cut(self, case: Case, effect: Effect | None) -> Case:
        for chunk in chunks(case.graph.nodes):
            rest = [node for node in case.graph.nodes if node not in chunk]
            smaller = replace(case, graph=case.graph.only(rest))
            if 0 < len(rest) < len(case.graph.nodes) and self._effect_on(smaller) in (effect, self._effect):
                case = smaller
        return case
