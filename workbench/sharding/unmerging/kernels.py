"""One call of a kernel, rewritten with a loop and a dimension for each part of a merged one.

A loop whose variable is taken apart, as in `A[i // 8, i % 8]`, becomes a nest of two, and so does each
dimension that it walks along. The new kernel computes the same in any case. It is used if the parts can
then be split.
"""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from workbench.analysis.kernel_calls import KernelCall
from workbench.ir import Call, Expr, PrimValue, Tuple, TupleStructInfo
from workbench.ir.kernel import Axis, Block, Buffer, For, Load, PrimFunc, Span, Stmt, Store, loads, statements
from workbench.ir.scalars import kernel_scalar
from workbench.ops.kernel_calls import call_tir
from workbench.sharding.kernel_accesses import Extent, LoopAccesses
from workbench.sharding.kernel_factors import kernel_factors
from workbench.sharding.local_kernels import with_params
from workbench.sharding.partition_rules import AddFunction
from workbench.sharding.unmerging.shapes import (
    Parts,
    Shape,
    UnmergedCall,
    is_contraction_with_weight,
    refused_merges,
    unmerged_type,
)
from workbench.symbolic import (
    Dim,
    PrimExpr,
    Symbol,
    as_prim,
    exact_quotient,
    same_size,
    simplify,
    symbols_in,
)
from workbench.tir import PyStmtExprMutator
from workbench.tir.accesses import buffers_read
from workbench.tir.affine import Affine, Quotient, affine_form
from workbench.tir.bounds import Bounds, Interval
from workbench.tir.visitors import substitute


class _UnmergedKernel(NamedTuple):
    kernel: PrimFunc
    shapes: Sequence[Shape]
    """Of its buffers."""
    merges: frozenset[Parts]


def unmerged_kernel(
    found: KernelCall, given: Sequence[Shape], allowed: Collection[Parts] | None
) -> UnmergedCall | None:
    """`allowed` has the dimensions that may stay apart where this kernel merges them."""
    count, symbols = len(given), tuple(found.symbols.items())
    unmerged = _unmerged(found.kernel, symbols, tuple(given), frozenset())
    if unmerged and (refused := refused_merges(unmerged.merges, allowed)):
        unmerged = _unmerged(found.kernel, symbols, tuple(given), frozenset(refused))
    if unmerged is None:
        return None
    kernel, shapes, merges = unmerged
    types = [unmerged_type(x, shape) for x, shape in zip(found.results, shapes[count:], strict=True)]
    sizes = [PrimValue(param) for param in kernel.params if isinstance(param, Symbol)]

    def build(operands: Sequence[Expr], add_function: AddFunction) -> Call:
        callee, stated = (
            add_function(f"{found.callee}_unmerged", kernel),
            types[0] if len(types) == 1 else TupleStructInfo(types),
        )
        return call_tir.call(callee, Tuple((*operands, *sizes)), stated)

    return UnmergedCall(shapes[:count], shapes[count:], build, merges)


@lru_cache(maxsize=4096)  # layers repeat
def _unmerged(
    original: PrimFunc,
    symbols: tuple[tuple[Symbol, Dim], ...],
    given: tuple[Shape, ...],
    refused: frozenset[Parts],
) -> _UnmergedKernel | None:
    """The kernel is written in the caller's symbols, as the parts are. `refused` dimensions stay merged."""
    values, count = {s: kernel_scalar(as_prim(x), s.dtype) for s, x in symbols}, len(given)
    defined = Counter(x for statement in statements(original.body) for x in statement.definitions)
    if (
        any(x not in values for x in original.params if isinstance(x, Symbol))
        or max(defined.values(), default=0) > 1
    ):
        return None
    kernel: PrimFunc = substitute(replace(original, params=tuple(original.buffers)), values)
    known: dict[Extent, Parts] = {
        (buffer, dim): parts
        for buffer, shape in zip(kernel.buffers, given, strict=False)
        for dim, parts in enumerate(shape)
        if len(parts) > 1 and parts not in refused
    }
    kernel = with_params(kernel, kernel.buffers[:count], kernel.buffers[count:])
    if not (parts := _parts_of(kernel, known, refused)):
        return None
    new: PrimFunc = _LoopSplitter(kernel, parts).rewrite(kernel)
    new = with_params(new, new.buffers[:count], new.buffers[count:])
    shapes = [
        tuple(parts.get((buffer, dim), (simplify(size),)) for dim, size in enumerate(buffer.shape))
        for buffer in kernel.buffers
    ]
    merges = {each for each in parts.values() if each not in known.values()}
    if useless := _useless(new, shapes, given):
        return _unmerged(original, symbols, given, refused | useless)
    return _UnmergedKernel(new, shapes, frozenset(merges))


def _useless(kernel: PrimFunc, shapes: Sequence[Shape], given: Sequence[Shape]) -> set[Parts]:
    """The merged dimensions of operands whose parts cannot all be split."""
    inputs = len(kernel.params) - len(shapes) + len(given)
    found = kernel_factors(kernel, inputs, tuple(range(inputs, len(kernel.params))))
    assert found is not None
    return {
        parts
        for labels, shape in zip(found.factors.operands, shapes, strict=False)
        for label, parts in zip(labels, (parts for parts in shape for _ in parts), strict=True)
        if len(parts) > 1
        and (label is None or is_contraction_with_weight(found.factors, label, [parts in x for x in given]))
    }


def _parts_of(
    kernel: PrimFunc, known: Mapping[Extent, Parts], refused: Container[Parts]
) -> dict[Extent, Parts]:
    """Parts pass from the dimensions that a store reads to its loops, and on to all that those walk along."""
    accesses, parts = LoopAccesses(kernel), dict(known)
    for target, value, nest, *_ in accesses.writes:
        used, bounds = [*loads(value), target], accesses.bounds(nest)
        forms = [affine_form(index, bounds) for load in used for index in _indices(load, parts)]
        for loop in filter(accesses.is_regular, nest.loops):
            size = simplify(loop.span.stop)
            if loop not in parts and (own := _digits(loop.var, size, forms)) and own not in refused:
                parts[loop] = own
            for load in used if loop in parts else ():
                for dim, index in enumerate(load.indices):
                    if index is loop.var and same_size(load.buffer.shape[dim], size):
                        parts.setdefault((load.buffer, dim), parts[loop])
    return parts


def _digits(var: Symbol, size: Dim, indices: Iterable[Affine]) -> Parts | None:
    """The ranges of the digits that `indices` take of `var`. A quotient alone only repeats an element."""
    divisors: dict[Dim, None] = {}
    for index in indices:
        for atom, count in index.terms.items():
            is_own = isinstance(atom, Quotient) and atom.dividend == Affine({var: 1})
            if isinstance(atom, Quotient) and is_own and count != 1:
                divisors[atom.divisor] = None
    descending = sorted(divisors, key=lambda x: sum(exact_quotient(each, x) is not None for each in divisors))
    ranges = [exact_quotient(above, below) for above, below in pairwise([size, *descending, 1])]
    parts = tuple(each for each in ranges if each is not None and each != 1)
    return parts if len(parts) > 1 and all(each is not None for each in ranges) else None


def _strides(parts: Parts) -> list[Dim]:
    return [simplify(each) for each in accumulate(parts[:0:-1], mul, initial=1)][::-1]


def _indices(load: Load, parts: Mapping[Extent, Parts]) -> Iterator[PrimExpr]:
    """The indices of the same element in the buffer that has a dimension for each part."""
    for dim, index in enumerate(load.indices):
        if (own := parts.get((load.buffer, dim))) is None:
            yield index
            continue
        for at, (size, stride) in enumerate(zip(own, _strides(own), strict=True)):
            digit = index if stride == 1 else index // _typed(stride, index)
            yield digit % _typed(size, index) if at else digit


def _typed(size: Dim, like: PrimExpr) -> PrimExpr:
    return kernel_scalar(as_prim(size, like)).astype(like.dtype)


def _expression(form: Affine, like: PrimExpr) -> PrimExpr:
    terms = [
        _expression(x.dividend, like) // _typed(x.divisor, like)
        if isinstance(x, Quotient)
        else x.astype(like.dtype)
        for x in form.terms
    ]
    scaled = [x if n == 1 else x * _typed(n, like) for x, n in zip(terms, form.terms.values(), strict=True)]
    first, *others = [*scaled, *([] if scaled and form.offset == 0 else [_typed(form.offset, like)])]
    return sum(others, first)


class _LoopSplitter(PyStmtExprMutator):
    """`parts` names the nodes of the original kernel, which are in `path`."""

    def __init__(self, kernel: PrimFunc, parts: Mapping[Extent, Parts]) -> None:
        accesses, self._parts = LoopAccesses(kernel), parts
        loops = {x.var: x for x in statements(kernel.body) if isinstance(x, For) and accesses.is_regular(x)}
        blocks = (x for x in statements(kernel.body) if isinstance(x, Block))
        for axis in (axis for block in blocks for axis in block.axes):
            if isinstance(axis.value, Symbol) and axis.value in loops and same_size(axis.domain.start, 0):
                loops[axis.var] = loops[axis.value]
        self._digits: dict[Symbol, dict[Symbol, Dim]] = {
            var: {Symbol(f"{var.name}_{at}", var.dtype): size for at, size in enumerate(parts[loop])}
            for var, loop in loops.items()
            if loop in parts
        }
        """For each variable of a loop that is split, or of an axis that stands for it."""
        sizes = {var: loop.span.stop for var, loop in loops.items()}
        sizes |= {digit: as_prim(size) for each in self._digits.values() for digit, size in each.items()}
        known: dict[PrimExpr, Interval] = {
            var: Interval(0, simplify(size - 1)) for var, size in sizes.items()
        }
        self._bounds = Bounds(known, kernel.size_symbols)

    def visit_symbol(self, symbol: Symbol) -> PrimExpr | None:
        if (digits := self._digits.get(symbol)) is None:
            return None
        return _expression(Affine(dict(zip(digits, _strides(tuple(digits.values())), strict=True))), symbol)

    def visit_buffer(self, buffer: Buffer) -> Buffer:
        sizes = (
            _typed(part, size)
            for dim, size in enumerate(buffer.shape)
            for part in self._parts.get((self.path[-1], dim), [size])
        )
        return replace(buffer, shape=tuple(sizes))

    def visit_load(self, load: Load) -> Load:
        return self._element(load, self.path[-1].buffer)

    def visit_store(self, store: Store) -> Store:
        return replace(store, target=self._element(store.target, self.path[-1].target.buffer))

    def visit_for(self, loop: For) -> list[Stmt] | None:
        if (digits := self._digits.get(self.path[-1].var)) is None:
            return None
        body = loop.body
        for var, size in reversed(digits.items()):
            body = (For(var, Span(_typed(0, var), _typed(size, var)), body),)
        return list(body)

    def visit_block(self, block: Block) -> Block:
        axes = (
            new
            for old, axis in zip(self.path[-1].axes, block.axes, strict=True)
            for new in self._axes(old, axis)
        )
        return replace(block, axes=tuple(axes), reads=None, writes=None)

    def _axes(self, old: Axis, axis: Axis) -> Iterator[Axis]:
        if old.var not in self._digits:
            yield axis
            return
        assert isinstance(old.value, Symbol)
        for (var, size), value in zip(self._digits[old.var].items(), self._digits[old.value], strict=True):
            yield Axis(var, axis.kind, Span(_typed(0, var), _typed(size, var)), value)

    def _element(self, load: Load, original: Buffer) -> Load:
        own: dict[Extent, Parts] = {
            (load.buffer, dim): self._parts[original, dim]
            for dim in range(len(original.shape))
            if (original, dim) in self._parts
        }
        return Load(load.buffer, tuple(map(self._simplified, _indices(load, own))))

    def _simplified(self, index: PrimExpr) -> PrimExpr:
        is_plain = all(
            symbol in self._bounds.known or symbol in self._bounds.non_negative
            for symbol in symbols_in(index)
        )
        return (
            _expression(affine_form(index, self._bounds), index)
            if is_plain and not buffers_read(index)
            else index
        )
