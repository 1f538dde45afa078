"""Growing a graph call by call, and varying one that exists."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from math import sqrt
from random import Random

from workbench.errors import WorkbenchError
from workbench.ir import Constant, Expr, StructInfo, TensorStructInfo
from workbench.ops import Operator
from workbench.ops.signatures import Parameter
from workbench.tracing.fuzzing.calls import CallDrawer
from workbench.tracing.fuzzing.graphs import Graph, Node
from workbench.tracing.fuzzing.parameters import takes_several, tensor_parameters, tensors_of, with_tensors
from workbench.tracing.fuzzing.swarms import Swarm


class GraphGenerator:
    def __init__(self, random: Random, operators: Sequence[Operator]) -> None:
        self._random, self.operators, self._calls = random, operators, CallDrawer(random)
        self._tried: Counter[tuple[Operator, Parameter]] = Counter()
        """How often a result of the operator has been offered to the parameter of another."""
        self._forms: Counter[Hashable] = Counter()
        self._swarm_count = 0

    def swarm(self) -> Swarm:
        """The patterns of common operators are soon all tried, so later swarms turn to the others."""
        self._swarm_count += 1
        return Swarm.draw(self._random, self.operators, breadth=min(0.2 + self._swarm_count / 150, 0.75))

    def grown(self, graph: Graph, count: int, swarm: Swarm) -> Graph:
        """`graph` with `count` more calls, or fewer if the swarm's operators seldom fit."""
        self._calls.start(grown := graph.only(graph.nodes), swarm)
        for _ in range(3 * count):
            if len(grown.nodes) == len(graph.nodes) + count:
                break
            if grown.nodes and self._random.random() < 0.15:
                self._branch(self._random.choice(grown.nodes[-4:]), swarm)
            elif self._random.random() < 0.1 or not self._extend(swarm):
                self._calls.add(self._random.choice(swarm.operators), {}, 12)
        return grown

    def _extend(self, swarm: Swarm) -> bool:
        """Adds a call on an earlier result. Of a few ways to, those that have been tried least come first."""
        random, nodes, edges = self._random, self._calls.graph.nodes, []
        for op in random.choices(swarm.operators, k=10 if nodes else 0):
            node = random.choice(nodes if random.random() < 0.6 else nodes[-3:])
            result, parameters = random.choice(node.results), tensor_parameters(op)
            if parameters and self._calls.may_take(op, result):
                edges.append((node.op, random.choice(parameters[:2]), op, result))
        for producer, parameter, op, result in sorted(edges, key=lambda edge: self._tried[edge[:2]])[:2]:
            self._tried[producer, parameter] += 1
            if self._calls.add(op, {parameter: [result] if takes_several(parameter) else result}, 5):
                return True
        return False

    def _branch(self, node: Node, swarm: Swarm) -> None:
        """Repeats a call on some of the same operands, as parallel layers do, and may then join the two."""

        def sibling(tensor: Expr) -> Expr:
            others = [var for var in self._calls.alike(tensor)[-3:] if var not in (tensor, *node.results)]
            if self._random.random() < 0.45:
                return tensor
            if others and self._random.random() < 0.5:
                return self._random.choice(others)
            return self._leaf_like(tensor, tensor.struct_info)

        arguments = {each: with_tensors(each, value, sibling) for each, value in node.arguments.items()}
        twin = self._calls.add(node.op, arguments, 1)
        pair = (node.results[0], twin.results[0]) if twin else ()
        for op in self._random.choices(swarm.operators, k=3 if pair else 0):
            parameters = tensor_parameters(op)
            is_list = any(map(takes_several, parameters[:1]))
            given = {parameters[0]: pair} if is_list else dict(zip(parameters, pair, strict=False))
            if (is_list or len(given) == 2) and self._calls.add(op, given, 3):
                return

    def _leaf_like(self, tensor: Expr, struct_info: StructInfo) -> Expr:
        assert isinstance(struct_info, TensorStructInfo)
        with suppress(WorkbenchError):
            return self._calls.leaf(struct_info, is_constant=isinstance(tensor, Constant))
        return tensor

    def varied(self, graph: Graph) -> Graph:
        """The same operators, wired alike, on other inputs and attributes. Of a few, it is the most novel."""
        drawn = [each for _ in range(4) if (each := self._redrawn(graph))] or [graph]
        chosen = min(drawn, key=lambda each: sum(sqrt(self._forms[form]) for form in _forms_in(each)))
        self._forms.update(_forms_in(chosen))
        return chosen

    def _redrawn(self, graph: Graph) -> Graph | None:
        swarm, rate = self.swarm(), self._random.choice([0.3, 0.6, 1])
        if self._random.random() < 0.5:  # Where all sizes are equal, a wrong rewrite still type-checks.
            swarm = replace(swarm, sizes=[self._random.choice([2, 3])])
        self._calls.start(varied := Graph(), swarm)
        successors: dict[Expr, Expr] = {}
        retyped: dict[StructInfo, StructInfo] = {}

        def successor(tensor: Expr) -> Expr:
            if tensor in successors:
                return successors[tensor]
            # Inputs that had one type tend to need one type, as the operands of a `concat` do.
            follows = tensor.struct_info in retyped and self._random.random() < 0.7
            if isinstance(tensor, Constant) and not follows:
                return tensor
            return self._leaf_like(tensor, retyped[tensor.struct_info] if follows else tensor.struct_info)

        for node in graph.nodes:
            old = node.arguments
            for attempt in range(12):
                kept = {
                    each: with_tensors(each, value, successor)
                    for each, value in old.items()
                    if any(tensor in successors for tensor in tensors_of(each, value))
                    or self._random.random() > rate + attempt / 16
                }
                if new := self._calls.add(node.op, kept, 4):
                    break
            else:
                return None
            for each, value in new.arguments.items():
                for before, after in zip(tensors_of(each, old[each]), tensors_of(each, value), strict=False):
                    if before not in successors:
                        successors[before], retyped[before.struct_info] = after, after.struct_info
            successors.update(zip(node.results, cycle(new.results)))
        return varied


def _forms_in(graph: Graph) -> Iterator[Hashable]:
    """The traits of each call that a pass may overlook, with no regard to the exact sizes."""
    for index, node in enumerate(graph.nodes):
        arguments = node.arguments
        shapes = [x.struct_info.shape for each, value in arguments.items() for x in tensors_of(each, value)]
        highest = max(map(len, shapes), default=0)
        yield index, node.op, *(highest - len(shape) for shape in shapes)
        yield index, node.op, *((len(shape), 1 in shape) for shape in shapes)
        yield index, node.op, *node.call.attrs.values()
