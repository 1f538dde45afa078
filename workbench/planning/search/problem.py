"""The decisions that a sharding consists of, and the live range and the uses of each tensor.

A moment is a point of the program. A call takes one moment to reshard each operand, one to compute, and one
to reduce its results. Liveness is worked out here on the sharding graph, since the program's bindings are not
known until the decisions are made.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from workbench.analysis.repeats import repeats
from workbench.planning.search.cost_model import SizedType
from workbench.planning.search.options import Option, OptionSet, OptionTable
from workbench.planning.search.repetition import Repetition
from workbench.sharding.graph import Instance, ShardingEdge, ShardingGraph, TensorNode, nodes_in
from workbench.sharding.resharding import Sharding

_MOST_OPTIONS_UNSHARED = 600
"""Up to this many options in all, the solver is quick enough to decide every layer on its own."""
_SHORTEST_STACK = 12
_LONGEST_PAIRED_LAYER = 12
"""Shorter layers are solved in pairs, as the best sharding of plain products alternates columns and rows."""


@dataclass(eq=False, slots=True)
class Decision:
    """A choice of one option. Repeated layers share their decisions."""

    options: Sequence[Option]

    def var(self, index: int) -> "ShardingVar":
        """Tensors with equal shardings under every option, such as an addition's, share one variable."""
        rows = [option.shardings for option in self.options]
        alike = (at for at in range(index) if all(row[at] == row[index] for row in rows))
        return ShardingVar(self, next(alike, index))

    def option(self, assignment: "Assignment") -> Option:
        return self.options[assignment[self]]


class ShardingVar(NamedTuple):
    """The sharding of one of a decision's tensors, which is known once an option is chosen."""

    decision: Decision
    slot: int

    @property
    def shardings(self) -> list[Sharding]:
        return [option.shardings[self.slot] for option in self.decision.options]

    def value(self, assignment: "Assignment") -> Sharding:
        return self.decision.option(assignment).shardings[self.slot]


Assignment: TypeAlias = Mapping[Decision, int]
"""The index of the option that is chosen for each decision."""


class Use(NamedTuple):
    """At `moment` a tensor must have a copy sharded as `var`. Only a use that `reshards` may make one."""

    moment: int
    var: ShardingVar
    reshards: bool = False
    is_fused: bool = False
    """Whether the user's kernel can take in a slice."""
    repeats: int = 1
    """How often it runs."""


@dataclass(eq=False, slots=True)
class LiveTensor:
    """A tensor's live range. A device may hold several copies of it at once, with different shardings."""

    sized: SizedType
    initial: ShardingVar
    """The sharding in which it is computed or stored."""
    start: int
    is_resident: bool = False
    """Whether the initial copy is live to the end, as a parameter's is."""
    viewed: "Sequence[tuple[LiveTensor, ShardingVar]]" = ()
    """The copies of other tensors that stand in for its initial one: it aliases them, or is not stored."""
    source_share: float | None = None
    """As in `FusedCall`."""
    addend: Decision | None = None
    """For a sum over microbatches: a call that may leave it partial, to be reduced at its first use."""
    donor: "LiveTensor | None" = None
    """The donated parameter whose memory this result takes."""
    uses: list[Use] = field(default_factory=list)

    @property
    def end(self) -> int:
        return max((use.moment for use in self.uses), default=self.start - 1)

    def view(self, other: "LiveTensor", var: ShardingVar) -> None:
        self.viewed, self.is_resident = [(other, var)], other.is_resident
        self.source_share = other.source_share

    def essential_uses(self) -> list[Use]:
        """The first reshard to each sharding and its last use, in order. The copy is live between them."""
        ordered = sorted(self.uses, key=lambda use: use.moment)
        first_reshards = {use.var: use for use in reversed(ordered) if use.reshards}
        last_uses = {use.var: use for use in ordered if not use.reshards}
        return sorted([*first_reshards.values(), *last_uses.values()], key=lambda use: use.moment)


class ScheduledCall(NamedTuple):
    edge: ShardingEdge
    decision: Decision
    moment: int


class ShardingProblem:
    def __init__(
        self, table: OptionTable, graph: ShardingGraph, repetition: Repetition, donated: Sequence[TensorNode]
    ) -> None:
        self.repetition, self._repeats = repetition, 1
        self.space, self.costs = table.space, table.costs
        self.steps: list[ScheduledCall] = []
        self.values: dict[TensorNode, LiveTensor] = {}
        self.stated: dict[TensorNode, ShardingVar] = {}
        """The sharding in each tensor's type. After an annotation, it is not its value's initial one."""
        self._table, self._types, self._now = table, table.sizes.tensors, 0
        root = graph.instances[0].signature
        self._parameters, self._results = set(nodes_in(root.params)), set(nodes_in(root.result))
        self._donors = _donors(donated, nodes_in(root.result))
        self._entered: dict[Instance, int] = {}
        """The moment at which each function gets its last argument."""
        self._loop_ends: dict[Instance, int] = {}
        self._stored: dict[Hashable, Decision] = {}
        self._constants: dict[Hashable, LiveTensor] = {}

        option_sets = list(map(table.for_edge, graph.edges))
        leaders = _representatives(option_sets, [len(option_set.options) for option_set in option_sets])
        decisions = {leader: Decision(option_sets[leader].options) for leader in leaders}
        for edge, option_set, leader in zip(graph.edges, option_sets, leaders, strict=True):
            self._repeats = repetition.runs(edge)
            if edge.is_data_flow:
                self._data_flow(edge.operands[0], edge.results[0], decisions[leader].var(0))
            else:
                self._call(edge, decisions[leader], option_set)
        for tensor in self._types:
            self._live_tensor(tensor, None)
        for step in self.steps:
            if (reduction := repetition.reduction(step.edge)) and reduction.accumulator:
                self.values[reduction.accumulator].addend = step.decision
        self.distinct_values = list(dict.fromkeys(self.values.values()))
        self.moments = self._now + 1
        self._extend_live_ranges()

    def _call(self, edge: ShardingEdge, decision: Decision, option_set: OptionSet) -> None:
        variables = list(map(decision.var, range(len(edge.tensors))))
        fused = option_set.fused
        operands = self._use(edge.operands, variables, is_fused=bool(fused) or option_set.is_view)
        self.steps.append(ScheduledCall(edge, decision, self._now))
        self._now += 2
        for tensor, var in zip(edge.results, variables[len(operands) :], strict=True):
            self._add(tensor, LiveTensor(self._types[tensor], var, self._now))
            value = self.values[tensor]
            if option_set.is_view:
                value.view(operands[0], variables[0])
            elif fused and not fused.is_stored:
                value.viewed = [] if fused.is_anchor else list(zip(operands, variables, strict=False))
                value.source_share = fused.source_share
        for tensor in edge.results:
            if tensor.is_fixed:
                self._restate(tensor, tensor, self._storage(tensor, decision))

    def _data_flow(self, source: TensorNode, target: TensorNode, free: ShardingVar) -> None:
        """A tensor that several branches or calls pass on keeps the sharding that the first one chose."""
        same_rank, owners = source.global_type.ndim == target.global_type.ndim, self._table.sizes.owners
        is_merged = not target.is_input and len(target.edges) - target.use_count > 1
        if same_rank and not is_merged and target not in self.values:
            if target.is_fixed and not target.is_input and owners[source] is owners[target]:
                return self._restate(source, target, free)
            if target in self._results:
                return self._return(source, target)
            if self._gains_nothing_between(source, target):
                self._live_tensor(source, free)
                free = self.stated[source]
        initial = self.stated.get(target, free if same_rank or target.is_fixed else self._replicated(target))
        var = initial if same_rank else self._replicated(source)
        (operand,) = self._use([source], [var])
        self._now += 1
        if target.is_input:
            self._entered[owners[target]] = self._now
        if body := self.repetition.loops.get(target):
            self._accumulate(target, initial, body)
        elif target not in self.values:
            self._add(target, LiveTensor(self._types[target], initial, self._now))
            if not is_merged:
                self.values[target].view(operand, var)
        elif is_merged and not self.values[target].uses:  # an `if` has its result after its last branch
            self.values[target].start = self._now
        return None

    def _gains_nothing_between(self, source: TensorNode, target: TensorNode) -> bool:
        """Whether to reshard on the way into or out of a call is no better than to do so at the next use."""
        is_sole_source = len(target.edges) - target.use_count == 1
        is_sole_use = source.use_count == 1 or not target.is_input
        owners, runs = self._table.sizes.owners, self.repetition.calls
        is_alike = self._types[source].shape == self._types[target].shape and self._types[target].itemsize > 0
        is_outside_loops = (
            runs[owners[target]] <= runs[owners[source]] and source not in self.repetition.loops
        )
        return is_sole_source and is_sole_use and is_alike and is_outside_loops and not target.is_fixed

    def _return(self, source: TensorNode, result: TensorNode) -> None:
        """A result that replaces a donated parameter leaves as that came, ready for the next call."""
        value, donor = self._live_tensor(source, None), self._donors.get(result)
        while len(value.viewed) == 1 and value.source_share is None:
            value = value.viewed[0][0]
        if donor and not value.is_resident:
            value.donor = self._live_tensor(donor, None)
        self._restate(source, result, self.stated[donor if donor and value.donor else source])

    def _accumulate(self, total: TensorNode, var: ShardingVar, body: Instance) -> None:
        """The results of a loop over microbatches are live throughout it, and so are its arguments."""
        self._add(total, LiveTensor(self._types[total], var, self._entered.get(body, self._now)))
        self._loop_ends[body] = self._now

    def _replicated(self, tensor: TensorNode) -> ShardingVar:
        return Decision([Option((self._types[tensor].replicated,))]).var(0)

    def _restate(self, source: TensorNode, target: TensorNode, var: ShardingVar) -> None:
        """Within one function, a resharded tensor is one more copy of its source, whose others stay live."""
        if self.stated.get(source) == var:
            self.values[target] = self.values[source]
        else:
            (self.values[target],) = self._use([source], [var])
            self._now += 1
        self.stated[target] = var

    def _use(
        self, tensors: Sequence[TensorNode], variables: Sequence[ShardingVar], *, is_fused: bool = False
    ) -> list[LiveTensor]:
        values = list(map(self._live_tensor, tensors, variables))
        for offset, (value, var) in enumerate(zip(values, variables, strict=False)):
            reshard = Use(self._now + offset, var, True, is_fused, self._repeats)
            value.uses += [reshard, Use(self._now + len(values), var)]
        self._now += len(values)
        return values

    def _live_tensor(self, tensor: TensorNode, first_use: ShardingVar | None) -> LiveTensor:
        """A tensor that no call computes is stored. Equal constants are stored once."""
        if tensor not in self.values:
            is_resident = tensor.constant is not None or tensor in self._parameters
            initial = self._storage(tensor, first_use)
            value = LiveTensor(self._types[tensor], initial, 0 if is_resident else self._now, is_resident)
            if tensor.constant is not None:
                same = id(tensor.constant.data), self._table.for_storage(tensor)
                value = self._constants.setdefault(same, value)
            self._add(tensor, value)
        return self.values[tensor]

    def _storage(self, tensor: TensorNode, role: Hashable) -> ShardingVar:
        """Tensors with one role, such as the weights of repeated layers, share the decision on storage."""
        option_set = self._table.for_storage(tensor)
        return self._stored.setdefault((option_set, role), Decision(option_set.options)).var(0)

    def _add(self, tensor: TensorNode, value: LiveTensor) -> None:
        self.values[tensor], self.stated[tensor] = value, value.initial

    def _extend_live_ranges(self) -> None:
        """Keep parameters and results live to the end, and an aliased copy as long as its view."""
        for tensor in filter(self._results.__contains__, self.values):
            self.values[tensor].uses.append(Use(self._now, self.stated[tensor]))
        for body, end in self._loop_ends.items():
            for param in nodes_in(body.signature.params):
                self.values[param].uses.append(Use(end, self.stated[param]))
        for value in reversed(self.distinct_values):
            if value.is_resident and (value.uses or not value.viewed):
                value.uses.append(Use(value.end if value.viewed else self._now, value.initial))
            for viewed, var in value.viewed if value.uses else ():
                viewed.uses.append(Use(value.end, var))


def _donors(donated: Sequence[TensorNode], results: Iterable[TensorNode]) -> dict[TensorNode, TensorNode]:
    """The results and the donated parameters of one type pair up in order."""
    waiting = defaultdict[object, deque[TensorNode]](deque)
    for param in donated:
        waiting[param.global_type].append(param)
    return {each: waiting[each.global_type].popleft() for each in results if waiting[each.global_type]}


def _representatives(kinds: Sequence[Hashable], option_counts: Sequence[int]) -> list[int]:
    """For each step, the first step whose decision it shares. That is always a step of the same kind."""
    leaders = list(range(len(kinds)))
    if sum(option_counts) > _MOST_OPTIONS_UNSHARED:
        for stack in repeats(kinds, [0] * (len(kinds) + 1), _SHORTEST_STACK):
            span = stack.period * (2 if stack.period <= _LONGEST_PAIRED_LAYER else 1)
            for step in range(stack.start + span, stack.stop):
                leaders[step] = leaders[step - span]
    return leaders
