"""Whether a kernel answers for its own barriers.

TVM inserts the barriers of shared memory late, in `ThreadSync`, and does not mark a kernel that has been
through it. A kernel that is written by hand has some from the start, and relies on TVM for the others.
"""

from workbench.ir.kernel import Buffer, For, PrimFunc, statements
from workbench.runtime.kernels.lowering import lower
from workbench.runtime.kernels.lowering.forms import Barrier
from workbench.tir.accesses import walk


def barrier_scopes(kernel: PrimFunc) -> list[str]:
    """The scope of each barrier in the kernel's text."""
    found = statements(lower(kernel).function.body)
    return [each.scope for each in found if isinstance(each, Barrier) and each.scope]


def synced_scopes(kernel: PrimFunc, earlier: PrimFunc | None) -> set[str]:
    """The scopes that the kernel must order by itself, if `earlier` had all the barriers that it needed."""
    has, had = barrier_scopes(kernel), [] if earlier is None else barrier_scopes(earlier)
    # A pass that moves, shrinks or merges shared buffers leaves the new hazards to `ThreadSync`.
    if earlier is not None and had and len(has) >= len(had) and _shared(kernel) != _shared(earlier):
        return set()
    is_lowered = any(isinstance(x, For) and x.kind == "launch_thread" for x in statements(kernel.body))
    return {*had, *has} if is_lowered else set(had)


def _shared(kernel: PrimFunc) -> list[tuple[int, str]]:
    """For each shared buffer, how many loops it is declared in, and its shape."""
    declared = [(0, buffer) for buffer in kernel.scratch]
    for statement, nest in walk(kernel.body):
        declared += [(len(nest.loops), name) for name in statement.definitions if isinstance(name, Buffer)]
    return sorted((depth, repr(each.shape)) for depth, each in declared if each.scope.startswith("shared"))
