"""The kernel that one device runs: the global one, with its split loops and buffers shrunk to a shard.

Symbols go on standing for the global sizes, so a mean still divides by the global count.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from workbench.ir.kernel import (
    Axis,
    Buffer,
    For,
    PrimFunc,
    Region,
    Span,
    Store,
    statements,
    symbols_defined_by,
)
from workbench.ops.collectives import partial_dtype
from workbench.sharding.kernel_accesses import Extent
from workbench.sharding.strategy import aligned_block
from workbench.symbolic import Apply, Dim, PrimExpr, Symbol, as_prim
from workbench.tir import PyStmtExprMutator
from workbench.tir.accesses import buffers_read
from workbench.tir.visitors import post_order


def local_kernel(
    kernel: PrimFunc,
    parts: Mapping[Extent | Axis, int],
    input_count: int,
    shares: Set[Buffer],
    majors: Mapping[Extent | Axis, Dim] = {},
) -> tuple[PrimFunc, list[Symbol]]:
    """The kernel, and the sizes that no buffer defines any more. It takes those after its inputs.

    `shares` are the buffers that hold a share of a reduction. Those of a narrow float become float32.
    """
    local: PrimFunc = _Shrinker(parts, shares, majors).rewrite(kernel)
    defined = symbols_defined_by(local.params)
    sizes = [symbol for symbol in local.size_symbols if symbol not in defined]
    params = (*local.params[:input_count], *sizes, *local.params[input_count:])
    return replace(local, params=params, attrs=local.attrs.without("global_symbol")), sizes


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
    """`parts` and `shares` name the nodes of the global kernel, which are in `path`."""

    def __init__(
        self, parts: Mapping[Extent | Axis, int], shares: Set[Buffer], majors: Mapping[Extent | Axis, Dim]
    ) -> None:
        self._parts, self._shares, self._majors = parts, set(shares), majors

    def visit_buffer(self, buffer: Buffer) -> Buffer:
        old = self.path[-1]
        shape = tuple(self._size((old, dim), size) for dim, size in enumerate(buffer.shape))
        if old not in self._shares:
            return replace(buffer, shape=shape)
        self._shares.add(wide := replace(buffer, shape=shape, dtype=_wide(buffer.dtype)))
        return wide

    def visit_span(self, span: Span) -> Span | None:
        owner = self.path[-2]
        return replace(span, stop=self._size(owner, span.stop)) if isinstance(owner, For | Axis) else None

    def visit_region(self, region: Region) -> Region:
        extents, old = list(region.extents), self.path[-1].buffer
        for dim, size in enumerate(region.buffer.shape):
            if isinstance(extents[dim], Span) and self._parts.get((old, dim), 1) > 1:
                extents[dim] = Span(as_prim(0, size), size)
        return Region(region.buffer, tuple(extents))

    def visit_store(self, store: Store) -> Store | None:
        is_share = self._has_share(store.target) or self._has_share(store.value)
        return replace(store, value=self._widened(store.value)) if is_share else None

    def _size(self, extent: Extent | Axis, size: PrimExpr) -> PrimExpr:
        parts = self._parts.get(extent, 1)
        return (
            size if parts == 1 else as_prim(aligned_block(size, self._majors.get(extent, size), parts), size)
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
