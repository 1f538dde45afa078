"""Comparing the meshes of a search, within any limit of memory and one shared limit of time."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.ir import DeviceMesh
from workbench.planning.search.candidates import Candidate, mesh_text
from workbench.planning.search.mesh_search import MeshSearch, rank
from workbench.planning.search.request import Request
from workbench.progress import tracked

_MOST_TIME_SLICES = 3
"""A mesh may take at least a third of the time that is left, since a search that is starved finds nothing."""


def next_deadline(deadline: float, pieces_left: int) -> float:
    """The deadline of the next piece of work. What it does not use goes to the later ones."""
    now = time.monotonic()
    return now + (deadline - now) / pieces_left


class MeshComparison:
    def __init__(self, request: Request, meshes: Sequence[DeviceMesh], deadline: float) -> None:
        """Searches each mesh within the request's own limit, for as many meshes as the time allows."""
        self._searches: list[MeshSearch] = []
        self._found: list[Candidate] = []
        limit = request.hardware.memory
        for done, mesh in enumerate(tracked("Searching for a sharding", meshes, mesh_text)):
            if self._searches and time.monotonic() >= deadline:
                break
            self._searches.append(search := MeshSearch(request, mesh))
            self._found.append(search.fastest(limit, _share_of(deadline, len(meshes) - done)))
        self.skipped = len(meshes) - len(self._searches)
        _, *self.runners_up = sorted(self._found, key=lambda each: rank(each, limit))
        """The best on each of the other meshes."""
        self.best = self._best_of(self._found, limit)

    def fastest(self, limit: float, deadline: float) -> Candidate:
        """The fastest plan within `limit` on any mesh. Ask for high limits first: they bound the lower."""
        tried = []
        for search, share in _in_turn(sorted(self._searches, key=lambda x: x.least_seconds(limit)), deadline):
            fitting = (each.plan.seconds for each in self._found if each.plan.peak_bytes <= limit)
            if search.least_seconds(limit) <= min(fitting, default=math.inf):
                tried.append(search.fastest(limit, share))
                self._found.append(tried[-1])
        return self._best_of(tried, limit)

    def least_bytes(self, deadline: float) -> int:
        """The memory of the leanest plan on any mesh."""
        self._found += (search.leanest(share) for search, share in _in_turn(self._searches, deadline))
        return min(each.plan.peak_bytes for each in self._found)

    def _best_of(self, tried: Sequence[Candidate], limit: float) -> Candidate:
        """A search that was cut short may have missed a better plan, even one found for another limit."""
        best = min([*tried, *self._found], key=lambda each: rank(each, limit))
        unfinished = [each for each in tried if each.timed_out]
        least = min(each.plan.seconds * (1 - (each.gap or 0)) for each in [best, *unfinished])
        gap = 1 - least / best.plan.seconds if unfinished and best.plan.seconds else best.gap
        return replace(best, gap=gap, timed_out=bool(unfinished or self.skipped))


def _in_turn(searches: Sequence[MeshSearch], deadline: float) -> Iterator[tuple[MeshSearch, float]]:
    """Each search with its own deadline, until the time is up."""
    for done, search in enumerate(searches):
        if not done or time.monotonic() < deadline:
            yield search, _share_of(deadline, len(searches) - done)


def _share_of(deadline: float, meshes_left: int) -> float:
    return next_deadline(deadline, min(meshes_left, _MOST_TIME_SLICES))
