"""Whether the devices can each run a part of a kernel's reduction, and combine their outputs afterwards.

A buffer is partial if it then holds only one device's share. Its shares still combine to the total after a
copy, and those of a sum after a change of scale, as in a mean. A bias would count once for each device.
"""

import math
from collections.abc import Collection, Mapping, Sequence, Set
from typing import NamedTuple

from workbench.ir.kernel import Block, Body, Buffer, For, Load, Store
from workbench.sharding.kernel_accesses import Extent, InlinedStore, LoopAccesses
from workbench.symbolic import Apply, Imm, PrimExpr, same_size, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.reductions import Reduction, combiner_of, match_reduction

_KINDS: Mapping[str | None, str] = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}
"""The collective that goes with each combiner."""
_IDENTITIES = {"sum": 0, "prod": 1}
_UP_TO_FLOAT32 = ("float16", "bfloat16", "float32")
_KEEP_ZERO = ("cast", "add", "sub", "mul", "min", "max", "fabs", "sqrt", "tanh", "sin")


class SplitReduction(NamedTuple):
    kind: str
    partial: Set[Buffer]
    ignores_identity: bool
    is_disjoint: bool
    """Whether each element is picked by one device, so that no sum is rounded."""


def reduction_over(
    factor: Set[Extent],
    accesses: LoopAccesses,
    inputs: Collection[Buffer],
    earlier: Sequence[InlinedStore] = (),
) -> SplitReduction | None:
    """What is partial after the statements of `accesses` if `factor` is split, and how the shares combine.

    None if they do not. `earlier` has the stores of the statements that come before those.
    """
    shared = [write for write in shared_writes(factor, accesses) if not write.nest.is_init]
    updates = [_update(write, factor) for write in shared]
    kinds = {update and _KINDS[update.combiner] for update in updates}
    if len(kinds) != 1 or (kind := kinds.pop()) is None:
        return None
    targets = {write.target.buffer for write in shared_writes(factor, accesses)}
    partial = _with_derived(targets, accesses)
    if partial & {*inputs, *accesses.inspected} or any(buffer.dtype == "bool" for buffer in partial):
        return None
    terms = [update.term for update in updates if update]
    if any(buffers_read(term) & partial for term in terms):
        return None
    for write in (*earlier, *accesses.writes):
        loop = loop_of(write, factor)
        if write.target.buffer not in partial or any(write is each for each in shared):
            continue
        if loop is None:
            is_sound = _is_share(write.value, kind, partial) and factor.isdisjoint(write.picks)
        else:
            is_sound = (
                write.nest.is_init and _is_start(write.value, kind) and _starts_once(write, loop, accesses)
            )
        if not is_sound:
            return None
    neutral = _neutral_buffers(factor, kind, accesses, inputs)
    is_disjoint = partial == targets and all(
        is_selection(x) or isinstance(x.value, Imm) for x in accesses.writes if x.target.buffer in partial
    )
    return SplitReduction(
        kind, partial, all(_is_neutral(term, kind, neutral) for term in terms), is_disjoint and kind == "sum"
    )


def shared_writes(factor: Set[Extent], accesses: LoopAccesses) -> list[InlinedStore]:
    """The stores through which one block of the factor can affect, or differ from, another."""
    split = {extent[0] for extent in factor if isinstance(extent, tuple)}

    def is_shared(write: InlinedStore) -> bool:
        if (loop := loop_of(write, factor)) is None:
            return write.target.buffer not in split and not factor.isdisjoint(write.picks)
        is_own = write.target.buffer in split or (loop, write.target.buffer) in accesses.private
        return not is_own or (write.nest.is_init and loop in write.nest.reduction_loops())

    return list(filter(is_shared, accesses.writes))


def loop_of(write: InlinedStore, factor: Set[Extent]) -> For | None:
    return next((loop for loop in write.nest.loops if loop in factor), None)


def is_selection(write: InlinedStore) -> bool:
    """Whether it stores what it picks, as `Y[i] = A[K[i]]` does, to which other devices add zeros."""
    return bool(write.picks) and write.target.buffer not in buffers_read(write.value)


def _update(write: InlinedStore, factor: Set[Extent]) -> Reduction | None:
    if loop_of(write, factor) is None and is_selection(write):
        return Reduction("add", write.value)
    return match_reduction(Store(write.target, write.value))


def _with_derived(buffers: set[Buffer], accesses: LoopAccesses) -> set[Buffer]:
    while more := {w.target.buffer for w in accesses.writes if buffers_read(w.value) & buffers} - buffers:
        buffers = buffers | more
    return buffers


def _is_start(value: PrimExpr, kind: str) -> bool:
    """Whether every device may start from it. A minimum or a maximum does not mind a repeated value."""
    return isinstance(value, Imm) and value.value == _IDENTITIES.get(kind, value.value)


def _is_share(value: PrimExpr, kind: str, partial: Set[Buffer]) -> bool:
    """Whether the devices' values of it combine to the value that it has in the unsharded kernel."""
    is_float = "float" in value.dtype
    if kind in ("min", "max") and buffers_read(value).isdisjoint(partial):  # a value that all devices have
        return True
    match value:
        case Load():
            return value.buffer in partial
        case Apply(op="cast", args=(share,)):
            return is_float and "float" in share.dtype and _is_share(share, kind, partial)
        case Apply(args=args) if _KINDS.get(combiner_of(value)) == kind:
            return all(_is_share(arg, kind, partial) for arg in args)
        case Apply(op="mul" | "div", args=(share, scale)) if kind == "sum":
            is_linear = is_float or value.op == "mul"
            return is_linear and not buffers_read(scale) and _is_share(share, kind, partial)
    return _is_start(value, kind)


def _starts_once(init: InlinedStore, loop: For, accesses: LoopAccesses) -> bool:
    """Whether `init` runs for each element just before the first term of `loop`, and never after it."""
    nest, block = init.nest, init.nest.block
    assert block is not None
    inner, reducing = nest.loops[nest.loops.index(loop) :], nest.reduction_loops()
    if not _is_perfect(loop.body, block) or loop not in reducing or not all(map(accesses.is_regular, inner)):
        return False
    match block.init, block.body:
        case (Store(target=started),), (Store(target=updated),) if started == updated:
            pass
        case _:
            return False
    for axis in block.axes:
        value = nest.inlined(axis.var)
        is_plain = any(value is each.var for each in nest.loops) and same_size(axis.domain.start, 0)
        if axis.kind == "reduce" and not is_plain:
            return False
    spatial = [each for each in inner if each not in reducing and not same_size(each.span.stop, 1)]
    allowed = {each.var for each in nest.loops if each not in reducing}
    indices = init.target.indices
    return all(any(index is each.var for index in indices) for each in spatial) and all(
        not buffers_read(index) and set(symbols_in(index)) <= allowed for index in indices
    )


def _is_perfect(body: Body, block: Block) -> bool:
    match body:
        case (For() as loop,):
            return _is_perfect(loop.body, block)
    return body == (block,) and block.predicate is None


def _neutral_buffers(
    factor: Set[Extent], kind: str, accesses: LoopAccesses, inputs: Collection[Buffer]
) -> set[Buffer]:
    """Those that hold the identity along the factor's padding, once the inputs do."""
    buffers = {extent[0] for extent in factor if isinstance(extent, tuple)}
    if buffers & accesses.inspected:  # a made-up element could fail an assertion, or be a stray index
        return set()
    if kind != "sum":  # scratch starts as zeros
        buffers &= set(inputs)
    while spoilt := buffers & {
        w.target.buffer for w in accesses.writes if not _is_neutral(w.value, kind, buffers)
    }:
        buffers -= spoilt
    return buffers


def _is_neutral(value: PrimExpr, kind: str, neutral: Set[Buffer]) -> bool:
    """Zero times a number that is read from elsewhere is not: that may be infinite."""
    match value:
        case Load():
            return value.buffer in neutral
        case Apply(op="if_then_else" | "select", args=(_, *choices)):
            return all(_is_neutral(choice, kind, neutral) for choice in choices)
        case Apply(op="mul", args=(term, Imm(value=scale)) | (Imm(value=scale), term)) if kind == "sum":
            return math.isfinite(scale) and _is_neutral(term, kind, neutral)
        case Apply(op="cast", args=(term,)) if kind in ("min", "max"):  # the limits must stay the limits
            is_exact = value.dtype in ("float32", "float64") and term.dtype in _UP_TO_FLOAT32
            return is_exact and _is_neutral(term, kind, neutral)
        case Apply() if kind in ("min", "max"):
            return False
        case Apply(op=op, args=args) if op in (_KEEP_ZERO if kind == "sum" else ("cast", "mul")):
            return all(_is_neutral(arg, kind, neutral) for arg in args)
    return isinstance(value, Imm) and value.value == _IDENTITIES.get(kind)
