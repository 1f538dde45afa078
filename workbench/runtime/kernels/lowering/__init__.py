"""Lowering the rest of TensorIR to the loops over scalars that the planner knows, for all sizes at once.

descriptors  The fields of a `DLTensor`, as a further parameter.
intrinsics   Hints, `T.Let`, formulas such as `T.fma`, and calls of packed functions.
collectives  Barriers, reductions across threads, and warp shuffles.
fragments    The matrix operations of tensor cores, as loops.
jumps        `return`, `break` and `continue`, as flags.
vectors      Each vector store, as a loop over its lanes.
aliases      Pointers and `T.decl_buffer`, as accesses of the buffer that owns the memory.

A call that none of them knows stays as it is, and fails where it is reached.
"""

from dataclasses import dataclass
from functools import lru_cache

from workbench.ir.kernel import Buffer, PrimFunc
from workbench.runtime.kernels.lowering.aliases import without_aliases
from workbench.runtime.kernels.lowering.collectives import with_collectives
from workbench.runtime.kernels.lowering.descriptors import with_descriptors
from workbench.runtime.kernels.lowering.forms import stored_buffers
from workbench.runtime.kernels.lowering.fragments import without_fragments
from workbench.runtime.kernels.lowering.intrinsics import without_hints
from workbench.runtime.kernels.lowering.jumps import without_jumps
from workbench.runtime.kernels.lowering.vectors import without_vectors


@dataclass(frozen=True, slots=True)
class Lowered:
    function: PrimFunc
    """Its parameters are in the places of the kernel's. A handle that it reads through is a flat buffer."""
    result: Buffer | None
    """The scratch buffer of rank 0 that is left holding what the kernel returns."""
    written: frozenset[Buffer]
    described: tuple[int, ...]
    """The positions of the handles whose `descriptor`s it takes as further parameters."""


@lru_cache(maxsize=2048)
def lower(kernel: PrimFunc) -> Lowered:
    result = None if kernel.result is None else Buffer("result", (), kernel.result)
    kernel, described = with_descriptors(kernel)
    kernel = without_fragments(with_collectives(without_hints(kernel)))
    kernel = without_aliases(without_vectors(without_jumps(kernel, result)))
    return Lowered(kernel, result, frozenset(stored_buffers(kernel.body)), described)
