"""Building a branch or a loop's body, and telling which sizes of its results hold outside it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from workbench.builder import FunctionBuilder
from workbench.errors import UnsupportedError
from workbench.frontends.common.checks import checked_cast
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.values import dims_of, dtype_of, type_of
from workbench.ir import (
    Expr,
    SeqExpr,
    TensorStructInfo,
    Tuple,
)
from workbench.ir.expr import emitter as current_emitter
from workbench.symbolic import Dim, same_size, symbols_in

Tensors: TypeAlias = Sequence[Expr]
Sketch: TypeAlias = "list[Dim | None]"
"""The sizes of a tensor, with None for each that is not the same at every step, or in both branches."""


@contextmanager
def emitting_into(builder: FunctionBuilder) -> Iterator[None]:
    token = current_emitter.set(builder.emit)
    try:
        yield
    finally:
        current_emitter.reset(token)


def as_branch(emitter: Emitter, build: Callable[[], Tensors]) -> tuple[SeqExpr, list[Expr]]:
    """A branch whose result is the tuple of what `build` gives."""
    builder, origin, results = emitter.builder, emitter.builder.origin, list[Expr]()
    builder.begin_branch()
    try:
        with emitter.scope():
            results = list(build())
    finally:  # after an error, the importer goes on in the scope around this one
        scope, builder.origin = builder.end_branch(Tuple(tuple(results))), origin
    return scope, results


def have_one_rank(first: Expr, second: Expr) -> bool:
    return type_of(first).ndim == type_of(second).ndim >= 0


def shared_sizes(emitter: Emitter, first: Expr, second: Expr) -> Sketch:
    """The sizes on which two tensors agree, and that have a meaning outside their branches."""
    if dtype_of(first) != dtype_of(second) or not have_one_rank(first, second):
        raise UnsupportedError(
            f"a value must keep its dtype and rank, but {first.struct_info} becomes {second.struct_info}"
        )
    return [
        size if same_size(size, other) and _is_visible(emitter, size) else None
        for size, other in zip(dims_of(first), dims_of(second), strict=True)
    ]


def _is_visible(emitter: Emitter, size: Dim) -> bool:
    return all(symbol in emitter.builder.visible for symbol in symbols_in(size))


def unknown_axes(sketch: Sketch) -> list[int]:
    return [axis for axis, size in enumerate(sketch) if size is None]


def with_sizes_named(emitter: Emitter, x: Expr, sketch: Sketch) -> Expr:
    assert isinstance(x.struct_info, TensorStructInfo)
    if x.struct_info.dims is not None:
        return x
    sizes = [emitter.fresh_size() if size is None else size for size in sketch]
    return checked_cast(x, TensorStructInfo(sizes, dtype_of(x)))


def field_of(emitter: Emitter, results: Expr, position: int, sketch: Sketch) -> Expr:
    """The emitter would give every axis a new symbol, where only some may need one."""
    with emitting_into(emitter.builder):
        return with_sizes_named(emitter, results[position], sketch)
