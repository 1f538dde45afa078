"""The search on one mesh. The integer program proposes, and `wb.plan` has the last word."""

import math
import time
from dataclasses import replace

from workbench.ir import DeviceMesh
from workbench.planning.search.candidates import Annotations, Candidate
from workbench.planning.search.formulation import Formulation, Picks
from workbench.planning.search.prices import Prices
from workbench.planning.search.problem import Problem
from workbench.planning.search.reasons import explain
from workbench.planning.search.reproduction import Reproduction
from workbench.planning.search.request import Request
from workbench.planning.search.sizing import Sizing
from workbench.planning.search.space import Space
from workbench.sharding.graph import Graph
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.propagation import laid_out_as
from workbench.transform.distributed.annotate_sharding import with_mesh

_MOST_ROUNDS = 12
_EXACT_ROUNDS = 4
"""So many plans that turn out too large are only ruled out. After that, the limit is also lowered."""


class MeshSearch:
    def __init__(self, request: Request, mesh: DeviceMesh) -> None:
        self.mesh, self._request, self._module = mesh, request, with_mesh(request.module, mesh)
        self._graph = _constrained(graph_of(self._module, [request.function]))
        sizing = Sizing(self._graph, request.sizes)
        space = Space(mesh, allows_idle_axes=False)
        annotated = (
            pair for x in sizing.tensors.items() for pair in zip(x[1].shape, x[0].splits, strict=True)
        )
        if any(space.idles(size, space.cut(axes)) for size, axes in annotated):
            space = replace(space, allows_idle_axes=True)
        self._problem = Problem(self._module, self._graph, sizing, space, Prices(mesh, request.hardware))
        self._formulation = Formulation(self._problem)
        self._leanest: Candidate | None = None

    def fastest(self, limit: float, deadline: float) -> Candidate:
        """The fastest plan within `limit`. Failing that, the one that needs least memory."""
        ceiling, excluded, bound, is_proved = limit, list[Picks](), self._formulation.least_seconds, True
        for attempt in range(_MOST_ROUNDS):
            solution = self._formulation.fastest(ceiling, excluded, deadline - time.monotonic())
            is_proved &= solution.is_proved
            if attempt <= _EXACT_ROUNDS and math.isfinite(solution.bound):
                bound = max(bound, solution.bound)
            if solution.picks is None:
                break
            found = self._candidate(solution.picks)
            if (excess := found.plan.peak_bytes - limit) <= 0:
                return replace(found, gap=_gap(solution.seconds, bound), timed_out=not is_proved)
            excluded.append(solution.picks)
            if attempt >= _EXACT_ROUNDS:
                ceiling -= excess * 2 ** (attempt - _EXACT_ROUNDS)
        found = self.leanest(deadline)
        return replace(found, gap=_gap(found.plan.seconds, bound), timed_out=found.timed_out or not is_proved)

    def leanest(self, deadline: float) -> Candidate:
        if self._leanest is None:
            solution = self._formulation.leanest(deadline - time.monotonic())
            picks = [solution.picks] if solution.picks is not None else []
            if not solution.is_proved or not picks:
                picks.append(self._formulation.quick_picks())
            found = min(map(self._candidate, picks), key=lambda each: each.plan.peak_bytes)
            self._leanest = replace(found, timed_out=not solution.is_proved)
        return self._leanest

    def _candidate(self, picks: Picks) -> Candidate:
        for tensor, value in self._problem.values.items():
            if not tensor.is_fixed:
                splits = value.home.layouts[picks[value.home.choice]]
                tensor.mesh, tensor.dims = (
                    self.mesh,
                    {a: dim for dim, axes in enumerate(splits) for a in axes},
                )
        for edge, choice, _ in self._problem.steps:
            edge.mesh, edge.cutting = self.mesh, choice.options[picks[choice]].cutting
        explain(self._problem, picks)
        module = laid_out_as(self._graph, self._module, [self._request.function])

        def annotate() -> Annotations:
            return Reproduction(self._module, self._graph, self._problem, picks).annotations()

        return Candidate("", self.mesh, module, self._request.plan(module), _annotate=annotate)


def _constrained(graph: Graph) -> Graph:
    """An annotation says how a parameter is stored, and how a tensor that has no other use is left."""
    for given, annotated in graph.annotations:
        uses = sum(position < len(edge.operands) for edge, position in given.edges)
        if not given.is_fixed and (given.is_input or uses == 1):
            given.fix(*annotated.layout, source=annotated)
    return graph


def _gap(seconds: float, bound: float) -> float:
    share = 1 - bound / seconds if seconds else 0.0
    return share if share > 1e-6 else 0.0
