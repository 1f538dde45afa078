"""The few annotations from which propagation arrives at a plan that the search found.

Propagation is run on what there is so far. The first call that it lays out otherwise gets another annotation,
in every layer at once. When all agree, each annotation is left out in turn, and dropped if it is not missed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from workbench.ir import IRModule, Placement, Var, tensor_of
from workbench.planning.search.annotator import Spot, with_annotations
from workbench.planning.search.candidates import Annotation, Annotations
from workbench.planning.search.lives import Choice, Picks
from workbench.planning.search.problem import Problem, Step
from workbench.planning.search.space import dims_by_axis
from workbench.progress import Progress
from workbench.sharding.graph import Edge, Graph, Tensor, tensors_of
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.needs import needs_of
from workbench.sharding.routes import Splits
from workbench.sharding.solver import solve
from workbench.sharding.strategy import Strategy, typical_elements


class _Hint(NamedTuple):
    """One annotation, at the same spot of every layer."""

    spots: tuple[Spot, ...]
    splits: Splits


class Reproduction:
    def __init__(self, module: IRModule, graph: Graph, problem: Problem, picks: Picks) -> None:
        self._module, self._graph, self._problem, self._picks = module, graph, problem, picks
        self._mesh = problem.space.mesh
        self._bindings = {edge: binding for x in graph.instances for binding, edge in x.edges.items()}
        self._variables: dict[Tensor, Var] = {}
        for instance in graph.instances:
            for var, held in instance.held.items():
                if isinstance(held, Tensor) and tensor_of(var.struct_info) is var.struct_info:
                    self._variables.setdefault(held, var)
        self._alike: defaultdict[object, list[Var]] = defaultdict(list)
        for tensor, var in self._variables.items():
            self._alike[self._role(tensor)].append(var)
        self._layers: defaultdict[Choice, list[Var]] = defaultdict(list)
        for step in problem.steps:
            self._layers[step.choice].append(self._bindings[step.edge].var)
        self._agreements: dict[object, bool] = {}

    def annotations(self, is_reproduced_by: Callable[[IRModule], bool]) -> Annotations:
        hints: list[_Hint] = []
        with Progress("Finding the annotations") as progress:
            while True:
                faults = list(self._faults(hints))
                taken = {spot for hint in hints for spot in hint.spots}
                remedy = next((x for remedies in faults for x in remedies if taken.isdisjoint(x.spots)), None)
                if remedy is None:
                    break
                hints.append(remedy)
                progress.done += 1
            for hint in list(hints):
                others = [each for each in hints if each is not hint]
                if len(list(self._faults(others))) <= len(faults):
                    hints = others
                progress.done += 1
        order = {var: at for at, var in enumerate(v for x in self._graph.instances for v in x.held)}
        hints.sort(
            key=lambda hint: (
                order[hint.spots[0].var],
                hint.spots[0].operand is None,
                not hint.spots[0].stores,
            )
        )
        annotated = self._annotated(hints)
        return Annotations(
            self._mesh, tuple(map(self._described, hints)), annotated, is_reproduced_by(annotated)
        )

    # Comparing

    def _faults(self, hints: Sequence[_Hint]) -> Iterator[Iterable[_Hint]]:
        """For each thing that propagation does otherwise, the hints that may mend it, likeliest first."""
        trial = self._propagated(hints)
        made = {spot.var for hint in hints for spot in hint.spots if spot.operand is None}
        calls = (edge for edge in trial.edges if not edge.is_handover)
        for step, edge in zip(self._problem.steps, calls, strict=True):
            if not self._runs_alike(step, edge):
                yield self._remedies(step, edge)
            for position, (wanted, found) in enumerate(zip(step.edge.operands, edge.operands, strict=True)):
                if wanted.constant is not None and _stored(found).splits != self._layout(wanted):
                    yield [self._at_use(step, position, stores=True)]
            for wanted, found in zip(step.edge.results, edge.results, strict=True):
                if self._variables.get(wanted) not in made and found.splits != self._layout(wanted):
                    yield list(self._where_made(wanted))
        params = (tensors_of(graph.instances[0].signature.params) for graph in (self._graph, trial))
        for wanted, found in zip(*params, strict=True):
            if found.splits != self._layout(wanted):
                yield list(self._where_made(wanted))

    def _propagated(self, hints: Sequence[_Hint]) -> Graph:
        graph = graph_of(self._annotated(hints), [self._graph.instances[0].name])
        # With no annotation at all, this alone leaves everything whole.
        for tensor in graph.instances[0].tensors[:1]:
            tensor.mesh = self._mesh
            solve(graph)
        return graph

    def _runs_alike(self, step: Step, edge: Edge) -> bool:
        key = step.choice, *(tensor.splits for tensor, _ in edge.labelled)
        if key not in self._agreements:
            chosen = Strategy(self._mesh, edge.factors, step.choice.taken(self._picks).cutting)
            operands, results = needs_of(edge)
            wanted = [chosen.splits(labels) for _, labels in edge.labelled]
            self._agreements[key] = [tensor.splits for tensor in (*operands, *results)] == wanted
        return self._agreements[key]

    # Mending

    def _remedies(self, step: Step, edge: Edge) -> Iterator[_Hint]:
        needed = step.choice.taken(self._picks).layouts
        astray = [at for at, found in enumerate(edge.operands) if found.splits != needed[at]]
        unmoved = [
            step.edge.operands[at] for at in astray if self._layout(step.edge.operands[at]) == needed[at]
        ]
        # The largest tensor's layout spreads furthest, since propagation moves the smaller ones.
        for wanted in sorted([*unmoved, *step.edge.results], key=lambda x: -typical_elements(x.whole)):
            yield from self._where_made(wanted)
        for position in astray:
            yield self._at_use(step, position)

    def _where_made(self, tensor: Tensor) -> Iterator[_Hint]:
        if tensor in self._variables:
            yield _Hint(
                tuple(map(Spot, dict.fromkeys(self._alike[self._role(tensor)]))), self._layout(tensor)
            )

    def _at_use(self, step: Step, position: int, *, stores: bool = False) -> _Hint:
        spots = tuple(Spot(user, position, stores) for user in dict.fromkeys(self._layers[step.choice]))
        needed = step.choice.taken(self._picks).layouts[position]
        return _Hint(spots, self._layout(step.edge.operands[position]) if stores else needed)

    def _role(self, tensor: Tensor) -> object:
        return self._problem.stated[tensor], tensor.whole

    def _layout(self, tensor: Tensor) -> Splits:
        return self._problem.stated[tensor].layout(self._picks)

    # Writing

    def _placement(self, hint: _Hint) -> Placement:
        return Placement(map(dims_by_axis(hint.splits).get, range(len(self._mesh.shape))))

    def _annotated(self, hints: Sequence[_Hint]) -> IRModule:
        placements = {spot: self._placement(hint) for hint in hints for spot in hint.spots}
        return with_annotations(self._module, self._mesh, placements)

    def _described(self, hint: _Hint) -> Annotation:
        first = hint.spots[0]
        if first.operand is None:
            return Annotation(tuple(spot.var.name for spot in hint.spots), self._placement(hint))
        edges = {binding.var: edge for edge, binding in self._bindings.items()}
        operands = [edges[spot.var].operands[first.operand] for spot in hint.spots]
        variables = [self._variables.get(each) for each in operands]
        names = tuple("constant" if var is None else var.name for var in variables)
        is_sole_use = all(var is not None for var in variables) and all(x.use_count == 1 for x in operands)
        users = () if is_sole_use else tuple(spot.var.name for spot in hint.spots)
        return Annotation(names, self._placement(hint), users)


def _stored(operand: Tensor) -> Tensor:
    """What an operand is, before the annotations that were put on it."""
    edge, position = operand.edges[0]
    return _stored(edge.operands[0]) if edge.is_handover and position == 1 else operand
