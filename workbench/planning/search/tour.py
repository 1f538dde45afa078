"""The search on each of several meshes, within one time limit."""

import time
import warnings
from dataclasses import replace

from workbench.planning.search.candidates import Candidate, mesh_text
from workbench.planning.search.request import Meshes, Request
from workbench.planning.search.solving import MeshSearch, rank
from workbench.planning.text import in_seconds
from workbench.progress import tracked

_MOST_SHARES = 3
"""A mesh may take at least a third of the time that is left, since a search that is starved finds nothing."""


def share_until(deadline: float, pieces_left: int) -> float:
    """The deadline of the next piece of work. What it does not use goes to the later ones."""
    now = time.monotonic()
    return now + (deadline - now) / pieces_left


class Tour:
    def __init__(self, request: Request, given: Meshes, deadline: float) -> None:
        meshes, limit = request.meshes(given), request.hardware.memory
        searches: dict[Candidate, MeshSearch] = {}
        for done, mesh in enumerate(tracked("Searching for a sharding", meshes, mesh_text)):
            if searches and time.monotonic() >= deadline:
                break
            search = MeshSearch(request, mesh)
            found = search.fastest(limit, share_until(deadline, min(len(meshes) - done, _MOST_SHARES)))
            searches[found] = search
        best, *self.rivals = sorted(searches, key=lambda each: rank(each, limit))
        self.winner, self._skipped = searches[best], len(meshes) - len(searches)
        # A better plan may be on any mesh whose search was cut short.
        unfinished = [each for each in searches if each.timed_out]
        least = min(each.plan.seconds * (1 - (each.gap or 0)) for each in [best, *unfinished])
        gap = 1 - least / best.plan.seconds if unfinished and best.plan.seconds else best.gap
        self.best = replace(best, gap=gap, timed_out=bool(unfinished or self._skipped))

    def warn_if_unfinished(self, time_limit: float) -> None:
        """At the line that called the public function which made this tour."""
        best = self.best
        if best.timed_out and best.plan.fits:
            skipped = f" It did not get to {self._skipped} of the meshes." * bool(self._skipped)
            warnings.warn(
                f"the search stopped at its time limit of {time_limit:g} s. The best plan so far is "
                f"predicted to take {in_seconds(best.plan.seconds)} on {mesh_text(best.mesh)}, with an "
                f"optimality gap of {best.gap:.2%}.{skipped}",
                stacklevel=4,
            )
