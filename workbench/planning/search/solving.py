"""The search on one mesh. The integer program proposes, and `wb.plan` has the last word."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.ir import DeviceMesh, IRModule
from workbench.planning.search.candidates import Annotations, Candidate
from workbench.planning.search.conventions import as_annotated, data_parallel
from workbench.planning.search.formulation import Formulation
from workbench.planning.search.lives import Picks
from workbench.planning.search.menu import Menu
from workbench.planning.search.prices import Prices
from workbench.planning.search.problem import Problem
from workbench.planning.search.reasons import explain
from workbench.planning.search.reproduction import Reproduction
from workbench.planning.search.request import Request
from workbench.planning.search.sizing import Sizing
from workbench.planning.search.space import Space, dims_by_axis
from workbench.sharding.graph import Graph
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.propagation import laid_out_as
from workbench.transform.distributed.annotate_sharding import with_mesh

_SMALL_PROGRAM = 16
"""Up to so many calls, on one or two axes, the search leaves nothing out to be quicker."""
_MOST_ATTEMPTS = 16
_SHARE_FOR_RETRIES = 0.6
"""The rest of the time is kept for finding the least memory, should they all fail."""
_ROUNDING = 1e-6


@dataclass(slots=True)
class _Attempts:
    bound: float = 0
    """No plan within the limit takes fewer seconds."""
    fitting: Candidate | None = None
    seconds: float = 0
    """Of the one that fits, as the program counts them."""
    too_large: list[Candidate] = field(default_factory=list)
    timed_out: bool = False


class MeshSearch:
    def __init__(self, request: Request, mesh: DeviceMesh) -> None:
        self.mesh, self._request, self._module = mesh, request, with_mesh(request.module, mesh)
        self._graph = _constrained(graph_of(self._module, [request.function]))
        sizing, space = Sizing(self._graph, request.sizes), Space(mesh, allows_idle_axes=False)
        is_small = len(self._graph.edges) <= _SMALL_PROGRAM and space.moves_freely
        if is_small or any(space.has_idle_axes(sized, x.splits) for x, sized in sizing.tensors.items()):
            space = replace(space, allows_idle_axes=True)
        # So many plans that turn out too large are only ruled out. After that, the limit is lowered too.
        self._exact_attempts = 8 if is_small else 0
        menu = Menu(self._module, self._graph, sizing, space, Prices(mesh, request.hardware))
        self._problem = Problem(menu, self._graph)
        self._formulation = Formulation(self._problem)
        self._leanest: Candidate | None = None

    def fastest(self, limit: float, deadline: float) -> Candidate:
        """The fastest plan within `limit`. Failing that, the one that needs least memory."""
        tried = self._attempts(limit, deadline)
        found = tried.fitting or self.leanest(deadline)
        timed_out = tried.timed_out or found.timed_out
        best = min([found, *self._unsolved(timed_out=timed_out)], key=lambda each: rank(each, limit))
        seconds = tried.seconds if best is tried.fitting else best.plan.seconds
        return replace(best, gap=_gap(seconds, tried.bound), timed_out=timed_out)

    def leanest(self, deadline: float) -> Candidate:
        """The fastest of the plans that need least memory."""
        if self._leanest is None:
            least = self._formulation.leanest(deadline - time.monotonic())
            tried = _Attempts() if least.picks is None else self._attempts(least.peak_bytes, deadline)
            best = tried.fitting
            if best is None or not least.is_proved:
                all_picks = [x for x in (least.picks, self._formulation.quick_picks()) if x is not None]
                found = [*filter(None, [best]), *tried.too_large, *map(self._candidate, all_picks)]
                best = min(found, key=lambda each: rank(each, 0))
                # The program counted too little for its own leanest, so a leaner plan may lie in between.
                while least.is_proved and (
                    leaner := self._attempts(best.plan.peak_bytes - 1, deadline).fitting
                ):
                    best = leaner
            self._leanest = replace(best, timed_out=not least.is_proved)
        return self._leanest

    def _attempts(self, limit: float, deadline: float) -> _Attempts:
        """The program can count less memory than the plan, as when a kept form serves a later move."""
        tried, ceiling, excluded = _Attempts(self._formulation.least_seconds), limit, list[Picks]()
        last_retry = time.monotonic() + (deadline - time.monotonic()) * _SHARE_FOR_RETRIES
        for attempt in range(_MOST_ATTEMPTS):
            seconds = (last_retry if attempt else deadline) - time.monotonic()
            solution = self._formulation.fastest(ceiling, excluded, seconds)
            tried.timed_out |= not solution.is_proved
            if ceiling == limit and math.isfinite(solution.bound):
                tried.bound = max(tried.bound, solution.bound)
            if solution.picks is None:
                break
            found = self._candidate(solution.picks)
            if (excess := found.plan.peak_bytes - limit) <= 0:
                tried.fitting, tried.seconds = found, solution.seconds
                break
            tried.too_large.append(found)
            excluded.append(solution.picks)
            if attempt >= self._exact_attempts:
                ceiling -= excess * 2 ** (attempt - self._exact_attempts)
        return tried

    def _unsolved(self, *, timed_out: bool) -> Iterator[Candidate]:
        """Propagation can do better when the time ran out, or by a way that the search leaves out."""
        if self._request.own_meshes:
            yield as_annotated(self._request, self._module, self.mesh)
        if timed_out:
            yield from self._conventional

    @cached_property
    def _conventional(self) -> list[Candidate]:
        return list(data_parallel(self._request, self._module, self.mesh, self._graph.instances[0]))

    def _candidate(self, picks: Picks) -> Candidate:
        for tensor, port in self._problem.stated.items():
            if not tensor.is_fixed:
                tensor.mesh, tensor.dims = self.mesh, dims_by_axis(port.layout(picks))
        for edge, choice, _ in self._problem.steps:
            edge.mesh, edge.cutting = self.mesh, choice.taken(picks).cutting
        explain(self._problem, picks)
        module = laid_out_as(self._graph, self._module, [self._request.function])
        plan = self._request.plan(module)

        def is_reproduced_by(annotated: IRModule) -> bool:
            again = self._request.plan(annotated)
            return (
                math.isclose(again.seconds, plan.seconds, rel_tol=_ROUNDING)
                and again.peak_bytes <= plan.peak_bytes
            )

        def annotate() -> Annotations:
            return Reproduction(self._module, self._graph, self._problem, picks).annotations(is_reproduced_by)

        return Candidate("", self.mesh, module, plan, _annotate=annotate)


def rank(candidate: Candidate, limit: float) -> tuple[float, ...]:
    """Least for the fastest that fits, or else for the leanest. Of equals, for the plainest mesh."""
    plan, axes = candidate.plan, len(candidate.mesh.shape) if candidate.mesh else 0
    return plan.peak_bytes * (plan.peak_bytes > limit), float(f"{plan.seconds:.9g}"), axes


def _constrained(graph: Graph) -> Graph:
    """An annotation says how a parameter is stored, and how a tensor that has no other use is left."""
    for given, annotated in graph.annotations:
        if not given.is_fixed and (given.is_input or given.use_count == 1):
            given.fix(*annotated.layout, source=annotated)
    return graph


def _gap(seconds: float, bound: float) -> float:
    share = 1 - bound / seconds if seconds else 0.0
    return share if share > _ROUNDING else 0.0
