"""The kernel that one device runs: the global one, with its split loops and buffers shrunk to a shard.

Symbols go on standing for the global sizes, so a mean still divides by the global count. A kernel that must
know which block it has is given the device's rank along that factor, as a tensor of no dimensions.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import reduce
from operator import and_

from workbench.ir.kernel import (
    Assert,
    Axis,
    Block,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Store,
    While,
    statements,
    symbols_defined_by,
)
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.collectives import partial_dtype
from workbench.sharding.kernel_accesses import Extent, InlinedStore
from workbench.sharding.kernel_factors import KernelFactors
from workbench.sharding.kernel_reductions import is_selection, loop_of
from workbench.sharding.strategy import aligned_block
from workbench.symbolic import Apply, PrimExpr, Symbol, as_prim, combine, exact_quotient, substitute
from workbench.tir import PyStmtExprMutator
from workbench.tir.accesses import Nest, buffers_read, can_inline, walk
from workbench.tir.visitors import post_order

_WITHIN_INT32 = ("int8", "uint8", "int16", "uint16", "int32")


def local_kernel(
    found: KernelFactors,
    kernel: PrimFunc,
    parts: Mapping[Hashable, int],
    shares: Set[Buffer],
    ranks: Mapping[Hashable, Buffer],
) -> PrimFunc:
    """`kernel` has some of the statements of `found`, and `parts` the number of shards of each split factor.

    `shares` are the buffers that hold a share of a reduction. Those of a narrow float become float32.
    `ranks` has a buffer for each of the split factors that need the rule.
    """
    names = {label: Symbol("rank", buffer.dtype) for label, buffer in ranks.items()}
    shrinker = _Localizer(found, parts, shares, names) if ranks else _Shrinker(found, parts, shares)
    local: PrimFunc = shrinker.rewrite(kernel)
    used = {node for node in post_order(local.body if ranks else ()) if isinstance(node, Symbol)}
    lets = (Let(name, Load(ranks[label], ())) for label, name in names.items() if name in used)
    return replace(local, body=(*lets, *local.body))


def with_params(kernel: PrimFunc, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> PrimFunc:
    """A private kernel of these buffers. Between them it takes the scalars that their shapes leave open."""
    buffers = (*inputs, *outputs)
    defined = {
        *symbols_defined_by(buffers),
        *(x for each in statements(kernel.body) for x in each.definitions),
    }
    used = post_order(replace(kernel, params=buffers))
    scalars = [node for node in used if isinstance(node, Symbol) and node not in defined]
    return replace(kernel, params=(*inputs, *scalars, *outputs), attrs=kernel.attrs.without("global_symbol"))


def _wide(dtype: str) -> str:
    return partial_dtype(dtype, "sum") or dtype


class _Shrinker(PyStmtExprMutator):
    """`found` and `shares` name the nodes of the global kernel, which are in `path`."""

    def __init__(self, found: KernelFactors, parts: Mapping[Hashable, int], shares: Set[Buffer]) -> None:
        self._found, self._parts, self._shares = found, parts, set(shares)
        self._globals: dict[Buffer, Buffer] = {}

    def visit_buffer(self, buffer: Buffer) -> Buffer:
        old = self.path[-1]
        shape = tuple(self._size((old, dim), size) for dim, size in enumerate(buffer.shape))
        local = replace(
            buffer, shape=shape, dtype=_wide(buffer.dtype) if old in self._shares else buffer.dtype
        )
        if old in self._shares:
            self._shares.add(local)
        self._globals[local] = old
        return local

    def visit_span(self, span: Span) -> Span | None:
        owner = self.path[-2]
        return replace(span, stop=self._size(owner, span.stop)) if isinstance(owner, For | Axis) else None

    def visit_region(self, region: Region) -> Region:
        extents, old = list(region.extents), self.path[-1].buffer
        for dim, size in enumerate(region.buffer.shape):
            if isinstance(extents[dim], Span) and self._found.labels.get((old, dim)) in self._parts:
                extents[dim] = Span(as_prim(0, size), size)
        return Region(region.buffer, tuple(extents))

    def visit_store(self, store: Store) -> Stmt:
        is_share = self._has_share(store.target) or self._has_share(store.value)
        return replace(store, value=self._widened(store.value)) if is_share else store

    def _size(self, extent: Extent | Axis, size: PrimExpr) -> PrimExpr:
        if (label := self._found.labels.get(extent)) not in self._parts:
            return size
        return as_prim(
            aligned_block(size, self._found.factors.sizes.get(label, size), self._parts[label]), size
        )

    def _has_share(self, expr: PrimExpr) -> bool:
        return not self._shares.isdisjoint(buffers_read(expr))

    def _widened(self, expr: PrimExpr) -> PrimExpr:
        """The value of a store, with no rounding to a narrow float once a share is in it."""
        dtype = _wide(expr.dtype)
        if isinstance(expr, Apply) and self._has_share(expr):
            args = tuple(map(self._widened, expr.args))
            expr = args[0] if expr.op == "cast" else Apply(expr.op, args, dtype)
        return expr.astype(dtype)


class _Localizer(_Shrinker):
    """Also adds the device's offset to counted loops, and skips padding and other devices' elements."""

    def __init__(
        self,
        found: KernelFactors,
        parts: Mapping[Hashable, int],
        shares: Set[Buffer],
        ranks: Mapping[Hashable, Symbol],
    ) -> None:
        super().__init__(found, parts, shares)
        self._ranks = ranks
        self._nests = dict(walk(found.kernel.body))
        self._writes = {write.store: write for write in found.accesses.writes}
        self._owners: dict[Hashable, PrimExpr] = {}
        """For each factor that the current store picks from: whether this device has the element."""

    def visit_stmt(self, statement: Stmt) -> Stmt:
        nest = self._nests[self.path[-1]]
        match statement:
            case Let():
                return replace(statement, value=self._named(statement.value, nest))
            case Assert() | While() | IfThenElse():
                return replace(statement, condition=self._global(statement.condition, nest))
            case For():
                return replace(statement, span=Span(*(self._global(x, nest) for x in statement.expressions)))
            case Block():
                axes = tuple(replace(axis, value=self._named(axis.value, nest)) for axis in statement.axes)
                predicate = None if statement.predicate is None else self._global(statement.predicate, nest)
                return replace(statement, axes=axes, predicate=predicate, reads=None, writes=None)
        return statement

    def visit_store(self, store: Store) -> Stmt:
        write, self._owners = self._writes[self.path[-1]], {}
        target, value = (self._global(each, write.nest, write) for each in (store.target, store.value))
        assert isinstance(target, Load)
        guards = list(self._is_real(write))
        selects: list[PrimExpr] = []
        for label, is_owner in self._owners.items():
            is_shared = any(write is each for each in self._found.by_label[label].shared)
            (selects if is_shared and is_selection(write) else guards).append(is_owner)
        if selects:
            value = te.if_then_else(reduce(and_, selects), value, kernel_scalar(0, value.dtype))
        local = super().visit_store(replace(store, target=target, value=value))
        return IfThenElse(reduce(and_, guards), (local,)) if guards else local

    def _is_real(self, write: InlinedStore) -> Iterator[PrimExpr]:
        """The conditions under which a term of a reduction is not padding."""
        for label in () if write.nest.is_init else self._ranks:
            factor = self._found.by_label[label]
            loop = loop_of(write, factor.extents)
            if loop and self._is_padded(loop) and any(write is each for each in factor.shared):
                yield self._unclamped(loop) < _long(loop.span.stop)

    def _is_padded(self, loop: For) -> bool:
        label = self._found.labels[loop]
        return (
            label not in self._found.factors.sizes
            and exact_quotient(loop.span.stop, self._parts[label]) is None
        )

    def _unclamped(self, loop: For) -> PrimExpr:
        rank, block = self._ranks[self._found.labels[loop]], self._size(loop, loop.span.stop)
        return _long(rank) * _long(block) + _long(loop.var)

    def _named(self, value: PrimExpr, nest: Nest) -> PrimExpr:
        """A name that can be inlined keeps its local value, and is inlined where the global one is needed."""
        return value if can_inline(nest.inlined(value)) else self._global(value, nest)

    def _global(
        self, expr: PrimExpr, nest: Nest, write: InlinedStore | None = None, own: Hashable = None
    ) -> PrimExpr:
        """`expr` with the value that it has in the global kernel, but for the loops of the factor `own`."""
        if isinstance(expr, Load):
            return Load(
                expr.buffer, tuple(self._index(expr, dim, nest, write) for dim in range(len(expr.indices)))
            )
        if not isinstance(expr, Symbol):
            operands = tuple(self._global(operand, nest, write, own) for operand in expr.operands)
            return expr.with_operands(operands) if operands else expr
        inlined, labels = nest.inlined(expr), self._found.labels
        counted = (loop for loop in nest.loops_in(inlined) if loop in self._found.accesses.counted)
        positions = {
            x.var: self._position(x) for x in counted if labels.get(x) in self._ranks and labels[x] != own
        }
        return substitute(inlined, positions) if positions else expr

    def _position(self, loop: For) -> PrimExpr:
        """The padding repeats the last iteration, as it does the last element."""
        position = self._unclamped(loop)
        last = combine("min", position, _long(loop.span.stop) - 1)
        return kernel_scalar(last if self._is_padded(loop) else position, loop.var.dtype)

    def _index(self, load: Load, dim: int, nest: Nest, write: InlinedStore | None) -> PrimExpr:
        extent = self._globals[load.buffer], dim
        label = self._found.labels.get(extent)
        if write is None or extent not in write.picks or label not in self._ranks:
            return self._global(load.indices[dim], nest, own=label)
        index = self._global(load.indices[dim], nest)
        dtype = "int32" if index.dtype in _WITHIN_INT32 else "int64"  # 64-bit data would need JAX's x64 mode
        index, size, block, rank, zero = (
            kernel_scalar(each, dtype)
            for each in (index, extent[0].shape[dim], load.buffer.shape[dim], self._ranks[label], 0)
        )
        # A stray index falls to the first device, where it is an error as it is in the global kernel.
        owner = te.if_then_else((index >= zero) & (index < size), index // block, zero)
        self._owners[label] = combine("eq", owner, rank)
        return index - rank * block


def _long(value: PrimExpr) -> PrimExpr:
    return kernel_scalar(value, "int64")
