"""Following a graph in the order that it runs, to find the choices to make and the life of each value.

Time passes in moments. A call takes one to move each operand, one to run, and one to land its results.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from workbench.planning.search.layers import representatives
from workbench.planning.search.lives import Choice, Need, Port, Value
from workbench.planning.search.menu import Menu
from workbench.planning.search.options import Option
from workbench.sharding.graph import Edge, Graph, Tensor, tensors_of


class Step(NamedTuple):
    edge: Edge
    choice: Choice
    moment: int


class Problem:
    def __init__(self, menu: Menu, graph: Graph) -> None:
        self.space, self.prices = menu.space, menu.prices
        self.steps: list[Step] = []
        self.values: dict[Tensor, Value] = {}
        self.stated: dict[Tensor, Port] = {}
        """The layout in each tensor's type. After an annotation, that is not the first form of its value."""
        self._menu, self._sized, self._now = menu, menu.sizing.tensors, 0
        root = graph.instances[0].signature
        self._parameters, self._results = set(tensors_of(root.params)), set(tensors_of(root.result))
        self._stored: dict[Hashable, Choice] = {}
        self._constants: dict[Hashable, Value] = {}

        offers = list(map(menu.offer, graph.edges))
        leaders = representatives(offers, [len(offer.options) for offer in offers])
        choices = {leader: Choice(offers[leader].options) for leader in leaders}
        for edge, offer, leader in zip(graph.edges, offers, leaders, strict=True):
            if edge.is_handover:
                self._hand_over(edge.operands[0], edge.results[0], choices[leader].port(0))
            else:
                self._call(edge, choices[leader], is_view=offer.is_view)
        for tensor in self._sized:
            self._value(tensor, None)
        self.distinct_values = list(dict.fromkeys(self.values.values()))
        self.moments = self._now + 1
        self._close()

    def _call(self, edge: Edge, choice: Choice, *, is_view: bool) -> None:
        ports = list(map(choice.port, range(len(edge.labelled))))
        operands = self._use(edge.operands, ports)
        self.steps.append(Step(edge, choice, self._now))
        self._now += 2
        for tensor, port in zip(edge.results, ports[len(operands) :], strict=True):
            self._add(tensor, Value(self._sized[tensor], port, self._now))
            if is_view:
                self.values[tensor].view(operands[0], ports[0])
        for tensor in edge.results:
            if tensor.is_fixed:
                self._restate(tensor, tensor, self._storage(tensor, choice))

    def _hand_over(self, given: Tensor, taken: Tensor, free: Port) -> None:
        """A tensor that several branches or calls hand on has the layout that the first one chose."""
        is_alike, owners = given.whole.ndim == taken.whole.ndim, self._menu.sizing.owners
        is_merged = not taken.is_input and len(taken.edges) - taken.use_count > 1
        if is_alike and not is_merged and taken not in self.values:
            if taken.is_fixed and not taken.is_input and owners[given] is owners[taken]:
                return self._restate(given, taken, free)
            if taken in self._results:
                self._value(given, None)
                return self._restate(given, taken, self.stated[given])
        home = self.stated.get(taken, free if is_alike or taken.is_fixed else self._whole(taken))
        port = home if is_alike else self._whole(given)
        (operand,) = self._use([given], [port])
        self._now += 1
        if taken not in self.values:
            self._add(taken, Value(self._sized[taken], home, self._now))
            if not is_merged:
                self.values[taken].view(operand, port)
        elif is_merged and not self.values[taken].needs:  # an `if` has its result only after its last branch
            self.values[taken].born = self._now
        return None

    def _whole(self, tensor: Tensor) -> Port:
        return Choice([Option((self._sized[tensor].whole,))]).port(0)

    def _restate(self, given: Tensor, taken: Tensor, port: Port) -> None:
        """Within one function a moved tensor is one more form of its value, and the others stay at hand."""
        if self.stated.get(given) == port:
            self.values[taken] = self.values[given]
        else:
            (self.values[taken],) = self._use([given], [port])
            self._now += 1
        self.stated[taken] = port

    def _use(self, tensors: Sequence[Tensor], ports: Sequence[Port]) -> list[Value]:
        values = list(map(self._value, tensors, ports))
        for offset, (value, port) in enumerate(zip(values, ports, strict=False)):
            value.needs += [Need(self._now + offset, port, moves=True), Need(self._now + len(values), port)]
        self._now += len(values)
        return values

    def _value(self, tensor: Tensor, first_use: Port | None) -> Value:
        """What no step has made is stored: once, if it is the same constant as another."""
        if tensor not in self.values:
            is_resident = tensor.constant is not None or tensor in self._parameters
            home = self._storage(tensor, first_use)
            value = Value(self._sized[tensor], home, 0 if is_resident else self._now, is_resident)
            if tensor.constant is not None:
                same = id(tensor.constant.data), self._menu.storage(tensor)
                value = self._constants.setdefault(same, value)
            self._add(tensor, value)
        return self.values[tensor]

    def _storage(self, tensor: Tensor, role: Hashable) -> Port:
        """Tensors that have one role, as the weights of repeated layers do, are stored alike."""
        offer = self._menu.storage(tensor)
        return self._stored.setdefault((offer, role), Choice(offer.options)).port(0)

    def _add(self, tensor: Tensor, value: Value) -> None:
        self.values[tensor], self.stated[tensor] = value, value.home

    def _close(self) -> None:
        """Hold to the end what the caller holds, and a viewed form for as long as its view."""
        for tensor in filter(self._results.__contains__, self.values):
            self.values[tensor].needs.append(Need(self._now, self.stated[tensor]))
        for value in reversed(self.distinct_values):
            if value.is_resident and (value.needs or not value.viewed):
                value.needs.append(Need(value.last if value.viewed else self._now, value.home))
            if value.viewed and value.needs:
                viewed, port = value.viewed
                viewed.needs.append(Need(value.last, port))
