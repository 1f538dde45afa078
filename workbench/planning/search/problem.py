"""A graph as choices to make, and values whose lives depend on those choices.

Time passes in moments. A call takes one to move each operand, one to run, and one to land its results.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from workbench.analysis import structural_hash
from workbench.ir import Call, IRModule, PrimFunc
from workbench.ops import Operator
from workbench.planning.charges import kernel_of
from workbench.planning.search.layers import representatives
from workbench.planning.search.options import Option, SizedCall, call_options
from workbench.planning.search.prices import Prices, Sized
from workbench.planning.search.sizing import Sizing
from workbench.planning.search.space import Space
from workbench.sharding.graph import Edge, Graph, Tensor, tensors_of
from workbench.sharding.routes import Splits


@dataclass(eq=False, slots=True)
class Choice:
    """One decision. Repeated layers share theirs."""

    options: Sequence[Option]

    def port(self, index: int) -> "Port":
        """Tensors that lie alike under every option, as those of a sum do, get the same port."""
        alike = (at for at in range(index) if all(x.layouts[at] == x.layouts[index] for x in self.options))
        return Port(self, next(alike, index))


class Port(NamedTuple):
    """The layout that a choice gives one of its tensors."""

    choice: Choice
    slot: int

    @property
    def layouts(self) -> list[Splits]:
        return [option.layouts[self.slot] for option in self.choice.options]


class Need(NamedTuple):
    """A value must lie as `port` says: it is either moved there at this moment, or must still be there."""

    moment: int
    port: Port
    moves: bool = False


@dataclass(eq=False, slots=True)
class Value:
    sized: Sized
    home: Port
    born: int
    is_resident: bool = False
    """Whether its first form is held to the end, as a parameter's is."""
    viewed: "tuple[Value, Port] | None" = None
    """The form of another value that is its memory."""
    needs: list[Need] = field(default_factory=list)

    @property
    def last(self) -> int:
        return max((need.moment for need in self.needs), default=self.born - 1)


class Step(NamedTuple):
    edge: Edge
    choice: Choice
    moment: int


class Problem:
    def __init__(self, module: IRModule, graph: Graph, sizing: Sizing, space: Space, prices: Prices) -> None:
        self.space, self.prices = space, prices
        self.steps: list[Step] = []
        self.values: dict[Tensor, Value] = {}
        self._module, self._sizing, self._now = module, sizing, 0
        root = graph.instances[0].signature
        self._parameters = set(tensors_of(root.params))
        self._fixed = {
            tensor: tuple(map(space.cut, tensor.splits)) for tensor in sizing.tensors if tensor.is_fixed
        }
        self._stored: dict[Hashable, Choice] = {}
        self._constants: dict[Hashable, Value] = {}
        self._kernel_hash = cache(structural_hash)
        for edge, choice in self._choices(graph):
            self._hand_over(edge, choice) if edge.is_handover else self._call(edge, choice)
        for tensor in sizing.tensors:
            self._value(tensor, None)
        self._close(list(tensors_of(root.result)))

    @property
    def distinct_values(self) -> list[Value]:
        return list(dict.fromkeys(self.values.values()))

    # Choices

    def _choices(self, graph: Graph) -> Iterator[tuple[Edge, Choice]]:
        calls = {edge: (x, b.value) for x in graph.instances for b, edge in x.edges.items()}
        self._views: set[Edge] = set()
        numbers: dict[Hashable, int] = {}
        options: list[Sequence[Option]] = []
        kinds = []
        for edge in graph.edges:
            site = None
            if not edge.is_handover:
                instance, call = calls[edge]
                assert isinstance(call, Call)
                tensors = [self._sizing.tensors[tensor] for tensor, _ in edge.labelled]
                fixed = [self._fixed.get(tensor) for tensor in edge.results]
                site = SizedCall(self._module, call, edge, tensors, fixed, self._sizing.symbols[instance])
                if site.is_view:
                    self._views.add(edge)
            key = self._kind(site) if site else self._storage_kind(edge.results[0])
            kinds.append(numbers.setdefault(key, len(numbers)))
            if len(numbers) > len(options):
                options.append(
                    call_options(site, self.space, self.prices) if site else self._storage(edge.results[0])
                )
        leaders = representatives(kinds, [len(options[kind]) for kind in kinds])
        choices = {leader: Choice(options[kinds[leader]]) for leader in leaders}
        return zip(graph.edges, (choices[leader] for leader in leaders), strict=True)

    def _kind(self, site: SizedCall) -> Hashable:
        """The same for calls that have the same options."""
        call, factors = site.call, site.edge.factors
        kernel: PrimFunc | None = kernel_of(self._module, call)
        return (
            call.op if isinstance(call.op, Operator) else None,
            call.attrs,
            kernel and self._kernel_hash(kernel),
            tuple(tuple(labels) for _, labels in site.edge.labelled),
            tuple(factors.sizes.items()),
            tuple(site.tensors),
            tuple(site.fixed),
        )

    def _storage_kind(self, tensor: Tensor) -> Hashable:
        return self._sizing.tensors[tensor], self._fixed.get(tensor)

    def _storage(self, tensor: Tensor) -> list[Option]:
        fixed = self._fixed.get(tensor)
        layouts = self.space.layouts(self._sizing.tensors[tensor]) if fixed is None else [fixed]
        return [Option((layout,)) for layout in layouts]

    # Lives

    def _call(self, edge: Edge, choice: Choice) -> None:
        ports = list(map(choice.port, range(len(edge.labelled))))
        operands = self._use(edge.operands, ports)
        self.steps.append(Step(edge, choice, self._now))
        self._now += 2
        for tensor, port in zip(edge.results, ports[len(operands) :], strict=True):
            self.values[tensor] = value = Value(self._sizing.tensors[tensor], port, self._now)
            if edge in self._views:
                value.viewed, value.is_resident = (operands[0], ports[0]), operands[0].is_resident

    def _hand_over(self, edge: Edge, choice: Choice) -> None:
        """A tensor that several branches or calls hand on has the layout that the first one chose."""
        (given,), (taken,) = edge.operands, edge.results
        known, sized = self.values.get(taken), self._sizing.tensors[given]
        home = port = known.home if known else choice.port(0)
        if given.whole.ndim != taken.whole.ndim:
            port = Choice([Option((sized.whole,))]).port(0)
        (operand,) = self._use([given], [port])
        self._now += 1
        if known is None:
            self.values[taken] = Value(
                self._sizing.tensors[taken], home, self._now, operand.is_resident, (operand, port)
            )

    def _use(self, tensors: Sequence[Tensor], ports: Sequence[Port]) -> list[Value]:
        values = list(map(self._value, tensors, ports))
        for offset, (value, port) in enumerate(zip(values, ports, strict=False)):
            value.needs += [Need(self._now + offset, port, moves=True), Need(self._now + len(values), port)]
        self._now += len(values)
        return values

    def _value(self, tensor: Tensor, first_use: Port | None) -> Value:
        """What no step has made is stored. The weights of repeated layers are stored alike."""
        if tensor not in self.values:
            kind, data = self._storage_kind(tensor), tensor.constant and id(tensor.constant.data)
            if (data, kind) not in self._constants or data is None:
                if (kind, first_use) not in self._stored:
                    self._stored[kind, first_use] = Choice(self._storage(tensor))
                is_resident = data is not None or tensor in self._parameters
                home, born = self._stored[kind, first_use].port(0), 0 if is_resident else self._now
                self._constants[data, kind] = Value(self._sizing.tensors[tensor], home, born, is_resident)
            self.values[tensor] = self._constants[data, kind]
        return self.values[tensor]

    def _close(self, results: Sequence[Tensor]) -> None:
        """Hold to the end what the caller holds, and a viewed form for as long as its view."""
        self.moments, returned = self._now + 1, {self.values[tensor] for tensor in results}
        for value in reversed(self.distinct_values):
            if value in returned or (value.is_resident and not value.viewed):
                value.needs.append(Need(self._now, value.home))
            elif value.is_resident and value.needs:
                value.needs.append(Need(value.last, value.home))
            if value.viewed and value.needs:
                viewed, port = value.viewed
                viewed.needs.append(Need(value.last, port))


def essential(needs: Sequence[Need]) -> list[Need]:
    """In order. A form is made once and then held, so only its first move and its last use say anything."""
    ordered = sorted(needs, key=lambda need: need.moment)
    first_moves = {need.port: need for need in reversed(ordered) if need.moves}
    last_uses: Mapping[Port, Need] = {need.port: need for need in ordered if not need.moves}
    return sorted([*first_moves.values(), *last_uses.values()], key=lambda need: need.moment)
