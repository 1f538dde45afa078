"""Trying sizes on a struct info: listing its symbols, substituting values, and counting its bytes."""

from collections.abc import Iterator, Mapping

from workbench.errors import WorkbenchError
from workbench.ir import FuncStructInfo, StructInfo, TupleStructInfo, leaves, tensor_of
from workbench.ir.dtypes import DTYPES
from workbench.ir.relations import sizes_of, substitute_symbols
from workbench.planning.sizes import bytes_of, total
from workbench.symbolic import Dim, Symbol, symbols_in


def size_names(struct_info: StructInfo) -> list[str]:
    """Its integer symbols in order of appearance, with those that a function type binds itself."""
    return list(dict.fromkeys(symbol.name for symbol in _symbols(struct_info)))


def at_sizes(struct_info: StructInfo, sizes: Mapping[str, int]) -> StructInfo:
    """`struct_info` with values for some of its symbols, by name."""
    values = {symbol: sizes[symbol.name] for symbol in _symbols(struct_info) if symbol.name in sizes}
    try:
        return substitute_symbols(struct_info, values)
    except (WorkbenchError, ArithmeticError) as error:
        tried = ", ".join(f"{symbol.name} = {value}" for symbol, value in values.items())
        raise WorkbenchError(f"with {tried}, {error}") from None


def whole_bytes(struct_info: StructInfo) -> "Dim | None":
    """The global size of all its tensors, however they are sharded. None if one size is unknown."""
    tensors = filter(None, map(tensor_of, leaves(struct_info)))
    counts = [bytes_of(tensor) if tensor.dtype in DTYPES else None for tensor in tensors]
    return None if any(count is None for count in counts) else total(counts)


def _symbols(struct_info: StructInfo) -> Iterator[Symbol]:
    for leaf in leaves(struct_info):
        if isinstance(leaf, FuncStructInfo):
            yield from _symbols(TupleStructInfo([*(leaf.params or ()), leaf.ret]))
        for size in sizes_of(leaf) or ():
            yield from (symbol for symbol in symbols_in(size) if "int" in symbol.dtype)
