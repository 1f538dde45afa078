"""Undoing a kernel's schedule, so that each block runs as one array operation over its own axes.

sites        The loops and threads around each store.
recovery     The iteration space of each store, recovered from those loops. With it, a store is a `Stage`.
legality     The proof that running the stages one after another gives what the schedule does.
simplifying  The removal of padding, caches and partial reductions.

Nothing is taken on trust, not even the domains that blocks declare. A kernel for which the proof fails runs
as it is scheduled, so a faulty schedule gives its faulty results.
"""

from collections import Counter
from typing import NamedTuple

from workbench.ir.kernel import Allocate, Block, PrimFunc, statements
from workbench.runtime.kernels.lowering.forms import launch_level
from workbench.runtime.kernels.specialize import Specialized
from workbench.runtime.kernels.unscheduling.legality import Proof
from workbench.runtime.kernels.unscheduling.simplifying import Simplifier
from workbench.runtime.kernels.unscheduling.sites import Site, stages_in
from workbench.runtime.kernels.unscheduling.stages import Unproved, require
from workbench.symbolic import Apply


class Unscheduled(NamedTuple):
    kernel: Specialized
    excludes_races: bool
    """Whether the schedule is proved free of races, once TVM has inserted the barriers of shared memory."""


def is_scheduled(kernel: PrimFunc) -> bool:
    """Whether it has blocks, and loops that are more than their axes."""
    found = list(statements(kernel.body))
    bindings = [axis.value for each in found if isinstance(each, Block) for axis in each.axes]
    return bool(bindings) and (any(isinstance(x, Apply) for x in bindings) or any(map(launch_level, found)))


def unscheduled(kernel: Specialized, has_threads: bool) -> Unscheduled | None:
    scratch = Counter(each.buffer for each in statements(kernel.body) if isinstance(each, Allocate))
    try:
        require(max(scratch.values(), default=1) == 1)  # an unrolled loop allocates anew in each copy
        sites = dict(stages_in(kernel.body, Site(), has_threads))
        proof = Proof(sites, kernel.shapes)
        # A reduction takes the place of its last stage, since that may read what was stored after its first.
        order = dict.fromkeys(stage.store.target.buffer for stage in reversed(sites))
        simplifier = Simplifier({x: proof.definitions[x] for x in reversed(order)}, kernel.shapes, scratch)
        simplifier.simplify()
    except Unproved:
        return None
    result = Specialized(shapes={x: shape for x, shape in kernel.shapes.items() if x not in scratch})
    for buffer, definition in simplifier.definitions.items():
        if buffer in scratch:
            result.shapes[buffer] = tuple(span.high + 1 for span in definition.first.box)
            result.body += (Allocate(buffer),)
        for stage in definition.stages:
            result.bounds.known.update(stage.bounds.known)
            result.body += (Block(stage.block, body=(stage.nest(),)),)
    result.absorbed = tuple(x.block for x in sites if x.store.target.buffer not in simplifier.definitions)
    return Unscheduled(result, proof.excludes_races(kernel.movable))
