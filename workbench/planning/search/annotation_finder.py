"""Finding a few annotations from which propagation reproduces a sharding that the search found.

The method is greedy. Propagation runs on the annotations so far, and the first call that it shards
differently gets another annotation, in every layer at once. When all calls agree, each annotation is removed
in turn, and is dropped if that causes no new mismatch.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from workbench.analysis import nested_bindings
from workbench.ir import Call, IRModule, Tuple, Var, tensor_of
from workbench.planning.search.anchors import Anchor, AnchoredPlacement, with_annotations
from workbench.planning.search.problem import Assignment, Decision, ScheduledCall, ShardingProblem
from workbench.progress import Progress
from workbench.sharding.factor_propagation import propagate_graph, required_shardings
from workbench.sharding.graph import ShardingEdge, ShardingGraph, TensorNode, nodes_in
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.resharding import Sharding, placement_of
from workbench.sharding.strategy import Strategy, typical_elements
from workbench.sharding.trees import tensors_in


class _Hint(NamedTuple):
    """One annotation, at the same anchor of every layer."""

    anchors: tuple[Anchor, ...]
    sharding: Sharding


class AnnotationFinder:
    def __init__(
        self,
        given: IRModule,
        module: IRModule,
        graph: ShardingGraph,
        problem: ShardingProblem,
        assignment: Assignment,
    ) -> None:
        """`module` is what was searched. Only what it shares with the `given` one can be annotated."""
        self._given = {binding.var: binding.value for binding in nested_bindings(given)}
        self._module, self._graph, self._problem, self._assignment = module, graph, problem, assignment
        self._mesh = problem.space.mesh
        self._bindings = {edge: binding for x in graph.instances for binding, edge in x.edges.items()}
        self._edges = {binding.var: edge for edge, binding in self._bindings.items()}
        self._variables: dict[TensorNode, Var] = {}
        for instance in graph.instances:
            for var, tree in instance.trees.items():
                is_plain = tensor_of(var.struct_info) is var.struct_info
                if isinstance(tree, TensorNode) and is_plain and (tree.is_input or var in self._given):
                    self._variables.setdefault(tree, var)
        self._alike: defaultdict[object, list[Var]] = defaultdict(list)
        for tensor, var in self._variables.items():
            self._alike[self._role(tensor)].append(var)
        self._layers: defaultdict[Decision, list[Var]] = defaultdict(list)
        for step in problem.steps:
            self._layers[step.decision].append(self._bindings[step.edge].var)
        self._matches: dict[object, bool] = {}

    def annotations(self) -> list[AnchoredPlacement]:
        hints: list[_Hint] = []
        with Progress("Finding the annotations") as progress:
            while True:
                mismatches = list(self._mismatches(hints))
                taken = {anchor for hint in hints for anchor in hint.anchors}
                usable = (x for fixes in mismatches for x in fixes if all(map(self._is_given, x.anchors)))
                fix = next((x for x in usable if taken.isdisjoint(x.anchors)), None)
                if fix is None:
                    break
                hints.append(fix)
                progress.done += 1
            for hint in sorted(hints, key=self._is_on_inputs):
                others = [each for each in hints if each is not hint]
                if len(list(self._mismatches(others))) <= len(mismatches):
                    hints = others
                progress.done += 1
        order = {var: at for at, var in enumerate(v for x in self._graph.instances for v in x.trees)}

        def position(hint: _Hint) -> tuple[int, bool, bool]:
            var, operand, is_storage = hint.anchors[0]
            return order[var], operand is None, not is_storage

        hints.sort(key=position)
        taken = {anchor for hint in hints for anchor in hint.anchors}
        return [(self._simplest(x.anchors, taken), placement_of(self._mesh, x.sharding)) for x in hints]

    # Comparing

    def _mismatches(self, hints: Sequence[_Hint]) -> Iterator[Iterable[_Hint]]:
        """For each difference from the solution, the hints that may remove it, likeliest first."""
        trial = self._propagated(hints)
        defined = {anchor.var for hint in hints for anchor in hint.anchors if anchor.operand is None}
        calls = (edge for edge in trial.edges if not edge.is_data_flow)
        for step, edge in zip(self._problem.steps, calls, strict=True):
            if not self._has_chosen_strategy(step, edge):
                yield self._fixes(step, edge)
            for position, (wanted, found) in enumerate(zip(step.edge.operands, edge.operands, strict=True)):
                if wanted.constant is not None and _unannotated(found).sharding != self._sharding(wanted):
                    yield [self._at_use(step, position, is_storage=True)]
            for wanted, found in zip(step.edge.results, edge.results, strict=True):
                if self._variables.get(wanted) not in defined and found.sharding != self._sharding(wanted):
                    yield self._at_definition(wanted)
        params = (nodes_in(graph.instances[0].signature.params) for graph in (self._graph, trial))
        for wanted, found in zip(*params, strict=True):
            if found.sharding != self._sharding(wanted):
                yield self._at_definition(wanted)

    def _propagated(self, hints: Sequence[_Hint]) -> ShardingGraph:
        graph = graph_of(self._annotated(hints), [self._graph.instances[0].name])
        # With no annotation at all, this alone leaves everything replicated.
        for tensor in graph.instances[0].tensors[:1]:
            tensor.mesh = self._mesh
            propagate_graph(graph)
        return graph

    def _has_chosen_strategy(self, step: ScheduledCall, edge: ShardingEdge) -> bool:
        key = step.decision, *(tensor.sharding for tensor in edge.tensors)
        if key not in self._matches:
            chosen = Strategy(self._mesh, edge.factors, step.decision.option(self._assignment).factor_axes)
            operands, results = required_shardings(edge)
            wanted = [chosen.sharding(labels) for _, labels in edge.labelled]
            self._matches[key] = [tensor.sharding for tensor in (*operands, *results)] == wanted
        return self._matches[key]

    # Candidate annotations

    def _fixes(self, step: ScheduledCall, edge: ShardingEdge) -> Iterator[_Hint]:
        needed = step.decision.option(self._assignment).shardings
        differing = [at for at, found in enumerate(edge.operands) if found.sharding != needed[at]]
        operands = step.edge.operands
        unchanged = [operands[at] for at in differing if self._sharding(operands[at]) == needed[at]]
        # The largest tensor's sharding spreads furthest, since propagation reshards the smaller ones.
        tensors = sorted(unchanged + step.edge.results, key=lambda x: -typical_elements(x.global_type))
        hints = [hint for wanted in tensors for hint in self._at_definition(wanted)]
        hints += (self._at_use(step, position) for position in differing)
        yield from sorted(hints, key=lambda hint: not self._is_on_inputs(hint))

    def _is_given(self, anchor: Anchor) -> bool:
        if anchor.operand is None:
            return True
        call = self._given.get(anchor.var)
        operands = list(tensors_in(Tuple(call.args).struct_info)) if isinstance(call, Call) else []
        ranks = [each.ndim for each in map(tensor_of, operands) if each]
        return ranks == [each.global_type.ndim for each in self._edges[anchor.var].operands]

    def _is_on_inputs(self, hint: _Hint) -> bool:
        """Parameters and weights are preferred: the user knows their names, which outlast most edits."""
        var, position, _ = hint.anchors[0]
        if position is None:
            return var in self._graph.instances[0].function.params
        constant = self._edges[var].operands[position].constant
        return constant is not None and constant.weight is not None

    def _at_definition(self, tensor: TensorNode) -> Iterator[_Hint]:
        if tensor in self._variables:
            variables = dict.fromkeys(self._alike[self._role(tensor)])
            yield _Hint(tuple(map(Anchor, variables)), self._sharding(tensor))

    def _at_use(self, step: ScheduledCall, position: int, *, is_storage: bool = False) -> _Hint:
        users = dict.fromkeys(self._layers[step.decision])
        anchors = tuple(Anchor(user, position, is_storage) for user in users)
        needed = step.decision.option(self._assignment).shardings[position]
        return _Hint(anchors, self._sharding(step.edge.operands[position]) if is_storage else needed)

    def _role(self, tensor: TensorNode) -> object:
        return self._problem.stated[tensor], tensor.global_type

    def _sharding(self, tensor: TensorNode) -> Sharding:
        return self._problem.stated[tensor].value(self._assignment)

    # Writing

    def _annotated(self, hints: Sequence[_Hint]) -> IRModule:
        placements = {anchor: placement_of(self._mesh, x.sharding) for x in hints for anchor in x.anchors}
        return with_annotations(self._module, self._mesh, placements)

    def _simplest(self, anchors: Sequence[Anchor], taken: set[Anchor]) -> Sequence[Anchor]:
        """To annotate the only use of a variable is to annotate the variable, unless that has one already."""
        variables = []
        for user, position, _ in anchors:
            operand = None if position is None else self._edges[user].operands[position]
            if operand not in self._variables or operand.use_count > 1:
                return anchors
            variables.append(Anchor(self._variables[operand]))
        return variables if taken.isdisjoint(variables) else anchors


def _unannotated(operand: TensorNode) -> TensorNode:
    """The tensor that an operand's chain of annotations starts from."""
    edge, position = operand.edges[0]
    return _unannotated(edge.operands[0]) if edge.is_data_flow and position == 1 else operand
