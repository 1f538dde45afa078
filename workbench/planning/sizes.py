"""Sizes that may be expressions, or not be known at all."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, leaves, tensor_of
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import block_type, sizes_of
from workbench.symbolic import Dim, Symbol, product, simplify, substitute, symbols_in


@lru_cache(maxsize=1024)
def bytes_of(leaf: StructInfo) -> "Dim | None":
    """What one device holds of a tensor."""
    block = tensor_of(block_type(leaf))
    if block is None or block.dims is None or block.dtype is None:
        return None
    return product([*block.dims, numpy_dtype(block.dtype).itemsize])


def total(sizes: Iterable["Dim | None"]) -> Dim:
    """Of those that are known."""
    result: Dim = 0
    for size in sizes:
        result = result if size is None else _sum(result, size)
    return result


@lru_cache(maxsize=1024)
def _sum(left: Dim, right: Dim) -> Dim:
    """A program repeats a few sizes many times, and adding expressions is slow."""
    return simplify(left + right)


def bound(size: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    return size if isinstance(size, int) else simplify(substitute(size, values))


def matched_symbols(stated: StructInfo, actual: StructInfo) -> dict[Symbol, Dim]:
    """The value of each symbol that stands alone in `stated`, where `actual` tells it."""
    return {
        size: simplify(value)
        for wanted, found in zip(leaves(stated), leaves(actual), strict=False)
        for size, value in zip(sizes_of(wanted) or (), sizes_of(found) or (), strict=False)
        if isinstance(size, Symbol)
    }


def symbol_names(sizes: Iterable[Dim]) -> list[str]:
    return sorted({symbol.name for size in sizes for symbol in symbols_in(size)})


def numbers(what: str, *sizes: Dim) -> list[int]:
    if names := symbol_names(sizes):
        example = ", ".join(f'"{name}": ...' for name in names)
        listed = ", ".join(f"`{name}`" for name in names)
        raise WorkbenchError(f"{what} depends on {listed}. Plan with sizes={{{example}}}.")
    return [size for size in map(simplify, sizes) if isinstance(size, int)]
