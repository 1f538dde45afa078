"""Arranging a specialised GPU kernel so that its threads can run in lockstep, as lanes of arrays.

On a GPU, every thread of a launch runs the whole nest under the outermost bound loop, and a bound loop only
names the thread's index. So each launch becomes one loop for each of its axes, around a body that has none.
Threads in lockstep finish a statement before any starts the next, which is all that a barrier can ask for.

Shared memory is allocated under the loops over blocks. Local memory gains a dimension for each axis of
threads, so a thread that reads another's, in a shuffle or a reduction, only uses another index.
"""

from collections.abc import Iterator
from functools import partial

from workbench.ir.kernel import Allocate, Body, Buffer, For, PrimFunc, Stmt, statements
from workbench.runtime.kernels.lowering.forms import Barrier, CrossThread, launch_level, map_bodies
from workbench.runtime.kernels.specialize import Specialized
from workbench.runtime.kernels.threads.across import buffers_used
from workbench.runtime.kernels.threads.launch import Launch
from workbench.symbolic import Symbol
from workbench.tir.bounds import ConstIntBounds


def has_threads(kernel: PrimFunc) -> bool:
    """Whether a lowered kernel's threads work together. If not, its bound loops mean what serial ones do."""
    found = list(statements(kernel.body))
    buffers = (
        *kernel.scratch,
        *(name for each in found for name in each.definitions if isinstance(name, Buffer)),
    )
    is_cooperative = any(isinstance(each, Barrier | CrossThread) for each in found) or any(
        buffer.scope != "global" for buffer in buffers
    )
    for launch in _launches(kernel.body):
        loops = [each for each in statements((launch,)) if isinstance(each, For) and launch_level(each)]
        is_rebound = len({loop.thread for loop in loops}) < len(loops)
        if is_cooperative or is_rebound or any(loop.kind == "launch_thread" for loop in loops):
            return True
    return False


def in_lockstep(kernel: Specialized) -> Specialized:
    kernel = Specialized(
        kernel.body, {**kernel.shapes}, ConstIntBounds({**kernel.bounds.known}), {*kernel.movable}
    )
    places = [launch.body for launch in _launches(kernel.body)]
    host = _without_launches(kernel.body)
    # Half-way through a schedule, a cache may still be filled by one launch and read by the next.
    carried = {buffer for read, written in map(buffers_used, (*places, host)) for buffer in read ^ written}
    scratch = (each.buffer for each in statements(host) if isinstance(each, Allocate))
    on_chip = {buffer for buffer in scratch if buffer.scope != "global" and buffer not in carried}
    unused = on_chip.difference(*buffers_used(host))

    def arranged(loops: tuple[Symbol, ...], body: Body) -> Body:
        made: list[Stmt] = []
        for each in body:
            if isinstance(each, For) and launch_level(each):
                made += Launch(kernel, each, on_chip, loops).arranged()
            elif not (isinstance(each, Allocate) and each.buffer in unused):
                inner = (*loops, each.var) if isinstance(each, For) else loops
                made.append(map_bodies(each, partial(arranged, inner)))
        return tuple(made)

    kernel.body = arranged((), kernel.body)
    for buffer in unused:
        del kernel.shapes[buffer]
    return kernel


def _launches(body: Body) -> Iterator[For]:
    for statement in body:
        if isinstance(statement, For) and launch_level(statement):
            yield statement
        else:
            for inner in statement.bodies:
                yield from _launches(inner)


def _without_launches(body: Body) -> Body:
    return tuple(map_bodies(each, _without_launches) for each in body if not launch_level(each))
