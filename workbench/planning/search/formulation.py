"""The sharding problem as an integer linear program.

As in Alpa, each decision has one binary variable for each option. Each resharding has a variable for each
pair of shardings, whose row and column sums equal the decisions at its two ends. Two additions make the
program agree with `wb.plan`: a resharded copy is made once and serves every later use, and memory is bounded
at every moment.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from workbench.planning.search.cost_model import ReshardCost, SizedType
from workbench.planning.search.memory_constraints import MemoryConstraints
from workbench.planning.search.milp import LinearProgram, Terms, scaled
from workbench.planning.search.problem import (
    Assignment,
    Decision,
    LiveTensor,
    ShardingProblem,
    ShardingVar,
    Use,
)
from workbench.sharding.resharding import Axes, Sharding, dims_by_axis

Copies: TypeAlias = Mapping[Sharding, Terms]
"""For each sharding, a sum of variables that is 1 if the tensor has a copy with that sharding."""

# HiGHS's tolerances are absolute, so the least conceivable time and the leanest weights get these sizes.
_LEAST_TIME = 1e3
_LEAST_MEMORY = 1e3
_SPLIT_PENALTY = 2e-6
"""Just above those tolerances: of two plans that are as fast, the one with fewer splits is taken."""
_RESHARD_PENALTY = 10 * _SPLIT_PENALTY
"""Fewer reshards count for more. A slice takes no time, yet a weight should be stored as it is used."""


@dataclass(frozen=True, slots=True)
class Solution:
    assignment: Assignment | None
    seconds: float
    peak_bytes: int
    """As this program counts it. The peak may be overstated unless it was the objective."""
    bound: float
    """A lower bound on the objective: seconds, or bytes for the leanest plan."""
    is_proved: bool


class _Transition(NamedTuple):
    variable: int
    """It is 1 if the tensor is resharded in this way."""
    source: Sharding
    target: Sharding
    cost: ReshardCost


class _Resharding(NamedTuple):
    """The memory variables of the copy that one use may make."""

    extra: int
    """The bytes at the moment that it is made."""
    stored: int
    unstored: int
    """Its bytes if it is a slice that the user's kernel takes by itself. Otherwise they are `stored`."""


class _LiveRange(NamedTuple):
    """The memory variables and the resharding time of a tensor. Tensors with equal uses share them."""

    until: list[int]
    """For each use, the bytes that are held since the previous use."""
    resharding: list[_Resharding | None]
    """For each use that reshards."""
    seconds: Terms


class Formulation:
    def __init__(self, problem: ShardingProblem) -> None:
        self._problem, self._costs, self._program = problem, problem.costs, LinearProgram()
        self._binaries: dict[Decision, list[int]] = {}
        self._live_ranges: dict[Hashable, _LiveRange] = {}
        self._copies, self._bytes_held = cache(self._copies_of), cache(self._bytes_of)
        self._bytes_stored = cache(self._bytes_if_stored)
        self._bytes_reused = cache(self._least_bytes)
        self._reshard_costs = cache(self._reshard_table)
        self._seconds: list[tuple[int, float]] = []
        self._reshards: list[int] = []

        quickest = cache(lambda decision: min(x.seconds - x.all_reduce[1] for x in decision.options))
        self.least_seconds = sum(
            quickest(x.decision) * problem.repetition.runs(x.edge) for x in problem.steps
        )
        leanest = cache(lambda sized, var: min(self._costs.shard_bytes(sized, x) for x in var.shardings))
        stored = (leanest(x.sized, x.initial) for x in problem.distinct_values if x.is_resident)
        self._time_unit = (self.least_seconds or 1e-9) / _LEAST_TIME
        self._memory = MemoryConstraints(self._program, problem.moments, max(sum(stored) / _LEAST_MEMORY, 1))
        self._add_times()
        self._add_steps()
        self._add_values()
        self._peak = self._memory.peak()

    def fastest(self, memory: float, excluded: Iterable[Assignment], seconds: float) -> Solution:
        penalties = [
            (binary, _SPLIT_PENALTY * option.split_count)
            for decision, binaries in self._binaries.items()
            for binary, option in zip(binaries, decision.options, strict=True)
        ]
        penalties += ((each, _RESHARD_PENALTY) for each in self._reshards)
        objective = [*scaled(self._seconds, 1 / self._time_unit), *penalties]
        cuts = [([(self._binaries[x][at], 1.0) for x, at in old.items()], len(old) - 1) for old in excluded]
        return self._solved(objective, self._time_unit, memory, cuts, seconds)

    def leanest(self, seconds: float) -> Solution:
        return self._solved([(self._peak, 1)], self._memory.unit, math.inf, [], seconds)

    def greedy_assignment(self) -> Assignment:
        """Each decision's own fastest option, whatever the reshardings between them cost."""
        keys = {x: [(option.seconds, -option.split_count) for option in x.options] for x in self._binaries}
        return {decision: each.index(min(each)) for decision, each in keys.items()}

    def _solved(
        self, objective: Terms, unit: float, memory: float, cuts: Sequence[tuple[Terms, int]], seconds: float
    ) -> Solution:
        result = self._program.minimize(objective, {self._peak: self._memory.ceiling(memory)}, cuts, seconds)
        if (values := result.values) is None:
            return Solution(None, 0, 0, result.bound * unit, result.is_proved)
        assignment = {decision: int(values[x].argmax()) for decision, x in self._binaries.items()}
        taken = sum(values[variable] * cost for variable, cost in self._seconds)
        peak_bytes = self._memory.nbytes(values[self._peak])
        return Solution(assignment, float(taken), peak_bytes, result.bound * unit, result.is_proved)

    # Decisions

    def _binaries_of(self, decision: Decision) -> list[int]:
        if decision not in self._binaries:
            self._binaries[decision] = [self._program.indicator(is_binary=True) for _ in decision.options]
            self._program.equal([(each, 1) for each in self._binaries[decision]], constant=1)
        return self._binaries[decision]

    def _copies_of(self, var: ShardingVar) -> Copies:
        copies = defaultdict(list)
        for sharding, binary in zip(var.shardings, self._binaries_of(var.decision), strict=True):
            copies[sharding].append((binary, 1.0))
        return dict(copies)

    def _add_times(self) -> None:
        repetition, runs, sums = self._problem.repetition, Counter[Decision](), defaultdict(list)
        for edge, decision, _ in self._problem.steps:
            runs[decision] += repetition.runs(edge)
            reduction = repetition.reduction(edge)
            sums[reduction[:2] if reduction else (edge, repetition.runs(edge))].append(decision)
        for decision, count in runs.items():
            pairs = zip(self._binaries_of(decision), decision.options, strict=True)
            self._seconds += [(x, (option.seconds - option.all_reduce[1]) * count) for x, option in pairs]
        reductions = Counter[tuple[Decision, ...]]()
        for (_, repeats), addends in sums.items():
            reductions[tuple(dict.fromkeys(addends))] += repeats
        for decisions, count in reductions.items():
            self._seconds += scaled(self._all_reduce_seconds(decisions), count)

    def _all_reduce_seconds(self, addends: Sequence[Decision]) -> Terms:
        """Addends that are partial along the same mesh axes take as long as the slowest would alone."""
        by_axes = defaultdict[Axes, dict[Decision, list[tuple[int, float]]]](dict)
        for decision in addends:
            for binary, option in zip(self._binaries_of(decision), decision.options, strict=True):
                if option.all_reduce[1]:
                    by_axes[option.all_reduce[0]].setdefault(decision, []).append(
                        (binary, option.all_reduce[1])
                    )
        if len(addends) == 1:
            return [term for each in by_axes.values() for term in each[addends[0]]]
        shared = []
        for each in by_axes.values():
            most = max(seconds for terms in each.values() for _, seconds in terms)
            shared.append((share := self._program.variable(), most))
            for terms in each.values():
                self._program.at_most(scaled(terms, 1 / most), [(share, 1)])
        return shared

    def _add_steps(self) -> None:
        alike, ends = defaultdict(list), {x: x.end for x in self._problem.distinct_values}
        for edge, decision, moment in self._problem.steps:
            is_live = tuple(ends[self._problem.values[operand]] > moment for operand in edge.operands)
            alike[decision, is_live].append(moment)
        for (decision, is_live), moments in alike.items():
            pairs = list(zip(self._binaries_of(decision), decision.options, strict=True))
            working = self._memory.amount([(x, option.working_bytes(is_live)) for x, option in pairs])
            results = self._memory.amount([(x, option.result_bytes) for x, option in pairs])
            for moment in moments:
                self._memory.hold(working, moment, moment)
                self._memory.hold(results, moment + 1, moment + 1)

    # Live ranges and reshardings

    def _add_values(self) -> None:
        counts: Counter[Hashable] = Counter()
        for value in self._problem.distinct_values:
            self._binaries_of(value.initial.decision)
            uses, since = value.essential_uses(), value.start
            kind = value.sized, value.initial, value.is_resident, value.source_share, value.addend
            key = kind, *(use[1:] for use in uses)
            if key not in self._live_ranges:
                self._live_ranges[key] = self._live_range(value, uses)
            counts[key] += 1
            live_range = self._live_ranges[key]
            is_stored, last_uses = value.source_share is None, {use.var: use.moment for use in uses}
            for use, until, resharding in zip(uses, live_range.until, live_range.resharding, strict=True):
                if is_stored:
                    self._memory.hold(until, since, use.moment)
                if resharding is not None:
                    self._memory.hold(resharding.extra, use.moment, use.moment)
                    copy_range = use.moment + 1, last_uses[use.var]
                    if not is_stored:
                        self._memory.hold(resharding.stored, *copy_range)
                    elif value.is_resident:
                        self._memory.hold(resharding.unstored, *copy_range, times=-1)
                since = max(since, use.moment + 1)
            if not is_stored:
                self._memory.hold(self._bytes_stored(value.sized, value.initial), value.start, value.end)
            elif value.viewed:
                aliased = self._bytes_held(value.sized, value.initial)
                self._memory.hold(aliased, value.start, value.end, times=-1)
            if value.donor:
                reused = self._bytes_reused(value.sized, value.initial, value.donor.initial)
                self._memory.hold(reused, value.start, self._problem.moments - 1, times=-1)
        for alike, count in counts.items():
            self._seconds += scaled(self._live_ranges[alike].seconds, count)

    def _live_range(self, value: LiveTensor, uses: Sequence[Use]) -> _LiveRange:
        program, sized = self._program, value.sized
        until, resharding, seconds = [], list[_Resharding | None](), list[tuple[int, float]]()
        kept = made_so_far = self._copies(value.initial)
        held = self._bytes_held(sized, value.initial)
        for number, use in enumerate(uses):
            until.append(held)
            available = kept
            if use.reshards:
                table = self._transitions(value, kept, use)
                costly = [(x, target, cost) for x, _, target, cost in table if len(cost.nbytes) > 1]
                seconds += [(x, cost.seconds * use.repeats) for x, _, cost in costly]
                if value.addend and not number:
                    seconds += self._savings_by_scattering(value.addend, table)
                self._reshards += (x for x, _, _ in costly)
                resharding.append(self._resharding(value, [(x, cost) for x, _, cost in costly]))
                made = [{target: [(x, 1.0)]} for x, target, _ in costly]
                available, made_so_far = _merged(kept, *made), _merged(made_so_far, *made)
            else:
                resharding.append(None)
                self._require(self._copies(use.var), kept)
            later = uses[number + 1 :]
            if len(later) == 1 and not later[0].reshards:  # keep only the copy that the last use reads
                kept, held = self._copies(later[0].var), self._bytes_held(sized, later[0].var)
                if later[0].var != use.var:
                    self._require(kept, available)
            elif later:
                kept = {sharding: [(program.indicator(), 1.0)] for sharding in available}
                held = self._bytes_in(sized, kept)
                self._require(kept, available)
        if sum(use.reshards for use in uses) > 1:  # no copy is made twice
            for terms in made_so_far.values():
                program.at_most(terms, constant=1)
        return _LiveRange(until, resharding, seconds)

    def _savings_by_scattering(self, addend: Decision, ways: Sequence[_Transition]) -> Terms:
        """An all-reduce that has waited becomes a reduce-scatter if only a slice of the sum is needed."""
        savings, pairs = [], list(zip(self._binaries_of(addend), addend.options, strict=True))
        for variable, source, target, cost in ways:
            before, after = dims_by_axis(source), dims_by_axis(target)
            axes = tuple(sorted(after.keys() - before.keys()))
            is_partial = [(x, 1.0) for x, option in pairs if set(axes) <= set(option.all_reduce[0])]
            if axes and is_partial and before.items() <= after.items():
                whole, scattered = (
                    self._costs.collective_seconds(kind, cost.nbytes[0], axes)
                    for kind in ("all_reduce", "reduce_scatter")
                )
                savings.append((both := self._program.indicator(), scattered - whole))
                self._program.at_most([(both, 1)], [(variable, 1)])
                self._program.at_most([(both, 1)], is_partial)
        return savings

    def _resharding(self, value: LiveTensor, ways: Sequence[tuple[int, ReshardCost]]) -> _Resharding:
        stored = [(x, cost) for x, cost in ways if cost.is_stored]
        return _Resharding(
            self._memory.amount(
                [(x, cost.extra_bytes(source_stays=value.is_resident)) for x, cost in stored]
            ),
            self._memory.amount([(x, max(cost.nbytes[-1] - (cost.replaced or 0), 0)) for x, cost in stored]),
            self._memory.amount([(x, cost.nbytes[-1]) for x, cost in ways if not cost.is_stored]),
        )

    def _transitions(self, value: LiveTensor, sources: Copies, use: Use) -> list[_Transition]:
        """A variable for each resharding from a copy that may exist to a sharding that `use` may take."""
        wanted, table = self._copies(use.var), []
        leaving, arriving = defaultdict(list), defaultdict(list)
        fixed = value.initial.shardings[0] if len(self._copies(value.initial)) == 1 else None
        is_first = sources is self._copies(value.initial)
        fusing = value.source_share if is_first else None, use.is_fused
        for source, target, cost in self._reshard_costs(
            value.sized, tuple(sources), tuple(wanted), fixed, *fusing
        ):
            table.append(_Transition(variable := self._program.indicator(), source, target, cost))
            leaving[source].append((variable, 1.0))
            arriving[target].append((variable, 1.0))
        for target, asked in wanted.items():
            self._program.equal(arriving[target], asked)
        for source, there in sources.items():
            (self._program.equal if is_first else self._program.at_most)(leaving[source], there)
        return table

    def _reshard_table(
        self,
        sized: SizedType,
        sources: Sequence[Sharding],
        targets: Sequence[Sharding],
        fixed: Sharding | None,
        source_share: float | None,
        is_read_fused: bool,
    ) -> list[tuple[Sharding, Sharding, ReshardCost]]:
        """A `fixed` source may reach any target, so that annotations never make the program infeasible."""
        cost = partial(self._costs.reshard, sized, source_share=source_share, is_read_fused=is_read_fused)
        return [
            (source, target, cost(source, target))
            for source in sources
            for target in (targets if source == fixed else self._problem.space.reachable(source, targets))
        ]

    def _require(self, copies: Copies, available: Copies) -> None:
        if copies is not available:
            for sharding, terms in copies.items():
                self._program.at_most(terms, available.get(sharding, ()))

    # Memory

    def _bytes_of(self, sized: SizedType, var: ShardingVar) -> int:
        return self._bytes_in(sized, self._copies(var))

    def _bytes_if_stored(self, sized: SizedType, var: ShardingVar) -> int:
        """The bytes of a call's result, under the options in which it leaves its kernel after all."""
        options = zip(self._binaries_of(var.decision), var.decision.options, var.shardings, strict=True)
        return self._memory.amount(
            [(x, self._costs.shard_bytes(sized, at)) for x, option, at in options if option.is_stored]
        )

    def _least_bytes(self, sized: SizedType, *variables: ShardingVar) -> int:
        return self._memory.least([self._bytes_held(sized, var) for var in variables])

    def _bytes_in(self, sized: SizedType, copies: Copies) -> int:
        each_copy = (scaled(terms, self._costs.shard_bytes(sized, x)) for x, terms in copies.items())
        return self._memory.amount([term for terms in each_copy for term in terms])


def _merged(*all_copies: Copies) -> Copies:
    merged = defaultdict[Sharding, list[tuple[int, float]]](list)
    for copies in all_copies:
        for sharding, terms in copies.items():
            merged[sharding] += terms
    return dict(merged)
