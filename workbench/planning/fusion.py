"""Which calls a compiler fuses into one kernel, and what is then left of their traffic and their memory.

The rule asks only for each operator's `fusion` kind and the sizes of its tensors:

- A call whose result is no larger in memory than what it is made from is *inlined*: every reader computes it
  again. These are transposes, slices, broadcasts, widening casts, fills and dequantisation. So is a step on a
  weight that only a later step makes larger, as in `stack([w & 15, w >> 4])`.
- Any other call joins the kernel of its first reader, unless a product stands between them. So elementwise
  chains run with the reduction or the scatter that they feed, or as the epilogue of the product before them.
  A kernel has at most one reduction or product.

A result is stored only if something outside its kernel needs it, and a kernel reads each tensor once. Nothing
fuses across a collective, a branch or a call of a function.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from workbench.analysis.usage import reachable, scopes
from workbench.ir import Function, IRModule, Var
from workbench.planning.fusion_graph import Field, Node, Tensor, nodes_of, part_of
from workbench.planning.sizes import least, total, typical
from workbench.symbolic import Dim, product

_MAX_KERNEL_CALLS = 256
"""As in TVM's `FuseOps`. With the next limit, it keeps the analysis linear."""
_MAX_INLINED_READS = 32
_MAX_CODEBOOK = 256
"""A lookup in a table of up to this many elements decodes its indices, as in NF4."""

_Reads: TypeAlias = Mapping[tuple[Tensor, Hashable], Dim]
"""The bytes of stored tensors that a value is computed from, and that no call has been charged for yet. Each
is listed with the call that rearranged it, or with None if it is read element for element."""


@dataclass(frozen=True, slots=True)
class FusedCall:
    """A call's part in its kernel. The sizes are in the symbols of its function."""

    is_fused: bool
    """Whether it runs in the kernel of another call."""
    is_anchor: bool
    """Whether it is the product or the reduction of its kernel."""
    is_stored: bool
    sources: tuple[Field, ...]
    """The stored tensors that it is computed from, directly or through calls that are not stored."""
    overwrites: tuple[Field, ...]
    """The sources that its result could be written over, if nothing else needs them."""
    operand_traffic: tuple[Dim, ...]
    """The bytes that it moves for each tensor operand."""
    result_traffic: Dim
    """The bytes that it moves for its results: they and, for a product, all that its epilogue moves."""
    is_read_fused: bool
    """Whether all that reads its result could also take in a slice or a cast of it."""
    _passed_on: Dim
    _operand_bytes: tuple[Dim, ...]
    _result_bytes: Dim

    def outline(self) -> Hashable:
        """A dictionary key that calls share if they are fused alike."""
        return replace(self, sources=(), overwrites=())

    @property
    def touched_bytes(self) -> Dim:
        return total([*self.operand_traffic, self.result_traffic])

    @property
    def read_shares(self) -> list[float]:
        """The traffic for each byte of each operand, which stays about the same however a call is split."""
        return list(map(_share, self.operand_traffic, self._operand_bytes))

    @property
    def write_share(self) -> float:
        return _share(self.result_traffic, self._result_bytes)

    @property
    def source_share(self) -> float | None:
        """What a reader moves for each byte of a result that is not stored. None if it is stored."""
        return None if self.is_stored else _share(self._passed_on, self._result_bytes)


class Fusion:
    """The fused kernels of a function, and of those that it calls."""

    def __init__(self, module: IRModule, function: str) -> None:
        called = (
            each for name in reachable(module, [function]) if isinstance(each := module[name], Function)
        )
        self._calls: dict[Var, FusedCall] = {}
        for scope in (scope for each in called for scope in scopes(each)):
            self._calls.update(_Fuser(nodes_of(module, scope)).calls())

    def of(self, var: Var) -> FusedCall | None:
        """The call that is bound to `var`. None if it is opaque: it reads and writes all of its tensors."""
        return self._calls.get(var)


@dataclass(eq=False, slots=True)
class _Kernel:
    last: Node
    anchor: Node | None = None
    """Its one call that is not a plain loop over its result."""
    size: int = 0
    loaded: set[Tensor] = field(default_factory=set)


class _Fuser:
    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._unstored: dict[Tensor, _Reads] = {}
        self._inlined: dict[Node, bool] = {}
        """For each inlined call, whether any arithmetic is inlined with it."""
        self._kernels: dict[Node, _Kernel] = {}
        self._stored: set[Node] = set()
        self._grown_bytes = _grown_bytes(nodes)

    def calls(self) -> dict[Var, FusedCall]:
        for node in self._nodes:
            self._try_to_inline(node)
        self._group()
        calls: dict[Var, FusedCall] = {}
        for node in self._nodes:
            if node.kind == "opaque":
                continue
            call, kernel = self._charged(node), self._kernels.get(node)
            if kernel and kernel.anchor and kernel.anchor.kind == "product" and kernel.anchor is not node:
                # An epilogue's traffic overlaps the product's arithmetic.
                anchor = calls[kernel.anchor.var]
                traffic = total([anchor.result_traffic, call.touched_bytes])
                calls[kernel.anchor.var] = replace(anchor, result_traffic=traffic)
                call = replace(call, operand_traffic=(0,) * len(node.operands), result_traffic=0)
            calls[node.var] = call
        return calls

    # Inlining

    def _try_to_inline(self, node: Node) -> None:
        if not _is_loop(node) or not node.is_read_fused:
            return
        if node.kind == "gather" and typical(node.operands[0].elements) > _MAX_CODEBOOK:
            return
        reads = {result: _merged(self._reads(node, result)) for result in node.results}
        computes = node.computes or any(self._inlined.get(x.producer) for x in node.operands if x.producer)
        read = sum(typical(nbytes) for each in reads.values() for nbytes in _by_tensor(each).values())
        sources = [tensor for each in reads.values() for tensor, _ in each]
        decodes = computes and all(x.producer is None for x in sources)
        own = self._grown_bytes[node] if decodes else _result_bytes(node)
        # A single reader may as well narrow a tensor itself, if the wider one is stored anyway.
        narrows_once = len(node.readers) == 1 and all(x.producer is None or x.escapes for x in sources)
        is_cheap = read < own if computes else read <= own or narrows_once
        if is_cheap and all(len(each) <= _MAX_INLINED_READS for each in reads.values()):
            self._inlined[node] = computes
            self._unstored.update(reads)

    # Grouping

    def _group(self) -> None:
        """Backwards, so that the kernels of a call's readers are known."""
        readers: dict[Node, set[_Kernel]] = {}
        barrier = len(self._nodes)
        for node in reversed(self._nodes):
            wanted = {x for reader in node.readers for x in readers.get(reader) or [self._kernels[reader]]}
            if node in self._inlined:
                readers[node] = wanted
                continue
            kernel = min(wanted, key=lambda each: each.last.position, default=None)
            if kernel is None or kernel.last.position >= barrier or not _can_join(node, kernel):
                kernel = _Kernel(node)
            kernel.anchor = kernel.anchor if _is_loop(node) else node
            kernel.size += 1
            self._kernels[node] = kernel
            if wanted != {kernel} or not node.is_read_fused:
                self._stored.add(node)
            if node.kind == "product" or (node.kind == "opaque" and node.computes):
                barrier = node.position

    # Traffic

    def _reads(self, node: Node, result: Tensor) -> list[_Reads]:
        """For each operand, what `result` needs from memory."""
        reads: list[_Reads] = []
        for operand, taken in zip(node.operands, node.taken(result), strict=True):
            whole = self._unstored.get(operand, {(operand, None): operand.nbytes})
            if node.kind != "elementwise":
                parts = _by_tensor(whole).items() if node.kind != "fill" else ()
                whole = {(x, result): part_of(nbytes, taken, operand.nbytes) for x, nbytes in parts}
            reads.append(whole)
        return reads

    def _shared_reads(self, node: Node) -> dict[Tensor, list[_Reads]]:
        """What all results of one size need, under one of them. Each may have very many sources."""
        alike = defaultdict(list)
        for result in node.results:
            alike[result.elements].append(result)
        return {
            first: [_repeated(reads, len(others) + 1) for reads in self._reads(node, first)]
            for first, *others in alike.values()
        }

    def _charged(self, node: Node) -> FusedCall:
        kernel, is_stored = self._kernels.get(node), node in self._stored
        is_split = is_stored and len(node.results) > 1 and node.kind != "elementwise"
        by_result = self._shared_reads(node) if is_split else {x: self._reads(node, x) for x in node.results}
        by_operand = [_merged(each) for each in zip(*by_result.values(), strict=True)]
        reads = _merged(by_operand)
        moved: list[Dim] = [0] * len(node.operands)
        result_bytes = total([x.nbytes for x in node.results])
        written = result_bytes if is_stored else 0
        if kernel is None or (not is_stored and _is_loop(node)):  # its readers pay for what they take of it
            self._unstored.update({result: _merged(each) for result, each in by_result.items()})
        else:
            moved = [_loaded(kernel, each) for each in by_operand]
            if is_stored:
                kernel.loaded.update(node.results)
            else:
                self._unstored.update({result: {(x, node): 0 for x, _ in reads} for result in node.results})
        if node.kind == "update":
            moved[0], moved[-1], written = 0, total([moved[-1], _updated_bytes(node)]), 0
        elif node.kind in ("injective", "gather"):  # it reads as much as it writes, whatever it reads from
            moved, written = [0] * len(moved), total([*moved, written])
        is_main = kernel is not None and node is (kernel.anchor or kernel.last)
        passed_on = [_by_tensor(self._unstored[x]) for x in node.results if x in self._unstored]
        return FusedCall(
            not is_main,
            node.kind in ("product", "reduction"),
            is_stored,
            _fields(x for x, _ in reads),
            _fields(_overwritable(node, reads)) if is_stored else (),
            tuple(moved),
            written,
            node.is_read_fused,
            total([nbytes for each in passed_on for nbytes in each.values()]),
            tuple(x.nbytes for x in node.operands),
            result_bytes,
        )


def _is_loop(node: Node) -> bool:
    """Whether each element of its results can be computed on its own, with little work."""
    return node.kind in ("elementwise", "injective", "gather", "fill")


def _result_bytes(node: Node) -> float:
    return sum(typical(result.nbytes) for result in node.results)


def _grown_bytes(nodes: list[Node]) -> dict[Node, float]:
    """For each call, the size that its result reaches on every path through the loops that read it."""
    grown: dict[Node, float] = {}
    for node in reversed(nodes):
        later = (grown[reader] if _is_loop(reader) else 0 for reader in node.readers)
        grown[node] = max(_result_bytes(node), min(later, default=0) if node.is_read_fused else 0)
    return grown


def _can_join(node: Node, kernel: _Kernel) -> bool:
    if kernel.last.kind == "opaque" or kernel.size == _MAX_KERNEL_CALLS:
        return False
    if _is_loop(node):
        return True
    if node.kind not in ("reduction", "product") or kernel.anchor:
        return False
    # What broadcasts a reduction again, as in a softmax, has to wait for all of it.
    return typical(kernel.last.results[0].elements) <= typical(node.results[0].elements)


def _merged(parts: Sequence[_Reads]) -> _Reads:
    return parts[0] if len(parts) == 1 else {key: nbytes for part in parts for key, nbytes in part.items()}


def _repeated(reads: _Reads, times: int) -> _Reads:
    if times == 1:
        return reads
    return {(x, by): least(product([nbytes, times]), x.nbytes) for (x, by), nbytes in reads.items()}


def _by_tensor(reads: _Reads) -> dict[Tensor, Dim]:
    if len(each_once := {tensor: nbytes for (tensor, _), nbytes in reads.items()}) == len(reads):
        return each_once
    parts = defaultdict(list)
    for (tensor, _), nbytes in reads.items():
        parts[tensor].append(nbytes)
    return {x: each[0] if len(each) == 1 else least(total(each), x.nbytes) for x, each in parts.items()}


def _loaded(kernel: _Kernel, reads: _Reads) -> Dim:
    """The bytes of `reads` that the kernel does not have yet. It has them afterwards."""
    new = {tensor: nbytes for tensor, nbytes in _by_tensor(reads).items() if tensor not in kernel.loaded}
    kernel.loaded.update(tensor for tensor, nbytes in new.items() if nbytes == tensor.nbytes)
    return total(new.values())


def _updated_bytes(update: Node) -> Dim:
    """One element for each update, or for each index if the updates are broadcast."""
    target, *others = update.operands
    count = others[-1].elements if others[-1].elements != 1 else others[0].elements
    return part_of(target.nbytes, least(count, target.elements), target.elements)


def _overwritable(node: Node, reads: _Reads) -> list[Tensor]:
    if node.kind == "update":
        return node.operands[:1]
    rearranged, (result, *others) = {x for x, by in reads if by is not None}, node.results
    alike = (x for x, _ in reads if (x.nbytes, x.elements) == (result.nbytes, result.elements))
    return [] if others else [x for x in alike if x not in rearranged]


def _fields(tensors: Iterable[Tensor]) -> tuple[Field, ...]:
    return tuple(dict.fromkeys(tensor.place for tensor in tensors if tensor.place))


def _share(part: Dim, whole: Dim) -> float:
    return typical(part) / (typical(whole) or 1)
