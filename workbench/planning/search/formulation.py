"""The search as an integer program.

As in Alpa, each choice has a binary for each option, and each move a table of variables over pairs of
layouts, whose margins are the choices at its two ends. Two things are added, so that the program says what
`wb.plan` will. A form of a value is made once and serves every later use. And memory is counted at every
moment.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from workbench.planning.search.linear import LinearProgram, Terms, scaled
from workbench.planning.search.lives import Choice, Need, Picks, Port, Value
from workbench.planning.search.options import Option
from workbench.planning.search.peak import Memory
from workbench.planning.search.prices import Passage, Sized
from workbench.planning.search.problem import Problem
from workbench.sharding.routes import Splits

Forms: TypeAlias = Mapping[Splits, Terms]
"""For each layout, a sum that is 1 if a value has that form."""

# HiGHS's tolerances are absolute, so the least conceivable time and the leanest weights get these sizes.
_LEAST_TIME = 1e3
_LEAST_MEMORY = 1e3
_SPLIT = 2e-6
"""Just above those tolerances: of two plans that are as fast, the one with fewer splits is taken."""


@dataclass(frozen=True, slots=True)
class Solution:
    picks: Picks | None
    seconds: float
    peak_bytes: int
    """Of the picks, as this program counts them. The peak may be overstated unless it was the objective."""
    bound: float
    """The seconds, or for the leanest plan the bytes, that no picks can go below."""
    is_proved: bool


class _Life(NamedTuple):
    """The variables that hold the bytes of every value that lives in one way."""

    until: list[int]
    """Since the need before, for each need."""
    moving: list[int | None]
    """Besides those, at the moment of each need that moves."""
    seconds: Terms


class Formulation:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._prices, self._program = problem, problem.prices, LinearProgram()
        self._binaries: dict[Choice, list[int]] = {}
        self._lives: dict[Hashable, _Life] = {}
        self._forms, self._held = cache(self._forms_of), cache(self._bytes_of)
        self._passages = cache(self._table)
        self._seconds: list[tuple[int, float]] = []

        self.least_seconds = sum(min(x.seconds for x in step.choice.options) for step in problem.steps)
        leanest = cache(lambda sized, port: min(self._prices.held(sized, x) for x in port.layouts))
        stored = (leanest(x.sized, x.home) for x in problem.distinct_values if x.is_resident)
        self._time_unit = (self.least_seconds or 1e-9) / _LEAST_TIME
        self._memory = Memory(self._program, problem.moments, max(sum(stored) / _LEAST_MEMORY, 1))
        self._add_steps()
        self._add_values()
        self._peak = self._memory.peak()

    def fastest(self, memory: float, excluded: Iterable[Picks], seconds: float) -> Solution:
        splits = [
            (binary, _SPLIT * option.split_count)
            for choice, binaries in self._binaries.items()
            for binary, option in zip(binaries, choice.options, strict=True)
        ]
        objective = [*scaled(self._seconds, 1 / self._time_unit), *splits]
        ceiling = {self._peak: (memory + 0.5) / self._memory.unit}
        others = [
            ([(self._binaries[x][at], 1.0) for x, at in each.items()], len(each) - 1) for each in excluded
        ]
        return self._solved(objective, self._time_unit, ceiling, others, seconds)

    def leanest(self, seconds: float) -> Solution:
        return self._solved([(self._peak, 1)], self._memory.unit, {}, [], seconds)

    def quick_picks(self) -> Picks:
        """Each choice's own best option, whatever the moves between them cost."""

        def merit(option: Option) -> tuple[float, int]:
            return option.seconds, -option.split_count

        return {x: x.options.index(min(x.options, key=merit)) for x in self._binaries}

    def _solved(
        self,
        objective: Terms,
        unit: float,
        ceilings: Mapping[int, float],
        also: Sequence[tuple[Terms, float]],
        seconds: float,
    ) -> Solution:
        outcome = self._program.minimize(objective, ceilings, also, seconds)
        if (values := outcome.values) is None:
            return Solution(None, 0, 0, outcome.bound * unit, outcome.is_proved)
        picks = {choice: int(values[binaries].argmax()) for choice, binaries in self._binaries.items()}
        taken = sum(values[variable] * cost for variable, cost in self._seconds)
        peak_bytes = round(values[self._peak] * self._memory.unit)
        return Solution(picks, float(taken), peak_bytes, outcome.bound * unit, outcome.is_proved)

    # Choices

    def _chosen(self, choice: Choice) -> list[int]:
        if choice not in self._binaries:
            self._binaries[choice] = [self._program.variable(is_binary=True) for _ in choice.options]
            self._program.equal([(each, 1) for each in self._binaries[choice]], constant=1)
        return self._binaries[choice]

    def _forms_of(self, port: Port) -> Forms:
        forms = defaultdict(list)
        for layout, binary in zip(port.layouts, self._chosen(port.choice), strict=True):
            forms[layout].append((binary, 1.0))
        return dict(forms)

    def _add_steps(self) -> None:
        alike, lasts = defaultdict(list), {x: x.last for x in self._problem.distinct_values}
        for edge, choice, moment in self._problem.steps:
            stay = tuple(lasts[self._problem.values[operand]] > moment for operand in edge.operands)
            alike[choice, stay].append(moment)
        for (choice, stay), moments in alike.items():
            pairs = list(zip(self._chosen(choice), choice.options, strict=True))
            self._seconds += [(binary, option.seconds * len(moments)) for binary, option in pairs]
            working = self._memory.amount([(binary, option.working_bytes(stay)) for binary, option in pairs])
            landing = self._memory.amount([(binary, option.landing_bytes) for binary, option in pairs])
            for moment in moments:
                self._memory.hold(working, moment, moment)
                self._memory.hold(landing, moment + 1, moment + 1)

    # Values

    def _add_values(self) -> None:
        counts: Counter[Hashable] = Counter()
        for value in self._problem.distinct_values:
            self._chosen(value.home.choice)
            needs, since = value.essential_needs(), value.born
            key = value.sized, value.home, value.is_resident, *((need.port, need.moves) for need in needs)
            if key not in self._lives:
                self._lives[key] = self._life(value, needs)
            counts[key] += 1
            life = self._lives[key]
            for need, until, moving in zip(needs, life.until, life.moving, strict=True):
                self._memory.hold(until, since, need.moment)
                if moving is not None:
                    self._memory.hold(moving, need.moment, need.moment)
                since = max(since, need.moment + 1)
            if value.viewed:
                self._memory.hold(self._held(value.sized, value.home), value.born, value.last, times=-1)
        for alike, count in counts.items():
            self._seconds += scaled(self._lives[alike].seconds, count)

    def _life(self, value: Value, needs: Sequence[Need]) -> _Life:
        program, sized = self._program, value.sized
        until, moving, seconds = [], list[int | None](), list[tuple[int, float]]()
        kept = ever = self._forms(value.home)
        held = self._held(sized, value.home)
        for number, need in enumerate(needs):
            until.append(held)
            available = kept
            if need.moves:
                table = self._move(value, kept, need.port)
                moved = [(x, target, way) for x, target, way in table if len(way.blocks) > 1]
                seconds += [(x, way.seconds) for x, _, way in moved]
                stays = value.is_resident
                moving.append(
                    self._memory.amount([(x, way.extra_bytes(source_stays=stays)) for x, _, way in moved])
                )
                made = [{target: [(x, 1.0)]} for x, target, _ in moved]
                available, ever = _joined(kept, *made), _joined(ever, *made)
            else:
                moving.append(None)
                self._require(self._forms(need.port), kept)
            later = needs[number + 1 :]
            if len(later) == 1 and not later[0].moves:  # only what that one needs is worth keeping
                kept, held = self._forms(later[0].port), self._held(sized, later[0].port)
                if later[0].port != need.port:
                    self._require(kept, available)
            elif later:
                kept = {layout: [(program.variable(), 1.0)] for layout in available}
                held = self._bytes_in(sized, kept)
                self._require(kept, available)
        if sum(need.moves for need in needs) > 1:
            for makings in ever.values():
                program.at_most(makings, constant=1)
        return _Life(until, moving, seconds)

    def _move(self, value: Value, sources: Forms, port: Port) -> list[tuple[int, Splits, Passage]]:
        """A variable for each way from a form that the value may have to one that `port` may ask for."""
        wanted, table = self._forms(port), []
        leaving, arriving = defaultdict(list), defaultdict(list)
        fixed = value.home.layouts[0] if len(self._forms(value.home)) == 1 else None
        for source, target, passage in self._passages(value.sized, tuple(sources), tuple(wanted), fixed):
            table.append((variable := self._program.variable(), target, passage))
            leaving[source].append((variable, 1.0))
            arriving[target].append((variable, 1.0))
        for target, asked in wanted.items():
            self._program.equal(arriving[target], asked)
        is_first = sources is self._forms(value.home)
        for source, there in sources.items():
            (self._program.equal if is_first else self._program.at_most)(leaving[source], there)
        return table

    def _table(
        self, sized: Sized, sources: Sequence[Splits], targets: Sequence[Splits], fixed: Splits | None
    ) -> list[tuple[Splits, Splits, Passage]]:
        """A `fixed` source may move anywhere, so that annotations never leave the search without a plan."""
        return [
            (source, target, self._prices.passage(sized, source, target))
            for source in sources
            for target in (targets if source == fixed else self._problem.space.reachable(source, targets))
        ]

    def _require(self, forms: Forms, available: Forms) -> None:
        if forms is not available:
            for layout, terms in forms.items():
                self._program.at_most(terms, available.get(layout, ()))

    # Memory

    def _bytes_of(self, sized: Sized, port: Port) -> int:
        return self._bytes_in(sized, self._forms(port))

    def _bytes_in(self, sized: Sized, forms: Forms) -> int:
        each_form = (scaled(terms, self._prices.held(sized, layout)) for layout, terms in forms.items())
        return self._memory.amount([term for terms in each_form for term in terms])


def _joined(*all_forms: Forms) -> Forms:
    joined = defaultdict[Splits, list[tuple[int, float]]](list)
    for forms in all_forms:
        for layout, terms in forms.items():
            joined[layout] += terms
    return dict(joined)
