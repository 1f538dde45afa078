"""Finding a data race, by running a kernel and keeping a record of who touched each element.

Two accesses race if they are to one element, from different iterations of a concurrent loop, with nothing to
order them, and one changes the element. Each such loop has its own record. Threads and blocks run in
lockstep. Other concurrent loops run in order, unless dependence analysis has proved them independent.

What TVM's schedules and kernels rely on is no race:

- Threads may write the value that is there already, and those of a block may all repeat the same steps.
- Until TVM has inserted its barriers, shared memory has one between any two statements.
- The threads of a warp all read before any writes, within one statement.
- TVM moves a block's scratch buffer into the loop that has all its uses, where each iteration has its own.
"""

from workbench.runtime.kernels.races.barriers import barrier_scopes, synced_scopes
from workbench.runtime.kernels.races.detector import find_race
from workbench.runtime.kernels.races.reports import Race

__all__ = ["Race", "barrier_scopes", "find_race", "synced_scopes"]
