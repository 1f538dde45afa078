"""Why XLA needs more or less memory than a plan, read from the buffers of its scheduled program."""

from collections import Counter
from collections.abc import Iterator

from workbench.planning.compiling import CompiledProgram
from workbench.planning.hlo import Buffer, buffers_at_peak
from workbench.planning.text import in_bytes

TOLERANCE = 0.25
_LEAST_SHARE = 0.1
"""Of the gap, for a cause to be worth naming."""
_MOVES = frozenset(
    ("parameter", "constant", "bitcast", "reshape", "copy", "transpose", "broadcast", "convert", "slice")
)
_CONVERTED = "copies in another dtype, such as the float32 that a CPU computes 16-bit floats in"
_BROADCAST = "broadcasts that it stores, where the plan has them fused"
_REARRANGED = "copies in another layout, where the plan has them fused"
_COMPUTED = "values that the plan has fused, or freed by then"
_UNUSED = "memory that it sets aside apart from these: for results, for the inside of loops, and in gaps"
_REPLICATED = "tensors that do not split evenly, which JAX holds whole outside the per-device program"


def peak_gaps(program: CompiledProgram, planned: int, planned_values: int, uneven: int) -> Iterator[str]:
    """The causes, largest first, if the `planned` peak is off by more than the tolerance.

    `planned_values` is its part that is neither a parameter nor a constant. `uneven` is what replicating the
    unevenly split parameters and results adds.
    """
    gap = program.peak_bytes - planned
    if abs(gap) <= TOLERANCE * min(program.peak_bytes, planned):
        return
    allocated = program.result_bytes - program.aliased_bytes + program.temporary_bytes
    if gap < 0:
        yield (
            f"{in_bytes(-gap)} less, as it fuses, reorders or overwrites more: it has {in_bytes(allocated)} "
            f"for values, where the plan has {in_bytes(planned_values)}"
        )
        return
    buffers = sorted(buffers_at_peak(program.hlo), key=lambda each: -each.nbytes)
    causes = Counter({_REPLICATED: uneven, _COMPUTED: -planned_values - uneven})
    for buffer in buffers:
        causes[_cause(buffer)] += buffer.nbytes
    causes[_UNUSED] = gap - causes.total()
    # Some of the copies stand in for values of the plan, and some buffers overwrite others.
    excess = sum(nbytes for nbytes in causes.values() if nbytes > 0)
    for cause, nbytes in causes.most_common():
        if nbytes >= _LEAST_SHARE * excess:
            largest = next((f" (the largest is {x.type})" for x in buffers if _cause(x) == cause), "")
            yield f"about {in_bytes(nbytes * gap // excess)} more in {cause}{largest}"


def _cause(buffer: Buffer) -> str:
    if not buffer.opcodes <= _MOVES:
        return _COMPUTED
    if "convert" in buffer.opcodes:
        return _CONVERTED
    return _BROADCAST if "broadcast" in buffer.opcodes else _REARRANGED
