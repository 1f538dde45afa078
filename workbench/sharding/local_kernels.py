"""The kernel that one device runs: the whole one, with its split loops and buffers shrunk to a block.

Symbols go on standing for the whole sizes, so a mean still divides by the whole count.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from workbench.ir import Attrs
from workbench.ir.kernel import (
    Allocate,
    Assert,
    Axis,
    Block,
    Body,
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
    loads,
)
from workbench.ir.placement import block_size
from workbench.ops.collectives import partial_dtype
from workbench.sharding.kernel_accesses import Extent
from workbench.symbolic import Apply, PrimExpr, Symbol, as_prim, cast, symbols_in


def local_kernel(
    kernel: PrimFunc, parts: Mapping[Extent | Axis, int], input_count: int, shares: Set[Buffer]
) -> tuple[PrimFunc, list[Symbol]]:
    """The kernel, and the sizes that no buffer tells any more. It takes those after its inputs.

    `shares` are the buffers that hold a share of a reduction. Those of a narrow float become float32.
    """
    shrinker = _Shrinker(parts, shares)
    params = [shrinker.buffer(param) if isinstance(param, Buffer) else param for param in kernel.params]
    sizes = [size for param in params if isinstance(param, Buffer) for size in param.shape]
    told = told_sizes(params)
    untold = list(dict.fromkeys(s for size in sizes for s in symbols_in(size) if s not in told))
    params[input_count:input_count] = untold
    scratch = tuple(map(shrinker.buffer, kernel.scratch))
    return PrimFunc(tuple(params), shrinker.body(kernel.body), scratch, private_attrs(kernel)), untold


def told_sizes(params: Iterable[Buffer | Symbol]) -> set[Symbol]:
    """The symbols that these parameters define."""
    shapes = (param.shape if isinstance(param, Buffer) else (param,) for param in params)
    return {size for shape in shapes for size in shape if isinstance(size, Symbol)}


def private_attrs(kernel: PrimFunc) -> Attrs:
    return Attrs({key: value for key, value in kernel.attrs.items() if key != "global_symbol"})


def _wide(dtype: str) -> str:
    return partial_dtype(dtype, "sum") or dtype


class _Shrinker:
    def __init__(self, parts: Mapping[Extent | Axis, int], shares: Set[Buffer]) -> None:
        self._parts, self._shares = parts, shares
        self._buffers: dict[Buffer, Buffer] = {}

    def buffer(self, buffer: Buffer) -> Buffer:
        if buffer not in self._buffers:
            shape = tuple(self._size((buffer, dim), size) for dim, size in enumerate(buffer.shape))
            dtype = _wide(buffer.dtype) if buffer in self._shares else buffer.dtype
            self._buffers[buffer] = replace(buffer, shape=shape, dtype=dtype)
        return self._buffers[buffer]

    def body(self, body: Body) -> Body:
        return tuple(map(self._statement, body))

    def _size(self, extent: Extent | Axis, size: PrimExpr) -> PrimExpr:
        parts = self._parts.get(extent, 1)
        return self._scalar(size) if parts == 1 else as_prim(block_size(size, parts), size)

    def _span(self, extent: Extent | Axis, span: Span) -> Span:
        return Span(self._scalar(span.start), self._size(extent, span.stop))

    def _scalar(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, Load):
            return self._load(expr)
        return expr.with_operands(tuple(map(self._scalar, expr.operands)))

    def _share(self, expr: PrimExpr) -> PrimExpr:
        """The value of a store, with no rounding to a narrow float once a share is in it."""
        dtype = _wide(expr.dtype)
        if not isinstance(expr, Apply) or not any(load.buffer in self._shares for load in loads(expr)):
            share = self._scalar(expr)
        elif expr.op == "cast":
            share = self._share(expr.args[0])
        else:
            share = Apply(expr.op, tuple(map(self._share, expr.args)), dtype)
        return share if share.dtype == dtype else cast(dtype, share)

    def _load(self, load: Load) -> Load:
        return Load(self.buffer(load.buffer), tuple(map(self._scalar, load.indices)))

    def _statement(self, old: Stmt) -> Stmt:
        match old:
            case Store():
                touched = (load.buffer for load in (old.target, *loads(old.value)))
                value = (
                    self._scalar(old.value) if self._shares.isdisjoint(touched) else self._share(old.value)
                )
                return replace(old, target=self._load(old.target), value=value)
            case Let():
                return replace(old, value=self._scalar(old.value))
            case Allocate():
                return replace(old, buffer=self.buffer(old.buffer))
            case Assert():
                return replace(old, condition=self._scalar(old.condition))
            case For():
                return replace(old, span=self._span(old, old.span), body=self.body(old.body))
            case While():
                return replace(old, condition=self._scalar(old.condition), body=self.body(old.body))
            case IfThenElse():
                then, otherwise = map(self.body, old.bodies)
                return replace(old, condition=self._scalar(old.condition), then=then, otherwise=otherwise)
        assert isinstance(old, Block)
        return replace(
            old,
            axes=tuple(
                replace(axis, domain=self._span(axis, axis.domain), value=self._scalar(axis.value))
                for axis in old.axes
            ),
            body=self.body(old.body),
            init=self.body(old.init),
            predicate=None if old.predicate is None else self._scalar(old.predicate),
            scratch=tuple(map(self.buffer, old.scratch)),
            reads=old.reads and tuple(map(self._region, old.reads)),
            writes=old.writes and tuple(map(self._region, old.writes)),
        )

    def _region(self, region: Region) -> Region:
        buffer = self.buffer(region.buffer)

        def extent(dim: int, old: PrimExpr | Span) -> PrimExpr | Span:
            if not isinstance(old, Span):
                return self._scalar(old)
            if self._parts.get((region.buffer, dim), 1) > 1:
                return Span(as_prim(0, buffer.shape[dim]), buffer.shape[dim])
            return Span(self._scalar(old.start), self._scalar(old.stop))

        return Region(buffer, tuple(extent(*pair) for pair in enumerate(region.extents)))
