"""The search on one mesh: solve the integer program, apply its solution, and check that with `wb.plan`."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from workbench.collector import bulk_work
from workbench.ir import DeviceMesh, IRModule, Placement, Var
from workbench.planning.plans import Plan
from workbench.planning.search.anchors import Anchor, AnchoredPlacement, with_annotations
from workbench.planning.search.annotation_finder import AnnotationFinder
from workbench.planning.search.annotations import Annotations, by_name
from workbench.planning.search.candidates import Candidate
from workbench.planning.search.cost_model import CostModel, GraphSizes
from workbench.planning.search.formulation import Formulation
from workbench.planning.search.options import OptionTable, SearchSpace
from workbench.planning.search.problem import Assignment, LiveTensor, ScheduledCall, ShardingProblem
from workbench.planning.search.repetition import Repetition
from workbench.planning.search.request import Request
from workbench.planning.text import in_bytes, in_seconds
from workbench.sharding.graph import TensorNode, nodes_in
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.propagation import apply_shardings, propagate
from workbench.sharding.resharding import dims_by_axis
from workbench.transform.distributed.meshes import with_mesh

_SMALL_PROGRAM = 16
"""Up to this many calls, on one or two axes, the search space is not pruned."""
_MOST_ATTEMPTS = 16
_SHARE_FOR_RETRIES = 0.6
"""The rest of the time is kept for finding the least memory, in case all the retries fail."""
_ROUNDING = 1e-6


@dataclass(slots=True)
class _Attempts:
    bound: float = 0
    """No plan within the limit takes fewer seconds."""
    fitting: Candidate | None = None
    seconds: float = 0
    """The time of the `fitting` candidate, as the integer program counts it."""
    too_large: list[Candidate] = field(default_factory=list)
    timed_out: bool = False


class MeshSearch:
    def __init__(self, request: Request, mesh: DeviceMesh) -> None:
        self.mesh, self._request, self._module = mesh, request, with_mesh(request.prepared, mesh)
        self._graph = graph_of(self._module, [request.function])
        self._graph.fix_annotated_operands(sole_uses=True)
        sizes, space = GraphSizes(self._graph, request.sizes), SearchSpace(mesh, allows_idle_axes=False)
        is_small = len(self._graph.edges) <= _SMALL_PROGRAM and space.reshards_freely
        if is_small or any(space.has_idle_axes(sized, x.sharding) for x, sized in sizes.tensors.items()):
            space = replace(space, allows_idle_axes=True)
        # This many solutions that turn out too large are only excluded. After that the limit is lowered too.
        self._exact_attempts = 8 if is_small else 0
        root, costs = self._graph.instances[0], CostModel(mesh, request.hardware)
        given_up = (x for x in root.function.params if x.name in request.own_plan.donated)
        donated = [tensor for param in given_up for tensor in nodes_in(root.trees[param])]
        table = OptionTable(self._module, self._graph, sizes, space, costs, donated)
        repetition = Repetition(self._module, self._graph, sizes)
        self._problem = ShardingProblem(table, self._graph, repetition, donated)
        self._formulation = Formulation(self._problem)
        self._leanest: Candidate | None = None
        self._fastest: dict[float, Candidate] = {}

    def fastest(self, limit: float, deadline: float) -> Candidate:
        """The fastest plan within `limit`. Failing that, the one that needs least memory."""
        for higher, known in self._fastest.items():
            if known.plan.peak_bytes <= limit <= higher and not known.timed_out:
                return known
        tried = self._attempts(limit, deadline)
        found = tried.fitting or self.leanest(deadline)
        timed_out = tried.timed_out or found.timed_out
        baselines = self._baselines(is_in_doubt=timed_out or not tried.fitting)
        best = min([found, *baselines], key=lambda each: rank(each, limit))
        seconds = tried.seconds if best is tried.fitting else best.plan.seconds
        self._fastest[limit] = replace(best, gap=_gap(seconds, tried.bound), timed_out=timed_out)
        return self._fastest[limit]

    def least_seconds(self, limit: float) -> float:
        """No plan within `limit` is faster, as far as the searches so far have shown."""
        if self._leanest and not self._leanest.timed_out and self._leanest.plan.peak_bytes > limit:
            return math.inf
        looser = (known for higher, known in self._fastest.items() if higher >= limit)
        return max((known.plan.seconds * (1 - (known.gap or 0)) for known in looser), default=0.0)

    def leanest(self, deadline: float) -> Candidate:
        """The fastest of the plans that need least memory."""
        if self._leanest is None:
            least = self._formulation.leanest(deadline - time.monotonic())
            tried = _Attempts() if least.assignment is None else self._attempts(least.peak_bytes, deadline)
            best = tried.fitting
            if best is None or not least.is_proved:
                greedy = self._formulation.greedy_assignment()
                assignments = (x for x in (least.assignment, greedy) if x is not None)
                found = [*filter(None, [best]), *tried.too_large, *map(self._candidate, assignments)]
                best = min(found, key=lambda each: rank(each, 0))
                # The program undercounted its leanest solution, so a leaner plan may still exist.
                while least.is_proved and (
                    leaner := self._attempts(best.plan.peak_bytes - 1, deadline).fitting
                ):
                    best = leaner
            self._leanest = replace(best, timed_out=not least.is_proved)
        return self._leanest

    def _attempts(self, limit: float, deadline: float) -> _Attempts:
        """Solve until a plan fits. The program can undercount memory, as when a copy is kept for later."""
        tried, ceiling, excluded = _Attempts(self._formulation.least_seconds), limit, list[Assignment]()
        last_retry = time.monotonic() + (deadline - time.monotonic()) * _SHARE_FOR_RETRIES
        for attempt in range(_MOST_ATTEMPTS):
            seconds = (last_retry if attempt else deadline) - time.monotonic()
            solution = self._formulation.fastest(ceiling, excluded, seconds)
            tried.timed_out |= not solution.is_proved
            if ceiling == limit and math.isfinite(solution.bound):
                tried.bound = max(tried.bound, solution.bound)
            if solution.assignment is None:
                break
            found = self._candidate(solution.assignment)
            if (excess := found.plan.peak_bytes - limit) <= 0:
                tried.fitting, tried.seconds = found, solution.seconds
                break
            tried.too_large.append(found)
            excluded.append(solution.assignment)
            if attempt >= self._exact_attempts:
                ceiling -= excess * 2 ** (attempt - self._exact_attempts)
        return tried

    def _baselines(self, *, is_in_doubt: bool) -> Iterator[Candidate]:
        """Plans from propagation. They can win if the solver is out of time, omits them or overcounts."""
        if self._request.own_meshes:
            yield self._planned(propagate(self._request.module), list, self._request.own_plan)
        if is_in_doubt:
            yield from self._data_parallel

    @cached_property
    def _data_parallel(self) -> list[Candidate]:
        """Data parallelism over the first parameter, and its fully sharded form over every matrix too."""
        root = self._graph.instances[0]
        ranks = [
            (param, x.global_type.ndim)
            for param in root.function.params
            if isinstance(x := root.trees[param], TensorNode) and not x.is_fixed and x.global_type.dims
        ]
        inputs, weights = [param for param, _ in ranks[:1]], [param for param, ndim in ranks[1:] if ndim > 1]
        groups = [inputs, inputs + weights] if weights else [inputs]
        return [self._sharded_by_rows(params) for params in groups if params]

    def _sharded_by_rows(self, params: Sequence[Var]) -> Candidate:
        rows = Placement([0] * len(self.mesh.shape))
        annotated = with_annotations(self._module, self.mesh, dict.fromkeys(map(Anchor, params), rows))
        return self._planned(propagate(annotated), lambda: [(list(map(Anchor, params)), rows)])

    def _candidate(self, assignment: Assignment) -> Candidate:
        for tensor, var in self._problem.stated.items():
            if not tensor.is_fixed:
                tensor.mesh, tensor.dims = self.mesh, dims_by_axis(var.value(assignment))
        for edge, decision, _ in self._problem.steps:
            edge.mesh, edge.factor_axes = self.mesh, decision.option(assignment).factor_axes
        _record_reasons(self._problem, assignment)
        module = apply_shardings(self._graph, self._module, [self._request.function])
        finder = partial(
            AnnotationFinder, self._request.module, self._module, self._graph, self._problem, assignment
        )
        return self._planned(module, lambda: finder().annotations())

    def _planned(
        self, module: IRModule, find: Callable[[], Sequence[AnchoredPlacement]], known: Plan | None = None
    ) -> Candidate:
        """`find` gives the annotations from which propagation makes this module."""
        plan = known or self._request.plan(module)

        def is_reproduced_by(annotated: IRModule) -> bool:
            again = self._request.plan(annotated)
            is_as_fast = math.isclose(again.seconds, plan.seconds, rel_tol=_ROUNDING)
            return is_as_fast and again.peak_bytes <= plan.peak_bytes

        @bulk_work()
        def annotate() -> Annotations:
            return by_name(self._request.module, self.mesh, find(), is_reproduced_by)

        return Candidate("", self.mesh, module, plan, _annotate=annotate)


def rank(candidate: Candidate, limit: float) -> tuple[float, ...]:
    """A sort key: the fastest that fits comes first, or else the leanest. Ties go to fewer mesh axes."""
    plan, axes = candidate.plan, len(candidate.mesh.shape) if candidate.mesh else 0
    return plan.peak_bytes * (plan.peak_bytes > limit), float(f"{plan.seconds:.9g}"), axes


def _gap(seconds: float, bound: float) -> float:
    share = 1 - bound / seconds if seconds else 0.0
    return share if share > _ROUNDING else 0.0


def _record_reasons(problem: ShardingProblem, assignment: Assignment) -> None:
    """Note on each tensor why the search chose its sharding, for `wb.why_sharded`."""
    one_of_each = {step.decision: step for step in problem.steps}
    texts = {decision: _call_reason(step, assignment) for decision, step in one_of_each.items()}
    reasons = {x: texts[step.decision] for step in problem.steps for x in step.edge.results}
    for tensor, value in problem.values.items():
        if not tensor.is_fixed:
            tensor.reason = reasons.get(tensor) or _storage_reason(problem, value, assignment)


def _call_reason(step: ScheduledCall, assignment: Assignment) -> str:
    options, edge = step.decision.options, step.edge
    chosen, replicated, best = step.decision.option(assignment), options[0], min(x.seconds for x in options)
    if len(options) == 1:
        return "this call cannot be split"
    if not best and not chosen.seconds:
        return "this call takes no time under any sharding, so it follows its neighbours"
    text = f"this call takes {in_seconds(chosen.seconds)}"
    if any(map(edge.factors.is_reduced, chosen.factor_axes)):
        text += " with the reduction of its partial results"
    if chosen is not replicated:
        text += f", against {in_seconds(replicated.seconds)} if replicated"
    if chosen.seconds > best * 1.001:
        text += f". Alone it could take {in_seconds(best)}, but that costs more in resharding or in memory"
    return text


def _storage_reason(problem: ShardingProblem, value: LiveTensor, assignment: Assignment) -> str:
    if value.viewed:
        return "it is passed on with this placement"
    initial, *needed = (var.value(assignment) for var in (value.initial, *(x.var for x in value.uses)))
    held, full, most = (
        max(problem.costs.shard_bytes(value.sized, sharding) for sharding in shardings)
        for shardings in ([initial], [value.sized.replicated], [initial, *needed])
    )
    share = f"{in_bytes(held)} of its {in_bytes(full)}" if held < full else f"all its {in_bytes(full)}"
    if all(sharding == initial for sharding in needed):
        return f"a device holds {share}, in the placement that its uses need"
    if most > held:
        return f"a device holds {share}, and gathers {in_bytes(most)} only while that is used"
    return f"a device holds {share}, from which its uses are served at least cost"
